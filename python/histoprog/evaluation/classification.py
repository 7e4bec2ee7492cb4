"""Calls of the likeliest class, and ROC curves, fold by fold."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_curve

from histoprog.cohort.labels import Labels, positive_class, reported_classes
from histoprog.evaluation.scored import Scored
from histoprog.formats.evaluation import Metric, Roc


def call_metrics(scored: Scored[Labels], declared: str | None) -> Iterator[Metric]:
    """Judge the likeliest class: for the positive label if there is one, else on average."""
    called = np.array(scored.classes)[scored.scores.argmax(axis=1)]
    positive = positive_class(scored.classes, declared)
    by_fold = []
    for rows in (scored.folds == fold for fold in np.unique(scored.folds)):
        actual = scored.truth.label[rows]
        judged = [positive] if positive else np.unique(actual)
        rates = precision_recall_fscore_support(
            actual, called[rows], labels=judged, average="macro", zero_division=0
        )[:3]
        by_fold.append(
            [np.mean(actual == called[rows]), *(rates if judged[0] in actual else [np.nan] * 3)]
        )
    names = ("accuracy", "precision", "recall", "f1")
    for name, column in zip(names, np.transpose(by_fold), strict=True):
        if len(values := column[~np.isnan(column)]):
            yield scored.metric(name, values.mean(), values)


def roc_curves(scored: Scored[Labels], declared: str | None) -> Iterator[Roc]:
    for label in reported_classes(scored.classes, declared):
        for fold in np.unique(scored.folds):
            positive = scored.truth.label[scored.folds == fold] == label
            if positive.any() and not positive.all():
                chances = scored.scores[scored.folds == fold, scored.classes.index(label)]
                false, true, _ = roc_curve(positive, chances)
                yield Roc(
                    cohort=scored.cohort,
                    arm=scored.arm,
                    label=label,
                    fold=fold,
                    false_positive_rate=false.tolist(),
                    true_positive_rate=true.tolist(),
                )
