import gc
import os
import shutil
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

LONGEST_FIRST = (
    *("test_regions_study", "test_outdir", "test_resume", "test_harsh_node", "test_study"),
    *("test_clinical_study", "test_with_slides", "test_simulated_study", "test_profiles"),
)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Offline, in a laptop's window. Any error or failed request fails the test, unless cleared."""
    context = browser.new_context(offline=True, viewport={"width": 1366, "height": 768})
    page = context.new_page()
    page.mishaps = []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda mishap: page.mishaps.append(mishap))
    yield page
    assert not page.mishaps
    context.close()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no core is idle at the end."""
    place = {name: number for number, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: place.get(item.path.stem, len(place)))
