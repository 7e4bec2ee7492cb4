"""A reviewer's round trip on slides, with the pages in headless Chromium."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from cohorts import write_sheet
from histoprog.formats.cohort import file_name_of, key_of
from histoprog.simulate.canvas import write_pyramid
from histoprog.simulate.tissue import render
from stages import Run, job, plan, read_csv

ODD = ["<script>alert(1)</script>", "=1+1"]
SLIDES = [*ODD, *(f"s{number}" for number in range(10)), "inked", "blank"]
SMALL = {"encoder": "resnet18", "arms": "clusters,clam", "mil_width": 8, "mil_epochs": 1}
SMALL |= {"folds": 0, "tile_mpp": 1.3, "show_slides": ",".join(ODD), "zoom_mpp": 1}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    home, rng = tmp_path_factory.mktemp("review"), np.random.default_rng(0)
    tissue = np.hstack([render(pattern, (900, 900)) for pattern in ("glands", "stroma")])
    for number, name in enumerate(SLIDES):
        top, left = rng.integers(0, 300), 60 * number + 200
        picture = Image.fromarray(tissue[top : top + 600, left : left + 600])
        if name == "inked":
            ImageDraw.Draw(picture).rectangle((0, 0, 600, 400), (20, 110, 60))
        pixels = np.full((600, 600, 3), 244, np.uint8) if name == "blank" else np.array(picture)
        write_pyramid(home / f"{number}.svs", pixels, 1)
    left_half = [[[0, 0], [300, 0], [300, 600], [0, 600], [0, 0]]]
    region = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": left_half}}
    (home / "half.geojson").write_text(json.dumps(region))
    rows = pd.DataFrame({"slide_id": SLIDES, "patient_id": SLIDES, "time": 777.5, "event": 1})
    rows["slide"], rows["time"] = rows.index.astype(str) + ".svs", rows.time + rows.index
    rows["label"], rows.loc[2, "annotation"] = "secret subtype", "half.geojson"
    return write_sheet(home / "sheet.csv", rows)


def publish(run):
    """Lay the pages and their pictures out as the results folder has them."""
    results = shutil.copytree(run.folder / "pages", run.folder / "results")
    shutil.copy(run.folder / "report.html", results)
    (results / "qc").mkdir()
    for slide in SLIDES:
        key, name = key_of(slide), file_name_of(slide)
        shutil.copy(run.folder / f"overlays/{key}.jpg", results / f"qc/{name}.jpg")
        if (run.folder / "zoom" / key).exists():
            shutil.copytree(run.folder / "zoom" / key, results / f"zoom/{name}.pieces")
    return results


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 800})
    page, mishaps = context.new_page(), []
    for event in ("pageerror", "dialog", "requestfailed"):
        page.on(event, lambda mishap: mishaps.append(mishap))
    yield page
    assert not mishaps
    context.close()


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return str(path)


@pytest.fixture(scope="module")
def early(sheet):
    run = Run(sheet.parent / "early", sheet, **SMALL, until="atlas")
    return run.measure().learn().describe()


@pytest.fixture(scope="module")
def early_results(early):
    return publish(early)


@pytest.fixture(scope="module")
def decisions(sheet):
    table = {
        "Slide ID": ["inked", "s3", "s4", "blank"],
        "Decision": ["Keep", "exclude", "", "keep"],
    }
    return str(write_sheet(sheet.parent / "decisions.csv", table))


@pytest.fixture(scope="module")
def decided(sheet, early, decisions):
    run = Run(sheet.parent / "decided", sheet, **SMALL, qc_review=decisions)
    run.reuse(early, without=["summarise-qc"])
    return run.learn().describe()


@pytest.fixture(scope="module")
def results(decided):
    return publish(decided)


def test_no_page_of_an_early_stop_shows_an_outcome(early_results):
    pages = list(early_results.rglob("*.html"))
    assert len(pages) == 3
    for words in ("secret subtype", "777.5", "an event", "Events"):
        assert not [path.name for path in pages if words in path.read_text()]


def test_a_slide_that_qc_excludes_reaches_no_cluster(early):
    slides = read_csv(early.folder / "slides.csv").set_index("slide_id")
    assert (slides.status["inked"], slides.tiles["inked"]) == ("excluded", 0)
    assert "inked" not in set(early.table("compositions").patient_id)
    assert early.table("compositions").tiles.sum() == slides.tiles.sum() == 11 * 4 + 2


def test_an_annotation_keeps_only_its_region(early):
    assert read_csv(early.folder / "slides.csv").set_index("slide_id").tiles["s0"] == 2


def test_decisions_override_qc_either_way(decided):
    slides = read_csv(decided.folder / "slides.csv").set_index("slide_id")
    statuses = slides.status[["inked", "s3", "s4", "blank"]].tolist()
    assert statuses == ["ok", "excluded", "ok", "excluded"]
    assert slides.reason["inked"].startswith("Kept on review. QC said: ")
    assert slides.reason["blank"].startswith("There is nothing to keep.")
    scored = decided.runner.outputs("regression/predictions.json", "score-mil/predictions.json")
    rows = [row for path in scored for row in json.loads(path.read_text())["rows"]]
    for arm in ("clusters", "clam"):
        trained = {row["patient_id"] for row in rows if row["arm"] == arm}
        assert trained == set(SLIDES) - {"s3", "blank"}


def test_neither_table_changes_a_job_that_reads_or_embeds_a_slide(sheet, decisions):
    flags = {"atlas": ["atlas-0"], "cluster": [0], "name": ["ink"], "artefact": ["yes"]}
    reviews = {"cluster_review": str(write_sheet(sheet.parent / "flags.csv", flags))}
    plain, reviewed = plan(sheet, **SMALL), plan(sheet, **SMALL, **reviews, qc_review=decisions)
    assert "apply-review" in reviewed.tasks
    for stage in ("qc", "tile", "embed", "prepare-viewer", "sample-embeddings"):
        assert plain.tasks[stage] == reviewed.tasks[stage]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("s99,keep", "samplesheet lacks"),
        ("s1,maybe", "keep or exclude"),
        ("s1,keep\ns1,exclude", "both"),
    ],
)
def test_a_wrong_decision_is_named(sheet, tmp_path, rows, words):
    (tmp_path / "qc.csv").write_text(f"slide_id,decision\n{rows}\n")
    assert words in plan(sheet, qc_review=str(tmp_path / "qc.csv")).problems[0]


def test_the_slide_review_starts_with_the_worst_and_saves_a_table_that_comes_back(
    page, early_results, sheet, tmp_path
):
    page.goto((early_results / "review/slides.html").as_uri())
    names = page.locator("form header b").all_text_contents()
    assert (names[:2], set(names)) == (["inked", "blank"], set(SLIDES))
    assert "4 dropped for pen" in page.locator("form").first.text_content()
    for name, decision in zip(ODD, ("Keep", "Exclude"), strict=True):
        page.fill("#filter", name)
        page.locator("form:visible").get_by_label(decision).check()
        page.wait_for_function("document.querySelector('form:not([hidden]) img').naturalWidth")
    table = saved(page, tmp_path / "qc_review.csv")
    assert '"\'=1+1"' in (tmp_path / "qc_review.csv").read_text()
    decisions = job(plan(sheet, qc_review=table), "summarise-qc")["decisions"]
    assert decisions == {key_of(ODD[0]): "keep", key_of(ODD[1]): "exclude"}


def test_the_cluster_review_saves_a_table_that_fits_its_atlas(page, early, early_results, tmp_path):
    page.goto((early_results / "review/clusters.html").as_uri())
    first = page.locator("form").first
    assert first.locator(".bar").all_text_contents() == ["100 µm", "100 µm"]
    first.get_by_label("Name").fill('-ink, "dark" é')
    first.get_by_label("Artefact").check()
    shutil.copy(early.folder / "final/atlas.h5", tmp_path / "atlas.h5")
    table = saved(page, tmp_path / "review.csv")
    planned = plan(early.sheet, atlas=str(tmp_path), cluster_review=table)
    review = job(planned, "report")["review"]
    assert (review["names"], review["artefacts"]) == ({"0": '-ink, "dark" é'}, [0])


def marks_in(path):
    rows = pd.read_csv(path, dtype=str, keep_default_na=False).drop(
        columns="atlas", errors="ignore"
    )
    return {name: marks for name, *marks in rows.to_numpy().tolist() if any(marks)}


def load(page, path):
    page.evaluate("said.textContent = ''")
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Load a saved file").click()
    chooser.value.set_files(path)
    return page.locator("#said:not(:empty)").text_content()


def card(page, value):
    return page.locator(f"form:has([type=hidden][value='{value}'])")


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        (
            "slides",
            lambda page: card(page, "=1+1").get_by_label("Exclude").check(),
            lambda page: card(page, "s1").get_by_label("Keep").check(),
            {"'=1+1": ["exclude"], "s1": ["keep"]},
        ),
        (
            "clusters",
            lambda page: card(page, 0).get_by_label("Name").fill('-ink; "dark", é'),
            lambda page: card(page, 1).get_by_label("Artefact").check(),
            {"0": ['\'-ink; "dark", é', ""], "1": ["", "yes"]},
        ),
    ],
)
def test_marks_survive_a_reload_and_come_back_from_their_file(
    page, early_results, tmp_path, name, first, second, expected
):
    page.goto((early_results / f"review/{name}.html").as_uri())
    first(page)
    earlier = saved(page, tmp_path / "1.csv")
    page.reload()
    second(page)
    assert marks_in(saved(page, tmp_path / "2.csv")) == expected

    page.evaluate("localStorage.clear()")
    page.reload()
    assert not marks_in(saved(page, tmp_path / "3.csv"))
    second(page)
    assert load(page, earlier) == "Loaded 1 mark."
    page.reload()
    assert marks_in(saved(page, tmp_path / "4.csv")) == expected


def test_a_file_from_a_spreadsheet_loads_and_one_that_does_not_fit_says_so(page, results, tmp_path):
    def loading(text):
        (tmp_path / "in.csv").write_text(text)
        return load(page, tmp_path / "in.csv")

    page.goto((results / "review/slides.html").as_uri())
    assert '"s1, maybe" is not understood' in loading("slide_id,decision\ns2,keep\ns1,maybe")
    assert "such as s99" in loading("Slide ID;Decision\r\ns1;Exclude\r\ns3;\r\ns99;keep\r\n")
    expected = {"inked": ["keep"], "blank": ["keep"], "s1": ["exclude"]}
    assert marks_in(saved(page, tmp_path / "out.csv")) == expected
    page.goto((results / "review/clusters.html").as_uri())
    assert 'no "atlas" column' in loading("slide_id,decision\n")
    assert "such as atlas-0, 0" in loading("atlas,cluster,name,artefact\natlas-0,0,ink,yes")
    assert not marks_in(saved(page, tmp_path / "out.csv"))


def test_the_viewer_draws_each_cluster_where_qupath_will_and_pans_and_zooms(page, decided, results):
    page.goto((results / "report.html").as_uri(), wait_until="networkidle")
    assert page.locator("#slide option").all_text_contents() == ODD
    overlays = page.locator("#layer option").all_text_contents()
    assert overlays == ["None", "Clusters", "Attention: clam, survival"]
    page.locator("#opacity").fill("1")
    page.locator("#stage").scroll_into_view_if_needed()
    box = page.locator("#stage").bounding_box()
    width, height = page.evaluate("[stage.width, stage.height]")
    drawn = json.loads((decided.folder / f"cluster_maps/{key_of(ODD[0])}.geojson").read_text())

    def check(zoom, shift):
        seen = Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB")
        for tile in drawn["features"]:
            corner, _, opposite, *_ = np.array(tile["geometry"]["coordinates"][0])
            inside = np.clip(291, corner + 30, opposite - 30)
            x, y = (inside - 300) * height / 600 * zoom + [width / 2 + shift, height / 2]
            assert list(seen.getpixel((x, y))) == tile["properties"]["classification"]["color"]

    check(1, 0)
    page.click("#closer")
    page.mouse.move(box["x"] + 400, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(box["x"] + 150, box["y"] + 200)
    page.mouse.up()
    check(2, -250)
    page.mouse.move(box["x"] + 151, box["y"] + 200)
    assert page.text_content("#caption").startswith("Cluster ")
    with page.expect_request("**/zoom/%3D1%2B1.pieces/0_0.jpg"):
        page.select_option("#slide", index=1)


def test_tables_sort_and_filter(page, results):
    page.goto((results / "report.html").as_uri())
    page.get_by_text("Parameters", exact=True).click()
    table = page.locator("details .scroll").last
    table.get_by_placeholder("Filter rows").fill("--tile")
    table.get_by_text("Value").click()
    assert table.locator("tr:visible td + td").all_text_contents() == ["1.3", "224"]
    table.get_by_text("Value").click()
    assert table.locator("tr:visible td + td").all_text_contents() == ["224", "1.3"]
