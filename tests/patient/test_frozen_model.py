"""A model of ready-made embeddings, applied by --model, --atlas and `predict`."""

import html
import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from typer.testing import CliRunner

from cohorts import CENTRES, HARMFUL, feature_cohort, write_sheet
from edited_arms import edit_every_arm
from histoprog.cli.app import app
from histoprog.formats.atlas import Atlas
from stages import Run, jobs, plan

ARMS = ["clusters", "mean", "clinical", "clusters-clinical", "clam", "transmil", "dsmil"]
SMALL = {"mil_width": 16, "mil_epochs": 4, "atlas_tiles": 1000}
KEYS = ["task", "arm", "patient_id", "slide_id"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("frozen")


@pytest.fixture(scope="module")
def rows(home):
    rows = pd.DataFrame(feature_cohort(home, 70, external=20))
    rows["age"], rows["time_unit"] = 40 + rows.index % 37, "months"
    shared = ["patient_id", "time", "event", "age"]
    rows.loc[71, shared] = rows.loc[70, shared]
    return rows


def study(home, name, rows, **parameters):
    return Run(home / name, write_sheet(home / f"{name}.csv", rows), **parameters).measure()


@pytest.fixture(scope="module")
def trained(home, rows):
    more = {"arms": ",".join(ARMS), "covariates": "age", "folds": 0, "horizons": "12,5000"}
    return study(home, "trained", rows, **SMALL, **more).learn()


@pytest.fixture(scope="module")
def model(trained, home):
    return str(shutil.copytree(trained.folder / "final/model", home / "shared"))


@pytest.fixture(scope="module")
def new(rows):
    return rows[70:].drop(columns="cohort")


@pytest.fixture(scope="module")
def applied(home, new, model):
    in_days = new.assign(time=new.time * 30.4375, time_unit="days")
    return study(home, "applied", in_days, model=model).learn().conclude()


def predict(tmp_path, model, *arguments, succeeds=True):
    command = ["predict", "--model", model, "--out", str(tmp_path), *map(str, arguments)]
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert (done.exit_code == 0) == succeeds, done.output
    written = tmp_path / "prediction.json"
    return done.output, json.loads(written.read_text()) if written.exists() else None


def test_a_model_gives_a_new_cohort_what_it_gave_it_as_an_external_one(trained, applied):
    before, after = (run.table("predictions").drop(columns="cohort") for run in (trained, applied))
    assert set(after.arm) == set(ARMS)
    pd.testing.assert_frame_equal(before, after, check_exact=True)
    for name in ("c_index", "brier@12"):
        expected = trained.metric("clam", name, "abroad").value
        assert applied.metric("clam", name, "external").value == pytest.approx(expected)


def test_nothing_is_refitted(applied):
    assert applied.job("regression", "final").training is None
    ran = {folder.name for folder in applied.runner.work.iterdir()}
    assert {"score-mil", "evaluate"} <= ran
    assert ran.isdisjoint({"atlas", "train-mil", "permutation-test"})
    assert "nothing was refitted" in (applied.folder / "pages/paper/methods.txt").read_text()


def test_one_patient_alone_gets_the_scores_of_the_batch_whatever_the_table_of_arms_says(
    applied, model, home, tmp_path, monkeypatch
):
    edit_every_arm(monkeypatch)
    names = {"P070": "z", "P071": "a"}
    files = [
        shutil.copy(home / f"npy/{old}.npy", tmp_path / f"{new}.npy") for old, new in names.items()
    ]
    _, said = predict(tmp_path, model, *files, "--covariate", "Age=73")
    batch = (
        applied.table("predictions")
        .query("patient_id == 'P070'")
        .fillna("")
        .replace({"slide_id": names})
    )
    assert len(batch) == 3 * len(ARMS)
    assert {(r["task"], r["arm"], r["slide_id"] or ""): r["score"] for r in said["results"]} == {
        (r.task, r.arm, r.slide_id): pytest.approx(r.score, abs=1e-12) for r in batch.itertuples()
    }


def test_a_prediction_names_the_planted_pattern_that_drove_it(model, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "bad.npy", CENTRES[HARMFUL] + rng.normal(size=(30, 12)))
    output, said = predict(tmp_path, model, tmp_path / "bad.npy")
    first, atlas = said["results"][0], Atlas.read(f"{model}/atlas.h5")
    assert (first["risk_group"], first["percentile"] > 90) == ("high", True)
    assert first["survival"]["12"] < 0.2
    assert first["survival"]["5000"] is None
    driver = atlas.centroids[first["drivers"][0]["cluster"]] + atlas.centre
    assert (driver @ CENTRES.T).argmax() == HARMFUL
    assert "not estimable at 5000 months" in output
    assert "To apply clinical and clusters-clinical too, pass --covariate age=VALUE" in output


def test_the_terms_add_up_to_each_score_in_the_file_and_on_the_page(model, home, tmp_path, page):
    _, said = predict(tmp_path, model, home / "npy/P075.npy", "--covariate", "age=73")
    explained = [result for result in said["results"] if result["breakdown"]]
    assert [result["arm"] for result in explained] == ["clusters", "clusters-clinical"] * 2
    for result in explained:
        terms, likeliest = result["breakdown"], max(result["probabilities"].values(), default=None)
        added = sum(terms["effects"]) + terms["usual"] + terms["appearance"] + terms["covariates"]
        assert added == pytest.approx(logit(likeliest) if likeliest else result["score"], abs=1e-5)
        assert bool(terms["covariates"]) == result["arm"].endswith("clinical")
    page.goto((tmp_path / "patient.html").as_uri())
    first = said["results"][0]
    assert page.locator("h3").first.text_content() == f"Survival: {first['risk_group']} risk"
    assert page.locator(".dots span").count() == 99
    values = page.locator(".terms").first.locator("data").all()
    added = sum(float(each.get_attribute("value")) for each in values[:-1])
    assert added == pytest.approx(first["score"], abs=2e-3)


@pytest.mark.parametrize(
    ("tiles", "words"),
    [
        (CENTRES[:2], "too little tissue"),
        (np.empty((0, 12)), "holds no tiles"),
        (np.eye(30, 13) + np.arange(13), "differ in width"),
    ],
)
def test_predict_declines_with_the_reason(model, tmp_path, tiles, words):
    np.save(tmp_path / "odd.npy", tiles)
    output, said = predict(tmp_path, model, tmp_path / "odd.npy", succeeds=False)
    assert words in output
    assert (said["results"], len(said["declined"])) == ([], 1)


def test_predict_warns_of_a_training_slide_and_refuses_an_unknown_covariate(model, home, tmp_path):
    assert "trained on P001" in predict(tmp_path, model, home / "npy/P001.npy")[0]
    wrong = ("--covariate", "sex=F")
    assert "are age" in predict(tmp_path, model, home / "npy/P080.npy", *wrong, succeeds=False)[0]


def write_hdf5(path, features, encoder=None, magnification=None):
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = features, np.zeros((len(features), 2))
        if encoder:
            file["features"].attrs["encoder"] = encoder
        if magnification:
            file["coords"].attrs.update(patch_size=256, target_magnification=magnification)


def problems(run):
    return " ".join(run.json("qc_summary.json")["problems"])


def test_a_training_file_under_another_name_and_format_is_refused(home, rows, new, model):
    write_hdf5(home / "renamed.h5", np.load(home / "npy/P005.npy"))
    sheet = new.replace("npy/P080.npy", "renamed.h5")
    assert "very content of these slides: P080" in problems(study(home, "a", sheet, model=model))
    assert "P005 and P080" in problems(study(home, "b", rows.replace("npy/P080.npy", "renamed.h5")))


@pytest.mark.parametrize("other", [{"encoder": "uni"}, {"magnification": 10}])
def test_features_of_the_right_width_from_another_encoder_or_scale_are_refused(
    model, tmp_path, other
):
    write_hdf5(tmp_path / "a.h5", np.tile(CENTRES, (5, 1)), **other)
    given = with_card(model, tmp_path, origin={"width": 12, "scale": "256 px at 20x"})
    run = study(tmp_path, "run", {"features": ["a.h5"]}, model=given, arms="mean")
    assert "the model or atlas was made from" in problems(run)


def test_a_cohort_stained_far_from_the_atlas_is_scored_and_flagged(
    home, new, model, applied, tmp_path
):
    for name in new.slide_id:
        np.save(home / f"{name}.pale.npy", np.load(home / f"npy/{name}.npy") + 2)
    pale = new.assign(features=new.slide_id + ".pale.npy").drop(columns=["time", "event", "label"])
    run = study(home, "pale", pale, model=model).learn().conclude()
    assert run.table("predictions")[KEYS].equals(applied.table("predictions")[KEYS])
    assert set(run.table("predictions").flag) == {"far from the atlas"}
    assert applied.table("predictions").flag.isna().all()
    assert run.summary.startswith("The frozen model was applied.")
    assert "(20 of 20)" in run.summary
    output, said = predict(tmp_path, model, home / "P080.pale.npy", "--covariate", "age=46")
    batch = run.table("predictions").query("patient_id == 'P080'")
    assert {(r["task"], r["arm"]): (r["score"], r["flag"]) for r in said["results"]} == {
        (r.task, r.arm): (pytest.approx(r.score), r.flag) for r in batch.itertuples()
    }
    assert "Most tiles of P080.pale lie far from the atlas" in output


def test_predict_flags_the_patient_and_only_the_slide_that_is_far(home, model, tmp_path):
    np.save(tmp_path / "odd.npy", np.load(home / "npy/P081.npy") + 2)
    _, said = predict(tmp_path, model, home / "npy/P080.npy", tmp_path / "odd.npy")
    flags = {(result["slide_id"], bool(result["flag"])) for result in said["results"]}
    assert flags == {(None, True), ("odd", True), ("P080", False)}


def with_card(model, folder, **changes):
    card = shutil.copytree(model, folder / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | changes))
    return str(card.parent)


