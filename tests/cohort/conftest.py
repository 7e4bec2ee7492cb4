from functools import partial

import pytest

from table_files import read_all


@pytest.fixture
def read(tmp_path):
    return partial(read_all, tmp_path)
