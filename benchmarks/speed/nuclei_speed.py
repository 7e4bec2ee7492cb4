"""Time the segmentation of nuclei and their features, beside HistomicsTK's.

The tiles are simulated, unless `--fields` names a folder of H&E pictures (.jpg, at 0.25 µm/px).
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from harness import HERE, Row, peer, report_of
from PIL import Image

from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.measurement import describe_tile
from histoprog.nuclei.segmentation import rescale, segment_nuclei
from histoprog.simulate.tissue import PATTERNS, render

MPP, SIDE, FIELD_MPP = 0.5, 256, 0.25
TIMES = 3


def simulated(each: int) -> np.ndarray:
    return np.array([render(p, (SIDE, SIDE), MPP, seed) for seed in range(each) for p in PATTERNS])


def corners(fields: Path) -> np.ndarray:
    pictures = (np.array(Image.open(path)) for path in sorted(fields.glob("*.jpg")))
    scaled = [rescale(rgb, FIELD_MPP, MPP) for rgb in pictures]
    ends = slice(SIDE), slice(-SIDE, None)
    return np.array([rgb[part] for rgb in scaled for part in product(ends, ends)])


def timed(function, tiles: np.ndarray) -> float:
    function(tiles[0], MPP)
    start = time.perf_counter()
    for tile in tiles:
        function(tile, MPP)
    return time.perf_counter() - start


def rows(folder: Path, threads: int, tiles: np.ndarray | None = None) -> Iterator[Row]:
    """Both sides run on one thread, as the stage does."""
    tiles = simulated(6) if tiles is None else tiles
    given, masks = folder / "nuclei_tiles.npy", folder / "nuclei_masks.npy"
    np.save(given, tiles)
    script = [peer("histomicstk", "--no-deps"), HERE / "peers" / "histomicstk_nuclei.py"]
    theirs = report_of([*script, given, masks], threads=1)
    ours = report_of([sys.executable, __file__, "--child", given], threads=1)
    own, other = np.array([segment_nuclei(tile, MPP) for tile in tiles]), np.load(masks)
    dice = 2 * np.sum((own > 0) & (other > 0)) / (np.sum(own > 0) + np.sum(other > 0))
    counts = [np.mean([len(np.unique(m[m > 0])) for m in side]) for side in (own, other)]
    agreement = f"{counts[0]:.0f} against {counts[1]:.0f} nuclei a tile; Dice {dice:.2f}"
    for work, part in (("Nuclei and their features", "all"), ("Nuclei alone", "segmenting")):
        ratio, judged = theirs[part] / ours[part], part == "all"
        yield Row(
            f"{work}, in a tile of {SIDE} px",
            "HistomicsTK",
            *(f"{1000 * side[part] / len(tiles):.1f} ms" for side in (ours, theirs)),
            ratio,
            f"{TIMES} times" if judged else "",
            ratio >= TIMES if judged else None,
            agreement,
        )


def main(
    quick: bool = False,
    fields: Path | None = None,
    child: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    if child:
        cv2.setNumThreads(1)
        tiles = np.load(child)
        describe = partial(describe_tile, settings=NucleiSettings(nuclear_features="paper"))
        seconds = {"segmenting": timed(segment_nuclei, tiles), "all": timed(describe, tiles)}
        print(json.dumps(seconds))
        return
    tiles = corners(fields) if fields else simulated(1) if quick else None
    with tempfile.TemporaryDirectory() as folder:
        print(*rows(Path(folder), 1, tiles), sep="\n")


if __name__ == "__main__":
    typer.run(main)
