from dataclasses import replace

import numpy as np
import pytest
from astropy.stats import RipleysKEstimator

from histoprog.formats.cells import EVERY, PlacedCells, TiledCells
from histoprog.formats.cohort import Specimen
from histoprog.formats.masks import Mask, MaskHeader, PixelClass, QcSettings
from histoprog.formats.settings import ModelSettings
from histoprog.spatial import comparison
from histoprog.spatial.comparison import (
    RADII_UM,
    cell_k,
    compare_cells,
    excess,
    hot_and_cold,
    tile_cells,
)

NAMES, SETTINGS = ["B", "T"], ModelSettings()


def tiled(relevance, counts, phenotypes, k=1.0):
    rows = np.pi * RADII_UM**2 * np.broadcast_to(k, len(phenotypes))[:, None]
    arrays = relevance, [0.01] * len(counts), counts, phenotypes
    return TiledCells(NAMES, *map(np.array, arrays), rows)


def cohort(rng, patients=20, t_cells=0.0, crowding=0.0):
    """Patients and their tiles differ widely. Only the three hottest tiles have what is planted."""
    hot, cells = np.arange(9) < 3, {}
    for patient in range(patients):
        counts = rng.poisson(rng.lognormal(3.5, 0.4) * rng.lognormal(0, 0.3, 9))
        shares = rng.uniform(0.2, 0.6) + rng.normal(0, 0.05, 9) + t_cells * hot
        phenotypes = (rng.random(counts.sum()) < shares.repeat(counts)).astype(int)
        k = (rng.lognormal(0, 0.1, 9) + crowding * hot).repeat(counts)
        cells[f"p{patient}"] = tiled(np.linspace(0.9, 0.1, 9), counts, phenotypes, k)
    return cells


def compare(cells, subtypes=None):
    specimens = [Specimen(key=name, slide_id=name, patient_id=name) for name in cells]
    return compare_cells(specimens, subtypes or {}, lambda it: cells[it.key], SETTINGS)


def significant(found, subtype=None):
    tests = (test for test in found.tests if test.subtype == subtype and test.fdr_q <= 0.05)
    return {(test.measure, test.phenotype): test for test in tests}


def test_measures_are_those_of_a_hand_calculation():
    cells = tiled([0.9, 0.5, 0.1], [8, 3, 5], [0] * 6 + [1] * 2 + [0] * 3 + [1] * 5, k=4.0)
    sides = hot_and_cold([cells], NAMES, SETTINGS)
    hot, cold = ({(m, n): v for m, n, v in sides[side].measures()} for side in ("hot", "cold"))
    assert (hot["density", EVERY], cold["density", "T"]) == pytest.approx((800, 500))
    assert (hot["share", "B"], cold["share", "B"]) == (0.75, 0)
    # 12 of the 28 pairs of cells differ. Shannon's 0.5623 gains 1/16 for the small sample.
    assert (hot["simpson", EVERY], hot["shannon", EVERY]) == pytest.approx((12 / 28, 0.6248), 1e-3)
    assert hot["clustering", EVERY] == pytest.approx(106.25)
    assert ("clustering", "T") not in hot


def test_a_patients_cores_are_ranked_together_whatever_phenotypes_each_has():
    first = replace(tiled([0.9, 0.8], [5, 5], [0] * 10), names=["T"])
    second = tiled([0.1, 0.2, 0.3, 0.4], [5] * 4, [0] * 20)
    sides = hot_and_cold([first, second], NAMES, SETTINGS)
    shares = [{(m, n): v for m, n, v in each.measures()}["share", "T"] for each in sides.values()]
    assert shares == [1, 0]
    assert hot_and_cold([second], NAMES, ModelSettings(select="threshold")) == {}


def test_a_difference_planted_in_one_subtype_is_found_there_alone():
    rng = np.random.default_rng(0)
    changed = {f"a{name}": cells for name, cells in cohort(rng, 14, 0.3, 0.5).items()}
    cells = changed | cohort(rng, 14)
    found = compare(cells, {name: name[0] for name in cells})
    share = significant(found, "a")["share", "T"]
    assert share.patients == 14
    assert share.ci_low < 0.3 < share.ci_high
    assert significant(found, "p") == {}
    far = {p.region: p for p in found.ripley if p.r_um == 200 and p.phenotype == EVERY}
    assert far["hot"].l_minus_r > far["hot"].null_high


def test_null_cohorts_keep_the_error_rate():
    found = [compare(cohort(np.random.default_rng(seed), 10)) for seed in range(20)]
    assert np.mean([test.p <= 0.05 for each in found for test in each.tests]) < 0.1
    assert sum(bool(significant(each)) for each in found) <= 2


def test_null_cohorts_leave_the_envelope_as_often_as_it_says(monkeypatch):
    monkeypatch.setattr(comparison, "_tests", lambda pairs: [])
    found = [compare(cohort(np.random.default_rng(seed), 10)) for seed in range(200)]
    inside = [p.null_low <= p.l_minus_r <= p.null_high for each in found for p in each.ripley]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.035)


def test_what_sets_both_regions_apart_from_the_other_tiles_stays_in_the_envelope():
    """Every patient has a mirror image, so hot and cold are alike on average."""
    cells = {
        f"p{patient}": tiled(np.linspace(0.9, 0.1, 9), [5] * 9, [0] * 45, np.repeat(k, 15))
        for patient, k in enumerate([(1.5, 1, 1.6), (1.6, 1, 1.5)] * 5)
    }
    points = compare(cells).ripley
    assert points
    assert all(point.null_low < point.l_minus_r < point.null_high for point in points)


