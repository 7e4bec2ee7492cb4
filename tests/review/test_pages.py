"""A reviewer's round trip on slides, with the pages in headless Chromium."""

import io
import json
import re
import shutil

import numpy as np
import openslide
import pandas as pd
import pytest
from PIL import Image, ImageDraw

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
    shutil.copytree(run.folder / "figures", results / "figures")
    pictures = {"overlays": "qc", "overviews": "zoom", "cluster_maps": "atlas/maps"}
    for folder in pictures.values():
        (results / folder).mkdir(parents=True)
    for slide in SLIDES:
        key, name = key_of(slide), file_name_of(slide)
        for source, folder in pictures.items():
            for picture in run.folder.glob(f"{source}/{key}.jpg"):
                shutil.copy(picture, results / f"{folder}/{name}.jpg")
        if (run.folder / "zoom" / key).exists():
            shutil.copytree(run.folder / "zoom" / key, results / f"zoom/{name}.pieces")
    return results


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
        "Reason": ["", "<b>No</b> tumour", "", ""],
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


def test_the_slide_review_goes_by_keyboard_from_the_worst_and_saves_a_table_that_comes_back(
    page, early_results, sheet, tmp_path
):
    page.goto((early_results / "review/slides.html").as_uri())
    names = page.locator("#list span:first-child").all_text_contents()
    assert (names[:2], set(names)) == (["inked", "blank"], set(SLIDES))
    assert "4 dropped for pen" in page.locator("form:visible").text_content()
    for keys in ("kIt is only ink\n", " ", "e=No tumour\n"):
        page.keyboard.type(keys)
    counts = ["All 14", "To do 11", "Done 3", "Kept 1", "Excluded 1", "Left out by QC 2"]
    assert page.locator("#groups button").all_text_contents() == counts
    page.get_by_text("Kept 1").click()
    assert page.locator("#list div:visible").all_text_contents() == ["inkedkeep"]
    page.keyboard.press("z")
    page.wait_for_function("document.querySelector('dialog[open] img').width > 700")

    page.reload()
    assert page.locator("h2:visible").text_content() == names[3]
    page.fill("#filter", ODD[1])
    page.locator("form:visible").get_by_label("Exclude").check()
    table = saved(page, tmp_path / "qc_review.csv")
    text = (tmp_path / "qc_review.csv").read_text()
    assert '"\'=1+1"' in text
    assert '"\'=No tumour"' in text
    reported = job(plan(sheet, qc_review=table), "report")
    decided = {"inked": "keep", names[2]: "exclude", ODD[1]: "exclude"}
    assert reported["decisions"] == {key_of(name): each for name, each in decided.items()}
    assert reported["remarks"][key_of("blank")] == {"reason": "", "seen": True}
    assert reported["remarks"][key_of(names[2])] == {"reason": "=No tumour", "seen": False}


def test_a_reviewers_reason_is_in_the_report_and_on_the_next_review_page(results):
    for name in ("report.html", "review/slides.html"):
        assert "&lt;b&gt;No&lt;/b&gt; tumour" in (results / name).read_text()


def test_the_cluster_review_saves_a_table_that_fits_its_atlas(page, early, early_results, tmp_path):
    page.goto((early_results / "review/clusters.html").as_uri())
    first = card(page, 0)
    assert first.locator(".bar").all_text_contents() == ["100 µm"] * 3
    first.get_by_label("Name").fill('-ink, "dark" é')
    first.get_by_label("Artefact").check()
    card(page, 2).get_by_label("Merge into").select_option("1")
    shutil.copy(early.folder / "final/atlas.h5", tmp_path / "atlas.h5")
    table = saved(page, tmp_path / "review.csv")
    planned = plan(early.sheet, atlas=str(tmp_path), cluster_review=table)
    review = job(planned, "report")["review"]
    assert (review["names"], review["artefacts"]) == ({"0": '-ink, "dark" é'}, [0])
    assert review["merges"] == {"2": 1}


