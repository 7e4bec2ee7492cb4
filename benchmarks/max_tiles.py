"""What `--max_tiles` does to compositions, to C-index and AUC, and to a pattern of 1%.

Give it a samplesheet of `.npy` embeddings with `time`, `event` and `label`. No large slides with
outcomes are at hand, so each patient's real embeddings are laid out as one slide of 5,000 to
50,000 tiles. A patch of tiles shows one of the patient's own, but half of all tiles are drawn from
the whole cohort, so that a slide varies within itself as much as real ones do. Every cap shares
its folds and atlases with the whole slides, and the regressions are fitted again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer
from lifelines.utils import concordance_index
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from histoprog.atlas.composition import memberships, soft_counts
from histoprog.atlas.discovery import discover
from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.formats.embeddings import Origin
from histoprog.formats.settings import AtlasSettings, ModelSettings
from histoprog.formats.summaries import TileSummary
from histoprog.models.arms import ARMS
from histoprog.models.cox import fit_cox
from histoprog.models.description import describe
from histoprog.models.logistic import fit_logistic
from histoprog.slides.spreading import spread

CAPS, ALL, RARE, OUTLINES = (500, 1000, 2000, 4000), 10**9, 0.01, 40


@dataclass(frozen=True)
class Outline:
    coords: np.ndarray
    chosen: dict[int, np.ndarray]

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Outline":
        """Lobes of tissue on two fifths of a square."""
        side = round((np.exp(rng.uniform(np.log(5000), np.log(50_000))) / 0.4) ** 0.5)
        relief = cv2.resize(rng.random((6, 6)), (side, side), interpolation=cv2.INTER_CUBIC)
        coords = np.argwhere(relief > np.quantile(relief, 0.6))[:, ::-1]
        return cls(coords, {cap: spread(coords, 1, cap) for cap in (*CAPS, ALL)})

    def pattern(self, foci: int, rng: np.random.Generator) -> np.ndarray:
        """The rows of round foci that cover 1% together. With no foci, of scattered tiles."""
        count = round(RARE * len(self.coords))
        if not foci:
            return rng.choice(len(self.coords), count, replace=False)
        centres = self.coords[rng.integers(len(self.coords), size=foci)]
        distances = np.square(self.coords[:, None] - centres).sum(axis=2).min(axis=1)
        return np.argpartition(distances, count)[:count]


def pattern_rows(outlines: list[Outline], rng: np.random.Generator) -> Iterator[dict]:
    for foci, kind in {1: "one focus", 10: "ten foci", 0: "single tiles"}.items():
        for outline in outlines * 5:
            rows = outline.pattern(foci, rng)
            for cap in CAPS:
                seen = np.isin(outline.chosen[cap], rows).mean()
                at_random = (
                    rng.hypergeometric(len(rows), len(outline.coords) - len(rows), cap) / cap
                )
                errors = {"error, points": seen, "if drawn at random": at_random}
                errors = {name: 100 * abs(share - RARE) for name, share in errors.items()}
                yield {"pattern": kind, "cap": cap, "missed": seen == 0, **errors}


def lay_out(
    own: list[np.ndarray], rare: np.ndarray, planted: np.ndarray, outlines: list[Outline], seed: int
) -> dict[int, sparse.csr_array]:
    """For each cap, how often each patient's slide shows each of the cohort's embeddings."""
    rng, pool = np.random.default_rng(seed), sum(map(len, own))
    counts: dict[int, list] = {cap: [] for cap in (*CAPS, ALL)}
    for rows, has_pattern in zip(own, planted, strict=True):
        outline = outlines[rng.integers(len(outlines))]
        x, y = (outline.coords // rng.integers(2, 20)).T
        tiles = rng.choice(rows, (x.max() + 1, y.max() + 1))[x, y]
        tiles = np.where(rng.random(len(tiles)) < 0.5, tiles, rng.integers(pool, size=len(tiles)))
        if has_pattern:
            focus = outline.pattern(rng.choice([1, 10]), rng)
            tiles[focus] = rng.choice(rare, len(focus))
        for cap, chosen in outline.chosen.items():
            counts[cap].append(sparse.csr_array(np.bincount(tiles[chosen], minlength=pool)[None]))
    return {cap: sparse.vstack(rows).astype(np.float32) for cap, rows in counts.items()}


def study_rows(
    patients: pd.DataFrame, pool: np.ndarray, outlines: list[Outline], seed: int
) -> Iterator[dict]:
    rng, origin = np.random.default_rng(seed), Origin(width=pool.shape[1])
    own = np.split(np.arange(len(pool)), np.cumsum(patients.tiles)[:-1])
    # The pattern is a real one: the 50 embeddings nearest to one of them.
    rare = np.argsort(np.linalg.norm(pool - rng.choice(pool), axis=1))[:50]
    planted, everyone = rng.random(len(own)) < 0.5, np.arange(len(own))
    slides = lay_out(own, rare, planted, outlines, seed)
    survival = Survival(patients.time.to_numpy(float), patients.event.to_numpy(bool))
    labels = {"AUC": patients.label.to_numpy(str), "AUC of the 1% pattern": planted.astype(str)}

    def summaries(totals: np.ndarray, tiles: np.ndarray) -> list[TileSummary]:
        unranked = np.empty(0), totals[:0]
        pairs = zip(tiles.astype(int), totals.astype(float), strict=True)
        return [TileSummary(origin, count, count, total, *unranked) for count, total in pairs]

    for train, test in KFold(5, shuffle=True, random_state=seed).split(own):
        weights = (slides[ALL][train] / slides[ALL][train].sum(axis=1)[:, None]).sum(axis=0)
        drawn = rng.choice(len(pool), 4000, p=weights.astype(float) / weights.sum(dtype=float))
        atlas = discover(pool[drawn], origin, "fold", AtlasSettings(seed=seed, atlas_k=30))
        members, clusters = memberships(atlas, pool), range(len(atlas.centroids))
        whole = soft_counts(slides[ALL] @ members) / slides[ALL].sum(axis=1)[:, None]
        for cap, counts in slides.items():
            tiles, totals = counts.sum(axis=1), counts @ members
            means = summaries(counts @ pool, tiles)
            mixes = zip(summaries(totals, tiles), means, strict=True)
            views = {"clusters": [replace(mix, embeddings=mean) for mix, mean in mixes]}
            moved = np.abs(soft_counts(totals) / tiles[:, None] - whole)
            for arm, view in (views | {"mean": means}).items():
                x = describe(ARMS[arm], view, ModelSettings(), clusters)
                risk = fit_cox(x[train], survival[train], seed, embedding=origin.width)(x[test])
                outcome = survival[test]
                row = {"C": concordance_index(outcome.time, -risk[:, 0], outcome.event)}
                for name, label in labels.items():
                    truth = Labels(label, everyone)[train]
                    fit = fit_logistic(x[train], truth, seed, sparse=False, embedding=origin.width)
                    odds = fit(x[test]).T
                    pairs = zip(truth.classes[-len(odds) :], odds, strict=True)
                    row[name] = np.mean([roc_auc_score(label[test] == c, o) for c, o in pairs])
                row |= {"clusters": len(clusters), "error of a share, points": 100 * moved.mean()}
                yield {"seed": seed, "arm": arm, "cap": cap} | row


def main(sheet: Path, seeds: int = 3) -> None:
    slides = pd.read_csv(sheet).dropna(subset=["time", "event", "label"]).sort_values("patient_id")
    arrays = [np.load(sheet.parent / path).astype(np.float32) for path in slides.features]
    first = dict.fromkeys(["time", "event", "label"], "first") | {"tiles": "sum"}
    patients = slides.assign(tiles=list(map(len, arrays))).groupby("patient_id").agg(first)
    rng = np.random.default_rng(0)
    outlines = [Outline.draw(rng) for _ in range(OUTLINES)]
    patterns = pd.DataFrame(pattern_rows(outlines, rng)).groupby(["pattern", "cap"]).mean()
    print(patterns.round(3).to_string(), flush=True)
    pool = np.concatenate(arrays)
    rows = [row for seed in range(seeds) for row in study_rows(patients, pool, outlines, seed)]
    by_seed = pd.DataFrame(rows).groupby(["arm", "cap", "seed"]).mean()
    change = (by_seed - by_seed.xs(ALL, level="cap")).iloc[:, :3].groupby(["arm", "cap"])
    print(by_seed.groupby(["arm", "cap"]).mean().round(4).to_string())
    print("\nChange from every tile", change.agg(["mean", "sem"]).round(4).to_string(), sep="\n")


if __name__ == "__main__":
    typer.run(main)
