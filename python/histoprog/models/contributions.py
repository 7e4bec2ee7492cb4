"""Split a score of the clusters into what each pattern adds to that of the average patient."""

from typing import Any, NamedTuple

from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.model import FrozenArm
from histoprog.formats.summaries import TileSummary
from histoprog.models.description import describe, shares_of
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
