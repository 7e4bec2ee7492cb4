"""Check de-arraying against marked arrays, and the fitting of maps against planted ones.

    python benchmarks/tma.py [FOLDER] [--arrays 400] [--overlays FOLDER]

FOLDER holds Aaron Ge's Microarray-Dearraying examples as NAME.png and NAME.json. The settings were
developed on those seven, so the figures are not an estimate for unseen arrays.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import typer
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from histoprog.formats.pictures import write_picture
from histoprog.slides.dearraying import Dearrayed, as_found, draw_array, find_lattices
from histoprog.slides.reader import open_slide
from histoprog.slides.tma_discs import View

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tma_arrays import outcome, plant_at_random

MARKED_RADIUS_UM, GATE = 500, 0.95
# The settings were developed on lower seeds.
FIRST_SEED = 10_000


def check_marked(folder, core_um, overlays):
    print(f"core diameter {core_um or 'measured'}: marked, found, recall, precision")
    total = np.zeros(3, int)
    for path in sorted(folder.glob("*.png")):
        marks = json.loads(path.with_suffix(".json").read_text())
        radius = marks[0]["radius"]
        with open_slide(path, MARKED_RADIUS_UM / radius) as slide:
            view = View.of(slide)
        cores = as_found(find_lattices(view, core_um)[0], view.scale)
        found = [(core.x, core.y) for core in cores if core.present]
        close = cdist(found, [(mark["x"], mark["y"]) for mark in marks]) <= radius
        counts = np.array([len(marks), len(found), close[linear_sum_assignment(~close)].sum()])
        total += counts
        show(path.stem, *counts)
        if overlays:
            write_picture(overlays / f"{path.stem}.jpg", draw_array(view, Dearrayed(cores)))
    show("pooled", *total)
    return total[2] >= GATE * total[:2].max() > 0


def show(name, marked, found, matched):
    print(f"  {name:16} {marked:5} {found:5} {matched / marked:6.3f} {matched / found:6.3f}")


def check_planted(arrays, drawn):
    counts = {"stated": Counter(), "not stated": Counter()}
    for seed in range(FIRST_SEED, FIRST_SEED + arrays):
        stated = seed % 2 == 0
        result = outcome(plant_at_random(seed), stated, drawn)
        counts["stated" if stated else "not stated"][result] += 1
    for name, count in counts.items():
        print(f"{count.total()} arrays as {'pictures' if drawn else 'centres'}, orientation {name}")
        for result, number in count.most_common():
            print(f"  {number:5} {result}")
    return not any(count["wrong"] for count in counts.values())


def main(
    folder: Path | None = typer.Argument(None),  # noqa: B008
    arrays: int = 400,
    overlays: Path | None = None,
):
    cv2.setNumThreads(1)
    passed = [check_marked(folder, um, overlays) for um in (None, 2 * MARKED_RADIUS_UM) if folder]
    passed += [check_planted(arrays, drawn=True), check_planted(5 * arrays, drawn=False)]
    print("PASS" if all(passed) else "FAIL")
    raise typer.Exit(0 if all(passed) else 1)


if __name__ == "__main__":
    typer.run(main)