@pytest.mark.parametrize(
    ("of_model", "of_cohort", "remedy"),
    [(None, "weeks", "into model.json"), ("months", None, "cohort has no"), (None, None, "add it")],
)
def test_survival_at_a_time_is_given_only_once_both_units_are_known(
    home, new, model, applied, tmp_path, of_model, of_cohort, remedy
):
    stored = json.loads((home / "shared/model.json").read_text())["parameters"] | {"horizon": 12}
    given = with_card(model, tmp_path, time_unit=of_model, parameters=stored)
    sheet = write_sheet(
        home / f"{tmp_path.name}.csv", new.assign(time=new.time * 4, time_unit=of_cohort)
    )
    run = Run(tmp_path / "run", sheet, model=given, arms="mean", horizons="26")
    run.reuse(applied).learn().conclude()
    assert not run.table("metrics").metric.str.contains("@").any()
    expected = applied.metric("mean", "c_index", "external").value
    assert run.metric("mean", "c_index", "external").value == expected
    assert run.summary.startswith("No chance of survival is given")
    assert remedy in " ".join(run.summary.split())


def test_a_unit_mistyped_into_the_model_is_refused(new, model, tmp_path):
    given = with_card(model, tmp_path, time_unit="Month")
    (problem,) = plan(write_sheet(tmp_path / "sheet.csv", new), model=given).problems
    assert "Write one of days, weeks, months, years" in problem


