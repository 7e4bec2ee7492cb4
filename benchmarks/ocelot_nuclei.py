"""Nuclei on real tissue: detection, what the features tell, and how far they move with the stain.

    python benchmarks/ocelot_nuclei.py FOLDER

FOLDER holds OCELOT (Ryu et al.) as samplesheet.csv, fields/, masks/, closeups/ and cells/. Every
second patient, in the order of their IDs, was used to develop the robust features and is left out.
"""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer
from PIL import Image
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import scale

from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.measurement import describe_tile
from histoprog.nuclei.segmentation import ADAPTIVE, FIXED, density_of, rescale, segment_density
from histoprog.nuclei.vocabulary import feature_names
from histoprog.slides.tissue import EOSIN, HAEMATOXYLIN
from nuclei import MATCH_UM, centroids

MPP, TILE_PX, TUMOUR, MOVED = 0.5, 256, 2, 0.25
THRESHOLDS = {"robust": ADAPTIVE, "paper": FIXED}
STAINS = np.array([HAEMATOXYLIN, EOSIN])


def restain(rgb, strengths, turn=0):
    stains = STAINS + turn * np.array([[1, -1, 1], [1, 0, -1]])
    stains *= np.array(strengths)[:, None] / np.linalg.norm(stains, axis=1, keepdims=True)
    unmix = np.linalg.inv(np.vstack([STAINS, np.cross(*STAINS)]))[:, :2]
    logs = np.log(rgb.clip(min=1) / np.float32(255))
    logs = cv2.transform(logs, (np.eye(3) + unmix @ (stains - STAINS)).T)
    return (255 * np.exp(logs).clip(max=1)).round().astype(np.uint8)


def compress(rgb):
    jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)


COPIES = {
    "35% stronger": lambda rgb: restain(rgb, (1.35, 1.35)),
    "30% weaker": lambda rgb: restain(rgb, (0.7, 0.7)),
    "bluer": lambda rgb: restain(rgb, (1.25, 0.8), 0.05),
    "pinker": lambda rgb: restain(rgb, (0.8, 1.25), -0.05),
    "at 1 µm/px": lambda rgb: rescale(rescale(rgb, MPP, 1), 1, MPP),
    "JPEG 70": compress,
    "blurred": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 1),
}


def read(path):
    with Image.open(path) as image:
        return np.array(image)


def detection(closeups, cells, threshold):
    found, hits = 0, []
    for rgb, marked in zip(closeups, cells, strict=True):
        centres = centroids(segment_density(density_of(rgb), MPP, threshold)[0], MPP)
        close = csr_array(cdist(centres, marked[:, :2]) <= MATCH_UM)
        found, hits = found + len(centres), [*hits, maximum_bipartite_matching(close) >= 0]
    hits, tumour = np.concatenate(hits), np.concatenate(cells)[:, 2] == TUMOUR
    return {
        "F1": 2 * hits.sum() / (found + len(hits)),
        "precision": hits.sum() / found,
        "recall of tumour cells": hits[tumour].mean(),
        "recall of other cells": hits[~tumour].mean(),
    }


def features(tiles, settings):
    names, rows = feature_names(settings), (describe_tile(t, MPP, settings) for t in tiles)
    return pd.DataFrame([[np.nan] * len(names) if r is None else r for r in rows], columns=names)


def steadiness(tiles, settings):
    """A feature's mean shift in each kind of copy, in SDs between the original tiles."""
    original = features(tiles, settings)
    copies = {name: features(map(copy, tiles), settings) for name, copy in COPIES.items()}
    shifts = pd.DataFrame({k: (x - original).mean() / original.std() for k, x in copies.items()})
    worst = shifts.abs().max(axis=1)
    print(settings.nuclear_features, "moves most in", worst.nlargest(4).round(2).to_dict())
    moved = (shifts.abs() > MOVED).sum().add_prefix("features that move: ").to_dict()
    counts = {"features": len(worst), "features that move": (worst > MOVED).sum()}
    return counts | moved | {"largest shift": worst.max()}


def pure_tiles(folder, rows):
    """Up to four tiles of each field that its mask calls all cancer, and four of other tissue."""
    rng = np.random.default_rng(0)
    for row in rows.itertuples():
        field, mask = (read(folder / name) for name in (row.slide, f"masks/{row.slide_id}.png"))
        side = round(MPP * TILE_PX / row.mpp)
        corners = side * rng.permutation(np.argwhere(np.ones((len(mask) // side,) * 2)))
        boxes = [np.s_[y : y + side, x : x + side] for y, x in corners]
        for kind in (1, TUMOUR):
            for box in [box for box in boxes if (mask[box] == kind).mean() > 0.9][:4]:
                yield rescale(field[box], row.mpp, MPP), kind == TUMOUR, row.patient_id


def cancer_auroc(pure, settings):
    tiles, cancer, patient = zip(*pure, strict=True)
    x = features(tiles, settings).dropna()
    cancer, patient = np.array(cancer)[x.index], np.array(patient)[x.index]
    how = {"groups": patient, "cv": GroupKFold(5), "method": "decision_function"}
    scores = cross_val_predict(RidgeClassifier(0.1 * len(x)), scale(x.astype(float)), cancer, **how)
    return {"AUROC, cancer against other": roc_auc_score(cancer, scores)}


def main(folder: Path):
    cv2.setNumThreads(1)
    rows = pd.read_csv(folder / "samplesheet.csv", dtype={"slide_id": str})
    rows = rows[pd.factorize(rows.patient_id, sort=True)[0] % 2 == 1]
    closeups, cells = [], []
    for name, mpp in zip(rows.slide_id, rows.closeup_mpp, strict=True):
        closeups.append(rescale(read(folder / f"closeups/{name}.jpg"), mpp, MPP))
        lines = (folder / f"cells/{name}.csv").read_text().split()
        cells.append(np.array([s.split(",") for s in lines], float).reshape(-1, 3) * (mpp, mpp, 1))
    first = ~rows.patient_id.duplicated().to_numpy()
    tiles = [closeups[row][:TILE_PX, :TILE_PX].copy() for row in np.flatnonzero(first)]
    pure, table = list(pure_tiles(folder, rows.groupby("patient_id").head(2))), {}
    print(f"{len(rows)} close-ups of {len(tiles)} patients, with {sum(map(len, cells))} cells")
    for name, threshold in THRESHOLDS.items():
        settings = NucleiSettings(nuclear_features=name)
        table[name] = detection(closeups, cells, threshold) | cancer_auroc(pure, settings)
        table[name] |= steadiness(tiles, settings)
    print(pd.DataFrame(table).round(3))


if __name__ == "__main__":
    typer.run(main)
