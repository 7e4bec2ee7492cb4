"""Read a slide's grid with one library: READER SLIDE SIDE OUT. It runs in its environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np

TILE = (224, 224)


def openslide_reader():
    import openslide

    def tiles(path, side):
        with openslide.OpenSlide(path) as slide:
            level = slide.get_best_level_for_downsample(side / TILE[0])
            extent = (round(side / slide.level_downsamples[level]),) * 2
            for corner in grid(*slide.dimensions, side):
                yield np.asarray(
                    slide.read_region(corner, level, extent).convert("RGB").resize(TILE)
                )

    return tiles


def fastslide_reader():
    import cv2
    import fastslide

    cv2.setNumThreads(1)

    def tiles(path, side):
        with fastslide.FastSlide.from_file_path(path, cache=128 * 2**20) as slide:
            level = slide.get_best_level_for_downsample(side / TILE[0])
            downsample = slide.level_downsamples[level]
            extent = (round(side / downsample),) * 2
            for x, y in grid(*slide.dimensions, side):
                corner = round(x / downsample), round(y / downsample)
                region = slide.read_region(corner, level, extent).numpy()
                yield cv2.resize(region, TILE, interpolation=cv2.INTER_AREA)

    return tiles


def histoprog_reader():
    import cv2

    from histoprog.slides.reader import open_slide

    cv2.setNumThreads(1)

    def tiles(path, side):
        with open_slide(path) as slide:
            for x, y in grid(slide.width, slide.height, side):
                yield slide.read((x, y, side, side), TILE)

    return tiles


def grid(width, height, side):
    return [(x * side, y * side) for y, x in np.ndindex(height // side, width // side)]


if __name__ == "__main__":
    name, path, side, out = sys.argv[1:]
    read, rates = globals()[f"{name}_reader"](), []
    # Each run opens the slide anew, so that none starts with decoded tiles.
    for _ in range(3):
        start = time.process_time()
        count = sum(1 for _ in read(Path(path), int(side)))
        rates.append(count / (time.process_time() - start))
    np.save(out, [tile for tile, _ in zip(read(Path(path), int(side)), range(100), strict=False)])
    print(json.dumps({"rate": float(np.median(rates))}))
