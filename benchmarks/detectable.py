"""Is a difference of the size that `histoprog check` prints found in 80% of simulated cohorts?

The scores are planted, and not learned. Those of the two arms have a correlation of 0.5.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import typer
from scipy.optimize import brentq

from histoprog.cohort.follow_up import Survival
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.power import detectable
from histoprog.evaluation.scored import Scored, widening_of
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings

DESIGNS = [(100, 1.5, 1), (300, 0.25, 1), (300, 0.6, 5)]
"""Patients, how long they are followed, and folds."""
WEAKER = 0.3
"""The correlation of the weaker arm with the true risk."""


def draw(rng, patients, follow_up, first, second):
    """Outcomes, and two scores with these correlations to the true risk."""
    covariance = [[1, first, second], [first, 1, 0.5], [second, 0.5, 1]]
    risk, *scores = rng.multivariate_normal(np.zeros(3), covariance, patients).T
    death, last_seen = rng.exponential(np.exp(-1.5 * risk)), rng.uniform(0, follow_up, patients)
    return Survival(np.minimum(death, last_seen), death <= last_seen), scores


def scored(truth, scores, folds):
    names = {"cohort": "abroad", "split": "held_out", "task": "survival", "arm": "planted"}
    rows = [
        Prediction(**names, fold=str(n % folds), patient_id=f"{n:04}", score=score)
        for n, score in enumerate(scores)
    ]
    return Scored(SurvivalEndpoint("survival"), rows, truth, [])


def power(patients, follow_up, folds, cohorts):
    def c_index(correlation):
        truth, (scores, _) = draw(np.random.default_rng(0), 40_000, follow_up, correlation, 0.4)
        return Pairs(truth, np.arange(40_000) % 200).value(scores[:, None])

    rng, fold = np.random.default_rng(1), np.arange(patients) % folds
    truths = [draw(rng, patients, follow_up, 0, 0)[0] for _ in range(20)]
    said = [detectable(Pairs(t, fold), np.arange(patients), widening_of(fold)) for t in truths]
    from_chance, between = np.mean(said, axis=0)
    lone = brentq(lambda r: c_index(r) - 0.5 - from_chance, 0, 0.9, xtol=2e-3)
    target = c_index(WEAKER) + between
    better = brentq(lambda r: c_index(r) - target, WEAKER, 0.95, xtol=2e-3)
    signals, gains, settings = [], [], EvaluationSettings(bootstraps=100)
    for _ in range(cohorts):
        truth, scores = draw(rng, patients, follow_up, better, WEAKER)
        gains.append(compare(*(scored(truth, own, folds) for own in scores), settings).p)
        truth, (scores, _) = draw(rng, patients, follow_up, lone, 0.2)
        signals.append(combined_p(fold_p_values(scored(truth, scores, folds), 199, rng)))
    print(
        f"{patients} patients, {np.mean([t.event.sum() for t in truths]):.0f} events, {folds} "
        f"folds: {from_chance:.3f} from chance is found in "
        f"{np.mean(np.array(signals) <= SIGNIFICANT):.0%}, and {between:.3f} between arms in "
        f"{np.mean(np.array(gains) <= SIGNIFICANT):.0%}"
    )


def main(cohorts: int = 400):
    for design in DESIGNS:
        power(*design, cohorts)


if __name__ == "__main__":
    typer.run(main)
