"""Whose tissue an array's maker put where."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from histoprog.artefacts.tma import Core

Position = tuple[int, int]
"""A row and a column, as the map numbers them."""

_BLANK = re.compile(
    r"[-–—−_./\\?*x×\s]*|\W*(blank|empty|none|null|nan|n/?a|gap|space|spacer|no (core|tissue))\W*"
)
_CONTROL = re.compile(r"(?<![a-z])(controls?|ctrl|markers?|orientation)(?![a-z])")
# With a longer number, such as LUNG-014, an organ is part of a patient's ID.
_TISSUE = re.compile(
    r"(normal )?(adrenal|appendix|brain|breast|cell line|colon|heart|ink|kidney|liver|lung|"
    r"lymph node|muscle|normal|ovary|pancreas|placenta|prostate|skin|spleen|stomach|testis|"
    r"thymus|thyroid|tonsil)( tissue)?( \d)?"
)


@dataclass(frozen=True)
class CoreMap:
    name: str
    rows: list[int | None]
    """Each row's number, in the order drawn. None stands for a gap."""
    columns: list[int | None]
    patients: dict[Position, str]
    controls: dict[Position, str]
    notes: list[str]

    @property
    def filled(self) -> set[Position]:
        return {*self.patients, *self.controls}


def is_blank(cell: str) -> bool:
    return bool(_BLANK.fullmatch(cell.casefold()))


def is_control(cell: str, named: Collection[str]) -> bool:
    text = " ".join(cell.casefold().split())
    listed = text in {" ".join(name.casefold().split()) for name in named}
    return listed or bool(_CONTROL.search(text) or _TISSUE.fullmatch(text))


def line_number(text: str) -> int | None:
    """Of a row or a column that is called 3, C or Row 3."""
    found = re.fullmatch(
        r"(?:(?:row|column|col)[\s._-]*)?(?:(\d{1,3})(?:[.,]0+)?|([a-z]{1,2}))", text.casefold()
    )
    if not found:
        return None
    if found[1]:
        return int(found[1])
    return sum((ord(c) - ord("a") + 1) * 26**n for n, c in enumerate(reversed(found[2])))


def core_name(position: Position) -> str:
    return Core(row=position[0], column=position[1], x=0, y=0, radius=0, present=False).name