def test_another_endpoint_is_said_in_the_verdict(home, new, model, applied, tmp_path):
    sheet = write_sheet(home / "pfi.csv", new.assign(pfi_time=new.time / 2, PFI=new.event))
    chosen = {"time_column": "pfi_time", "event_column": "PFI"}
    run = Run(tmp_path, sheet, model=model, arms="mean", **chosen).reuse(applied).learn().conclude()
    assert run.summary.startswith(
        'The model learned survival from "time" and "event", but is judged on "pfi_time" and "pfi".'
    )
    assert "is judged on" not in applied.summary
    page = html.unescape((applied.folder / "report.html").read_text())
    assert 'learned survival from "time" and "event", and subtype from "label".' in page


def test_the_model_names_the_columns_that_it_learned_from(home, rows):
    table = rows.rename(columns={"time": "OS.time", "label": "kind_of"})
    table["state"] = rows.event.map({0: "alive", 1: "Dead"})
    chosen = {"time_column": "OS.time", "event_column": "state", "event_value": "Dead"}
    planned = plan(write_sheet(home / "os.csv", table), **chosen, label_column="kind_of")
    assert jobs(planned, "regression")["final"]["card"]["columns"] == {
        "survival": ["os.time", "state = dead"],
        "subtype": ["kind_of"],
    }


