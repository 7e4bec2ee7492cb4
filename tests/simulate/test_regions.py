import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from PIL import Image

from histoprog.formats.masks import PixelClass, QcSettings
from histoprog.simulate.canvas import Staining
from histoprog.simulate.regions import (
    TRUTH,
    GradedPatient,
    Region,
    RegionTruth,
    core_layout,
    render,
    simulate_regions,
    slide_layout,
    write_outcomes,
)
from histoprog.simulate.tissue import TEXTURES, stroma
from histoprog.slides.qc import inspect_slide
from histoprog.slides.tiles import lay_grid


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("regions")
    simulate_regions(out, patients=1, external=1, novel=1, size_mm=0.8)
    return out


def layout_of(study, slide_id):
    with Image.open(study / "truth" / f"{slide_id}.png") as picture:
        return np.asarray(picture)


def graded(grade=0.0, decoy_grade=0.0):
    return GradedPatient(
        cohort="development", kind="core", slides=["a"], grade=grade, decoy_grade=decoy_grade
    )


def test_development_patients_have_four_cores_and_the_others_one_slide(study):
    sheet = pd.read_csv(study / "samplesheet.csv")
    counts = sheet.groupby(["cohort", "kind"]).size().to_dict()
    assert counts == {("development", "core"): 4, ("external", "wsi"): 1, ("novel", "wsi"): 1}
    assert all((study / path).is_file() for path in sheet.slide)


def test_cores_are_homogeneous_and_half_are_informative(study):
    kinds = sorted(np.unique(layout_of(study, f"D001-{core}")).tolist() for core in "ABCD")
    assert kinds == [[0, 1], [0, 1], [0, 2], [0, 2]]


def test_only_the_novel_cohort_holds_the_third_tissue(study):
    assert np.unique(layout_of(study, "E001-A")).tolist() == [0, 1, 2]
    assert np.unique(layout_of(study, "N001-A")).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_slides_are_12_to_28_per_cent_informative(seed):
    layout = slide_layout(1500, [Region.INFORMATIVE, Region.NOVEL], np.random.default_rng(seed))
    assert 0.12 <= np.mean(layout[layout > 0] == Region.INFORMATIVE) <= 0.28


def test_a_core_gives_nine_tiles(study):
    mask = inspect_slide(study / "slides" / "D001-A.svs", None, QcSettings()).mask
    assert len(lay_grid(mask, tile_um=128, min_tissue=0.6).coords) == 9


def test_quality_control_keeps_all_three_tissues_where_the_truth_has_them(study):
    labels = inspect_slide(study / "slides" / "N001-A.svs", None, QcSettings()).mask.labels
    layout = layout_of(study, "N001-A")[::2, ::2]
    kept = [np.mean(labels[layout == region] == PixelClass.TISSUE) for region in (1, 2, 3)]
    assert min(kept) > 0.98


@pytest.mark.parametrize(
    ("region", "shown", "hidden"),
    [(Region.INFORMATIVE, "grade", "decoy_grade"), (Region.DECOY, "decoy_grade", "grade")],
)
def test_nuclei_show_only_the_grade_of_their_tissue(region, shown, hidden):
    def nuclear_area(**grades):
        textures, rng = {1: "fibrous", 2: "granular"}, np.random.default_rng(0)
        rgb = render(core_layout(region), textures, graded(**grades), Staining(), rng)
        return np.count_nonzero(rgb[..., 0] < 150)

    assert nuclear_area(**{shown: 2}) > 1.3 * nuclear_area()
    assert nuclear_area(**{hidden: 2}) == nuclear_area()


def test_mean_colour_does_not_give_the_stroma_away():
    means = [stroma(name, 1024, np.random.default_rng(0)).mean(axis=(0, 1)) for name in TEXTURES]
    assert np.ptp(means, axis=0).max() < 0.5


def test_swapping_textures_changes_the_pixels_and_nothing_else(study, tmp_path):
    simulate_regions(tmp_path, patients=1, external=0, swap_textures=True)
    plain, swapped = (RegionTruth.read(out / TRUTH) for out in (study, tmp_path))
    assert (swapped.textures[1], swapped.textures[2]) == (plain.textures[2], plain.textures[1])
    assert swapped.patients["D001"] == plain.patients["D001"]
    assert (tmp_path / "slides/D001-A.svs").read_bytes() != (
        study / "slides/D001-A.svs"
    ).read_bytes()


def test_slides_do_not_depend_on_the_threads(study, tmp_path):
    simulate_regions(tmp_path, patients=1, external=1, size_mm=0.8, threads=2)
    for name in ("slides/D001-D.svs", "slides/E001-A.svs"):
        assert (tmp_path / name).read_bytes() == (study / name).read_bytes()


@pytest.mark.parametrize(("effect", "event_share"), [(1, 0.6), (0, 0.6), (1, 0.17)])
def test_outcomes_have_the_planted_hazard_ratio_and_share_of_events(tmp_path, effect, event_share):
    grades = np.random.default_rng(0).standard_normal((1500, 2))
    patients = {f"P{number}": graded(*pair) for number, pair in enumerate(grades)}
    RegionTruth(seed=0, textures={}, patients=patients).write(tmp_path / TRUTH)
    sheet = pd.read_csv(write_outcomes(tmp_path, "other", effect, event_share))
    table = sheet[["time", "event"]].assign(grade=grades[:, 0], decoy=grades[:, 1])
    fitted = CoxPHFitter().fit(table, "time", "event").params_
    assert fitted.tolist() == pytest.approx([2.5 * effect, 0], abs=0.25)
    assert sheet.event.mean() == pytest.approx(event_share, abs=0.001)
