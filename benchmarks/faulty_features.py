"""Whether sound embeddings raise a false alarm, and whether a second encoder is noticed.

Usage: faulty_features.py SAMPLESHEET...
Each sheet lists bare .npy features. A second encoder is simulated by turning some slides' features
through a random rotation. Several sheets of one encoder are also tried as one cohort.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from histoprog.encoders.checks import (
    TILES_COMPARED,
    magnitude,
    of_another_encoder,
    of_another_scale,
    outlying_slides,
    outlying_tiles,
    peaks_of,
)
from histoprog.formats.arrays import Floats

SEEDS = range(10)


def read_bags(sheet: Path) -> dict[str, Floats]:
    paths = pd.read_csv(sheet)["features"]
    return {path: np.load(sheet.parent / path).astype(np.float32) for path in paths}


def found(bags: dict[str, Floats], turned: int, seed: int) -> tuple[bool, int]:
    """Whether there is an alarm, and how many slides it puts on the wrong side."""
    rng = np.random.default_rng(seed)
    tiles = {key: rng.permutation(bag)[:TILES_COMPARED] for key, bag in bags.items()}
    width = next(iter(tiles.values())).shape[1]
    rotation = np.linalg.qr(rng.normal(size=(width, width))).Q.astype(np.float32)
    foreign = rng.choice(list(tiles), turned, replace=False).tolist()
    group = of_another_encoder(tiles | {key: tiles[key] @ rotation for key in foreign})
    return bool(group), len(set(group) ^ set(foreign))


def main(sheets: list[Path]) -> None:
    cohorts = {str(sheet): read_bags(sheet) for sheet in sheets}
    if sheets[1:]:
        cohorts["together"] = {key: bag for bags in cohorts.values() for key, bag in bags.items()}
    for name, bags in cohorts.items():
        sizes = {key: magnitude(bag) for key, bag in bags.items()}
        tiles = sum(outlying_tiles(peaks_of(bag)).sum() for bag in bags.values())
        slides = len(outlying_slides(sizes, sizes)) + len(of_another_scale(sizes))
        print(f"{name}: {len(bags)} slides; out of proportion: {tiles} tiles, {slides} slides")
        for turned in (0, 1, len(bags) // 10, len(bags) * 2 // 5):
            alarms, wrong = np.array([found(bags, turned, seed) for seed in SEEDS]).T
            print(f"  {turned} turned: {alarms.sum()} of {len(SEEDS)} alarms, {wrong.mean()} wrong")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
