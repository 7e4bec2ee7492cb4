"""A network's scores as inputs of a regression on covariates.

A network has partly learned its training patients by heart, so a regression on their scores would
trust it over any covariate. The regression learns instead from networks that had not seen them.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np
from scipy.special import logit

from histoprog.cohort.endpoint import Truth
from histoprog.cohort.folds import deal_patients
from histoprog.formats.arrays import Floats
from histoprog.models.bags import Bag, in_memory
from histoprog.models.training import MilModel
from histoprog.models.tuning import INNER_FOLDS, TooLittleDataError, standardise
from histoprog.seeding import generator

_SUREST = 1e-6


def stacked_inputs(outputs: Floats, classes: list[str]) -> Floats:
    """A score as it is, and probabilities as log odds."""
    return logit(np.clip(outputs, _SUREST, 1 - _SUREST)) if classes else outputs


def cross_fitted(
    network: MilModel,
    outputs: Floats,
    bags: list[Bag],
    truth: Truth,
    learn: Callable[[list[Bag], Truth], MilModel],
) -> Floats:
    """Each bag's inputs from a network trained without its patient, on the scale of `network`.

    `outputs` are its own, and `learn` trains another like it.
    """
    own, centre, scale = standardise(stacked_inputs(outputs, truth.classes))
    strata = network.endpoint.bag_labels(truth).strata
    rng = generator(network.header.settings.seed, "mil", "stacking")
    inner, standard = deal_patients(strata, truth.owners, INNER_FOLDS, rng), np.zeros(own.shape)
    outs = [inner == k for k in range(INNER_FOLDS)]
    try:
        models = [learn(list(compress(bags, ~out)), truth[~out]) for out in outs]
    except TooLittleDataError as error:
        where = f"That is in one of {INNER_FOLDS} inner folds, which the covariates need."
        raise TooLittleDataError(f"{error} {where}") from None
    by_bag = ([model(bag, roughly=True)[0] for model in models] for bag in map(in_memory, bags))
    for out, said in zip(outs, zip(*by_bag, strict=True), strict=True):
        classes = truth[~out].classes
        # A class that is too rare in an inner fold stays at its average there.
        columns = [truth.classes.index(name) for name in classes] or range(own.shape[1])
        standard[np.ix_(out, columns)] = standardise(stacked_inputs(np.array(said), classes))[0][
            out
        ]
    return centre + scale * standard
