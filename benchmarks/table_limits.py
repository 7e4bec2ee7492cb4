"""Time and memory to read a table near each limit, or to refuse one past it.

Usage: python benchmarks/table_limits.py
"""

import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook

from histoprog.cohort.table import TableError, read_table


def swell(path: Path, part: str, before: bytes, piece: bytes, thousands: int) -> None:
    """A workbook of one cell, with many thousands of pieces put into one part."""
    book, small = Workbook(), path.with_suffix(".xlsx")
    book.active.append(["slide"])
    book.save(small)
    with ZipFile(small) as source, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as target:
        for name in source.namelist():
            head, mark, tail = source.read(name).partition(before)
            with target.open(name, "w") as file:
                file.write(head)
                for _ in range(thousands * (name == part)):
                    file.write(piece * 1000)
                file.write(mark + tail)


def tables(path: Path) -> Iterator[str]:
    texts = {
        "CSV of 49,000 rows and 200 columns": ("," + ",".join(map(str, range(199))), 49_000),
        "CSV of 60 MB": (",a" * 500, 60_000),
        "CSV of 300,000 rows": ("", 300_000),
        "CSV of 20 million cells": (",a" * 999, 20_000),
    }
    for name, (rest, rows) in texts.items():
        with path.open("w") as file:
            file.write(f"slide{rest}\n")
            file.writelines(f"{row}{rest}\n" for row in range(rows))
        yield name
    sheet, styles = "xl/worksheets/sheet1.xml", "xl/styles.xml"
    books = {
        "xlsx that unpacks to 500 MB": (sheet, b"</sheetData>", b" " * 1000, 500),
        "xlsx with a row of 20 million cells": (sheet, b"</row>", b"<c/>", 20_000),
        "xlsx of 15 million empty rows": (sheet, b"</sheetData>", b"<row/>", 15_000),
        "xlsx of 15 million styles": (styles, b"</cellXfs>", b"<xf/>", 15_000),
    }
    for name, swelling in books.items():
        swell(path, *swelling)
        yield name


def measure(path: Path) -> None:
    start = time.process_time()
    try:
        result = f"{len(read_table(path, 'it', ('slide',)).lines):,} rows read"
    except TableError as error:
        result = str(error).partition(". ")[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"  {result}; {time.process_time() - start:.1f} CPU s, {peak:.0f} MB")


if __name__ == "__main__" and sys.argv[1:]:
    measure(Path(sys.argv[1]))
elif __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for description in tables(table := Path(scratch, "table")):
            print(description, flush=True)
            run([sys.executable, __file__, table], check=True)
