"""Who is held out: a fixed split, or folds by patient or by site."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from histoprog.formats.arrays import Integers
from histoprog.formats.cohort import DEVELOPMENT, Outcomes, Specimen
from histoprog.seeding import generator

# A `fold` column that says train, val and test: a fixed split, and no cross-validation.

TRAIN = "train"
_SYNONYMS = {
    TRAIN: "train|training|trn|trainval|trainvalid|development|derivation|discovery",
    "validation": "val|valid|validate|validation|validating|dev|tune|tuning|replication",
    "test": "test|testing|tst|holdout|heldout|eval|evaluation",
    "external": "external|ext",
}
_INITIALS = {"tr": TRAIN, "va": "validation", "vl": "validation", "te": "test", "ts": "test"}
"""Among other names, these could be the codes of sites."""
_TRAINING = re.compile("(?<!s)train", re.IGNORECASE)
_HELD_OUT = re.compile("test|val|hold|held|ext", re.IGNORECASE)


class Member(Protocol):
    where: str
    cohort: str | None
    fold: str | None


def part_named(text: str) -> str | None:
    """`Training set` is train, and `VAL` is validation."""
    word = re.sub(r"[\W_]|(set|split|cohort|data)$", "", text.casefold())
    return next((part for part, words in _SYNONYMS.items() if word in words.split("|")), None)


def is_training(text: str) -> bool:
    return part_named(text) == TRAIN or bool(_TRAINING.search(text))


def fold_of(split: str, fold: str) -> str:
    """Where a table has both columns, the folds are those of the patients that the split trains."""
    if not fold:
        return split
    return fold if not split or is_training(split) else part_named(split) or "test"


def hold_out(rows: Sequence[Member]) -> Iterator[str]:
    """Make a cohort of each part but train, since nothing ever learns from another cohort.

    Yield the mistakes. Beside train, a name such as `test2` or `external test` is a part too;
    without it, `val1` to `val5` are folds, as `train1` to `train5` always are.
    """
    development = [row for row in rows if row.cohort == DEVELOPMENT]
    if all(str(row.fold).casefold() in _INITIALS for row in development):
        for row in development:
            row.fold = _INITIALS[str(row.fold).casefold()]
    training = {row.fold for row in development if row.fold and is_training(row.fold)}
    # Train alone holds nobody out, so its patients are dealt into folds as any others are.
    alone = all(row.fold in training for row in development)
    for row in development:
        if row.fold in training:
            if len(training) == 1:
                row.fold = None if alone else TRAIN
        elif row.fold and (row.fold in _SYNONYMS or (training and _HELD_OUT.search(row.fold))):
            row.cohort, row.fold = row.fold, None
        elif training:
            yield (
                f'{row.where}: "fold" or "split" is {row.fold or "empty"}, but other rows say '
                "train. Write train, val or test for every patient, or number all the folds."
            )


# Folds by patient, or by site.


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
