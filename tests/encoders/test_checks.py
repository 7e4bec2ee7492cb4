"""Embeddings that are readable, and wrong only beside the rest of their cohort."""

import numpy as np
import pytest

from cohorts import WIDTH, feature_cohort, write_sheet
from histoprog.encoders.checks import of_another_encoder
from stages import Run, read_csv

QUICK = {"folds": 0, "mil_epochs": 1, "mil_width": 8, "permutations": 19}


def rewrite(folder, rows, change):
    for row in rows:
        np.save(folder / row["features"], change(np.load(folder / row["features"])))


def rotation(width):
    return np.linalg.qr(np.random.default_rng(1).normal(size=(width, width))).Q.astype("f")


def measured(folder, rows, name="run", **parameters):
    return Run(folder / name, write_sheet(folder / f"{name}.csv", rows), **parameters).measure()


def test_no_arm_is_moved_by_a_huge_value_or_a_slide_out_of_scale(tmp_path):
    *rows, giant = (row | {"label": None} for row in feature_cohort(tmp_path, 31, external=0))
    rows[-4:] = [row | {"cohort": "abroad"} for row in rows[-4:]]
    parameters = QUICK | {"arms": "clusters,mean,clam"}
    clean = measured(tmp_path, rows, "clean", **parameters).learn()
    huge = np.where(np.arange(WIDTH) == 3, 65504, np.arange(WIDTH))
    rewrite(tmp_path, rows[:1], lambda bag: np.insert(bag, 7, huge, 0))
    rewrite(tmp_path, [giant], lambda bag: 50 * bag)
    spoilt = measured(tmp_path, [*rows, giant], "spoilt", **parameters).learn().conclude()
    expected, found = (run.table("predictions").dropna(subset="score") for run in (clean, spoilt))
    assert set(expected.arm) == {"clusters", "mean", "clam"}
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-6)
    slides = read_csv(spoilt.folder / "slides.csv").set_index("slide_id")
    assert "row 7" in slides.reason["P000"]
    assert slides.status["P030"] == "excluded"
    assert "dropped from P000. Excluded whole: P030." in " ".join(spoilt.summary.split())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda bag: bag @ rotation(WIDTH), "random numbers"),
        (lambda bag: bag / 30, "another scale"),
    ],
)
def test_a_second_encoder_is_flagged_with_its_slides(tmp_path, change, words):
    rows = feature_cohort(tmp_path, 40)
    rewrite(tmp_path, rows[25:], change)
    ((headline, evidence),) = measured(tmp_path, rows).json("qc_summary.json")["doubts"]
    assert "two encoders" in headline
    assert "15 of the 40 slides (P025, " in evidence
    assert words in evidence


def organs(seed, width=64):
    """Two organs with no tissue pattern in common, within one encoder's favoured directions."""
    rng = np.random.default_rng(seed)
    directions, common = rng.normal(size=(6, width)), rng.normal(size=width)
    centres = 2 * rng.normal(size=(2, 6))
    return {
        f"{n:02}": (common + (centres[n % 2] + rng.normal(size=(16, 6))) @ directions).astype("f")
        for n in range(30)
    }


@pytest.mark.parametrize("seed", range(5))
def test_organs_stains_noise_and_planted_patterns_raise_no_alarm(tmp_path, seed):
    noise = np.random.default_rng(seed).normal(size=(30, 16, 32))
    planted = {r["slide_id"]: tmp_path / r["features"] for r in feature_cohort(tmp_path, 30, seed)}
    assert not of_another_encoder(organs(seed))
    assert not of_another_encoder({str(n): bag for n, bag in enumerate(noise)})
    bags = {key: np.load(path) for key, path in planted.items()}
    assert not of_another_encoder(bags)
    stains = 8 * np.eye(WIDTH)[-2:]
    assert not of_another_encoder({key: bags[key] + stains[n % 2] for n, key in enumerate(bags)})


def test_one_slide_of_another_encoder_is_found():
    tiles = organs(0)
    assert of_another_encoder(tiles | {"07": tiles["07"] @ rotation(64)}) == ["07"]


def test_five_slides_are_too_few_to_judge():
    tiles = organs(0)
    tiles["00"] = tiles["00"] @ rotation(64)
    five, six = (dict(list(tiles.items())[: 2 * count : 2]) for count in (5, 6))
    assert (of_another_encoder(five), of_another_encoder(six)) == ([], ["00"])
