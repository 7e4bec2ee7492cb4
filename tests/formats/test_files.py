import csv
import subprocess
import sys

import numpy as np
import pytest

from histoprog.formats.embeddings import BLOCK_ROWS, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.files import NewerFormatError, atomically, write_table
from histoprog.formats.masks import SlideStatus


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with atomically(tmp_path / "a.txt") as draft:
            draft.write_text("half")
            raise MemoryError

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(MemoryError):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]


FILL = """
import resource, sys, pathlib, numpy as np
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
header, blocks = EmbeddingsHeader(origin=Origin(width=64)), [(np.ones((999, 64)), None)] * 9
for limit in (0, 3000, 100_000, 2_300_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        Embeddings.write(pathlib.Path(sys.argv[1]), header, blocks)
    except OSError as error:
        print(error.strerror)
"""


def test_hdf5_that_outgrows_its_room_is_an_error_and_no_crash(tmp_path):
    (path := tmp_path / "e.h5").write_text("old")
    done = subprocess.run([sys.executable, "-c", FILL, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "File too large\n" * 4, "")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "s.json").write_text('{"format_version": 2, "status": "ok"}')
    with pytest.raises(NewerFormatError, match="Upgrade histoprog"):
        SlideStatus.read(tmp_path / "s.json")


def test_a_formula_stays_text_and_a_negative_number_stays_a_number(tmp_path):
    write_table(tmp_path / "t.csv", ["id", "score"], [{"id": "=1+1", "score": -0.5}])
    with (tmp_path / "t.csv").open() as file:
        assert list(csv.reader(file)) == [["id", "score"], ["'=1+1", "-0.5"]]


def test_rows_come_back_in_the_order_asked_across_blocks(tmp_path):
    features = np.arange(BLOCK_ROWS + 10, dtype=np.float32)[:, None]
    header = EmbeddingsHeader(origin=Origin(width=1))
    stored = Embeddings.write(
        tmp_path / "e.h5", header, [(features[:7], None), (features[7:], None)]
    )
    assert stored.rows(np.array([BLOCK_ROWS + 3, 2, 9])).ravel().tolist() == [BLOCK_ROWS + 3, 2, 9]
