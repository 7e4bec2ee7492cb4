"""`--max_tiles`: which tiles, in which studies, and that the viewer changes no score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cohorts import feature_cohort, write_sheet
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.summaries import TileSummary, pool
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import PATTERNS, render
from histoprog.slides.spreading import spread
from stages import Run, plan, read_csv

RELEASED = Path(__file__).parents[1] / "released/version_1"


def test_each_block_of_a_square_gives_one_tile():
    coords = 7 + 50 * np.array(list(np.ndindex(64, 64)))
    blocks = (coords[spread(coords, 50, 256)] - 7) // 200
    assert sorted(map(tuple, blocks.tolist())) == list(np.ndindex(16, 16))


def test_a_focus_of_one_percent_gets_its_share_wherever_it_lies():
    coords = np.argwhere(np.hypot(*np.mgrid[-99:100, -99:100]) < 98)
    chosen = spread(coords, 1, 4000)
    assert len(set(chosen)) == 4000
    for centre in coords[::997]:
        focus = np.argsort(np.square(coords - centre).sum(axis=1))[: len(coords) // 100]
        # At random, a third of the foci would fall outside this.
        assert abs(np.isin(chosen, focus).sum() - 40) <= 5


def test_a_capped_slide_weighs_in_its_patient_as_much_as_it_would_whole():
    def slide(counts, share):
        unranked = np.empty(0), np.empty((0, 2))
        return TileSummary(Origin(width=2), 100, 100, np.array(counts, float), *unranked, share)

    # 900 tiles of one kind, and 100 of another.
    assert pool([slide([100, 0], 1 / 9), slide([0, 100], 1)]).total == pytest.approx([180, 20])


def test_patients_of_two_capped_slides_are_tested_and_their_files_say_so(tmp_path):
    rows = feature_cohort(tmp_path, 60)
    for number, row in enumerate(rows):
        header = EmbeddingsHeader(origin=Origin(width=12), tile_share=10 / (20 + number % 7))
        tiles = np.load(tmp_path / row["features"])[:20]
        Embeddings.write(tmp_path / f"{number}.h5", header, [(tiles, None)])
        row |= {"features": f"{number}.h5", "label": None}
        row |= {name: rows[number // 2 * 2][name] for name in ("patient_id", "time", "event")}
    sheet = write_sheet(tmp_path / "sheet.csv", rows)
    run = Run(tmp_path / "study", sheet, arms="clusters", folds=2).measure().learn()
    assert run.table("controls").set_index("control").tiles["equal_tile_counts"] == 40
    assert "only 50% of the slide's tiles" in read_csv(run.folder / "slides.csv").reason[0]


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("capped"), []
    for number, pattern in enumerate([*PATTERNS] * 3):
        side = 960 if number < 2 else 320
        write_pyramid(folder / f"s{number}.svs", render(pattern, (side, side), 1, number), 1)
        rows.append({"slide": f"s{number}.svs", "time": 1 + number % 5 + number / 9, "event": 1})
    return write_sheet(folder / "sheet.csv", [row | {"patient_id": row["slide"]} for row in rows])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "4000"),
        ({"until": "atlas"}, "4000"),
        ({"until": "features"}, "all"),
        ({"until": "features", "max_tiles": 50}, "50"),
        ({"anndata": "tiles"}, "all"),
        ({"arms": "clusters,clam"}, "all"),
        ({"arms": "mean-hot"}, "all"),
        ({"arms": "clusters,nuclei-all"}, "all"),
        ({"model": str(RELEASED / "dover"), "arms": "mean", "weights": "w"}, "all"),
    ],
)
def test_the_cap_is_the_default_only_where_proportions_suffice(sheet, parameters, expected):
    assert plan(sheet, **parameters).parameters["max_tiles"] == expected


@pytest.mark.parametrize("value", [0, -5, 2.5, "many"])
def test_a_cap_that_is_no_count_is_refused(sheet, value):
    assert "a whole number above 0, or all" in plan(sheet, max_tiles=value).problems[0]


def test_the_viewer_gets_every_tile_and_changes_no_score(sheet, tmp_path):
    settings = {"encoder": "local", "weights": str(RELEASED / "encoder"), "folds": 0}
    settings |= {"tile_mpp": 1, "tile_px": 64, "max_tiles": 40, "arms": "clusters", "atlas_k": 10}
    run = Run(tmp_path / "study", sheet, **settings, show_slides="s0").measure().learn(refits=False)
    slides = read_csv(run.run("map-clusters").conclude().folder / "slides.csv")
    assert slides[["tiles", "skipped_tiles"]][1:3].to_numpy().tolist() == [[40, 185], [25, 0]]
    assert "They were 80 of 450." in (run.folder / "report.html").read_text()
    drawn = (run.json(f"cluster_maps/{key_of(name)}.geojson")["features"] for name in ("s0", "s1"))
    assert list(map(len, drawn)) == [225, 40]

    plain = Run(tmp_path / "plain", sheet, **settings | {"max_tiles": "all"}).run("embed")
    shown, whole = (
        Embeddings.read(folder / f"{key_of('s0')}.h5")
        for folder in (run.folder / "whole", plain.folder / "features")
    )
    assert np.array_equal(shown.coords(), whole.coords())
    np.testing.assert_allclose(next(shown.blocks()), next(whole.blocks()), atol=0.02)

    model = shutil.copytree(run.folder / "final/model", tmp_path / "model")
    card = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(card | {"fingerprints": []}))
    given = {"model": str(model), "weights": settings["weights"]}
    new = write_sheet(sheet.with_name("new.csv"), {"slide": ["s0.svs", "s1.svs"]})
    runs = [Run(tmp_path / s, new, **given, show_slides=s).measure() for s in ("s0", "s1")]
    scores = [each.run("map-clusters").learn().table("predictions").score for each in runs]
    assert scores[0].tolist() == scores[1].tolist()
    assert read_csv(runs[0].folder / "slides.csv").tiles.tolist() == [40, 40]
    assert "--model was made with 40" in plan(new, **given, max_tiles="all").problems[0]

    # Without the cap their embeddings differ, but the slides are still those of the atlas.
    again = Run(tmp_path / "again", sheet, atlas=str(model), weights=given["weights"], folds=0)
    assert f"The given atlas was made from {len(slides)} slides" in again.conclude().summary
