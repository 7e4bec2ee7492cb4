"""Check nuclear segmentation against labelled H&E fields, and time the features.

    python benchmarks/nuclei.py FOLDER [--glass FOLDER]

FOLDER holds MoNuSeg fields (Kumar et al.) at 0.25 µm/px, as NAME.jpg and NAME_mask.png. The
settings were developed on six such fields, so figures on those are not an estimate for unseen
slides. The second folder holds histolab's sample pictures of glass.
"""

import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import typer
from PIL import Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist

from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.imported import Segmentation
from histoprog.nuclei.measurement import describe_tile
from histoprog.nuclei.robust import TRAITS
from histoprog.nuclei.segmentation import rescale, segment_nuclei

# A plain watershed's figures on the same six fields.
MIN_DICE, MIN_F1 = 0.73, 0.77
MATCH_UM = 3
NATIVE_MPP = 0.25
TILE_MPP, TILE_PX = 0.5, 256
SCALES, GATED_SCALES = (0.25, 0.5, 1), (0.25, 0.5)
# These pictures carry no scale, so each is run at all three.
GLASS = (
    *("almost-white-1", "no-tissue", "no-tissue2", "no-tissue-line"),
    *("no-tissue-green-pen", "no-tissue-red-pen"),
)


def read(path):
    with Image.open(path) as image:
        return np.array(image)


def centroids(mask, mpp):
    y, x = np.nonzero(mask)
    _, owners, sizes = np.unique(mask[y, x], return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(owners, at + 0.5) / sizes for at in (x, y)]) * mpp


def agreement(found, truth):
    """Dice of the foreground, and F1 of centroids matched one to one, on the labels' own grid."""
    found = cv2.resize(found, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    dice = 2 * np.sum((found > 0) & (truth > 0)) / (np.sum(found > 0) + np.sum(truth > 0))
    close = cdist(centroids(found, NATIVE_MPP), centroids(truth, NATIVE_MPP)) <= MATCH_UM
    matches = np.sum(maximum_bipartite_matching(csr_array(close)) >= 0)
    return dice, 2 * matches / sum(close.shape)


def segment_by_quarters(rgb, mpp):
    """Each quarter is about one tile, and gets its own threshold as in the pipeline."""
    mask = np.zeros(rgb.shape[:2], np.int32)
    for rows in np.array_split(np.arange(rgb.shape[0]), 2):
        for columns in np.array_split(np.arange(rgb.shape[1]), 2):
            part = segment_nuclei(rgb[np.ix_(rows, columns)], mpp)
            mask[np.ix_(rows, columns)] = np.where(part > 0, part + mask.max(), 0)
    return mask


def check_fields(fields):
    passed = True
    runs = [("whole fields", mpp, segment_nuclei) for mpp in SCALES]
    for title, mpp, segment in [*runs, ("quarters", TILE_MPP, segment_by_quarters)]:
        gated = mpp in GATED_SCALES
        scores = np.array(
            [agreement(segment(rescale(rgb, NATIVE_MPP, mpp), mpp), truth) for rgb, truth in fields]
        )
        (dice, f1), least, most = scores.mean(axis=0), scores.min(axis=0), scores.max(axis=0)
        print(
            f"{title} at {mpp:g} µm/px: mean Dice {dice:.3f} ({least[0]:.2f} to {most[0]:.2f}),",
            f"F1 {f1:.3f} ({least[1]:.2f} to {most[1]:.2f}){'' if gated else ', not gated'}",
        )
        passed &= not gated or (dice >= MIN_DICE and f1 >= MIN_F1)
    return passed


def check_import(paths):
    """The labels themselves, given as another tool's masks, must come through."""
    scores = []
    for path in paths:
        side = len(truth := read(path))
        slide = SimpleNamespace(
            core=None, slide_mpp=NATIVE_MPP, slide_width=side, slide_height=side
        )
        px = round(side * NATIVE_MPP / TILE_MPP)
        scores.append(agreement(Segmentation.read(path, slide).draw((0, 0), side, px)[0], truth))
    dice, f1 = np.mean(scores, axis=0)
    print(f"imported labels at {TILE_MPP} µm/px: mean Dice {dice:.3f}, F1 {f1:.3f}")
    return dice > 0.9 and f1 > 0.95


def check_glass(folder):
    found = 0
    for name in GLASS:
        counts = {mpp: segment_nuclei(read(folder / f"{name}.jpg"), mpp).max() for mpp in SCALES}
        print(f"nuclei in {name}:", ", ".join(f"{n} at {mpp} µm/px" for mpp, n in counts.items()))
        found += sum(counts[mpp] for mpp in GATED_SCALES)
    return found == 0


def time_features(fields):
    ends = (slice(TILE_PX), slice(-TILE_PX, None))
    pictures = [rescale(rgb, NATIVE_MPP, TILE_MPP) for rgb, _ in fields]
    tiles = [rgb[rows, columns].copy() for rgb in pictures for rows in ends for columns in ends]
    start = time.process_time()
    vectors = [describe_tile(tile, TILE_MPP, NucleiSettings()) for tile in tiles * 3]
    each = (time.process_time() - start) / len(vectors)
    column, tile_mm2 = list(TRAITS).index("crowding.density"), (TILE_MPP * TILE_PX / 1000) ** 2
    nuclei = tile_mm2 * np.mean([0 if vector is None else vector[column] for vector in vectors])
    print(f"{len(TRAITS)} features: {each * 1000:.1f} ms of CPU a tile of {nuclei:.0f} nuclei")


def main(folder: Path, glass: Path | None = None):
    cv2.setNumThreads(1)
    pictures = sorted(folder.glob("*.jpg"))
    if not pictures:
        raise typer.BadParameter(f"{folder} holds no .jpg pictures.")
    fields = [(read(path), read(folder / f"{path.stem}_mask.png")) for path in pictures]
    passed = check_fields(fields) & check_import(folder.glob("*_mask.png"))
    if glass:
        passed &= check_glass(glass)
    time_features(fields)
    print("PASS" if passed else "FAIL")
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
