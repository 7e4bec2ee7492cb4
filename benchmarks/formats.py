"""Check the readers on real slides, pictures and annotations, and time what profiles cost.

Usage: python benchmarks/formats.py DATA, where DATA holds slides/, annotations/, cells/, tma/,
nuclei/, registration/ and artefacts/.
"""

import sys
import time
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import shapely
import tifffile
from PIL import Image, ImageCms

from histoprog.formats.masks import QcSettings
from histoprog.slides.annotations import read_annotations
from histoprog.slides.qc import inspect_slide
from histoprog.slides.reader import open_slide

ADOBE_RGB = imagecodecs.cms_profile("adobergb")
APERIO = {"tile": (240, 240), "compression": "jpeg", "description": "Aperio\n|MPP = 0.5"}


def slides(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        mpp = 1.0 if "tcga" in path.name else None
        for icc in ("apply", "ignore"):
            status = inspect_slide(path, mpp, QcSettings(icc=icc)).status
            print(path.name, icc, status.status, status.tissue_mm2, status.lost_shares)


def icc_profiles(slide: Path, scratch: Path) -> None:
    """Real tissue in sRGB, and in Adobe RGB with its profile."""
    with open_slide(slide) as opened:
        srgb = opened.read((0, 0, opened.width, opened.height), (opened.width, opened.height))
    spaces = ImageCms.createProfile("sRGB"), BytesIO(ADOBE_RGB)
    adobe = np.asarray(ImageCms.profileToProfile(Image.fromarray(srgb), *spaces))
    for name, pixels, profile in (("sRGB", srgb, None), ("Adobe RGB", adobe, ADOBE_RGB)):
        path = scratch / "profiled.svs"
        tifffile.imwrite(path, pixels, iccprofile=profile, metadata=None, **APERIO)
        status = inspect_slide(path, None, QcSettings()).status
        print(f"{name}: {status.tissue_mm2:.3f} mm², lost {status.lost_shares}")
        for side in (224, 806):
            rate = max(tiles_a_second(path, side) for _ in range(7))
            print(f"  {rate:.0f} tiles/s at {side * 0.5 / 224:.1f} µm/px")


def tiles_a_second(path: Path, side: int) -> float:
    with open_slide(path) as slide:
        places = list(np.ndindex(slide.height // side, slide.width // side))
        start = time.process_time()
        for row, column in places:
            slide.read((column * side, row * side, side, side), (224, 224))
        return len(places) / (time.process_time() - start)


def brightfield(data: Path, scratch: Path) -> None:
    folders = ("tma", "nuclei", "registration", "artefacts")
    pictures = [
        path
        for folder in folders
        for path in (data / folder).iterdir()
        if path.suffix in (".png", ".jpg") and "mask" not in path.name
    ]
    refused = [path.name for path in pictures if is_refused(path)]
    print(f"Of {len(pictures)} brightfield pictures, refused: {refused}")
    channels = data / "cells" / "inform_component_data.tif"
    print("Fluorescence channels refused:", is_refused(channels))
    with tifffile.TiffFile(channels) as file:
        planes = np.stack([page.asarray() for page in file.pages if page.dtype == np.float32])
    scaled = (255 * planes / np.quantile(planes, 0.999, axis=(1, 2), keepdims=True)).clip(0, 255)
    for first in range(len(planes) - 2):
        Image.fromarray(np.dstack(scaled[first : first + 3]).astype(np.uint8)).save(
            scratch / "a.png"
        )
        print(f"  channels {first} to {first + 2} as RGB:", is_refused(scratch / "a.png"))


def is_refused(path: Path) -> bool:
    return "not brightfield" in inspect_slide(path, 2, QcSettings()).status.reason


def annotations(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        area = read_annotations(path)
        print(path.name, f"{shapely.get_num_geometries(area)} parts, {shapely.area(area):,.0f} px²")
    for layer in ElementTree.parse(folder / "aperio.xml").iterfind("Annotation"):
        if len(regions := layer.findall("Regions/Region")) == 1:
            found = read_annotations(folder / "aperio.xml", [f"Layer {layer.get('Id')}"])
            print(f"  {shapely.area(found):.1f} px²; ImageScope wrote {regions[0].get('Area')}")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    with TemporaryDirectory() as temporary:
        slides(data / "slides")
        icc_profiles(data / "slides" / "cmu-1-small-region.svs", Path(temporary))
        brightfield(data, Path(temporary))
        annotations(data / "annotations")
