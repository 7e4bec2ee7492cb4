"""What stops the de-arraying of a scan."""

from collections.abc import Sequence

_MOST_NAMED = 8


class ArrayError(Exception):
    """The scan, its map or its table of cores cannot be used. Each argument is for users."""


def some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
