"""A tissue microarray: where its cores lie, and whose they are."""

from typing import Literal

from histoprog.formats.files import Document, Record

SMALLEST_UM, LARGEST_UM = 200, 5000
"""A core's diameter."""
Orientation = Literal[
    "0", "90", "180", "270", "mirrored", "mirrored-90", "mirrored-180", "mirrored-270"
]
"""What brings the map as drawn onto the scan: left and right swapped, then degrees clockwise."""


class Core(Record):
    """One position of the grid, counted from 1. Lengths are level-0 pixels."""

    row: int
    column: int
    x: float
    y: float
    radius: float
    present: bool

    @property
    def name(self) -> str:
        """Such as A-1, with AA after Z."""
        letters, rest = "", self.row
        while rest > 0:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}-{self.column}"


class Array(Document):
    key: str
    problems: list[str] = []
    """Any of these stops the run."""
    notes: list[str] = []
    mpp: float | None = None
    glass: tuple[int, int, int] = (255, 255, 255)
    """The colour between the cores."""
    cores: list[Core] = []
    """Numbered as in the map, if that fits."""
    patients: dict[str, str] = {}
    """By the core's name, lost cores included."""
    controls: dict[str, str] = {}
    """What the map calls each control, by the core's name."""
