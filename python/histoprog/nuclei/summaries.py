"""Statistics that reduce each row of measurements to one number."""

from collections.abc import Callable

import numpy as np

from histoprog.artefacts.arrays import Floats

# Differences smaller than this are rounding, and dividing by them would invent a value.
_NOTHING = 1e-6


class Sample:
    """Rows of measurements, with the passes over them that several statistics need."""

    def __init__(self, rows: Floats) -> None:
        self.ordered = np.sort(rows, axis=1)
        self.size = rows.shape[1]
        self.least, self.most = self.ordered[:, 0], self.ordered[:, -1]
        self.mean = rows.sum(axis=1) / self.size
        self.centred = rows - self.mean[:, None]
        self.sd = np.sqrt(np.vecdot(self.centred, self.centred) / self.size)

    def standard_moment(self, order: int) -> Floats:
        return _ratio((self.centred**order).mean(axis=1), self.sd**order)

    def median(self) -> Floats:
        return (self.ordered[:, self.size // 2] + self.ordered[:, (self.size - 1) // 2]) / 2


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.maximum(bottom, _NOTHING))


STATISTICS: dict[str, Callable[[Sample], Floats]] = {
    "value": lambda sample: sample.mean,
    "mean": lambda sample: sample.mean,
    "sd": lambda sample: sample.sd,
    "median": Sample.median,
    "range": lambda sample: sample.most - sample.least,
    "min_max": lambda sample: _ratio(sample.least, sample.most),
    # The same as 1 − 1 / (1 + SD / mean).
    "disorder": lambda sample: _ratio(sample.sd, sample.mean + sample.sd),
    "skewness": lambda sample: sample.standard_moment(3),
    "kurtosis": lambda sample: sample.standard_moment(4),
}


def summarise(rows: Floats, statistics: tuple[str, ...]) -> Floats:
    """A column for each statistic. Where there was nothing to measure, all are 0."""
    if not rows.size:
        return np.zeros((len(rows), len(statistics)))
    sample = Sample(rows)
    return np.array([STATISTICS[name](sample) for name in statistics]).T
