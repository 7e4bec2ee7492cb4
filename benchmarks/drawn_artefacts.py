"""Draw artefacts of known extent on OCELOT's fields, and measure what QC catches and loses.

    python benchmarks/drawn_artefacts.py COHORT [--development] [--every 3] [--only pen,fold]

COHORT holds samplesheet.csv, fields/ and masks/. The rules were developed on every other patient,
in order of ID, and the rest are reported on. All of their clean fields are measured as scanned, and
one in `--every` is drawn on. A field is 0.8 mm wide, so it is mirrored to make a section.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pandas as pd
import typer

from histoprog.formats.masks import PixelClass, QcSettings
from histoprog.simulate.canvas import GLASS
from histoprog.simulate.flaws import INKS, bubbled, defocused, folded, inked, stroke
from histoprog.slides.qc import OVERVIEW_MPP, classify_pixels, inspect_slide
from histoprog.slides.tissue import DAB, EOSIN, HAEMATOXYLIN, grow

# Model-labelled, from small pictures of all 400 fields and before any was measured.
FLAWED = "012 013 081 124 165 186 187 193 195 199 216 218 220 221 222 223 224 293 298 334 353 385"
FLAWED += " 386 392 394 397 398"
GROUPS = {
    "bloody": "002 004 008 021 040 049 053 079 144 154 236 258 336 337 342 374 376",
    "pale": "010 017 035 039 063 076 105 106 107 108 109 173 256 276 287 300 335 341 343 344 346 "
    "351 354 360 366 370 371 372 373 378",
    "mucinous or colloid": "054 055 059 133 151 180 196 197 198 251 299 317 340 358 362",
    "pigmented": "040 092 093 104",
}
CANCER = 2
FIELD_PX, MARGIN_PX = 100, 30
SIDE_PX = 3 * FIELD_PX + 2 * MARGIN_PX
# Tissue this near to an artefact counts neither as flawed nor as clean.
BESIDE_UM = 100


def read_field(folder, row):
    """At half size, with its tissue: the cancer that OCELOT marks, and all that is stained."""
    rgb = cv2.imread(folder / row.slide, cv2.IMREAD_REDUCED_COLOR_2)[..., ::-1]
    marked = cv2.imread(folder / f"masks/{row.slide_id}.png", cv2.IMREAD_UNCHANGED)[::2, ::2]
    stained = np.maximum(rgb[..., 0], rgb[..., 2]).astype("i2") - rgb[..., 1] >= 15
    return rgb, ((marked == CANCER) | stained).astype(np.float32)


def shrunk(picture, shape=(FIELD_PX, FIELD_PX)):
    return cv2.resize(picture, shape[::-1], interpolation=cv2.INTER_AREA)


def section(field, around):
    mirrored = cv2.copyMakeBorder(shrunk(field), *[FIELD_PX] * 4, cv2.BORDER_REFLECT)
    return cv2.copyMakeBorder(mirrored, *[MARGIN_PX] * 4, cv2.BORDER_CONSTANT, value=around)


def scanned(rgb, rng):
    """With a camera's noise, as a JPEG."""
    noisy = rgb[..., ::-1] + rng.standard_normal((*rgb.shape[:2], 1), np.float32)
    return cv2.imencode(".jpg", cv2.convertScaleAbs(noisy), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]


def overview_labels(rgb, rng):
    return classify_pixels(cv2.imdecode(scanned(rgb, rng), cv2.IMREAD_COLOR_RGB), OVERVIEW_MPP)


# Each of these yields a name, the labels that QC gave, and where the artefact is.


def pens(rgb, rng):
    """Streaky strokes of 0.3 to 0.9 mm, of which half start on the glass."""
    for colour in INKS:
        for name, strength in (("fresh", 1), ("pale", 0.5)):
            width, margin = rng.uniform(300, 900) / OVERVIEW_MPP, rng.choice([0.02, 0.25])
            under = stroke(SIDE_PX, rng.uniform(0.25, 0.45), width, margin)
            streaks = cv2.resize(rng.uniform(0.8, 1.2, (30, 5)), under.shape)
            drawn = inked(rgb, OVERVIEW_MPP, strength * streaks * under, colour)
            yield f"pen, {name} {colour}", overview_labels(drawn, rng), under


def folds(rgb, rng):
    for layers in (2, 3):
        width = rng.uniform(50, 250) / OVERVIEW_MPP
        under = stroke(SIDE_PX, rng.uniform(0.25, 0.45), width, rng.uniform(0.1, 0.35))
        drawn = folded(rgb, OVERVIEW_MPP, under, layers)
        yield f"fold, {layers} layers", overview_labels(drawn, rng), under


