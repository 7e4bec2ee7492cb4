"""Decision curves, as they are stored and published."""

from histoprog.formats.files import Record


class NetBenefit(Record):
    """Of treating those whose predicted risk reaches the threshold, beside the other courses."""

    cohort: str
    horizon: float | None = None
    label: str | None = None
    arm: str
    threshold: float
    net_benefit: float
    treat_all: float
    treat_none: float = 0
    clinical: float | None
    n: int
