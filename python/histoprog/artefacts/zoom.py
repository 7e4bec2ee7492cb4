"""What the report's slide viewer is made from."""

from pathlib import Path

from histoprog.artefacts.arrays import Integers
from histoprog.artefacts.files import Document, create_hdf5, open_hdf5
from histoprog.artefacts.mask import MaskHeader


class Zoom(Document):
    """`<key>.json`, beside the overview `<key>.jpg` and the pieces `<key>/<column>_<row>.jpg`."""

    slide: MaskHeader
    piece_side: int
    """In level-0 pixels."""
    pieces: list[tuple[int, int]]


class _Sides(Document):
    sides: dict[str, int]


Placed = tuple[int, Integers]
"""A tile's side, and a row of x, y and cluster for each tile."""


def write_assignments(path: Path, slides: dict[str, Placed]) -> None:
    with create_hdf5(path, _Sides(sides={key: side for key, (side, _) in slides.items()})) as file:
        for key, (_, rows) in slides.items():
            file[key] = rows


def read_assignments(path: Path, keys: set[str]) -> dict[str, Placed]:
    with open_hdf5(path) as file:
        sides = _Sides.from_hdf5(file).sides
        return {key: (sides[key], file[key][:]) for key in keys & sides.keys()}
