"""What is derived from the stages' declarations: commands, order and digests."""

import inspect
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cohorts import feature_cohort, write_sheet
from histoprog.cli.app import app
from histoprog.encoders.table import ENCODERS
from histoprog.pipeline import digests
from histoprog.pipeline.parameters import Parameters, schema
from histoprog.pipeline.plan import needs, stages
from histoprog.pipeline.stage import load_stage, stage_names
from stages import Run, plan

ROOT = Path(__file__).parents[2]


def test_the_modules_are_the_stages():
    modules = {path.stem.replace("_", "-") for path in ROOT.glob("modules/*.nf")}
    assert modules == {"plan", *stage_names()}


@pytest.mark.parametrize("name", stage_names())
def test_a_module_has_its_stages_inputs_and_outputs_a_stub_and_an_nf_test(name):
    stage, file = load_stage(name), f"modules/{name.replace('-', '_')}.nf"
    parts = re.split(r"\n    (?:input|output|script|stub):\n", (ROOT / file).read_text())
    _, inputs, outputs, script, _stub = parts
    assert [
        key for key, each in stage.inputs.items() if f"'{each.file_name(key)}" not in inputs
    ] == []
    # One that is only published, or only read by the script, is not passed on.
    assert [
        each for each in stage.outputs if f"'{each}" not in outputs and each not in script
    ] == []
    assert f"histoprog {name} -" in script
    assert ("--threads" in script) == stage.threaded
    assert f'script "{file}"' in (ROOT / f"tests/{file}.test").read_text()


def test_every_input_is_an_output_of_an_earlier_stage():
    made, early = set(), set()
    for name, stage in stages().items():
        wanted = {one for each in stage.inputs.values() for some in each.sources for one in some}
        assert wanted <= made, name
        assert not stage.early or needs(stage) <= early, name
        staged = {each.file_name(key) for key, each in stage.inputs.items()}
        assert staged.isdisjoint(stage.outputs), name
        made |= {f"{name}/{output}" for output in stage.outputs}
        early |= {name} if stage.early else set()


def test_help_shows_a_persons_commands_and_then_the_stages():
    people, pipeline = CliRunner().invoke(app, ["--help"]).output.split("Stages, which")
    listed = re.compile(r"^│ ([a-z][\w-]+) ", re.MULTILINE)
    assert listed.findall(people)[:3] == ["run", "samplesheet", "predict"]
    assert sorted(listed.findall(pipeline)) == sorted(["plan", *stage_names()])


def test_the_help_of_run_lists_every_parameter_once_under_a_heading():
    shown = CliRunner().invoke(app, ["run", "--help"]).output
    assert sorted(re.findall(r"^│ --(\w+)", shown, re.MULTILINE)) == sorted(Parameters.model_fields)
    assert shown.index("Tissue patterns") < shown.index("--atlas_k") < shown.index("Attention arms")


def test_the_schema_is_that_of_the_settings():
    assert json.loads((ROOT / "nextflow_schema.json").read_text()) == schema(), "run: make lint"
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert version in (ROOT / "nextflow.config").read_text()


def test_planning_and_scoring_load_no_heavy_library():
    modules = "histoprog.cli.app, histoprog.pipeline.plan as plan, histoprog.models.scoring"
    modules += ", histoprog.endpoints as endpoints"
    program = f"import sys, {modules}; plan.stages(); endpoints.kinds(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "sklearn", "pandas", "matplotlib"} & set(loaded)


def all_digests():
    forget_digests()
    found = {name: digests.stage_digest(name) for name in stage_names()}
    forget_digests()
    return found


def forget_digests():
    for cached in (digests.stage_digest, digests._module, digests._definition, digests._path):
        cached.cache_clear()


@pytest.fixture(scope="module")
def unedited():
    return all_digests()


def changed_by(unedited, tmp_path, monkeypatch, file, pattern, replacement):
    copy = shutil.copytree(
        digests.PACKAGE, tmp_path / "histoprog", ignore=lambda *_: ["__pycache__"]
    )
    text = (copy / file).read_text()
    (copy / file).write_text(re.sub(pattern, replacement, text, count=1))
    assert (copy / file).read_text() != text
    with monkeypatch.context() as patch:
        patch.setattr(digests, "PACKAGE", copy)
        edited = all_digests()
    return {name for name in edited if edited[name] != unedited[name]}


@pytest.mark.parametrize(
    ("file", "line", "rerun"),
    [
        ("pipeline/stages/atlas.py", "class AtlasJob(", {"atlas"}),
        ("pipeline/stages/embed.py", "def plan(", set()),
        ("formats/settings.py", "class UmapSettings(", {"describe-clusters"}),
        ("slides/qc.py", "def inspect_slide(", {"qc"}),
        ("endpoints/survival.py", "def qualified(", {"report"}),
        ("endpoints/survival.py", "def bag_labels(", {"train-mil", "report"}),
        ("encoders/table.py", "ENCODERS = {", set()),
        ("models/arms.py", "ARMS = {", set()),
        ("report/page.css", "body", {"report"}),
    ],
)
def test_an_edit_changes_the_digests_of_only_the_stages_that_use_it(
    unedited, tmp_path, monkeypatch, file, line, rerun
):
    edit = f"{re.escape(line)}.*", r"\g<0>  # edited"
    assert changed_by(unedited, tmp_path, monkeypatch, file, *edit) == rerun


def test_a_name_that_comes_to_mean_another_librarys_function_changes_the_digest(
    unedited, tmp_path, monkeypatch
):
    edit = "pathlib import Path", "pathlib import PurePath as Path"
    assert changed_by(unedited, tmp_path, monkeypatch, "pipeline/stages/qc.py", *edit) == {"qc"}


def test_an_edited_row_of_an_encoder_changes_only_its_own_studies_jobs(tmp_path, monkeypatch):
    sheet = write_sheet(tmp_path / "sheet.csv", {"slide": ["a.svs"]})

    def embedding():
        return [plan(sheet, encoder=name).tasks["embed"] for name in ("resnet18", "uni")]

    before = embedding()
    monkeypatch.setitem(ENCODERS, "uni", ENCODERS["uni"].model_copy(update={"pooling": "average"}))
    assert [old == new for old, new in zip(before, embedding(), strict=True)] == [True, False]


def test_every_function_that_a_stage_calls_is_in_its_digest(tmp_path):
    sheet = write_sheet(tmp_path / "sheet.csv", feature_cohort(tmp_path, 30))
    running, called = [], set()

    def note(frame, event, _):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module.startswith("histoprog.pipeline.stages.") and code.co_qualname == "run":
            running[:] = [module.rpartition(".")[2]] if event == "call" else []
            frame.f_trace_lines = False
            return lambda frame, event, _: note(frame, event, _) if event == "return" else None
        # An import runs the bodies of a module and of its classes, whether or not they are used.
        function = code.co_flags & inspect.CO_OPTIMIZED and code.co_filename.endswith(".py")
        if running and function and module.startswith("histoprog."):
            name, *inner = code.co_qualname.split(".")
            apart = name in digests._module(module).methods
            called.add((running[0], module, f"{name}.{inner[0]}" if apart else name))
        return None

    run = Run(tmp_path / "run", sheet, folds=2, arms="clusters")
    sys.settrace(note)
    try:
        run.learn(refits=False).run("describe-clusters")
    finally:
        sys.settrace(None)
    assert {"atlas", "regression", "evaluate"} <= {stage for stage, *_ in called}
    used = {stage: digests.definitions_used(stage) for stage, *_ in called}
    assert [each for each in called if each[1:] not in used[each[0]] and "<" not in each[2]] == []
