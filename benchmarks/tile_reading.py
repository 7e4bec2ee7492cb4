"""Compare histoprog's tile reading with one OpenSlide call for each tile, on one thread."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import openslide
import typer

from histoprog.artefacts.arrays import Pixels
from histoprog.simulate.pyramid import write_pyramid
from histoprog.simulate.tissue import PATTERNS, render
from histoprog.slides.levels import Box
from histoprog.slides.reader import open_slide

SLIDE_MPP = 0.25
TILE_MPPS = (1.8, 0.5)
TILE = (224, 224)
PATCH_PX = 1024
LEAST_SPEED_UP = 4
MOST_MEAN_DIFFERENCE = 3.0
"""In grey levels out of 255, on the worst tile. Pillow resizes bicubically, and we by area."""

Reader = Callable[[Path, list[Box]], Iterator[Pixels]]


def per_tile_openslide(path: Path, boxes: list[Box]) -> Iterator[Pixels]:
    with openslide.OpenSlide(path) as slide:
        for x, y, side, _ in boxes:
            level = slide.get_best_level_for_downsample(side / TILE[0])
            extent = round(side / slide.level_downsamples[level])
            region = slide.read_region((x, y), level, (extent, extent)).convert("RGB")
            yield np.asarray(region.resize(TILE))


def histoprog(path: Path, boxes: list[Box]) -> Iterator[Pixels]:
    with open_slide(path) as slide:
        for box in boxes:
            yield slide.read(box, TILE)


READERS = per_tile_openslide, histoprog


def real_patches(path: Path, mpp: float | None) -> list[Pixels]:
    """The squares of a slide that hold the most tissue, at the test slide's scale."""
    with open_slide(path, mpp) as slide:
        side = round(PATCH_PX * SLIDE_MPP / slide.mpp)
        columns, rows = max(1, slide.width // side), max(1, slide.height // side)
        overview = slide.read((0, 0, columns * side, rows * side), (columns, rows))
        darkest = np.argsort(overview[..., 1], axis=None)[: min(16, max(1, rows * columns // 4))]
        corners = [divmod(int(index), columns) for index in darkest]
        size = PATCH_PX, PATCH_PX
        return [slide.read((x * side, y * side, side, side), size) for y, x in corners]


def mosaic(patches: list[Pixels], side: int) -> Pixels:
    rng = np.random.default_rng(0)
    pixels = np.empty((side, side, 3), np.uint8)
    for y in range(0, side, PATCH_PX):
        for x in range(0, side, PATCH_PX):
            patch = np.rot90(patches[rng.integers(len(patches))], rng.integers(4))
            pixels[y : y + PATCH_PX, x : x + PATCH_PX] = patch[: side - y, : side - x]
    return pixels


def grid(slide_side: int, side: int) -> list[Box]:
    starts = range(0, slide_side - side + 1, side)
    return [(x, y, side, side) for y in starts for x in starts]


def cpu_seconds(reader: Reader, path: Path, boxes: list[Box]) -> float:
    """Includes opening the slide, so that no run starts with decoded tiles."""
    start = time.process_time()
    for _ in reader(path, boxes):
        pass
    return time.process_time() - start


def speed_up(path: Path, boxes: list[Box], repeats: int, label: str) -> float:
    runs = [[cpu_seconds(reader, path, boxes) for reader in READERS] for _ in range(repeats)]
    usual, fast = len(boxes) / np.median(runs, axis=0)
    print(f"  {label}: OpenSlide {usual:.0f}/s, histoprog {fast:.0f}/s, {fast / usual:.1f} times")
    return float(fast / usual)


def worst_difference(path: Path, boxes: list[Box]) -> float:
    pairs = zip(*(reader(path, boxes) for reader in READERS), strict=True)
    differences = [cv2.absdiff(theirs, ours).mean() for theirs, ours in pairs]
    print(
        f"  pixels differ by {np.mean(differences):.2f}, on the worst tile {max(differences):.2f}"
    )
    return float(max(differences))


def meets_targets(path: Path, slide_side: int, tile_mpp: float, repeats: int) -> bool:
    side = round(TILE[0] * tile_mpp / SLIDE_MPP)
    boxes = grid(slide_side, side)
    print(f"{len(boxes)} tiles at {tile_mpp} µm/px")
    ratio = speed_up(path, boxes, repeats, "the pipeline's grid")
    # Between a level's pixels OpenSlide interpolates, which is slow and blurs. So pixels are
    # compared on a grid that spares it this, and that grid's timing is shown as well.
    snapped = grid(slide_side, side - side % 4)
    if snapped != boxes:
        speed_up(path, snapped, repeats, "snapped to the level's pixels")
    return worst_difference(path, snapped) <= MOST_MEAN_DIFFERENCE and ratio >= LEAST_SPEED_UP


def main(
    tissue: Annotated[
        Path | None, typer.Argument(help="A slide to take tissue from, or else it is simulated")
    ] = None,
    mpp: Annotated[float | None, typer.Option(help="That slide's µm/px")] = None,
    side: Annotated[int, typer.Option(help="The test slide's width in pixels")] = 14_400,
    repeats: Annotated[int, typer.Option(help="Timed runs, of which the median counts")] = 3,
    ycbcr: Annotated[bool, typer.Option(help="Store subsampled YCbCr, not RGB")] = False,
) -> None:
    """Time both ways on an Aperio-style JPEG pyramid, and fail if a target is missed."""
    cv2.setNumThreads(1)
    if tissue:
        patches = real_patches(tissue, mpp)
    else:
        patches = [render(pattern, (PATCH_PX, PATCH_PX), SLIDE_MPP) for pattern in PATTERNS]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "slide.svs")
        pixels = mosaic(patches, side)
        colour = "ycbcr" if ycbcr else "rgb"
        write_pyramid(path, pixels, SLIDE_MPP, (1, 4, 16), quality=70, colour=colour)
        met = [meets_targets(path, side, tile_mpp, repeats) for tile_mpp in TILE_MPPS]
    verdict = "Met" if all(met) else "Missed"
    print(f"{verdict}: {LEAST_SPEED_UP} times as fast, and within {MOST_MEAN_DIFFERENCE} of 255")
    raise typer.Exit(0 if all(met) else 1)


if __name__ == "__main__":
    typer.run(main)
