"""Measure how much of OCELOT's tissue QC loses, and to which label.

    python benchmarks/tissue_lost.py COHORT

COHORT holds samplesheet.csv, fields/ and masks/. The rules were developed on every other
patient, in order of ID, and the rest are held out. OCELOT's pathologists marked
cancer; their other class includes the glass, so tissue there is what a plain rule calls stained.
"""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer
from PIL import Image

from histoprog.formats.masks import ON_GLASS, PixelClass, QcSettings
from histoprog.slides.qc import OVERVIEW_MPP, classify_pixels, inspect_slide

CANCER = 2
GLASS, DIM_GLASS, RED_INK = np.array([(243, 242, 243), (194, 189, 179), (215, 40, 60)])
REPORTED = (PixelClass.PEN, PixelClass.FOLD, PixelClass.BLUR, PixelClass.EDGE, PixelClass.GLASS)


def reference_tissue(rgb, marked):
    """Cancer, and any pixel whose green is at least 15 levels below its red or its blue."""
    return (marked == CANCER) | (
        np.maximum(rgb[..., 0], rgb[..., 2]).astype("i2") - rgb[..., 1] >= 15
    )


def classify(rgb):
    return classify_pixels(rgb.round().astype(np.uint8), OVERVIEW_MPP)


def as_scanned(labels, tissue):
    return {
        each.reason: tissue[np.isin(labels, (each, ON_GLASS.get(each, each)))].sum()
        for each in REPORTED
    }


def with_faults(overview, tissue):
    """The field under a dim lamp, and with a red line 0.5 mm wide that lies half on the glass."""
    labels, (height, width) = classify(overview), tissue.shape
    dim = classify(overview * (DIM_GLASS / GLASS))
    reach = round(250 / OVERVIEW_MPP)
    wider = np.hstack([overview, np.broadcast_to(GLASS, (height, 2 * reach, 3))])
    # Ink lies out of focus, and fades over 60 µm.
    ink = ((reach - np.abs(np.arange(wider.shape[1]) - width)) * OVERVIEW_MPP / 60 + 0.5).clip(0, 1)
    kept = classify(wider * (RED_INK / GLASS) ** ink[:, None]) == PixelClass.TISSUE
    beside = np.s_[:, : width - reach - round(100 / OVERVIEW_MPP)]
    spread = ~kept[beside] & (labels[beside] == PixelClass.TISSUE)
    shares = {
        "relabelled under a dim lamp": np.mean(dim != labels),
        "lost 0.1 mm or more from a red line": np.mean(spread),
        "of that line, kept as tissue": np.mean(kept[:, ink == 1]),
    }
    return {name: share * tissue.sum() for name, share in shares.items()}


def measure(folder, row):
    found = inspect_slide(folder / row.slide, row.mpp, QcSettings())
    rgb = np.asarray(Image.open(folder / row.slide))
    stained = reference_tissue(rgb, np.asarray(Image.open(folder / f"masks/{row.slide_id}.png")))
    overview, tissue = (
        cv2.resize(each, found.mask.labels.shape[::-1], interpolation=cv2.INTER_AREA)
        for each in (rgb, stained.astype(np.float32))
    )
    areas = as_scanned(found.mask.labels, tissue) | with_faults(overview, tissue)
    return areas | {"tissue": tissue.sum(), "excluded": found.status.status != "ok"}


def main(folder: Path):
    sheet = pd.read_csv(folder / "samplesheet.csv", dtype={"slide_id": str})
    fields = pd.DataFrame([measure(folder, row) for row in sheet.itertuples()], sheet.slide_id)
    developed = sheet.patient_id.isin(sorted(set(sheet.patient_id))[::2]).to_numpy()
    for name, half in (("Development", fields[developed]), ("Held out", fields[~developed])):
        print(f"{name}: {len(half)} fields; excluded: {list(half.index[half.excluded])}")
        for cause, area in half.drop(columns=["tissue", "excluded"]).items():
            worst = (area / half.tissue).nlargest(4)
            listed = ", ".join(f"{key} {share:.0%}" for key, share in worst.items() if share > 0.01)
            print(f"  {cause}: {area.sum() / half.tissue.sum():.2%} {listed}")


if __name__ == "__main__":
    typer.run(main)
