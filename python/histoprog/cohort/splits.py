"""A `fold` column that says train, val and test: a fixed split, and no cross-validation."""

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

from histoprog.formats.cohort import DEVELOPMENT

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
