"""How often do repeats, and two studies with different folds, make each claim?

Each simulated patient has two sets of 8 features. Outcomes follow both alike, so the two arms are
equally good, and at an effect of 0 neither has a signal. Sites owe nothing to either.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pandas as pd
import typer
from made_studies import draw_follow_up
from null_verdict import MOST_WRONG, show

from histoprog.cohort.folds import assign_folds, in_folds
from histoprog.endpoints import outcomes_of
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.refitting import refit
from histoprog.evaluation.repeats import averaged
from histoprog.evaluation.scored import group_predictions
from histoprog.evaluation.two_studies import differences
from histoprog.formats.cohort import DEVELOPMENT, Specimen
from histoprog.formats.embeddings import Origin
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummary
from histoprog.models.arms import ARMS
from histoprog.models.fitting import regress

WIDTH = 8


def cross_validated(endpoint, people, x, repeats, seed):
    truth, rows = endpoint.truth(people), []
    for repeat in repeats:
        folds = np.array([repeat[each.key] for each in people])
        for fold in np.unique(folds).tolist():
            own = folds == fold
            scores = regress(endpoint, ARMS["mean"], x[~own], truth[~own], seed)(x)[:, 0]
            names = {"cohort": DEVELOPMENT, "split": "held_out", "task": "survival", "arm": "mean"}
            rows += [
                Prediction(**names, fold=fold, patient_id=people[row].key, score=scores[row])
                for row in np.flatnonzero(own)
            ]
    return group_predictions(rows, [endpoint])[0]


def refitted_p(endpoint, people, x, repeats, settings):
    unranked = np.empty(0), np.empty((0, WIDTH))
    view = {
        each.key: TileSummary(Origin(width=WIDTH), 1, 1, row, *unranked)
        for each, row in zip(people, x, strict=True)
    }
    views = {fold: view for repeat in repeats for fold in repeat.values()}
    job = Analysis(
        specimens=in_folds(people, repeats[0]), outcomes=outcomes_of([endpoint]), settings=settings
    )
    rounds = range(settings.permutations)
    return refit(job, "mean", ARMS["mean"], endpoint, views, rounds, [], repeats[1:]).p["c_index"]


def claims(seed, patients, repeats, effect, refits):
    rng, names = np.random.default_rng(seed), [f"P{number:03}" for number in range(patients)]
    settings = EvaluationSettings(seed=seed, bootstraps=300, permutations=19)
    x, y = rng.normal(size=(2, patients, WIDTH))
    values = {n: draw_follow_up(rng, effect * (x[i, 0] + y[i, 0])) for i, n in enumerate(names)}
    endpoint = SurvivalEndpoint("survival", values)
    people = [Specimen(key=name, slide_id=name, patient_id=name) for name in names]
    ours, theirs = (
        [assign_folds(people, [endpoint], 5, own, repeat=n + 1) for n in range(count)]
        for own, count in ((seed, repeats), (seed + 10**6, 1))
    )
    arm, rival, other = (
        cross_validated(endpoint, people, *each, seed)
        for each in ((x, ours), (y, ours), (y, theirs))
    )
    (c_index,) = averaged([each.headline(settings)] for each in arm.repeats)
    gain, sites = compare(arm, rival, settings), {name: str(rng.integers(6)) for name in names}
    found = {
        "Verdict, by folds": combined_p(fold_p_values(arm, 199, rng)) <= SIGNIFICANT,
        "The C-index's interval leaves out 0.5": not c_index.ci_low <= 0.5 <= c_index.ci_high,
        "The arms differ": gain.p <= SIGNIFICANT,
        "Their interval leaves out 0": not gain.ci_low <= 0 <= gain.ci_high,
    }
    for row in differences(arm, other, sites, settings):
        found[f"Two studies differ in {row.metric}"] = row.p <= SIGNIFICANT
    if refits:
        found["Verdict, by refits"] = refitted_p(endpoint, people, x, ours, settings) <= SIGNIFICANT
    return found


def main(
    cohorts: int = 200,
    patients: int = 100,
    repeats: int = 3,
    effect: float = 0,
    refits: bool = True,
):
    found = pd.DataFrame(claims(seed, patients, repeats, effect, refits) for seed in range(cohorts))
    show(found)
    raise typer.Exit(int(effect == 0 and found.mean().max() > MOST_WRONG))


if __name__ == "__main__":
    typer.run(main)
