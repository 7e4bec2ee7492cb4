"""The share of patients who have not had the event, as time goes by."""

from typing import NamedTuple

import numpy as np
from lifelines import KaplanMeierFitter
from scipy.special import ndtri

from histoprog.cohort.follow_up import Survival
from histoprog.formats.arrays import Floats

_NOBODY = 1e-12


class Curve(NamedTuple):
    """At time 0, and whenever somebody's follow-up ends. The limits are those of a 95% interval."""

    time: Floats
    value: Floats
    low: Floats
    high: Floats

    def at(self, time: float) -> tuple[float, float, float]:
        row = np.searchsorted(self.time, time, side="right") - 1
        return self.value[row], self.low[row], self.high[row]


def event_free(outcome: Survival) -> Curve:
    """At an estimate of 1 or 0 the usual variance is 0, which would claim certainty.

    Before any event, the lower limit is the exact one for no event among those still followed.
    After everybody's, the upper limit stays where it was.
    """
    time, value, low, high = _estimate(outcome)
    low = np.where(value == 1, 0.025 ** (1 / outcome.at_risk(time)), low)
    high = np.where(value < _NOBODY, np.append(1, high[:-1]), high)
    return Curve(time, value, low, high)


def _estimate(outcome: Survival) -> Curve:
    """Kaplan and Meier's or, where events compete, one less Aalen and Johansen's incidence.

    Kaplan and Meier's would take those with a competing event to be still able to have the event.
    """
    if outcome.competing is None or not (outcome.competing.any() and outcome.event.any()):
        fit = KaplanMeierFitter().fit(outcome.time, outcome.event)
        survival = fit.survival_function_.iloc[:, 0].to_numpy()
        return Curve(fit.timeline, survival, *fit.confidence_interval_.to_numpy().T)
    # That of lifelines parts tied times at random.
    from statsmodels.duration.survfunc import CumIncidenceRight

    with np.errstate(divide="ignore", invalid="ignore"):
        found = CumIncidenceRight(outcome.time, outcome.event + 2 * outcome.competing)
        incidence, error = np.append(0, found.cinc[0]), np.append(0, found.cinc_se[0])
        # The formula divides by those who remain, and after the last event there may be none.
        error[-1] = error[-1] if np.isfinite(error[-1]) else error[-2]
        # On the scale of log(-log), which keeps the limits between 0 and 1.
        power = np.exp(ndtri(0.975) * np.nan_to_num(error / -(incidence * np.log(incidence))))
    time, kept = np.append(0, found.times), slice(int(found.times[0] == 0), None)
    limits = 1 - incidence ** (1 / power), 1 - incidence**power
    return Curve(*(each[kept] for each in (time, 1 - incidence, *limits)))
