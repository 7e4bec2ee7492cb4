"""P-values from shuffling outcomes among patients."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.endpoint import Known, Truth
from histoprog.evaluation.concordance import Pairs, shuffled_values
from histoprog.evaluation.scored import Scored
from histoprog.formats.arrays import Floats, Integers

ENOUGH = 10
"""Once this many shuffles have done as well, more cannot make a result significant."""
_ROUNDS_AT_ONCE = 1000


@dataclass(frozen=True)
class PermutationTest:
    observed: dict[str, float]
    null: dict[str, list[float]]

    @property
    def p(self) -> dict[str, float]:
        return {name: sequential_p(self.observed[name], self.null[name]) for name in self.null}


def sequential_p(observed: float, null: list[float]) -> float:
    """Besag and Clifford's p-value, which stays exact when the shuffling stops early."""
    as_good = _as_good(observed, null)
    if len(as_good) >= ENOUGH:
        return float(ENOUGH / (as_good[ENOUGH - 1] + 1))
    return (len(as_good) + 1) / (len(null) + 1)


def _as_good(observed: float, null: list[float]) -> Integers:
    return np.flatnonzero(np.array(null) >= observed - 1e-12)


def exchangeable(folds: NDArray[np.str_], truth: Truth) -> list[Integers]:
    """Group patients who may swap outcomes: those of one fold and stratum with equally many rows.

    Swapping within folds keeps the balance of events that the folds were made to have.
    """
    rows = defaultdict(list)
    for row, owner in enumerate(truth.owners.tolist()):
        rows[owner].append(row)
    strata = folds if truth.strata is None else truth.strata
    groups = defaultdict(list)
    for own in rows.values():
        groups[folds[own[0]], strata[own[0]], len(own)].append(own)
    return [np.array(group) for group in groups.values()]


def reorderings(groups: list[Integers], rounds: int, rng: np.random.Generator) -> Integers:
    """An order of all rows for each round, in which patients move within their groups.

    A patient's slides move together, and among themselves, since their outcomes may differ.
    """
    orders = np.empty((sum(group.size for group in groups), rounds), int)
    for group in groups:
        places = rng.permuted(np.tile(np.arange(len(group)), (rounds, 1)), axis=1)
        moved = group[places]
        orders[group.ravel()] = rng.permuted(moved, axis=2, out=moved).reshape(rounds, -1).T
    return orders.T


def permutation_test(
    statistics: Callable[[Known], dict[str, float]],
    truth: Known,
    folds: NDArray[np.str_],
    rounds: Iterable[int],
    rng: np.random.Generator,
) -> PermutationTest:
    """In each of the `statistics`, larger must mean more signal."""
    observed = statistics(truth)
    null: dict[str, list[float]] = {name: [] for name in observed}
    groups = exchangeable(folds, truth)
    for _ in rounds:
        if all(sum(v >= observed[name] for v in null[name]) >= ENOUGH for name in null):
            break
        (order,) = reorderings(groups, 1, rng)
        for name, value in statistics(truth.shuffled(order)).items():
            null[name].append(value)
    return PermutationTest(observed, null)


def fold_p_values(scored: Scored[Any], permutations: int, rng: np.random.Generator) -> list[float]:
    """Each is exact, since a fold's model has seen none of the outcomes that are shuffled."""
    folds = (
        repeat.only({row.patient_id for row in repeat.rows if row.fold == fold})
        for repeat in scored.repeats
        for fold in np.unique(repeat.folds)
    )
    judged = [(f, value) for f in folds if not np.isnan(value := f.pairs.value(f.scores))]
    # So many that `combined_p` can still reach 1 / (permutations + 1).
    rounds = len(judged) * (permutations + 1) - 1
    return [
        sequential_p(
            value,
            fixed_scores_null(f.pairs, f.scores, exchangeable(f.folds, f.truth), rounds, rng),
        )
        for f, value in judged
    ]


def combined_p(folds: list[float]) -> float:
    """Bonferroni's, which holds however the folds depend on each other."""
    return min(1, len(folds) * min(folds))


def fixed_scores_null(
    pairs: Pairs, scores: Floats, groups: list[Integers], rounds: int, rng: np.random.Generator
) -> list[float]:
    """Concordances for `sequential_p`. With no refit, the scores can move instead of outcomes."""
    observed = pairs.value(scores)
    null: list[float] = []
    while len(null) < rounds and len(_as_good(observed, null)) < ENOUGH:
        orders = reorderings(groups, min(_ROUNDS_AT_ONCE, rounds - len(null)), rng)
        null += shuffled_values(pairs, scores, orders).tolist()
    return null


def holm(p: float, family: Sequence[float]) -> float:
    """Holm's correction of one of the family. statsmodels' collects garbage at every call."""
    steps = (each * sum(other >= each for other in family) for each in family if each <= p)
    return float(min(1, max(steps)))