def bubbles(rgb, rng):
    centre, across = SIDE_PX * rng.uniform(0.3, 0.7, 2), rng.uniform(300, 1600) / OVERVIEW_MPP
    outline = centre, (across, across * rng.uniform(0.7, 1)), rng.uniform(0, 180)
    under = cv2.ellipse(np.zeros(rgb.shape[:2], np.uint8), outline, 1, cv2.FILLED) > 0
    yield "bubble", overview_labels(bubbled(rgb, OVERVIEW_MPP, under), rng), under


def stains(rgb, rng):
    """The same tissue with no artefact, in other colours."""
    density = -np.log((rgb / GLASS).clip(0.01, 1))
    nuclear, rest = np.moveaxis(density @ np.linalg.pinv([HAEMATOXYLIN, EOSIN]), 2, 0)[..., None]
    for name, other in {
        "under a dim lamp": density - np.log(np.divide((194, 189, 179), GLASS)),
        "faded to a quarter": density / 4,
        "as a pale counterstain alone": 0.2 * nuclear * HAEMATOXYLIN,
        "as DAB or melanin": nuclear * HAEMATOXYLIN + 2 * rest.clip(0) * DAB,
    }.items():
        yield f"none, {name}", overview_labels(GLASS * np.exp(-other), rng), np.False_


def blurs(field, rng, mpp, path):
    """A strip of 0.8 mm, across two fields."""
    pair, side = np.hstack([field, field[:, ::-1]]), len(field)
    for sigma_um in (1, 2, 3, 4, 8):
        start = rng.integers(side)
        under = np.zeros(pair.shape[:2], bool)
        under[:, start : start + side] = True
        path.write_bytes(scanned(defocused(pair, mpp, under, sigma_um), rng))
        labels = inspect_slide(path, mpp, QcSettings()).mask.labels
        yield f"blur, sigma {sigma_um} µm", labels, shrunk(under.astype("f4"), labels.shape) > 0.5


def areas(labels, under, tissue):
    """Of tissue: caught, flawed, lost and clean."""
    under = np.broadcast_to(under, labels.shape)
    dropped, clean = labels != PixelClass.TISSUE, ~grow(under, BESIDE_UM, OVERVIEW_MPP)
    return [tissue[where].sum() for where in (dropped & under, under, dropped & clean, clean)]


def measure(folder, row, kinds, scratch):
    field, tissue = read_field(folder, row)
    whole = section(field, GLASS), section(tissue, 0)
    if "clean" in kinds:
        # Blur is judged on the field as scanned. Long shapes can show only in the section.
        labels = classify_pixels(whole[0], OVERVIEW_MPP)
        own = inspect_slide(folder / row.slide, row.mpp, QcSettings()).mask.labels
        labels[section(own, 0) == PixelClass.BLUR] = PixelClass.BLUR
        found = areas(labels, np.False_, whole[1])
        yield "none, as scanned", found
        yield from ((f"none, {name}", found) for name, ids in GROUPS.items() if row.slide_id in ids)
    pair = shrunk(np.hstack([tissue, tissue[:, ::-1]]), (FIELD_PX, 2 * FIELD_PX - 1))
    for kind, (draw, picture, truth) in {
        "stain": (stains, *whole),
        "pen": (pens, *whole),
        "blur": (partial(blurs, mpp=2 * row.mpp, path=scratch / "blur.jpg"), field, pair),
        "fold": (folds, *whole),
        "bubble": (bubbles, *whole),
    }.items():
        drawn = draw(picture, np.random.default_rng(int(row.slide_id))) if kind in kinds else ()
        yield from ((name, areas(labels, under, truth)) for name, labels, under in drawn)


def clean_fields(folder, development):
    sheet = pd.read_csv(folder / "samplesheet.csv", dtype={"slide_id": str})
    developed = sheet.patient_id.isin(sorted(set(sheet.patient_id))[::2])
    return sheet[(developed == development) & ~sheet.slide_id.isin(FLAWED.split())]


def main(
    folder: Path,
    development: bool = False,
    every: int = 3,
    only: str = "clean,stain,pen,blur,fold,bubble",
):
    results, kinds = defaultdict(dict), set(only.split(","))
    with TemporaryDirectory() as scratch:
        for number, row in enumerate(clean_fields(folder, development).itertuples()):
            if own := kinds & {"clean"} if number % every else kinds:
                for name, found in measure(folder, row, own, Path(scratch)):
                    results[name][row.slide_id] = found
    print(f"{'Artefact':36} Fields  Caught    Lost  Fields that lose most")
    for name, fields in sorted(results.items()):
        table = pd.DataFrame(fields, ["caught", "flawed", "lost", "clean"]).T
        total, worst = table.sum(), (table.lost / table.clean).nlargest(4)
        caught = f"{total.caught / total.flawed:.1%}" if total.flawed else ""
        listed = ", ".join(f"{key} {share:.0%}" for key, share in worst.items() if share > 0.02)
        print(f"{name:36} {len(table):6} {caught:>7} {total.lost / total.clean:7.2%}  {listed}")


if __name__ == "__main__":
    typer.run(main)
