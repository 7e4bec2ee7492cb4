"""Endpoints, for tests that start from arrays of outcomes."""

from histoprog.cohort.follow_up import Survival
from histoprog.endpoints.classes import ClassEndpoint
from histoprog.endpoints.survival import SurvivalEndpoint

SURVIVAL, SUBTYPE = SurvivalEndpoint("survival"), ClassEndpoint("subtype")


def endpoint_of(truth):
    return SURVIVAL if isinstance(truth, Survival) else SUBTYPE


def followed(patients, outcome):
    each = zip(patients, outcome.time, outcome.event, strict=True)
    return SurvivalEndpoint("survival", {p: {"time": t, "event": e} for p, t, e in each})
