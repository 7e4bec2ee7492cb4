"""A small version of the benchmark, through the stage commands."""

import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from cohorts import write_sheet
from histoprog.formats.cohort import key_of
from histoprog.formats.rows import ChangedFileError
from histoprog.simulate.arrays import (
    COLD_MIX,
    CONTROL,
    HOT_MIX,
    MARKERS,
    PHENOTYPES,
    simulate_arrays,
    write_sections,
)
from histoprog.simulate.regions import Region, simulate_regions, write_outcomes
from stages import Run, read_csv

ARMS = "nuclei-hot,nuclei-cold,nuclei-random"
SLIDES = [f"E{number:03}-A" for number in range(1, 25)]


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    return simulate_regions(tmp_path_factory.mktemp("regions"), 40, len(SLIDES), size_mm=1)


@pytest.fixture(scope="module")
def run(sheet):
    return (
        Run(sheet.parent / "run", sheet, arms=ARMS, folds=0, show_count=2)
        .measure()
        .learn()
        .describe()
    )


def raster(run, slide):
    with h5py.File(run.folder / "maps" / f"{key_of(slide)}.h5") as file:
        return file["relevance"][:]


def planted(sheet, slide, shape):
    with Image.open(sheet.parent / "truth" / f"{slide}.png") as truth:
        return np.array(truth.resize(shape[::-1], Image.Resampling.NEAREST))


def test_maps_find_the_planted_regions_and_are_empty_off_tissue(run, sheet):
    maps = np.array([raster(run, slide) for slide in SLIDES])
    truth = np.array([planted(sheet, slide, maps[0].shape) for slide in SLIDES])
    drawn = ~np.isnan(maps)
    assert np.mean(drawn == (truth > 0)) > 0.97
    assert roc_auc_score(truth[drawn] == Region.INFORMATIVE, maps[drawn]) > 0.9


def test_hot_tiles_carry_the_prognosis(run):
    c_index = run.table("metrics").query("cohort == 'external' and metric == 'c_index'")
    c_index = c_index.set_index("arm").value
    assert c_index["nuclei-hot"] > 0.75
    assert c_index["nuclei-hot"] > c_index.drop("nuclei-hot").max() + 0.1
    assert run.summary.startswith("There is a survival signal")


def test_arms_are_compared_with_the_first_under_holms_correction(run):
    compared = run.table("comparisons").sort_values("p")
    assert set(compared.reference) == {"nuclei-hot"}
    assert (compared.difference < 0).all()
    expected = np.maximum.accumulate(compared.p * [3, 2, 1]).clip(upper=1)
    np.testing.assert_allclose(compared.p_holm, expected)


def test_nuclei_differ_by_outcome_in_hot_tiles_and_not_in_cold(run):
    tests = run.table("features")
    smallest = tests.groupby("tiles").fdr_q.min()
    assert smallest["hot"] < 0.05 < smallest["cold"]
    assert set(tests.cohort) == {"external"}
    assert (tests.n_early_event + tests.n_survived).max() <= len(SLIDES)


def test_the_geojson_has_each_tile_with_the_mean_of_the_raster(run):
    relevance = raster(run, SLIDES[0])
    tiles = json.loads((run.folder / "maps" / f"{key_of(SLIDES[0])}.geojson").read_text())[
        "features"
    ]
    slides = read_csv(run.folder / "slides.csv").set_index("slide_id")
    assert len(tiles) == slides.nuclei_tiles[SLIDES[0]] > 30
    for tile in (tile for tile in tiles if tile["properties"]["measurements"]):
        (left, top), _, (right, bottom), *_ = np.array(tile["geometry"]["coordinates"][0]) // 16
        mean = np.nanmean(relevance[top:bottom, left:right])
        score = tile["properties"]["measurements"]["relevance"]
        # The raster is smoothed, so it takes in a little of the neighbouring tiles.
        assert score == pytest.approx(mean, abs=0.1)
        assert (tile["properties"]["classification"]["name"] == "Relevant") == (score > 0.5)


def test_the_model_holds_no_patients_id_or_time(run, sheet):
    stored = " ".join(path.read_text() for path in run.folder.glob("final/model/**/*.json"))
    words, rows = set(re.findall(r"[\w.-]+", stored)), read_csv(sheet)
    assert "split_time" in words
    assert not words & {*rows.patient_id, *(time for time in map(repr, rows.time) if len(time) > 4)}
    median = rows.query("cohort == 'development' and event == 1").time.median()
    assert (
        0.9 * median
        < run.json("final/model/regions/regions.json")["labeller"]["split_time"]
        < median
    )


