"""Check registration against marked pairs of real sections, and against planted maps.

    PYTHONPATH=tests python benchmarks/registration.py FOLDER [--arrays 8]

FOLDER holds BIRL's two sample pairs (Borovec) as NAME.jpg, with landmarks in NAME.csv. No fit sees
the landmarks. The method was developed on these two pairs, so figures on them are not an estimate
for unseen slides.
"""

import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from histoprog.formats.pictures import read_picture
from histoprog.spatial.registration import TOLERANCE_UM, register, register_cores
from section_pairs import array, as_section, as_slide, cores_of, misses, pair

# The pictures are 5% copies with no scale. The lung was scanned at 0.174 µm/px, and the kidney is
# taken to be a 20× scan, which makes it 11 mm long.
PAIRS = {
    "lung": ("Izd2-29-041-w35_HE", "Izd2-29-041-w35_proSPC", 3.5),
    "kidney": ("Rat-Kidney_HE", "Rat-Kidney_PanCytokeratin", 10),
}
MOST_OF_THE_DIAGONAL = 0.015
DISC_UM, GLASS = 1000, 243
# What is changed in both images, and what in the section alone.
CORES = {
    "sound": ({}, {}),
    "faint pattern": ({"contrast": 0.35}, {}),
    "no holes": ({"contrast": 0.45, "holes": 0}, {}),
    "waves of 25 µm": ({}, {"wave_um": 25}),
    "waves of 50 µm": ({}, {"wave_um": 50, "wavelength_um": 1000}),
    "waves of 90 µm": ({}, {"wave_um": 90, "wavelength_um": 1000}),
    "a third slid by 100 µm": ({}, {"tear_um": 100}),
    "another patient's": ({}, {"seed": -1}),
    "lost": ({}, {"radius": 1}),
}


def ihc(pixels, mpp):
    section = as_section(pixels.astype(np.float32), mpp)
    return replace(section, channels=["red", "green", "blue"], fluorescent=False)


def load(folder, he, other, mpp):
    pictures = [read_picture(folder / f"{name}.jpg") for name in (he, other)]
    marks = [pd.read_csv(folder / f"{n}.csv")[["X", "Y"]].to_numpy(float) for n in (he, other)]
    return *pictures, marks[0][: len(marks[1])], marks[1], mpp


def whole(name, he, other, marks, targets, mpp):
    start = time.process_time()
    fit = register(as_slide(he, mpp), ihc(other, mpp))
    seconds, diagonal = time.process_time() - start, np.hypot(*he.shape[:2])
    errors = np.hypot(*(fit.transform.to_he(targets) - marks).T)
    before, after = np.median(np.hypot(*(targets - marks).T)), np.median(errors)
    print(
        f"{name}: {'accepted' if fit.accepted else 'refused'}; median error {before:.1f} px before "
        f"and {after:.1f} after, or {after / diagonal:.2%} of the diagonal; upper quartile "
        f"{np.quantile(errors, 0.75) * mpp:.0f} µm, estimated {fit.error_um}; {seconds:.1f} CPU-s"
    )
    return fit.accepted and after < MOST_OF_THE_DIAGONAL * diagonal


def disc(pixels, middle, radius):
    """As if cut out by a punch, and the corner of its picture."""
    side = int(1.2 * radius)
    left, top = middle.astype(int)
    padded = np.pad(pixels, ((side, side), (side, side), (0, 0)), constant_values=GLASS)
    part = padded[top : top + 2 * side, left : left + 2 * side].copy()
    part[np.hypot(*np.indices(part.shape[:2]) - side) > radius] = GLASS
    return part, np.array([left, top]) - side


def discs(name, he, other, marks, targets, mpp):
    """Real tissue in the shape of cores, each against its own place and against a far one."""
    radius, errors, strangers = DISC_UM / 2 / mpp, [], 0
    whole = ((marks > radius) & (marks < np.array(he.shape[1::-1]) - radius)).all(axis=1)
    chosen = np.flatnonzero(whole)[::2]
    for n in chosen:
        (core, corner), (own, at) = disc(he, marks[n], radius), disc(other, targets[n], radius)
        gaps = np.hypot(*(marks - marks[n]).T)
        if (fit := register(as_slide(core, mpp), ihc(own, mpp))).accepted:
            missed = (fit.to_he(targets - at) + corner - marks)[gaps < radius]
            errors.append(np.median(np.hypot(*missed.T)) * mpp)
        far = disc(other, targets[gaps.argmax()], radius)[0]
        strangers += register(as_slide(core, mpp), ihc(far, mpp)).accepted
    print(
        f"{name}, {len(chosen)} discs: {len(errors)} accepted, the worst off by "
        f"{max(errors, default=0):.0f} µm; {strangers} accepted against other tissue"
    )
    return not strangers and max(errors, default=0) <= TOLERANCE_UM


def simulated(arrays):
    results, seconds = defaultdict(list), 0
    for seed in range(100, 100 + arrays):
        rng = np.random.default_rng(seed)
        pieces, side = array(seed, 6, rng.uniform(0, 360), seed % 2, rng.uniform(0.93, 1))
        kinds = rng.permutation(list(CORES) * 4)
        pieces = [replace(p, **CORES[kind][0]) for p, kind in zip(pieces, kinds, strict=True)]
        shown = [replace(p, **CORES[kind][1]) for p, kind in zip(pieces, kinds, strict=True)]
        shown = [replace(p, seed=int(rng.integers(2**31))) if p.seed < 0 else p for p in shown]
        images = pair(pieces, side, shown)
        start = time.process_time()
        fits = register_cores(*images, cores_of(pieces))
        seconds += time.process_time() - start
        for fit, piece, there, kind in zip(fits, pieces, shown, kinds, strict=True):
            same = (there.seed, there.radius) == (piece.seed, piece.radius)
            true = np.quantile(misses(fit, there), 0.75) if fit.accepted and same else np.inf
            results[kind] += [(true, fit.error_um)] * fit.accepted
    for kind in CORES:
        print(f"{kind}: {len(results[kind])} of {4 * arrays} accepted")
        if results[kind]:
            true, estimated = np.median(results[kind], axis=0)
            worst = max(results[kind])[0]
            print(f"  off by {true:.0f} µm, estimated {estimated:.0f}, at worst {worst:.0f}")
    print(f"{seconds / (36 * arrays):.2f} CPU-s a core")
    return all(true <= TOLERANCE_UM for kind in CORES for true, _ in results[kind])


def main(folder: Path, arrays: int = 8):
    pairs, passed = {name: load(folder, *about) for name, about in PAIRS.items()}, []
    for name, (he, other, marks, targets, mpp) in pairs.items():
        passed.append(whole(name, he, other, marks, targets, mpp))
        flipped = np.ascontiguousarray(other.swapaxes(0, 1))
        passed.append(whole(f"{name}, transposed", he, flipped, marks, targets[:, ::-1], mpp))
        passed.append(discs(name, *pairs[name]))
    for one, other in (("lung", "kidney"), ("kidney", "lung")):
        fit = register(as_slide(pairs[one][0], 5), ihc(pairs[other][1], 5))
        print(f"{one} against {other}: {'accepted' if fit.accepted else 'refused'}")
        passed.append(not fit.accepted)
    passed.append(not arrays or simulated(arrays))
    raise typer.Exit(not all(passed))


if __name__ == "__main__":
    typer.run(main)