def marks_in(path):
    rows = pd.read_csv(path, dtype=str, keep_default_na=False).drop(
        columns="atlas", errors="ignore"
    )
    return {name: marks[:2] for name, *marks in rows.to_numpy().tolist() if any(marks)}


def load(page, path):
    page.evaluate("said.textContent = ''")
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Load a saved file").click()
    chooser.value.set_files(path)
    return page.locator("#said:not(:empty)").text_content()


def card(page, value):
    page.locator("#list").get_by_text(re.compile(f"^(Cluster )?{re.escape(str(value))}$")).click()
    return page.locator(f"form:has([type=hidden][value='{value}'])")


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        (
            "slides",
            lambda page: card(page, "=1+1").get_by_label("Exclude").check(),
            lambda page: card(page, "s1").get_by_label("Keep").check(),
            {"'=1+1": ["exclude", ""], "s1": ["keep", ""]},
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


def test_a_mark_that_was_withdrawn_stays_so_after_the_next_run(
    page, early_results, results, tmp_path
):
    def after_a_run(folder):
        shutil.copytree(folder, tmp_path / "results", dirs_exist_ok=True)
        page.goto((tmp_path / "results/review/slides.html").as_uri())

    after_a_run(early_results)
    card(page, "inked").get_by_label("Keep").check()
    after_a_run(results)
    card(page, "inked").get_by_label("Leave to QC").check()
    after_a_run(early_results)
    assert not marks_in(saved(page, tmp_path / "out.csv"))


def test_a_file_from_a_spreadsheet_loads_and_one_that_does_not_fit_says_so(page, results, tmp_path):
    def loading(text):
        (tmp_path / "in.csv").write_text(text)
        return load(page, tmp_path / "in.csv")

    page.goto((results / "review/slides.html").as_uri())
    assert '"s1, maybe" is not understood' in loading("slide_id,decision\ns2,keep\ns1,maybe")
    assert "such as s99" in loading("Slide ID;Decision\r\ns1;Exclude\r\ns3;\r\ns99;keep\r\n")
    assert "Kept your own where the file differs, for 1: s1." in loading(
        "slide_id,decision\ns1,keep"
    )
    expected = {"inked": ["keep", ""], "blank": ["keep", ""], "s1": ["exclude", ""]}
    assert marks_in(saved(page, tmp_path / "out.csv")) == expected
    page.goto((results / "review/clusters.html").as_uri())
    assert 'no "atlas" column' in loading("slide_id,decision\n")
    assert "such as atlas-0, 0" in loading("atlas,cluster,name,artefact\natlas-0,0,ink,yes")
    assert not marks_in(saved(page, tmp_path / "out.csv"))


def test_the_viewer_draws_each_cluster_where_qupath_will_and_pans_and_zooms(page, decided, results):
    page.goto((results / "report.html").as_uri() + "#viewer", wait_until="networkidle")
    assert page.locator("#slide option").all_text_contents() == ODD
    overlays = page.locator("#layer option").all_text_contents()
    assert overlays == ["None", "Clusters", "Attention: clam, survival"]
    page.locator("#opacity").fill("1")
    box = page.locator("#canvas").bounding_box()
    width, height = page.evaluate("[canvas.width, canvas.height]")
    drawn = json.loads((decided.folder / f"cluster_maps/{key_of(ODD[0])}.geojson").read_text())

    def check(zoom, shift):
        seen = Image.open(io.BytesIO(page.locator("#canvas").screenshot())).convert("RGB")
        for tile in drawn["features"]:
            corner, _, opposite, *_ = np.array(tile["geometry"]["coordinates"][0])
            inside = np.clip(291, corner + 45, opposite - 30)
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
    assert page.text_content("#caption").startswith("At the pointer: Cluster ")
    names = {tile["properties"]["classification"]["name"] for tile in drawn["features"]}
    assert {name.split(" (")[0] for name in page.locator("#legend a").all_text_contents()} == names
    with page.expect_request("**/zoom/%3D1%2B1.pieces/0_0.jpg"):
        page.select_option("#slide", index=1)


def test_the_viewers_readout_is_in_view_and_current_and_the_wheel_zooms_in_proportion(
    page, results
):
    page.goto((results / "report.html").as_uri() + "#viewer", wait_until="networkidle")
    page.select_option("#layer", "Attention: clam, survival")
    page.locator("#caption", has_text="times the slide's mean").wait_for()
    assert page.locator("#legend .ticks span").all_text_contents() == ["1/32", "1", "32"]
    assert page.evaluate("document.documentElement.scrollHeight") == 768
    for _ in range(5):
        page.press("#canvas", "ArrowLeft")
    assert page.text_content("#caption") == "At the centre: nothing"

    def width_of_the_slide():
        seen = Image.open(io.BytesIO(page.locator("#canvas").screenshot())).convert("RGB")
        return (np.ptp(np.array(seen)[300], axis=1) > 10).sum()

    page.select_option("#layer", "None")
    page.click("#whole")
    before = width_of_the_slide()
    for _ in range(10):
        page.dispatch_event("#canvas", "wheel", {"deltaY": -1, "clientX": 670, "clientY": 400})
    assert 1.01 < width_of_the_slide() / before < 1.05


def test_a_cards_tile_enlarges_and_opens_in_the_viewer_at_its_place(page, sheet, results):
    page.goto((results / "report.html").as_uri() + "#cluster-0")
    tile = page.locator(".card:visible img[data-slide^=s]").first
    slide, (x, y, side, *_) = (
        tile.get_attribute("data-slide"),
        tile.get_attribute("data-place").split(","),
    )
    tile.click()
    large = Image.open(io.BytesIO(page.locator("dialog img").screenshot())).convert("L")
    assert large.width > 600
    with openslide.OpenSlide(sheet.parent / f"{SLIDES.index(slide)}.svs") as scan:
        truth = scan.read_region((int(x), int(y)), 0, (int(side),) * 2).convert("L")
    seen, cut = (np.array(each.resize((40, 40)))[:36].ravel() for each in (large, truth))
    assert np.corrcoef(seen, cut)[0, 1] > 0.95
    with page.expect_request(f"**/zoom/{slide}.jpg"):
        page.get_by_text("Open in the viewer").click()
    page.locator("#canvas").wait_for()
    assert page.input_value("#slide") == slide

    page.emulate_media(media="print")
    on_paper, drawn = (
        page.locator("#canvas").bounding_box(),
        page.evaluate("canvas.width / canvas.height"),
    )
    assert on_paper["width"] / on_paper["height"] == pytest.approx(drawn, rel=0.01)
    assert page.locator("#printed:visible").text_content() == f"{slide}."


def test_a_report_that_is_sent_alone_has_no_dead_link_and_says_what_it_lacks(
    page, results, tmp_path
):
    def files_linked():
        links = page.locator("a").evaluate_all("all => all.map(each => each.getAttribute('href'))")
        assert all(
            page.locator(f"[id='{to[1:]}']").count() for to in set(links) if to[1:] and to[0] == "#"
        )
        return [link for link in links if link[0] != "#"]

    page.goto((results / "report.html").as_uri(), wait_until="networkidle")
    assert "review/slides.html" in files_linked()
    assert all((results / link).exists() for link in files_linked())
    page.goto(shutil.copy(results / "report.html", tmp_path / "alone.html").as_uri())
    page.get_by_text("apart from its results folder").wait_for()
    assert files_linked() == []
    page.click("nav >> text=Cohort")
    with page.expect_download() as download:
        page.locator("a:visible", has_text="SVG").click()
    assert "14 patients, 14 slides" in download.value.path().read_text()
    page.click("nav >> text=Slides")
    page.locator("#lacking", has_text="This view is blurred").wait_for()
    page.mishaps[:] = [each for each in page.mishaps if not hasattr(each, "failure")]
