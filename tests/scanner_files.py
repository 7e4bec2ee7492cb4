"""Write small slides as Zeiss, Leica and Hamamatsu lay them out."""

import struct

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from slide_files import label

_JPEG_XR_FORMAT = bytes.fromhex("b1853d77768dc9")


def _compressed(pixels, codec):
    if codec == 4:
        # The stream is the same for RGB and BGR, and ZEN names it as the second.
        stream = imagecodecs.jpegxr_encode(pixels.copy())
        return stream.replace(_JPEG_XR_FORMAT + b"\x0d", _JPEG_XR_FORMAT + b"\x0c")
    bgr = pixels[..., ::-1].tobytes()
    return imagecodecs.zstd_encode(bgr) if codec == 5 else bgr


def _segment(name, content):
    content = content.ljust(-(-len(content) // 32) * 32, b"\0")
    return struct.pack("<16s2q", name, len(content), len(content)) + content


def write_czi(path, blocks, mpp, codec=4):
    """Each block is its pixels, its corner, its downsample, its scene and its focal plane."""
    body, entries = b"", []
    for number, (pixels, (x, y), by, scene, plane) in enumerate(blocks):
        height, width, samples = np.atleast_3d(pixels).shape
        spans = {b"X": (x, by * width, width), b"Y": (y, by * height, height)}
        spans |= {b"C": (0, 1, 1), b"Z": (plane, 1, 1), b"S": (scene, 1, 1)}
        spans |= {b"M": (number, 1, 1)} if by == 1 else {}
        kind = (3 if samples == 3 else 0) + (pixels.dtype == np.uint16)
        place = 544 + len(body)
        entry = struct.pack("<2siqiiB5xi", b"DV", kind, place, 0, codec, by > 1, len(spans))
        for axis, (start, size, stored) in spans.items():
            entry += struct.pack("<4siifi", axis, start, size, 0, stored)
        data = _compressed(pixels, codec)
        head = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
        body += _segment(b"ZISRAWSUBBLOCK", head + data)
        entries.append(entry)
    scale = "".join(f'<Distance Id="{at}"><Value>{mpp / 1e6}</Value></Distance>' for at in "XY")
    xml = f"<ImageDocument><Metadata><Scaling><Items>{scale}</Items></Scaling></Metadata>"
    xml = f"{xml}</ImageDocument>".encode()
    metadata = _segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    directory = _segment(
        b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries)
    )
    places = 544 + len(body) + len(metadata), 544 + len(body)
    header = _segment(b"ZISRAWFILE", struct.pack("<2i40xiqqiq432x", 1, 0, 0, *places, 0, 0))
    path.write_bytes(header + body + metadata + directory)


def write_scn(path, regions):
    """Each region is its pixels at 1 µm/px, its corner in µm and its downsamples.

    The overview of the whole glass, which shows the label, is the image with the most pixels.
    """
    images = [(label(640, 640), (0, 0), 10, [1]), *((p, at, 1, by) for p, at, by in regions)]
    pages, xml = [], ""
    for pixels, (x, y), mpp, downsamples in images:
        levels = ""
        for number, by in enumerate(downsamples):
            level = np.asarray(Image.fromarray(pixels).reduce(by))
            size = f'sizeX="{level.shape[1]}" sizeY="{level.shape[0]}"'
            levels += f'<dimension {size} r="{number}" ifd="{len(pages)}"/>'
            pages.append((level, 1e4 / mpp / by))
        height, width = (1000 * mpp * side for side in pixels.shape[:2])
        xml += (
            f'<image name="ImageCollection_{len(pages)}"><pixels>{levels}</pixels>'
            f'<view sizeX="{width}" sizeY="{height}" offsetX="{1000 * x}" offsetY="{1000 * y}"/>'
            "<scanSettings><objectiveSettings><objective>10</objective></objectiveSettings>"
            "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )
    xml = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="6400000" sizeY="6400000">{xml}</collection></scn>'
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for number, (level, per_cm) in enumerate(pages):
            scale = {"resolution": (per_cm, per_cm), "resolutionunit": "centimeter"}
            file.write(
                level, tile=(64, 64), description=None if number else xml, metadata=None, **scale
            )


def write_ndpi(path, pixels, mpp, from_centre):
    """One level, whose centre lies `from_centre` nanometres from that of the glass."""
    stream = imagecodecs.jpeg8_encode(pixels, level=95)
    stream += bytes(len(stream) % 2)
    height, width, _ = pixels.shape
    longs = {256: width, 257: height, 259: 7, 262: 6, 273: 20, 278: height, 279: len(stream)}
    tags = {tag: struct.pack("<HII", 4, 1, n) for tag, n in (longs | {296: 3, 65420: 1}).items()}
    tags |= dict.fromkeys((282, 283), struct.pack("<HII", 5, 1, 12))
    tags |= {65421: struct.pack("<HIf", 11, 1, 20)}
    place = enumerate((*from_centre, 0), 65422)
    tags |= {tag: struct.pack("<HIi", 9, 1, nm) for tag, nm in place}
    entries = b"".join(struct.pack("<H", tag) + tags[tag] for tag in sorted(tags))
    # Offsets have 64 bits, and the upper halves of the tags' values follow the directory.
    directory = struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags))
    head = struct.pack("<4sQ2I", b"II*\0", 20 + len(stream), round(1e4 / mpp), 1)
    path.write_bytes(head + stream + directory)
