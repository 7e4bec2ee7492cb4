"""A network's scores as inputs of a regression on covariates.

A network has partly learned its training patients by heart, so a regression on their scores would
trust it over any covariate. The regression learns instead from networks that had not seen them.
"""

import numpy as np
from scipy.special import logit

from histoprog.cohort.endpoint import Truth
from histoprog.cohort.folds import deal_patients
from histoprog.formats.arrays import Floats
from histoprog.models.training import Bag, MilModel, train
from histoprog.models.tuning import INNER_FOLDS, TooLittleDataError, standardise
from histoprog.seeding import generator

_SUREST = 1e-6


def stacked_inputs(outputs: Floats, classes: list[str]) -> Floats:
    """A score as it is, and probabilities as log odds."""
    return logit(np.clip(outputs, _SUREST, 1 - _SUREST)) if classes else outputs


def cross_fitted(network: MilModel, bags: list[Bag], truth: Truth, device: str) -> Floats:
    """Each bag's inputs from a network trained without its patient, on the scale of `network`."""
    endpoint, header = network.endpoint, network.header

    def inputs(model: MilModel, classes: list[str]) -> tuple[Floats, Floats, Floats]:
        return standardise(stacked_inputs(np.array([model(bag)[0] for bag in bags]), classes))

    own, centre, scale = inputs(network, truth.classes)
    strata = endpoint.bag_labels(truth).strata
    rng = generator(header.settings.seed, "mil", "stacking")
    inner, standard = deal_patients(strata, truth.owners, INNER_FOLDS, rng), np.zeros(own.shape)
    for out in (inner == k for k in range(INNER_FOLDS)):
        rest, taught = [bags[row] for row in np.flatnonzero(~out)], truth[~out]
        try:
            model, _ = train(header.architecture, rest, endpoint, taught, header.settings, device)
        except TooLittleDataError as error:
            where = f"That is in one of {INNER_FOLDS} inner folds, which the covariates need."
            raise TooLittleDataError(f"{error} {where}") from None
        # A class that is too rare in an inner fold stays at its average there.
        columns = [truth.classes.index(name) for name in taught.classes] or range(own.shape[1])
        standard[np.ix_(out, columns)] = inputs(model, taught.classes)[0][out]
    return centre + scale * standard
