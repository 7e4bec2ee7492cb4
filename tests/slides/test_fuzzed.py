"""What benchmarks/fuzz.py has found."""

import struct

import numpy as np
import pytest
import tifffile

from histoprog.formats.masks import QcSettings
from histoprog.slides.qc import inspect_slide
from histoprog.spatial.cell_tables import read_cells
from histoprog.spatial.cells import CellsError


def test_tiff_whose_pixels_start_before_the_file_is_unreadable(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.full((48, 64, 3), 150, np.uint8))
    with tifffile.TiffFile(path) as tiff:
        tag = tiff.pages.first.tags["StripOffsets"].offset
    stored = bytearray(path.read_bytes())
    struct.pack_into("<HIi", stored, tag + 2, tifffile.DATATYPE.SLONG, 1, -100)
    path.write_bytes(stored)
    assert inspect_slide(path, 2, QcSettings()).status.status == "unreadable"


def test_cell_whose_place_in_pixels_overflows_is_refused(tmp_path):
    (path := tmp_path / "cells.csv").write_text(
        "Classification,Centroid X µm,Centroid Y µm\nCD8,1e308,2\n", encoding="utf-8"
    )
    with pytest.raises(CellsError, match="on no slide"):
        read_cells(path, "cells.csv", 0.5, None)