def test_a_phenotype_that_a_table_lacks_counts_as_none():
    cells = {f"p{n}": tiled([0.9, 0.5, 0.1], [5] * 3, [0] * 15) for n in range(8)}
    cells["p0"] = replace(cells["p0"], names=["T"])
    shares = {it.phenotype: it.mean_hot for it in compare(cells).tests if it.measure == "share"}
    assert shares == {"B": 7 / 8, "T": 1 / 8}


def test_a_phenotype_is_one_whatever_its_case_and_spaces():
    cells = cohort(np.random.default_rng(0), 6)
    respelt = cells | {"p0": replace(cells["p0"], names=["b", "t "])}
    assert compare(respelt).pairs == compare(cells).pairs


def test_five_patients_are_not_tested():
    found = compare(cohort(np.random.default_rng(0), 5, t_cells=0.3))
    assert found.pairs
    assert not found.tests


def test_only_tissue_that_both_sections_have_is_counted():
    """Of four tiles in a row, the first is half glass, and the section stops before the last."""
    header = MaskHeader(slide_mpp=1, slide_width=512, slide_height=128, settings=QcSettings())
    labels = np.full((16, 64), PixelClass.TISSUE, np.uint8)
    labels[:, :8] = PixelClass.GLASS
    points = np.mgrid[68:384:8, 4:128:8].reshape(2, -1).T.astype(float)
    cells = PlacedCells(NAMES, (points[:, 0] > 128).astype(int), points)
    corners, relevance = np.array([[256, 0], [0, 0], [128, 0], [384, 0]]), [0.3, 0.1, np.nan, 0.4]
    overview = np.full((16, 64, 3), (200, 120, 190), np.uint8)
    found = tile_cells(cells, Mask(header, labels), overview, corners, 128, np.array(relevance))
    assert (found.relevance.tolist(), found.counts.tolist()) == ([0.3, 0.1], [256, 128])
    np.testing.assert_allclose(found.area_mm2, [0.128**2, 0.128**2 / 2])
    assert found.phenotypes.tolist() == [1] * 256 + [0] * 128


def test_a_lumen_that_the_mask_bridges_is_not_taken_for_sparse_cells():
    header = MaskHeader(slide_mpp=1, slide_width=128, slide_height=128, settings=QcSettings())
    mask = Mask(header, np.full((16, 16), PixelClass.TISSUE, np.uint8))
    picture = np.full((128, 128, 3), (200, 120, 190), np.uint8)
    picture[20:108, 44:84] = 243
    points = np.mgrid[2:128:4, 2:128:4].reshape(2, -1).T
    points = points[picture[points[:, 1], points[:, 0], 0] != 243].astype(float)
    cells = PlacedCells(NAMES, np.zeros(len(points), int), points)
    overview = picture.reshape(16, 8, 16, 8, 3).mean(axis=(1, 3)).astype(np.uint8)
    found = tile_cells(cells, mask, overview, np.zeros((1, 2), int), 128, np.array([0.5]))
    # A cell every 4 µm. With the lumen, it would be a fifth less.
    assert found.counts / found.area_mm2 == pytest.approx([62_500], rel=0.02)


PIXEL_UM, SIDE_UM = 8, 800
SQUARE = np.ones((SIDE_UM // PIXEL_UM,) * 2, bool)


def scattered(rng):
    return rng.uniform(0, SIDE_UM, (400, 2))


def clumped(rng):
    return (scattered(rng)[:20].repeat(20, axis=0) + rng.normal(0, 25, (400, 2))) % SIDE_UM


@pytest.mark.parametrize("pattern", [scattered, clumped])
def test_l_agrees_with_astropy(pattern):
    points = pattern(np.random.default_rng(0))
    theirs = RipleysKEstimator(SIDE_UM**2, x_max=SIDE_UM, y_max=SIDE_UM, x_min=0, y_min=0)
    ours = excess(cell_k(points, SQUARE, PIXEL_UM).mean(axis=0)) + RADII_UM
    np.testing.assert_allclose(ours, theirs.Lfunction(points, RADII_UM, mode="ripley"), rtol=0.01)


def test_two_cells_far_from_the_edge_count_once_they_are_within_reach():
    k = cell_k(np.array([[380.0, 400], [410, 440]]), SQUARE, PIXEL_UM)
    np.testing.assert_allclose(k, [SIDE_UM**2 * (RADII_UM >= 50)] * 2, rtol=1e-5)


def test_neither_the_rim_of_a_core_nor_a_hole_looks_like_structure():
    rows, columns = np.indices(SQUARE.shape) + 0.5
    window = (np.hypot(rows - 50, columns - 50) < 40) & (np.hypot(rows - 60, columns - 45) > 12)
    points = np.random.default_rng(1).uniform(0, SIDE_UM, (12_000, 2))
    points = points[window[tuple((points[:, ::-1] // PIXEL_UM).astype(int).T)]]
    k, rim = cell_k(points, window, PIXEL_UM), np.hypot(*(points - 400).T) > 260
    # Uncorrected, the rim would be 50 µm short at the longest distance.
    assert np.abs([excess(k[rim].mean(axis=0)), excess(k[~rim].mean(axis=0))]).max() < 2.5
