"""Measure a workbook before it is opened, and find what openpyxl's streaming reader omits."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers.expat import ParserCreate
from zipfile import ZipFile

from histoprog.cohort.grid import MOST_COLUMNS, too_large

MOST_UNPACKED_BYTES = 100_000_000
MOST_ELEMENTS = 5_000_000
_EXCELS_COLUMNS = 16_384
_WEIGHT_OF_A_STYLE = 10


@dataclass
class Survey:
    """One XML part. A cell or a range is named as in `B2` and `B2:B4`."""

    elements: int = 0
    merged: list[str] = field(default_factory=list)
    uncalculated: set[str] = field(default_factory=set)
    """Formulas that a program wrote and no spreadsheet has yet given a value."""
    _weight: int = 1
    _width: int = 0
    _tag: str = ""
    _cell: dict[str, str] = field(default_factory=dict)

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        self.elements += self._weight
        if self.elements > MOST_ELEMENTS:
            raise too_large(f"{MOST_ELEMENTS:,} XML elements, or about 2,000,000 cells")
        if tag == "c":
            self._cell = attributes
            self._width += 1
        elif tag == "row":
            self._width = 0
        elif tag == "f":
            self.uncalculated.add(self._cell.get("r", ""))
        elif tag == "v" and self._cell.get("t") == "str":
            self.uncalculated.discard(self._cell.get("r", ""))
        elif tag == "mergeCell":
            self.merged.append(attributes["ref"])
        elif tag == "styleSheet":
            # Styles are held in memory all at once, while rows are streamed.
            self._weight = _WEIGHT_OF_A_STYLE
        elif tag == "calcChain":
            self._width = -MOST_ELEMENTS
        if self._width > _EXCELS_COLUMNS:
            raise too_large(f"{MOST_COLUMNS:,} columns")

    def text(self, text: str) -> None:
        if self.uncalculated and self._tag == "v" and text.strip():
            self.uncalculated.discard(self._cell.get("r", ""))


def survey_workbook(path: Path) -> dict[str, Survey]:
    """zipfile unpacks no more of a part than its stated size."""
    surveys, elements = {}, 0
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise too_large(f"{MOST_UNPACKED_BYTES // 10**6} MB when unpacked")
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                surveys[name] = survey = Survey(elements)
                parser = ParserCreate()
                parser.StartElementHandler, parser.CharacterDataHandler = survey.start, survey.text
                with archive.open(name) as part:
                    parser.ParseFile(part)
                elements = survey.elements
    return surveys
