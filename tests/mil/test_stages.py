"""What the stages of the attention arms read, and how training goes on after a kill."""

from collections import Counter
from itertools import count

import numpy as np
import pytest

from cohorts import feature_cohort, write_sheet
from histoprog.formats.rows import StoredRows
from histoprog.models.training import Descent
from histoprog.pipeline.stages import train_mil
from pipelines import contents
from stages import Run

EPOCHS, DRAWN, TILES = 3, 8, 2000
SMALL = {"folds": 2, "mil_width": 8, "mil_epochs": EPOCHS, "mil_tiles": DRAWN}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Both endpoints, and one slide that is far larger than a draw."""
    home = tmp_path_factory.mktemp("stages")
    rows = feature_cohort(home, 40)
    large = home / rows[0]["features"]
    np.save(large, np.load(large)[np.arange(TILES) % 20].astype(np.float16))
    sheet = write_sheet(home / "sheet.csv", rows)
    return Run(home / "run", sheet, arms="clam,dsmil", **SMALL).run("train-mil")


@pytest.fixture
def rows_read(monkeypatch):
    """By the name of the file."""
    read, rows = StoredRows.read, Counter()

    def counted(stored, chosen):
        found = read(stored, chosen)
        rows[stored.path.resolve()] += len(found)
        return found

    monkeypatch.setattr(StoredRows, "read", counted)
    return rows


def train(run, out, **options):
    features = run.runner.work / "train-mil/final-clam/features"
    train_mil.run(run.job("train-mil", "final-clam"), features, out, **options)
    return contents(out)


def test_training_reads_its_draws_and_then_a_slide_once_for_all_endpoints(run, rows_read, tmp_path):
    train(run, tmp_path)
    assert max(rows_read.values()) == TILES + 2 * (256 + EPOCHS * DRAWN)


def test_scoring_reads_each_tile_once_for_all_folds_arms_and_endpoints(run, rows_read):
    run.run("score-mil")
    tiles = [len(np.load(path)) for path in run.sheet.parent.glob("npy/*")]
    assert sorted(rows_read.values()) == sorted(tiles)


class KilledError(Exception):
    pass


def kill_in_epoch(monkeypatch, epoch):
    """Before it is validated. Return a counter of the epochs that got that far."""
    epochs, validate = count(1), Descent.validate

    def mortal(descent, rows):
        if next(epochs) == epoch:
            raise KilledError
        validate(descent, rows)

    monkeypatch.setattr(Descent, "validate", mortal)
    return epochs


def test_a_killed_task_repeats_one_epoch_and_writes_the_same_files(run, tmp_path, monkeypatch):
    unbroken, options = train(run, tmp_path / "a"), {"checkpoints": tmp_path / "kept"}
    epochs = kill_in_epoch(monkeypatch, EPOCHS + 2)
    with pytest.raises(KilledError):
        train(run, tmp_path / "b", **options, save_every=0)
    assert train(run, tmp_path / "c", **options) == unbroken
    assert next(epochs) - 1 == 2 * EPOCHS + 1
    assert not contents(tmp_path / "kept")


def test_a_checkpoint_does_not_serve_other_features(run, tmp_path, monkeypatch):
    epochs, options = kill_in_epoch(monkeypatch, EPOCHS + 1), {"checkpoints": tmp_path / "kept"}
    with pytest.raises(KilledError):
        train(run, tmp_path / "a", **options)
    read = StoredRows.read
    monkeypatch.setattr(StoredRows, "read", lambda stored, chosen: read(stored, chosen) + 1)
    train(run, tmp_path / "b", **options)
    assert next(epochs) - 1 == 3 * EPOCHS + 1
