"""Folds by patient."""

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


def assign_folds(
    specimens: list[Specimen], outcomes: Outcomes, folds: int, seed: int
) -> dict[str, str]:
    """Give each patient a fold from 1 up, balanced on events first and on labels within them."""
    labels = defaultdict(set)
    for specimen in specimens:
        labels[specimen.patient_id].add(outcomes.subtype.get(specimen.slide_id, ""))
    patients = sorted(labels)
    events = {patient: int(follow_up.event) for patient, follow_up in outcomes.survival.items()}
    strata = [f"{events.get(patient, 2)} {sorted(labels[patient])}" for patient in patients]
    hands = deal(strata, folds, generator(seed, "folds"))
    return {patient: str(hand + 1) for patient, hand in zip(patients, hands, strict=True)}
