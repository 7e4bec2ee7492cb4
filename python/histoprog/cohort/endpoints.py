"""Which of the user's columns the outcomes were read from."""

from histoprog.cohort.sources import Tables
from histoprog.formats.cohort import Task
from histoprog.formats.model import Columns


def outcome_columns(tables: Tables, tasks: list[Task]) -> Columns:
    chosen = {part: names for table in tables.both for part, names in table.chosen.items()}
    dates = [*chosen.get("start", []), *chosen.get("end", [])]
    (event,) = chosen.get("event", ["event"])
    # One column can hold several kinds of event.
    if value := tables.columns.event_value:
        event += f" = {value.strip().casefold()}"
    columns: Columns = {
        "survival": [*(dates or chosen.get("time", ["time"])), event],
        "subtype": chosen.get("label", ["label"]),
    }
    return {task: columns[task] for task in tasks}
