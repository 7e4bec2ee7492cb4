"""How often does a simulated study make each claim? Give an arm, and an effect of 0 for false ones.

`clusters` is refitted to shuffled outcomes, unless `--no-refits`. `clusters-clinical` is set
against `clinical`, and `mean` against `clusters`. Attention arms and `nuclei-hot` are kept tiny.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pandas as pd
import typer
from made_studies import Study
from scipy.stats import binomtest, chi2, gmean

from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.risk_groups import risk_group_metrics
from histoprog.evaluation.scored import Scored
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.formats.settings import EvaluationSettings
from histoprog.models.arms import ARMS

MOST_WRONG = 0.08
RIVALS = {"clusters-clinical": "clinical", "mean": "clusters"}
MERGERS = {
    "Verdict, by folds": combined_p,
    "Folds, by Hommel": lambda p: min(np.sort(p) / range(1, 6)) * 5 * sum(1 / np.arange(1, 6)),
    "Folds, by the second smallest": lambda p: 2.5 * sorted(p)[1],
    "Folds, by the geometric mean": lambda p: np.e * gmean(p),
    "Folds, by the mean": lambda p: 2 * np.mean(p),
}
"""Each holds under any dependence between the five folds."""


def after_refits(study):
    found = study.refits()
    return {
        "Verdict, by refits": found.p["c_index"] <= SIGNIFICANT,
        "Log-rank, by refits": found.p["logrank"] <= SIGNIFICANT,
        "Log-rank, as usually computed": chi2.sf(found.observed["logrank"] ** 2, 1) <= SIGNIFICANT,
    }


def of_scores(scored, settings):
    folds = fold_p_values(scored, settings.permutations, np.random.default_rng(settings.seed))
    c_index = scored.concordance("c_index", scored.pairs, settings)
    ratios = list(risk_group_metrics(scored))
    return {name: merge(folds) <= SIGNIFICANT for name, merge in MERGERS.items()} | {
        "The C-index's interval leaves out 0.5": not c_index.ci_low <= 0.5 <= c_index.ci_high,
        "The hazard ratio's leaves out 1": any(not r.ci_low <= 1 <= r.ci_high for r in ratios),
        "C-index": c_index.value,
    }


def of_pair(arm, rival, settings):
    gain = compare(arm, rival, settings)
    differ = gain.p <= SIGNIFICANT
    return {
        "The arms differ": differ,
        "Verdict, that the arm adds to its rival": differ and gain.ci_low > 0,
        "Gain": gain.difference,
    }


def claims(seed, arm, effect, clinical_effect, refits):
    study = Study(seed, effect, clinical_effect, painted=bool(ARMS[arm].network))
    settings = EvaluationSettings(seed=seed)

    def scored(name):
        return Scored.join(study.endpoint, list(study.predictions(name)), [])

    if arm in RIVALS:
        return of_pair(scored(arm), scored(RIVALS[arm]), settings)
    return after_refits(study) if arm == "clusters" and refits else of_scores(scored(arm), settings)


def show(found):
    for name, column in found.items():
        if column.dtype != bool:
            print(f"{name}: {column.mean():.3f} on average")
            continue
        low, high = binomtest(column.sum(), len(column)).proportion_ci()
        print(
            f"{name}: {column.sum()}/{len(column)} = {column.mean():.1%} ({low:.1%} to {high:.1%})"
        )


def main(
    arm: str,
    effect: float = 0,
    clinical_effect: float = 0,
    cohorts: int = 200,
    refits: bool = True,
    processes: int = 2,
):
    one = partial(claims, arm=arm, effect=effect, clinical_effect=clinical_effect, refits=refits)
    with ProcessPoolExecutor(processes) as pool:
        found = pd.DataFrame(pool.map(one, range(cohorts)))
    show(found)
    wrong = found.filter(like="Verdict").mean().max()
    raise typer.Exit(int(effect == 0 and wrong > MOST_WRONG))


if __name__ == "__main__":
    typer.run(main)
