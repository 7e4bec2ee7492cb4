from typing import get_args

import numpy as np
import pytest
import torch

from histoprog.cohort.follow_up import Survival
from histoprog.cohort.labels import Labels
from histoprog.evaluation.concordance import Pairs
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.model import Architecture, MilHeader, MilSettings
from histoprog.models import training
from histoprog.models.bags import BagReader, Slide, in_memory
from histoprog.models.cox import fit_cox
from histoprog.models.logistic import fit_logistic
from histoprog.models.training import MilModel, centre_and_scale
from histoprog.models.tuning import TooLittleDataError
from outcomes import endpoint_of

WIDTH = 16
PATIENTS, TRAINED = 320, 160
BRIEF = MilSettings(mil_width=8, mil_epochs=1, mil_tiles=12)
each_architecture = pytest.mark.parametrize("architecture", get_args(Architecture))
each_task = pytest.mark.parametrize("task", ["subtype", "survival"])


def slide(path, tiles):
    header = EmbeddingsHeader(origin=Origin(width=tiles.shape[1]))
    return Slide.of(Embeddings.write(path, header, [(tiles.astype(np.float32), None)]))


def tissue(rng, tiles, planted=None):
    """Far from 0 and 1 in centre and scale, so that nothing is learned without standardising."""
    features = rng.normal(size=(tiles, WIDTH))
    if planted is not None:
        features[planted, :8] += 3
    return 500 + 40 * features


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Every other bag holds one planted tile among 10 to 30. Return the bags, and its places."""
    folder, rng = tmp_path_factory.mktemp("bags"), np.random.default_rng(0)
    sizes = rng.integers(10, 31, PATIENTS)
    places = [rng.integers(size) if row % 2 else None for row, size in enumerate(sizes)]
    bags = [
        [slide(folder / f"{row}.h5", tissue(rng, size, place))]
        for row, (size, place) in enumerate(zip(sizes, places, strict=True))
    ]
    return bags, places


def outcomes(task, marked):
    if task == "subtype":
        return Labels(np.where(marked, "marked", "clear"), np.arange(len(marked)))
    rng = np.random.default_rng(1)
    death, leaving = rng.exponential(np.where(marked, 1, 20)), rng.uniform(0, 40, len(marked))
    return Survival(np.minimum(death, leaving), death < leaving)


def train(architecture, bags, truth, settings, device):
    return training.train(architecture, bags, endpoint_of(truth), truth, settings, device)


def held_out(architecture, task, bags, marked, settings, device="cpu"):
    """Return the C-index or AUC, the model, and its attention on the held-out bags."""
    truth, rows = outcomes(task, marked), np.arange(len(bags))
    model, _ = train(architecture, bags[:TRAINED], truth[rows < TRAINED], settings, device)
    outputs, attention = zip(*map(model, bags[TRAINED:]), strict=True)
    pairs = Pairs(truth[rows >= TRAINED], np.zeros(len(outputs)), truth.classes)
    return pairs.value(np.array(outputs)), model, attention


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model.network.state_dict().values()])


@each_task
@each_architecture
def test_a_rare_tile_is_found(cohort, architecture, task):
    bags, places = cohort
    settings = MilSettings(mil_width=32, mil_epochs=8)
    value, _, attention = held_out(architecture, task, bags, np.arange(PATIENTS) % 2, settings)
    # Knowing the planted tiles, and nothing else, gives a C-index of 0.75.
    assert value > {"subtype": 0.95, "survival": 0.7}[task]
    marked = zip(attention[1::2], places[TRAINED + 1 :: 2], strict=True)
    assert np.mean([tiles.argmax() == place for tiles, place in marked]) > 0.8


@each_task
@each_architecture
def test_outcomes_unrelated_to_the_tiles_score_near_a_half(cohort, architecture, task):
    marked = np.random.default_rng(2).random(PATIENTS) < 0.5
    settings = MilSettings(mil_width=16, mil_epochs=2)
    value, *_ = held_out(architecture, task, cohort[0], marked, settings)
    assert value == pytest.approx(0.5, abs=0.12)


def test_the_epoch_kept_is_the_best_and_not_the_last(cohort):
    bags, truth = cohort[0][:40:2], outcomes("subtype", np.arange(20) % 2)
    model, unfitted = train("clam", bags, truth, MilSettings(mil_width=32, mil_epochs=999), "cpu")
    stopped = MilSettings(mil_width=32, mil_epochs=model.header.epoch)
    assert torch.equal(weights(model), weights(train("clam", bags, truth, stopped, "cpu")[0]))
    chances = [model(bags[row])[0][row % 2] for row in np.flatnonzero(unfitted)]
    assert model.header.validation_loss == pytest.approx(-np.log(chances).mean(), abs=1e-5)


@each_architecture
def test_the_seed_alone_decides_the_weights(cohort, architecture):
    def trained(seed, bags):
        settings = BRIEF.model_copy(update={"seed": seed})
        truth = outcomes("survival", np.arange(12) % 2)
        return weights(train(architecture, bags, truth, settings, "cpu")[0])

    bags = cohort[0][:12]
    first = trained(0, bags)
    torch.rand(1)
    assert torch.equal(first, trained(0, list(map(in_memory, bags))))
    assert not torch.equal(first, trained(1, bags))


@each_task
@each_architecture
def test_a_model_reads_back_and_pools_a_patients_slides(cohort, tmp_path, architecture, task):
    bags = cohort[0]
    model, _ = train(architecture, bags[:12], outcomes(task, np.arange(12) % 2), BRIEF, "cpu")
    model.write(tmp_path / "weights.safetensors")
    header = MilHeader.model_validate_json(model.header.model_dump_json())
    again = MilModel.read(model.endpoint, header, tmp_path / "weights.safetensors", "cpu")
    tiles = tissue(np.random.default_rng(0), 30)
    outputs, attention = model([slide(tmp_path / "whole.h5", tiles)])
    parts = again([slide(tmp_path / "a.h5", tiles[:19]), slide(tmp_path / "b.h5", tiles[19:])])
    assert parts[0] == pytest.approx(outputs, abs=1e-6)
    assert parts[1] == pytest.approx(attention, abs=1e-6)
    assert outputs.shape == {"survival": (1,), "subtype": (2,)}[task]
    assert attention.shape == (30,)
    assert attention.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match=r"other\.h5 has 5 numbers a tile.*takes 16"):
        model([slide(tmp_path / "other.h5", tiles[:, :5])])


@each_architecture
def test_a_rough_score_is_within_a_hundredth_of_the_scores_spread(
    cohort, architecture, monkeypatch
):
    monkeypatch.setattr(training, "has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(training, "PART_TILES", 0)
    bags, truth = cohort[0][:40], outcomes("survival", np.arange(40) % 2)
    model, _ = train(architecture, bags, truth, MilSettings(mil_width=32, mil_epochs=1), "cpu")
    exact, rough = ([model(bag, roughly=r)[0][0] for bag in bags] for r in (False, True))
    assert 0 < np.std(np.subtract(rough, exact)) < 0.01 * np.std(exact)


def test_validation_takes_whole_patients_and_a_rare_class_is_left_out(cohort):
    patient = np.arange(48) // 2
    truth = Labels(np.array(["a"] * 20 + ["z"] * 8 + ["m"] * 20), patient)
    model, unfitted = train("dsmil", cohort[0][:48], truth, BRIEF, "cpu")
    assert (truth.classes, len(model(cohort[0][0])[0])) == (["a", "m"], 2)
    assert [unfitted[truth.label == label].sum() for label in "amz"] == [4, 4, 8]
    assert not set(patient[unfitted]) & set(patient[~unfitted])


def test_bags_flagged_as_unfitted_leave_no_trace_in_the_weights(cohort):
    bags, truth = cohort[0][:20], outcomes("survival", np.arange(20) % 2)
    model, unfitted = train("clam", bags, truth, BRIEF, "cpu")
    swapped = [cohort[0][-1] if out else bag for bag, out in zip(bags, unfitted, strict=True)]
    assert unfitted.sum() == 4
    assert torch.equal(weights(model), weights(train("clam", swapped, truth, BRIEF, "cpu")[0]))


@pytest.mark.parametrize("time", [[0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 9], [0] * 12])
@each_architecture
def test_a_tiny_cohort_of_tiny_bags_trains(tmp_path, architecture, time):
    rng = np.random.default_rng(0)
    constant = np.arange(WIDTH) > 0
    bags = [[slide(tmp_path / f"{n}.h5", tissue(rng, 1 + n % 3) * constant)] for n in range(12)]
    truth = Survival(np.array(time, float), np.arange(12) < 5)
    model, _ = train(architecture, bags, truth, BRIEF, "cpu")
    risk, attention = model(bags[0])
    assert -4 < risk[0] < 0
    assert attention.tolist() == [1]


@pytest.mark.parametrize(
    "truth",
    [
        Survival(np.arange(12.0), np.arange(12) < 4),
        Survival(np.arange(9.0), np.ones(9, bool)),
        Labels(np.array(["a"] * 6 + ["b"] * 6), np.minimum(np.arange(12), 9)),
    ],
)
def test_too_little_data_is_refused_in_the_words_of_the_linear_models(cohort, truth):
    survival = isinstance(truth, Survival)
    x = np.zeros((len(truth.time if survival else truth.label), 1))
    with pytest.raises(TooLittleDataError) as linear:
        fit_cox(x, truth, 0) if survival else fit_logistic(x, truth, 0, sparse=False)
    with pytest.raises(TooLittleDataError) as attention:
        train("clam", cohort[0][: len(x)], truth, BRIEF, "cpu")
    assert str(attention.value) == str(linear.value)


def test_a_column_that_barely_moves_is_scaled_by_a_quarter_of_the_mean_spread(tmp_path):
    reader = BagReader([[slide(tmp_path / "a.h5", np.array([[-8, 0], [8, 2e-6]]))]], 10)
    assert centre_and_scale(reader.moments(np.random.default_rng(0)))[1] == pytest.approx([8, 1])


def test_a_draw_is_a_fresh_ordered_sample_of_all_the_slides(tmp_path):
    numbered = np.split(np.arange(20)[:, None], [7, 7, 8])
    reader = BagReader([[slide(tmp_path / f"{n}.h5", x) for n, x in enumerate(numbered)]], 10)
    rng = np.random.default_rng(0)
    draws = np.array([reader.draw(0, rng)[:, 0] for _ in range(20)])
    assert draws.shape == (20, 10)
    assert (np.diff(draws) > 0).all()
    assert set(draws.flat) == set(range(20))


@pytest.mark.gpu
@each_task
@each_architecture
def test_a_model_trained_on_the_gpu_says_the_same_on_the_cpu(cohort, tmp_path, architecture, task):
    settings = MilSettings(mil_width=32, mil_epochs=8)
    marked = np.arange(PATIENTS) % 2
    value, model, _ = held_out(architecture, task, cohort[0], marked, settings, "cuda")
    assert value > {"subtype": 0.95, "survival": 0.7}[task]
    model.write(tmp_path / "weights.safetensors")
    on_cpu = MilModel.read(model.endpoint, model.header, tmp_path / "weights.safetensors", "cpu")
    large = [slide(tmp_path / "large.h5", tissue(np.random.default_rng(0), 3000))]
    for bag in (cohort[0][-1], large):
        assert on_cpu(bag)[0] == pytest.approx(model(bag)[0], abs=0.01)