def test_a_model_of_a_newer_histoprog_asks_for_an_upgrade(home, model, tmp_path):
    newer = with_card(model, tmp_path, format_version=4, something_new=1)
    output, _ = predict(tmp_path, newer, home / "npy/P080.npy", succeeds=False)
    assert "format version 4, and this one reads up to version 3. Upgrade histoprog" in output


@pytest.mark.parametrize(
    ("columns", "parameters", "words"),
    [
        ({}, {"tile_mpp": 0.5}, "--tile_mpp is 0.5, but the --model was made with 1.8"),
        ({}, {"arms": "nuclei-all"}, "--arms is nuclei-all"),
        ({}, {"atlas": "x"}, "either"),
        ({"age": "old"}, {}, "no number"),
        ({"features": None, "slide": lambda rows: rows.slide_id}, {}, "another tool's"),
    ],
)
def test_what_conflicts_with_the_model_is_refused(tmp_path, new, model, columns, parameters, words):
    sheet = write_sheet(tmp_path / "sheet.csv", new.assign(**columns))
    assert words in plan(sheet, model=model, **parameters).problems[0]


def test_a_model_with_a_file_missing_is_refused(tmp_path, new, model):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / "arms/clam.survival.safetensors").unlink()
    (problem,) = plan(write_sheet(tmp_path / "sheet.csv", new), model=str(copy)).problems
    assert "clam.survival.safetensors" in problem


def test_the_model_holds_no_id_outcome_or_path(home, rows, model):
    files = [path for path in (home / "shared").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".h5", ".safetensors"}
    stored = b"".join(path.read_bytes() for path in files)
    text = b"".join(path.read_bytes() for path in files if path.suffix == ".json")
    assert not [name for name in [*rows.patient_id, "npy/", home.name] if name.encode() in stored]
    times = [repr(time) for time in rows.time[:70] if len(repr(time)) > 6]
    assert not [t for t in times if f" {t},".encode() in text or f" {t}\n".encode() in text]


def test_a_given_atlas_keeps_its_clusters_and_the_arms_are_refitted(home, rows, model, trained):
    flipped = rows[40:].assign(cohort=None, label=rows.label.map({"A": "B", "B": "A"}))
    run = study(home, "reused", flipped, atlas=model, arms="clusters", folds=2).learn().conclude()
    for fold in ("fold1", "final"):
        arm = run.json(f"{fold}/model/arms/clusters.json")
        assert arm["atlas"] == Atlas.read(f"{model}/atlas.h5").digest
    assert run.metric("clusters", "auc").value > 0.7
    assert run.metric("clusters", "auc_p").value == 1 / 40
    assert run.summary.startswith("The given atlas was made from 30 slides of this study.")


def test_a_feature_file_of_a_newer_histoprog_asks_for_an_upgrade(model, tmp_path):
    write_hdf5(tmp_path / "a.h5", np.tile(CENTRES, (5, 1)))
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.attrs["histoprog"] = '{"format_version": 2}'
    assert "Upgrade histoprog" in predict(tmp_path, model, tmp_path / "a.h5", succeeds=False)[0]
