"""One figure from several repeats of cross-validation.

Each repeat is judged by itself, with every patient in it once. The spread of an average is at most
the average of the spreads, however alike the repeats are, so an interval's limits are averaged too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, median
from typing import TypeVar

from histoprog.formats.evaluation import Metric
from histoprog.formats.files import Record

Row = TypeVar("Row", bound=Record)


def averaged(repeats: Iterable[Iterable[Row]]) -> Iterator[Row]:
    """Metrics are averaged. Any other row, such as a curve, is the first repeat's."""
    alike: dict[object, list[Row]] = defaultdict(list)
    for repeat, rows in enumerate(repeats):
        for number, row in enumerate(rows):
            if isinstance(row, Metric):
                alike[row.arm, row.metric, getattr(row, "subgroup", None)].append(row)
            elif not repeat:
                alike[number].append(row)
    for own in alike.values():
        known = [row for row in own if isinstance(row, Metric) and not row.note]
        yield own[0].model_copy(update=_average(known)) if known and own[1:] else own[0]


def _average(metrics: Sequence[Metric]) -> dict[str, object]:
    is_p = metrics[0].metric.replace("@", "=").partition("=")[0].endswith("_p")
    fields: dict[str, object] = {"n": max(metric.n for metric in metrics), "note": ""}
    for name in ("value", "sd", "ci_low", "ci_high"):
        values = [value for metric in metrics if (value := getattr(metric, name)) is not None]
        fields[name] = (median if is_p else fmean)(values) if values else None
    return fields
