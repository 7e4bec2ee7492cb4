"""Deal patients into folds, alone or by site, once or in several repeats."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from histoprog.cohort.endpoint import Endpoint, units_of
from histoprog.formats.arrays import Integers
from histoprog.formats.cohort import FINAL, Specimen
from histoprog.seeding import generator

_REPEATED = re.compile(r"(.*) of repeat (\d+)", re.DOTALL)


def fold_name(fold: str, repeat: int) -> str:
    """No two folds of a study share one. The first repeat's are those of a study without others."""
    return fold if repeat == 1 else f"{fold} of repeat {repeat}"


def fold_and_repeat(name: str) -> tuple[str, int]:
    found = _REPEATED.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 1)


def repeat_of(fold: str) -> int:
    return fold_and_repeat(fold)[1]


def in_folds(specimens: list[Specimen], folds: dict[str, str]) -> list[Specimen]:
    """`folds` are by patient. Anyone else is scored by the final model."""
    return [s.model_copy(update={"fold": folds.get(s.patient_id, FINAL)}) for s in specimens]


def deal(strata: ArrayLike, hands: int, rng: np.random.Generator) -> Integers:
    """Shuffle, sort by stratum and deal in turn, so that hands differ by at most one of each."""
    shuffled = rng.permutation(np.size(strata))
    order = shuffled[np.argsort(np.asarray(strata)[shuffled], kind="stable")]
    return np.argsort(order) % hands


def deal_patients(
    strata: ArrayLike, owners: Integers, hands: int, rng: np.random.Generator
) -> Integers:
    """Keep each patient's rows together, in the stratum of the first."""
    _, first, patient = np.unique(owners, return_index=True, return_inverse=True)
    return deal(np.asarray(strata)[first], hands, rng)[patient]


def deal_groups(
    strata: ArrayLike,
    groups: ArrayLike,
    hands: int,
    rng: np.random.Generator,
    *,
    loosely: bool = False,
) -> Integers:
    """Give each group, largest first, to the hand that has least of what the group holds.

    That hardly varies with `rng`, unless the order is followed only `loosely`.
    """
    stratum, group = (np.unique(np.asarray(a), return_inverse=True)[1] for a in (strata, groups))
    counts = np.zeros((group.max() + 1, stratum.max() + 1))
    np.add.at(counts, (group, stratum), 1)
    held, hand = np.zeros((hands, counts.shape[1])), np.empty(len(counts), int)
    sizes, chance = counts.sum(axis=1), rng.random(len(counts))
    for turn, g in enumerate(np.argsort(-sizes * chance if loosely else -sizes - chance)):
        crowding = held @ (counts[g] / counts.sum(axis=0)) + 1e-9 * held.sum(axis=1)
        hand[g] = turn if turn < hands else crowding.argmin()
        held[hand[g]] += counts[g]
    return np.asarray(hand[group])


def assign_folds(
    specimens: list[Specimen],
    endpoints: Sequence[Endpoint[Any]],
    folds: int,
    seed: int,
    sites: dict[str, str] | None = None,
    repeat: int = 1,
) -> dict[str, str]:
    """Give each patient a fold from 1 up, balanced on each endpoint within those before it.

    Given each patient's site, keep the sites whole, and balance as well as that allows.
    """
    units = units_of(specimens)
    patients = [unit.patient_id for unit in units]
    strata = [" ".join(endpoint.fold_stratum(unit) for endpoint in endpoints) for unit in units]
    rng = generator(seed, fold_name("folds", repeat))
    if sites:
        groups = [sites[patient] for patient in patients]
        hands = deal_groups(strata, groups, folds, rng, loosely=repeat > 1)
    else:
        hands = deal(strata, folds, rng)
    return {p: fold_name(str(hand + 1), repeat) for p, hand in zip(patients, hands, strict=True)}
