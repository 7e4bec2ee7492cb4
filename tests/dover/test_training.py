from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from histoprog.dover.labeller import WeakLabels
from histoprog.dover.network import STRIDE, RegionModel, describe_cells
from histoprog.dover.training import (
    Examples,
    Validation,
    split_by_patient,
    stopping_point,
    train_network,
)
from histoprog.formats.regions import RegionSettings
from histoprog.simulate.canvas import Staining
from histoprog.simulate.regions import GradedPatient, render
from histoprog.simulate.tissue import render as render_pattern

PATIENTS = 20
PATIENT = np.arange(PATIENTS).repeat(8)
INFORMATIVE = np.arange(len(PATIENT)) % 8 < 4
BRIEF = RegionSettings(region_steps=10, region_width="8")


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def section(upper, lower, seed):
    """A new patient's 256 × 256 µm at 1 µm/px, in two halves: 1 is informative and 3 is novel."""
    rng = np.random.default_rng(seed)
    grade, decoy = rng.standard_normal(2)
    patient = GradedPatient(cohort="", kind="wsi", slides=[], grade=grade, decoy_grade=decoy)
    layout = np.array([[upper], [lower]], np.uint8).repeat(32, axis=0).repeat(64, axis=1)
    textures = {1: "fibrous", 2: "granular", 3: "foamy"}
    rgb = render(layout, textures, patient, Staining.vary(rng), rng)
    return cv2.resize(rgb, (256, 256), interpolation=cv2.INTER_AREA)


def quarters(rgb):
    return [quarter for half in np.vsplit(rgb, 2) for quarter in np.hsplit(half, 2)]


def labels_of(relevant):
    return WeakLabels(np.ones(len(PATIENT), bool), PATIENT % 3 == 0, relevant, labeller=None)


@pytest.fixture(scope="module")
def patches():
    sections = [section(kind, kind, seed) for seed in range(PATIENTS) for kind in (1, 2)]
    return np.array([quarter for each in sections for quarter in quarters(each)])


@pytest.fixture(scope="module")
def model(patches):
    by_chance = np.random.default_rng(0).random(len(PATIENT)) < 0.3
    labels, settings = labels_of(INFORMATIVE | by_chance), RegionSettings(region_steps=100)
    return train_network(patches, labels, PATIENT, settings, adversarial=True, device="cpu")


def familiar(model, tiles):
    descriptors = np.array([describe_cells(tile).mean(axis=(0, 1)) for tile in tiles])
    return model.familiar(descriptors, tile_um=len(tiles[0]))


def test_noisy_labels_teach_the_planted_texture(model):
    maps = np.array([model.relevance(section(1, 2, seed)) for seed in range(100, 105)])
    planted = np.indices(maps.shape)[1] < 16
    assert roc_auc_score(planted.ravel(), maps.ravel()) > 0.9
    assert 0 <= maps.min() < maps.max() <= 1
    assert not model.header.constant


def test_blocks_with_a_halo_join_without_seams(model):
    rgb, halo = section(1, 2, 100), model.halo
    block = rgb[64 - halo : 160 + halo, 96 - halo : 136 + halo]
    inner = slice(halo // STRIDE, -halo // STRIDE)
    for of_cells in (model.relevance, describe_cells):
        whole, part = of_cells(rgb), of_cells(block)
        assert part[inner, inner] == pytest.approx(whole[8:20, 12:17], abs=1e-5)


def test_a_picture_that_is_not_whole_cells_is_refused(model):
    with pytest.raises(ValueError, match="not whole cells of 8"):
        model.relevance(np.zeros((60, 64, 3), np.uint8))


def test_threads_may_share_a_model(model, patches):
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(model.relevance, patches[:8]))
    assert np.allclose(together, [model.relevance(patch) for patch in patches[:8]], atol=1e-6)


@pytest.mark.parametrize("side", [64, 128, 256])
@pytest.mark.parametrize("tissues", [(1, 1), (2, 2), (1, 2)])
def test_known_tissues_of_new_patients_are_familiar_alone_or_mixed(model, tissues, side):
    middle = slice(128 - side // 2, 128 + side // 2)
    tiles = [section(*tissues, seed)[middle, middle] for seed in range(100, 110)]
    assert familiar(model, tiles).mean() >= 0.9


def test_tissues_that_no_training_tile_showed_are_unfamiliar(model):
    foamy = quarters(section(3, 3, 100))
    others = [render_pattern(name, (128, 128)) for name in ("lymphocytes", "glands")]
    assert not familiar(model, foamy + others).any()


def test_a_stored_model_gives_the_same_answers(model, tmp_path):
    model.write(tmp_path, "regions")
    stored, rgb = RegionModel.read(tmp_path, "regions", "cpu"), section(1, 3, 100)
    assert stored.header == model.header
    assert np.array_equal(stored.relevance(rgb), model.relevance(rgb))
    assert familiar(stored, quarters(rgb)).tolist() == [True, True, False, False]


def test_a_seed_gives_one_network_and_the_attack_another(patches):
    first, again, plain = (
        train_network(patches, labels_of(INFORMATIVE), PATIENT, BRIEF, attacked, "cpu")
        for attacked in (True, True, False)
    )
    assert np.array_equal(first.relevance(patches[0]), again.relevance(patches[0]))
    assert not np.array_equal(first.relevance(patches[0]), plain.relevance(patches[0]))


def test_tiles_that_cannot_be_told_apart_give_a_map_flagged_constant(patches):
    alike = np.broadcast_to(patches[0], patches.shape)
    assert train_network(
        alike, labels_of(INFORMATIVE), PATIENT, BRIEF, False, "cpu"
    ).header.constant


@pytest.mark.gpu
def test_a_network_trained_on_cuda_maps_alike_on_the_cpu(patches, tmp_path):
    trained = train_network(patches, labels_of(INFORMATIVE), PATIENT, BRIEF, True, "cuda")
    trained.write(tmp_path, "regions")
    cpu, cuda = (RegionModel.read(tmp_path, "regions", device) for device in ("cpu", "cuda"))
    assert cpu.relevance(patches[0]) == pytest.approx(cuda.relevance(patches[0]), abs=0.01)


def test_validation_patients_and_unlabelled_tiles_are_not_trained_on(patches):
    labels = replace(labels_of(INFORMATIVE), labelled=PATIENT >= 5)
    training, validation = split_by_patient(patches, labels, PATIENT, np.random.default_rng(0))
    trained, validated = set(PATIENT[training.rows]), set(PATIENT[validation.rows])
    assert (len(trained), len(validated)) == (12, 3)
    assert trained | validated == set(range(5, PATIENTS))


def test_the_four_cells_of_outcome_and_label_are_drawn_equally(patches):
    everyone = np.arange(len(PATIENT))
    labels = labels_of(everyone % 8 > 0)
    rows, relevant = Examples.of(patches, labels, PATIENT, everyone).draw(
        20_000, np.random.default_rng(0)
    )
    assert np.bincount(2 * labels.died[rows] + relevant) == pytest.approx([5000] * 4, rel=0.05)


def test_training_stops_before_a_clear_loss_but_not_before_one_patients_noise(patches):
    tiles = Examples.of(patches, labels_of(INFORMATIVE), PATIENT, np.arange(len(PATIENT)))

    def check(likelihood):
        return Validation(tiles, np.where(INFORMATIVE, likelihood, 1 - likelihood))

    noisy = np.select([PATIENT == 1, PATIENT == 2], [0.5, 0.9], 0.7)
    assert stopping_point([check(0.5), check(0.7), check(noisy), check(0.6)]) == 2