def test_the_report_shows_hot_and_cold_tiles_and_invents_no_difference(run):
    """Only the stroma tells the drawn tissues apart."""
    page = (run.folder / "report.html").read_text()
    assert page.count('alt="Hot tile"') == page.count('alt="Cold tile"') > 3
    assert "No region was found" not in page
    differences = run.table("hot_and_cold").set_index("feature")
    assert differences.fdr_q["size.median"] > 0.05
    assert differences.in_hot_tiles["cytoplasm.variation"] == "more uneven or vacuolated cytoplasm"
    assert "more uneven or vacuolated cytoplasm" in page


def few_patients(sheet, name):
    rows = read_csv(write_outcomes(sheet.parent, name, event_share=0.9))
    kept = rows.slide_id.str.fullmatch(r"D0(0.|1[0-4])-[AB]|E00[12]-A")
    return write_sheet(sheet.parent / f"{name}.csv", rows[kept])


def test_the_papers_recipe_trains_both_networks_on_its_own_features(sheet):
    recipe = {"region_steps": 10, "region_width": 8, "nuclear_features": "paper", "folds": 0}
    paper = Run(
        sheet.parent / "paper", few_patients(sheet, "few"), arms="nuclei-hot-plain", **recipe
    )
    fit = paper.learn(refits=False).json("final/model/regions/regions.json")
    assert set(fit["networks"]) == {"adversarial", "plain"}
    assert all(name.count(".") == 2 for name in fit["labeller"]["features"])
    assert paper.table("predictions").query("cohort == 'external'").score.notna().sum() == 4


def test_the_studys_own_encoder_can_do_the_seeing_and_another_tool_the_segmenting(sheet):
    """The made nuclei lie on a lattice, and are all of one type where the truth is informative."""
    rows = read_csv(few_patients(sheet, "outlined"))
    rows["segmentation"] = rows.slide_id + ".json"
    box = np.array([[0, 0], [12, 0], [12, 12], [0, 12]])
    for slide in rows.slide_id:
        truth = np.array(Image.open(sheet.parent / "truth" / f"{slide}.png"))[::6, ::6]
        cells = (
            {"contour": np.add(box, (48 * x, 48 * y)).tolist(), "type": int(truth[y, x])}
            for y, x in np.argwhere(truth)
        )
        (sheet.parent / f"{slide}.json").write_text(json.dumps({"nuc": dict(enumerate(cells))}))
    given = {"region_model": "encoder", "encoder": "resnet18-texture", "max_tiles": "all"}
    given |= {"arms": "nuclei-hot", "segmenter": "sheet", "nuclear_types": "1", "folds": 0}
    own = Run(sheet.parent / "own", write_sheet(sheet.parent / "own.csv", rows), **given)
    own.run("map-regions")
    with h5py.File(own.folder / "nuclei" / f"{key_of(SLIDES[0])}.h5") as file:
        shares, (x, y) = file["features"][:, -1], (file["coords"][:].T + 128) // 8
    truth = np.array(Image.open(sheet.parent / "truth" / f"{SLIDES[0]}.png"))
    assert roc_auc_score(truth[y, x] == Region.INFORMATIVE, shares) > 0.95
    assert not own.runner.made["embed-texture/texture"]
    assert own.json("final/regions/regions.json")["head"]["origin"]["encoder"] == "resnet18-texture"
    assert np.nanstd(raster(own, SLIDES[0])) > 0


def test_a_slide_that_was_replaced_after_qc_is_not_described(sheet, tmp_path):
    rows = read_csv(sheet)
    rows["slide"] = [str(sheet.parent / path) for path in rows.slide]
    rows.loc[0, "slide"] = str(shutil.copy(rows.slide[0], tmp_path))
    early = Run(
        tmp_path / "run", write_sheet(tmp_path / "sheet.csv", rows[:80]), arms=ARMS, folds=0
    )
    early.run("qc")
    shutil.copy(rows.slide[1], rows.slide[0])
    with pytest.raises(ChangedFileError, match="has changed"):
        early.run("embed-texture")


def test_the_viewer_can_show_the_relevance(run):
    assert (run.folder / "report.html").read_text().count('"name": "Relevance"') == 2


def test_on_a_null_cohort_the_report_says_that_no_region_was_found(run, sheet):
    outcomes = write_outcomes(sheet.parent, "null", effect=0)
    rows = read_csv(outcomes)
    write_sheet(outcomes, rows[rows.slide_id.str.endswith("A")])
    null = Run(sheet.parent / "null", outcomes, folds=0, arms=ARMS)
    page = (null.reuse(run).learn().conclude().folder / "report.html").read_text()
    assert null.summary.startswith("No region was found.")
    assert "Relevance map" not in page
    found = null.metric("nuclei-hot", "c_index", "external")
    assert found.ci_low <= 0.5 <= found.ci_high


