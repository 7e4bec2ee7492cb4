"""Split a score of the clusters into what each pattern adds to that of the average patient."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import FrozenArm
from histoprog.formats.predictions import Breakdown, Prediction, Unscored
from histoprog.formats.study import Scoring
from histoprog.formats.summaries import TileSummaries, TileSummary
from histoprog.models.covariates import clinical_columns
from histoprog.models.description import describe, pooled, present, shares_of
from histoprog.models.endpoint import Fittable


class Contributions(NamedTuple):
    """The arrays have a value for each of the arm's `clusters`.

    With the intercept and any covariates, `effects` and `appearance` add up to the linear score.
    """

    shares: Floats
    above_usual: Flags
    effects: Floats
    appearance: float
    """What the tiles add by differing from the typical look of their patterns."""


def contributions(
    frozen: FrozenArm, atlas: Atlas, endpoint: Fittable[Any], summary: TileSummary, outputs: Floats
) -> Contributions:
    """A pattern acts through its log-ratio, and by drawing the mean embedding to its centroid."""
    linear, clusters = frozen.models[endpoint.name].linear, len(frozen.clusters)
    assert linear
    (x,) = describe(frozen.row, [summary], frozen.settings, frozen.clusters)
    slopes = (endpoint.weights(linear, outputs) / linear.scale)[-len(x) :]
    excess = x - linear.centre[-len(x) :]
    shares, effects = shares_of(summary, frozen.settings)[frozen.clusters], slopes * excess
    own = effects[-clusters:]
    if frozen.row.with_mean:
        looks = atlas.prototypes[frozen.clusters] @ slopes[:-clusters]
        own = own + (shares - frozen.usual_shares) * (looks - looks @ frozen.usual_shares)
    return Contributions(shares, excess[-clusters:] > 0, own, float(effects.sum() - own.sum()))


def broken_down(
    entries: Iterable[Prediction | Unscored],
    frozen: FrozenArm,
    atlas: Atlas,
    endpoints: Sequence[Fittable[Any]],
    job: Scoring,
    summaries: TileSummaries,
) -> Iterator[Prediction | Unscored]:
    """One arm's entries, with the terms of each score."""
    view = summaries[frozen.row.view(frozen.atlas, frozen.network)]
    shown = present(view, job.shown)
    units = {(e.name, e.key(unit)): unit for e in endpoints for unit in e.units(shown)}
    named = {endpoint.name: endpoint for endpoint in endpoints}
    for row in entries:
        if isinstance(row, Prediction):
            endpoint = named[row.task]
            (summary,) = pooled(view, [units[row.task, endpoint.key(row)]])
            terms = _breakdown(row, frozen, atlas, endpoint, job, summary)
            row = row.model_copy(update={"breakdown": terms})
        yield row


def _breakdown(
    row: Prediction,
    frozen: FrozenArm,
    atlas: Atlas,
    endpoint: Fittable[Any],
    job: Scoring,
    summary: TileSummary,
) -> Breakdown:
    model = frozen.models[row.task]
    linear, outputs = model.linear, np.array(row.outputs(model.classes))
    assert linear
    split = contributions(frozen, atlas, endpoint, summary, outputs)
    (clinical,) = clinical_columns(frozen.row, model.covariates, job, [row.patient_id])
    first = np.s_[: len(clinical)]
    standard = (clinical - linear.centre[first]) / linear.scale[first]
    covariates = standard @ endpoint.weights(linear, outputs)[first]
    # Of the intercepts, the endpoint picks that of the output which it explains.
    intercepts = linear.model_copy(update={"weights": [[each] for each in linear.intercepts]})
    (usual,) = endpoint.weights(intercepts, outputs)
    return Breakdown(
        total=usual + covariates + split.effects.sum() + split.appearance,
        usual=usual,
        clusters=frozen.clusters,
        shares=split.shares.tolist(),
        above_usual=split.above_usual.tolist(),
        effects=split.effects.tolist(),
        appearance=split.appearance,
        covariates=covariates,
    )
