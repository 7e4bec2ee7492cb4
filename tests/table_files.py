"""Tables as files, read as the pipeline reads them."""

from io import BytesIO

from openpyxl import Workbook

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.sheet import read_sheet
from histoprog.cohort.sources import ColumnSettings, Source, read_tables
from histoprog.formats.settings import ModelSettings
from outcomes import SUBTYPE, SURVIVAL


def xlsx(rows, edit=None):
    book, file = Workbook(), BytesIO()
    for row in rows:
        book.active.append(row)
    if edit:
        edit(book.active)
    book.save(file)
    return file.getvalue()


def staged(folder, name, content):
    """Nextflow stages a table without its suffix."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Source(folder / name, f"{name}.csv")


def open_tables(folder, sheet, clinical=None, **columns):
    joined = staged(folder, "clinical", clinical) if clinical else Source(None)
    return read_tables(staged(folder, "sheet", sheet), joined, ColumnSettings(**columns))


def read_all(folder, sheet, clinical=None, **columns):
    tables = open_tables(folder, sheet, clinical, **columns)
    read = read_sheet(tables)
    read.problems[:0] = tables.problems
    return read


def survival(sheet):
    assert not sheet.problems
    values = SURVIVAL.read(ClinicalReader([], sheet.rows), ModelSettings())
    return {patient: (value["time"], value["event"]) for patient, value in values.items()}


def labels_of(sheet):
    return SUBTYPE.read(ClinicalReader([], sheet.rows), ModelSettings())
