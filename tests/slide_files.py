"""Write small slides in the formats of several files, and ICC profiles."""

import struct

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

LABEL = (0, 255, 0)
MIRAX_TILE, MIRAX_HALVINGS = 250, 4


def label(width=64, height=64):
    """Stands for a picture of a patient's name. No tissue has its colour."""
    return np.full((height, width, 3), LABEL, np.uint8)


def shows_label(pixels):
    return (pixels[..., 1].astype(int) - pixels[..., [0, 2]].max(axis=2) > 100).any()


def write_mrxs(path, pixels, mpp, origin=(0, 0)):
    """Two levels, of which only `pixels`, at `origin`, were scanned. All are multiples of 250."""
    folder = path.with_suffix("")
    folder.mkdir()
    Image.fromarray(label()).save(path, "jpeg")
    shrink = 2**MIRAX_HALVINGS
    left, top = (at // MIRAX_TILE for at in origin)
    rows, columns = (side // MIRAX_TILE for side in pixels.shape[:2])
    across, down = (shrink * (end // shrink + 1) for end in (left + columns, top + rows))
    fine = Image.fromarray(pixels)
    coarse = Image.new("RGB", (across * MIRAX_TILE // shrink, down * MIRAX_TILE // shrink), "white")
    coarse.paste(fine.reduce(shrink), (origin[0] // shrink, origin[1] // shrink))

    data, pages = b"", []
    for image, step, (first_x, first_y) in ((fine, 1, (left, top)), (coarse, shrink, (0, 0))):
        records = []
        for y, x in np.ndindex(image.height // MIRAX_TILE, image.width // MIRAX_TILE):
            tile = image.crop(tuple(MIRAX_TILE * at for at in (x, y, x + 1, y + 1)))
            stream = imagecodecs.jpeg8_encode(np.asarray(tile), level=95, subsampling="444")
            place = (first_y + y * step) * across + first_x + x * step
            records.append(struct.pack("<4i", place, len(data), len(stream), 0))
            data += stream
        pages.append(struct.pack("<2i", len(records), 0) + b"".join(records))
    (folder / "Data0000.dat").write_bytes(data)

    # The version and the ID; two roots; a pointer for each level; an empty first page for each.
    head = b"01.02" + b"slide"
    at = len(head)
    pointers = [at + 8, 0, at + 16, at + 24, 0, at + 32, 0, at + 32 + len(pages[0])]
    (folder / "Index.dat").write_bytes(head + struct.pack("<8i", *pointers) + b"".join(pages))

    lines = ["[GENERAL]", "SLIDE_ID=slide", f"IMAGENUMBER_X={across}", f"IMAGENUMBER_Y={down}"]
    lines += ["[DATAFILE]", "FILE_COUNT=1", "FILE_0=Data0000.dat"]
    lines += ["[HIERARCHICAL]", "INDEXFILE=Index.dat", "HIER_COUNT=1", "NONHIER_COUNT=0"]
    lines += ["HIER_0_NAME=Slide zoom level", "HIER_0_COUNT=2"]
    lines += [f"HIER_0_VAL_{level}_SECTION=LEVEL_{level}" for level in (0, 1)]
    for level, halvings in enumerate((0, MIRAX_HALVINGS)):
        lines += [f"[LEVEL_{level}]", f"IMAGE_CONCAT_FACTOR={halvings}", "IMAGE_FORMAT=JPEG"]
        lines += [f"IMAGE_FILL_COLOR_BGR={0xFFFFFF}", "OVERLAP_X=0", "OVERLAP_Y=0"]
        lines += [f"MICROMETER_PER_PIXEL_{axis}={mpp * 2**halvings}" for axis in "XY"]
        lines += [f"DIGITIZER_{side}={MIRAX_TILE}" for side in ("WIDTH", "HEIGHT")]
    (folder / "Slidedat.ini").write_text("\n".join(lines) + "\n")
    return path


def padded_level(pixels, by, tile):
    level = np.asarray(Image.fromarray(pixels).reduce(by))
    padding = [(0, -side % tile if axis < 2 else 0) for axis, side in enumerate(level.shape)]
    return np.pad(level, padding, constant_values=255)


def write_dicom_series(folder, pixels, mpp, name="{}.dcm", profile=None):
    """Five files: three levels, padded to whole tiles of 64 pixels, a label and an overview."""
    folder.mkdir(exist_ok=True)
    series = generate_uid()
    images = [("VOLUME", padded_level(pixels, by, 64), by) for by in (1, 2, 4)]
    images += [("LABEL", label(), 50), ("OVERVIEW", label(), 100)]
    paths = [folder / name.format(number) for number in range(5)]
    for path, (flavour, image, by) in zip(paths, images, strict=True):
        dicom_image(series, flavour, image, mpp * by, profile).save_as(
            path, enforce_file_format=True
        )
    return paths


def dicom_image(series, flavour, pixels, mpp, profile=None):
    height, width, samples = np.atleast_3d(pixels).shape
    image, measures, group, path = Dataset(), Dataset(), Dataset(), Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.SOPInstanceUID = VLWholeSlideMicroscopyImageStorage, generate_uid()
    image.SeriesInstanceUID = series
    image.ImageType = ["ORIGINAL", "PRIMARY", flavour, "NONE"]
    image.DimensionOrganizationType = "TILED_FULL"
    image.TotalPixelMatrixRows, image.TotalPixelMatrixColumns = height, width
    image.Rows = image.Columns = 64
    image.NumberOfFrames = height * width // 64**2
    image.SamplesPerPixel, image.PlanarConfiguration = samples, 0
    image.PhotometricInterpretation = "RGB" if samples == 3 else "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 8, 8, 7, 0
    measures.PixelSpacing = [mpp / 1000] * 2
    group.PixelMeasuresSequence = [measures]
    image.SharedFunctionalGroupsSequence = [group]
    if profile:
        path.ICCProfile = profile
        image.OpticalPathSequence = [path]
    image.PixelData = pixels.reshape(height // 64, 64, width // 64, 64, -1).swapaxes(1, 2).tobytes()
    return image


def in_adobe_rgb(srgb):
    """The same colours, by the published matrices, and a profile that says so."""
    shares = srgb / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    matrix = np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]])
    adobe = 255 * (linear @ matrix.T) ** (256 / 563)
    return adobe.round().astype(np.uint8), imagecodecs.cms_profile("adobergb")
