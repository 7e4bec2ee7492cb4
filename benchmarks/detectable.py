"""Is a difference of the size that `histoprog check` prints found in 80% of simulated cohorts?

Planted scores come first, and those of two arms have a correlation of 0.5. In folds they are tested
as an attention arm's are. Last comes a regression that is learned, and fitted again to shuffles.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import typer
from made_studies import draw_follow_up
from null_repeats import WIDTH, cross_validated, refitted_p
from scipy.optimize import brentq

from histoprog.cohort.folds import assign_folds
from histoprog.cohort.follow_up import Survival
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.comparisons import compare
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.permutation import combined_p, fold_p_values
from histoprog.evaluation.power import detectable
from histoprog.evaluation.scored import Scored, widening_of
from histoprog.formats.cohort import Specimen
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


def learned(seed, effect=0.6):
    rng, names = np.random.default_rng(seed), [f"P{number:03}" for number in range(100)]
    x = rng.normal(size=(len(names), WIDTH))
    values = {name: draw_follow_up(rng, effect * x[n, 0]) for n, name in enumerate(names)}
    endpoint = SurvivalEndpoint("survival", values)
    people = [Specimen(key=name, slide_id=name, patient_id=name) for name in names]
    folds = [assign_folds(people, [endpoint], 5, seed)]
    arm = cross_validated(endpoint, people, x, folds, seed)
    p = refitted_p(endpoint, people, x, folds, EvaluationSettings(seed=seed, permutations=39))
    said = detectable(arm.pairs, arm.patient, arm.widening).from_chance
    return said, arm.pairs.value(arm.scores) - 0.5, p <= SIGNIFICANT


def power_when_learned(cohorts):
    said, reached, found = np.mean(list(map(learned, range(cohorts))), axis=0)
    print(
        f"Learned: {said:.3f} is said to be detectable, and {reached:.3f} is found in {found:.0%}"
    )


def main(cohorts: int = 300):
    for design in DESIGNS:
        power(*design, cohorts)
    power_when_learned(cohorts // 3)


if __name__ == "__main__":
    typer.run(main)