def test_deleting_held_out_outcomes_changes_no_map_and_no_score(run, sheet):
    rows = read_csv(sheet)
    rows = rows[rows.slide_id.str.endswith("A") & ~rows.slide_id.isin(SLIDES[3:])].copy()
    rows["fold"] = np.where(rows.patient_id.str[1:].astype(int) % 2, "odd", "even")
    hidden = rows.copy()
    hidden.loc[(rows.fold == "odd") | (rows.cohort == "external"), ["time", "event"]] = None

    def study(name, table, **more):
        written = write_sheet(sheet.parent / f"{name}.csv", table)
        return Run(sheet.parent / name, written, arms=ARMS, **more).reuse(run).learn()

    before, after = study("known", rows), study("hidden", hidden)
    scores = [
        each.table("predictions").query("fold == 'odd'").reset_index(drop=True)
        for each in (before, after)
    ]
    pd.testing.assert_frame_equal(*scores, check_exact=True)
    assert scores[0].query("arm == 'nuclei-hot'").score.nunique() >= 18
    for slide in rows.query("fold == 'odd' and cohort == 'development'").slide_id:
        np.testing.assert_array_equal(raster(before, slide), raster(after, slide))
    assert not np.array_equal(raster(before, SLIDES[0]), raster(after, SLIDES[0]), equal_nan=True)
    outside = rows.cohort == "external"
    blind = study("blind", pd.concat([rows[~outside], hidden[outside]]), folds=0)
    external = before.table("predictions").query("cohort == 'external'").reset_index(drop=True)
    pd.testing.assert_frame_equal(blind.table("predictions"), external, check_exact=True)
    np.testing.assert_array_equal(raster(before, SLIDES[0]), raster(blind, SLIDES[0]))
    assert "There is no survival model for nuclei-cold, nuclei-hot" in after.conclude().summary


@pytest.fixture(scope="module")
def arrays(run, tmp_path_factory):
    """A whole array of new patients under the model above, with a planted and a null section."""
    out = tmp_path_factory.mktemp("arrays")
    truth = simulate_arrays(out, 18, pairs=1)
    given = {"clinical": out / "clinical.csv", "model": str(run.folder / "final/model")}
    planted, null = (
        Run(out / name, write_sections(out, truth, name, immune), markers=MARKERS, **given)
        for name, immune in (("planted", 1), ("null", 0))
    )
    planted.measure().learn().run("compare-cells").describe()
    return truth, planted, null.reuse(planted).learn().run("compare-cells").conclude()


def test_every_core_of_an_array_goes_to_its_patient(arrays):
    truth, planted, _ = arrays
    slides = read_csv(planted.folder / "slides.csv").set_index("slide_id")
    cores = {f"TMA1_{it.core.name}": it for it in truth.arrays["TMA1"] if it.patient != CONTROL}
    assert slides.patient_id.to_dict() == {name: it.patient for name, it in cores.items()}
    assert (slides.status == "ok").to_dict() == {n: it.core.present for n, it in cores.items()}
    for name in slides.query("status == 'ok'").index:
        with h5py.File(planted.folder / "nuclei" / f"{key_of(name)}.h5") as file:
            centre_um = 0.5 * (file["coords"][:].mean(axis=0) + 128)
        assert centre_um == pytest.approx((cores[name].core.x, cores[name].core.y), abs=100)


def test_qc_counts_and_outlines_the_tiles_whose_nuclei_were_used(arrays):
    _, planted, _ = arrays
    slides = read_csv(planted.folder / "slides.csv").set_index("slide_id").query("status == 'ok'")
    review = (planted.folder / "pages/review/slides.html").read_text()
    for name in slides.index:
        with h5py.File(planted.folder / "nuclei" / f"{key_of(name)}.h5") as file:
            used = file["coords"][:]
        with h5py.File(planted.folder / "tiles" / f"{key_of(name)}.h5") as file:
            assert len(file["coords"]) >= slides.tiles[name] == len(used) > 0
        assert re.search(rf"<h2>{name}</h2>\s.*\s.*>{len(used)} tiles of 128 µm kept", review)


def test_a_planted_immune_difference_reaches_the_report(arrays):
    _, planted, _ = arrays
    assert (read_csv(planted.folder / "pages/sections.csv").status == "registered").mean() > 0.9
    tests = planted.table("tests").query("subtype.isna()").set_index(["measure", "phenotype"])
    for name, hot, cold in zip(PHENOTYPES, HOT_MIX, COLD_MIX, strict=True):
        found = tests.loc["share", name]
        assert found.difference == pytest.approx(hot - cold, abs=0.035)
        assert found.fdr_q < 0.05 or name not in ("CD8", "PanCK")
    assert set(planted.table("tests").subtype.dropna()) == {"A", "B"}
    page = (planted.folder / "report.html").read_text()
    assert "Hot and cold regions differ in their cells" in page
    assert "share of CD8 is higher" in page
    assert (planted.folder / "figures/ripley_external.svg").exists()


def test_a_null_section_shows_no_difference(arrays):
    *_, null = arrays
    assert null.table("tests").fdr_q.min() > 0.05
    assert "No difference was found between the cells" in (null.folder / "report.html").read_text()
