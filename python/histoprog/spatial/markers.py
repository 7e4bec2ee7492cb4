"""The parameter `--markers`: which channel makes which phenotype, and from what intensity."""

import math
import re
from dataclasses import dataclass

OTHER = "other"
"""The phenotype of a cell that has none."""

_MARKER = re.compile(r"(?P<name>[^@=:<>]+)(?:@(?P<channel>[^@=<>]+))?[=:>](?P<threshold>[^=:>]+)")
_TAKEN = (OTHER, "x", "y", "phenotype")
_FORM = (
    "Write each as NAME=THRESHOLD or NAME@CHANNEL=THRESHOLD, with a point for decimals and commas "
    "between them, as in CD8=12,PanCK@Cy5=0.5. `histoprog cells IMAGE` lists the intensities."
)


@dataclass(frozen=True)
class Marker:
    name: str
    channel: str
    threshold: float
    """A cell is positive if its mean intensity, in the file's own units, is above this."""


def parse_markers(text: str) -> list[Marker]:
    """In the order given, which is their precedence for a cell that passes several."""
    markers = [_marker(item.strip()) for item in re.split("[,;]", text) if item.strip()]
    if not markers:
        raise ValueError(f"--markers names no marker. {_FORM}")
    names = [marker.name.casefold() for marker in markers]
    for marker, name in zip(markers, names, strict=True):
        if names.count(name) > 1:
            raise ValueError(f'--markers has "{marker.name}" more than once. Keep one.')
        if name in _TAKEN:
            raise ValueError(
                f'--markers has "{marker.name}", which has another meaning in the results. '
                f"Rename it, as in NAME@{marker.channel}={marker.threshold:g}."
            )
    return markers


def _marker(item: str) -> Marker:
    match = _MARKER.fullmatch(item)
    if not match or not (channel := (match["channel"] or match["name"]).strip()):
        raise ValueError(f'--markers has "{item}", which is no marker with a threshold. {_FORM}')
    try:
        threshold = float(match["threshold"])
    except ValueError:
        threshold = math.nan
    if not math.isfinite(threshold):
        raise ValueError(f'--markers has "{item}", whose threshold is no number. {_FORM}')
    return Marker(match["name"].strip(), channel, threshold)
