"""Which description of a patient's tiles predicts best: hard counts, soft counts or their mean."""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from histoprog.atlas.composition import centred_log_ratio, log_ratios, memberships, replace_zeros
from histoprog.atlas.discovery import discover
from histoprog.cohort.folds import assign_folds
from histoprog.cohort.follow_up import Survival
from histoprog.endpoints.classes import ClassEndpoint
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.refitting import CrossValidation
from histoprog.formats.cohort import Specimen
from histoprog.formats.embeddings import Origin
from histoprog.formats.settings import AtlasSettings
from histoprog.models.arms import ARMS

RECIPES = {"hard, 1/c²": ("fixed", False), "hard": ("adaptive", False), "soft": ("adaptive", True)}


def from_embeddings(sheet, seed):
    rows = pd.read_csv(sheet)
    tiles = {r.slide_id: np.load(sheet.parent / r.features).astype("f4") for r in rows.itertuples()}
    slides = [
        Specimen(key=s, slide_id=s, patient_id=p)
        for s, p in rows[["slide_id", "patient_id"]].values
    ]
    timed = rows.dropna(subset=["time", "event"]).itertuples()
    endpoints = [
        SurvivalEndpoint(
            "survival", {r.patient_id: {"time": r.time, "event": r.event} for r in timed}
        ),
        ClassEndpoint("subtype", dict(rows[["slide_id", "label"]].values)),
    ]
    fold_of, shares = assign_folds(slides, endpoints, 5, seed), {}
    for fold in sorted(set(fold_of.values())):
        sample = np.concatenate([tiles[s.key] for s in slides if fold_of[s.patient_id] != fold])
        atlas = discover(
            sample,
            Origin(width=sample.shape[1]),
            fold,
            AtlasSettings(seed=seed, atlas_k=250, resolution=3),
        )
        shares[fold] = {key: memberships(atlas, own) for key, own in tiles.items()}
    largest = np.split(np.concatenate(list(shares[fold].values())), 2, axis=1)[1].max(axis=1)
    print(f"Seed {seed}: a tile's largest soft share is {np.median(largest):.2f} at the median")
    for endpoint in endpoints:
        (units, truth), metric = endpoint.known(endpoint.units(slides)), endpoint.metric
        folds = np.array([fold_of[unit.patient_id] for unit in units])

        def pooled(by_key, units=units):
            return [np.concatenate([by_key[s.key] for s in unit.specimens]) for unit in units]

        totals = {f: np.array([x.sum(axis=0) for x in pooled(own)]) for f, own in shares.items()}
        for name, (zeros, soft) in RECIPES.items():
            x = {f: log_ratios(own.astype(float), zeros, soft=soft) for f, own in totals.items()}
            yield (
                name,
                metric,
                CrossValidation(endpoint, ARMS["composition"], folds, x, seed).run(truth)[metric],
            )
        x = dict.fromkeys(shares, np.array([own.mean(axis=0) for own in pooled(tiles)], float))
        yield (
            "mean",
            metric,
            CrossValidation(endpoint, ARMS["mean"], folds, x, seed).run(truth)[metric],
        )


def from_counts(table, seed):
    """Counts cannot be softened, so only the treatment of zeros can be compared."""
    for cancer, rows in pd.read_csv(table).groupby("cancer"):
        counts, folds = rows.filter(like="cluster_").to_numpy(), rows.fold.to_numpy(str)
        outcome = Survival(rows.time.to_numpy(), rows.event.to_numpy(bool))
        recipes = {zeros: replace_zeros(counts, zeros) for zeros in ("fixed", "adaptive")}
        for name, shares in (recipes | {"plus 0.05": counts + 0.05}).items():
            x = dict.fromkeys(np.unique(folds), centred_log_ratio(shares))
            yield (
                name,
                cancer,
                CrossValidation(
                    SurvivalEndpoint("survival"), ARMS["composition"], folds, x, seed
                ).run(outcome)["c_index"],
            )


def main(sheet: Path, counts: Path, seeds: int = 3):
    for judge, source in ((from_counts, counts), (from_embeddings, sheet)):
        found = [(seed, *row) for seed in range(seeds) for row in judge(source, seed)]
        table = pd.DataFrame(found, columns=["seed", "recipe", "measure", "value"])
        summary = table.pivot_table(
            "value", "recipe", "measure", ["mean", "min", "max"], sort=False
        )
        print(summary.to_string(float_format="%.3f"), flush=True)


if __name__ == "__main__":
    typer.run(main)
