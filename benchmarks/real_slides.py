"""Run real slides to features, and compare their pixels and scale with a second reader's.

Usage: python benchmarks/real_slides.py FOLDER PICTURES. The second reader is slideio, which this
needs installed. For each slide, PICTURES gets both readers' views of the whole and of a stained
field, with histoprog's on the left.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import slideio
from PIL import Image

import histoprog
from histoprog.errors import HistoprogError
from histoprog.slides.finding import list_folder
from histoprog.slides.formats import NoScaleError, UnreadableSlideError, UnsuitableSlideError
from histoprog.slides.reader import open_slide

VIEW_PX = 256
ASSUMED_MPP = 0.5
"""For a file that records no scale."""


def second_reader(path: Path):
    """Its µm/px, and a function from a box and a size to pixels."""
    scene = slideio.open_slide(str(path)).get_scene(0)
    # slideio leaves a CZI's colours in their stored order.
    order = [2, 1, 0] if path.suffix == ".czi" else [0, 1, 2]
    return 1e6 * scene.resolution[0], lambda box, size: scene.read_block(box, size, order)


def compare(path: Path, mpp: float | None, picture: Path) -> str:
    with open_slide(path, mpp, icc="ignore") as slide:
        their_mpp, theirs = second_reader(path)
        whole, side = (0, 0, slide.width, slide.height), min(VIEW_PX, slide.width, slide.height)
        overview = slide.read(whole, (VIEW_PX, VIEW_PX))
        darkness = cv2.blur(overview[..., 1], (3, 3)).astype(int)
        row, column = np.unravel_index(np.abs(darkness - 130).argmin(), darkness.shape)
        x = np.clip(column * slide.width // VIEW_PX - side // 2, 0, slide.width - side)
        y = np.clip(row * slide.height // VIEW_PX - side // 2, 0, slide.height - side)
        field = int(x), int(y), side, side
        ours, other = (read(field, (side, side)) for read in (slide.read, theirs))
        views = [overview, theirs(whole, (VIEW_PX, VIEW_PX)), ours, other]
        resized = [Image.fromarray(view).resize((VIEW_PX, VIEW_PX)) for view in views]
        Image.fromarray(np.hstack(resized)).save(picture)
        scale = "no scale" if mpp else f"{slide.mpp:.4f} µm/px"
    difference = np.abs(ours.astype(int) - other).mean()
    return f"{scale} against {their_mpp:.4f}; pixels differ by {difference:.2f} of 255"


def check(path: Path, picture: Path, mpp: float | None = None) -> str:
    try:
        compared = compare(path, mpp, picture)
    except NoScaleError:
        return check(path, picture, ASSUMED_MPP)
    except (UnreadableSlideError, UnsuitableSlideError) as error:
        return str(error)
    try:
        found = histoprog.embed(
            path, mpp=mpp, encoder="resnet18", tile_mpp=0.9, min_tissue_mm2=0.01
        )
    except HistoprogError as error:
        return f"{compared}. {str(error).partition(': ')[2]}"
    return f"{compared}. Features: {found.features.shape}"


if __name__ == "__main__":
    folder, pictures = map(Path, sys.argv[1:])
    pictures.mkdir(exist_ok=True)
    for path in list_folder(folder).slides:
        print(f"{path.relative_to(folder)}: {check(path, pictures / f'{path.name}.png')}")
