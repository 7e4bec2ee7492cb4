"""Whether an arm's scores follow the outcome among the patients of one site."""

from typing import Any

import numpy as np

from histoprog.evaluation.concordance import shuffled_values
from histoprog.evaluation.permutation import exchangeable, reorderings
from histoprog.evaluation.scored import Scored
from histoprog.formats.evaluation import SIGNIFICANT, Metric
from histoprog.seeding import generator

_ROUNDS = 999


def within_site_p(scored: Scored[Any], sites: list[str], seed: int) -> Metric:
    """Shuffle the scores within each site and fold, and widen the shuffles as an interval is.

    Testing each fold apart would leave too few pairs of one site.
    """
    name, pairs = f"{scored.endpoint.metric}_within_site_p", scored.pairs.within(sites)
    if np.isnan(observed := pairs.value(scored.scores)):
        return scored.not_estimable(name, "no two patients of one site can be compared")
    groups = exchangeable(scored.folds + "\n" + np.array(sites), scored.truth)
    rng = generator(seed, "within sites", scored.cohort, scored.endpoint.name)
    null = shuffled_values(pairs, scored.scores, reorderings(groups, _ROUNDS, rng))
    null = null.mean() + scored.widening * (null - null.mean())
    p, least = ((1 + np.sum(null >= value - 1e-9)) / (1 + _ROUNDS) for value in (observed, 1))
    if least > SIGNIFICANT:
        return scored.not_estimable(name, "too few patients of one site can be compared")
    return scored.metric(name, float(p))


def may_be_the_sites(within_p: Metric, by_site_p: Metric) -> bool:
    """Scores that are alike at every site owe nothing to it, however few its pairs are."""
    return by_site_p.value <= SIGNIFICANT and not within_p.value <= SIGNIFICANT
