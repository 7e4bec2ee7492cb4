import gc
import os
from contextlib import suppress

import pytest

# As `histoprog` does for itself, before any library reads them.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.update(NUMBA_NUM_THREADS="1")
# Collecting garbage at the usual rate takes a twentieth of the time.
gc.set_threshold(100_000)

# tests/gpu runs on machines without it.
with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile(
        "quick", max_examples=30, deadline=None, derandomize=True, database=None
    )
    settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
