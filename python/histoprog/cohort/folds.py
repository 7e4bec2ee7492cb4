"""Folds by patient, or by site."""

from collections import defaultdict

import numpy as np
from numpy.typing import ArrayLike

from histoprog.artefacts.arrays import Integers
from histoprog.artefacts.cohort import Outcomes, Specimen
from histoprog.seeding import generator


def deal(strata: ArrayLike, hands: int, rng: np.random.Generator) -> Integers:
    """Shuffle, sort by stratum and deal in turn, so that hands differ by at most one of each."""
    shuffled = rng.permutation(np.size(strata))
    order = shuffled[np.argsort(np.asarray(strata)[shuffled], kind="stable")]
    return np.argsort(order) % hands


def deal_groups(
    strata: ArrayLike, groups: ArrayLike, hands: int, rng: np.random.Generator
) -> Integers:
    """Give each group, largest first, to the hand that has least of what the group holds."""
    stratum, group = (np.unique(np.asarray(a), return_inverse=True)[1] for a in (strata, groups))
    counts = np.zeros((group.max() + 1, stratum.max() + 1))
    np.add.at(counts, (group, stratum), 1)
    held, hand = np.zeros((hands, counts.shape[1])), np.empty(len(counts), int)
    for turn, g in enumerate(np.argsort(-counts.sum(axis=1) - rng.random(len(counts)))):
        crowding = held @ (counts[g] / counts.sum(axis=0)) + 1e-9 * held.sum(axis=1)
        hand[g] = turn if turn < hands else crowding.argmin()
        held[hand[g]] += counts[g]
    return np.asarray(hand[group])


def assign_folds(
    specimens: list[Specimen],
    outcomes: Outcomes,
    folds: int,
    seed: int,
    sites: dict[str, str] | None = None,
) -> dict[str, str]:
    """Give each patient a fold from 1 up, balanced on events first and on labels within them.

    Given each patient's site, keep the sites whole, and balance as well as that allows.
    """
    labels = defaultdict(set)
    for specimen in specimens:
        labels[specimen.patient_id].add(outcomes.subtype.get(specimen.slide_id, ""))
    patients = sorted(labels)
    events = {patient: int(follow_up.event) for patient, follow_up in outcomes.survival.items()}
    strata = [f"{events.get(patient, 2)} {sorted(labels[patient])}" for patient in patients]
    rng = generator(seed, "folds")
    groups = [sites[patient] for patient in patients] if sites else None
    hands = deal_groups(strata, groups, folds, rng) if groups else deal(strata, folds, rng)
    return {patient: str(hand + 1) for patient, hand in zip(patients, hands, strict=True)}
