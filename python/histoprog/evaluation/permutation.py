"""P-values from shuffling outcomes among patients."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from histoprog.artefacts.arrays import Integers
from histoprog.cohort.units import Survival, Truth

ENOUGH = 10
"""Once this many shuffles have done as well, more cannot make a result significant."""


@dataclass(frozen=True)
class PermutationTest:
    observed: dict[str, float]
    null: dict[str, list[float]]

    @property
    def p(self) -> dict[str, float]:
        return {name: sequential_p(self.observed[name], self.null[name]) for name in self.null}


def sequential_p(observed: float, null: list[float]) -> float:
    """Besag and Clifford's p-value, which stays exact when the shuffling stops early."""
    as_good = np.flatnonzero(np.array(null) >= observed - 1e-12)
    if len(as_good) >= ENOUGH:
        return float(ENOUGH / (as_good[ENOUGH - 1] + 1))
    return (len(as_good) + 1) / (len(null) + 1)


def exchangeable(folds: NDArray[np.str_], truth: Truth) -> list[Integers]:
    """Group patients who may swap outcomes: those of one fold and stratum with equally many rows.

    Swapping within folds keeps the balance of events that the folds were made to have.
    """
    patient = np.arange(len(folds)) if isinstance(truth, Survival) else truth.patient
    rows = defaultdict(list)
    for row, owner in enumerate(patient.tolist()):
        rows[owner].append(row)
    strata = truth.strata if isinstance(truth, Survival) and truth.strata is not None else folds
    groups = defaultdict(list)
    for own in rows.values():
        groups[folds[own[0]], strata[own[0]], len(own)].append(own)
    return [np.array(group) for group in groups.values()]


def shuffle(truth: Truth, groups: list[Integers], rng: np.random.Generator) -> Truth:
    order = np.empty(sum(group.size for group in groups), int)
    for group in groups:
        order[group] = rng.permutation(group)
    if isinstance(truth, Survival):
        return truth[order]
    return replace(truth, label=truth.label[order])


def permutation_test(
    statistics: Callable[[Truth], dict[str, float]],
    truth: Truth,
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
        for name, value in statistics(shuffle(truth, groups, rng)).items():
            null[name].append(value)
    return PermutationTest(observed, null)
