import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from histoprog.cli.app import STAGES, app
from histoprog.planning.parameters import Parameters, schema

ROOT = Path(__file__).parents[2]
MODULES = sorted(ROOT.glob("modules/*.nf"))


def test_every_stage_has_a_module():
    assert [path.stem for path in MODULES] == sorted(stage.__name__ for stage in STAGES)


@pytest.mark.parametrize("module", MODULES, ids=lambda path: path.stem)
def test_a_module_has_a_stub_an_nf_test_and_a_command_with_help(module):
    assert "\n    stub:\n" in module.read_text()
    assert (
        f'script "modules/{module.name}"'
        in (ROOT / f"tests/modules/{module.name}.test").read_text()
    )
    assert "--out" in CliRunner().invoke(app, [module.stem.replace("_", "-"), "--help"]).output


def test_the_schema_is_that_of_the_settings():
    stored = json.loads((ROOT / "nextflow_schema.json").read_text())
    assert stored == schema(), "run: histoprog schema > nextflow_schema.json"


def test_the_config_declares_every_parameter_and_holds_no_scientific_default():
    config = (ROOT / "conf/parameters.config").read_text()
    assert set(re.findall(r"(\w+) = null", config)) == set(Parameters.model_fields) - {"outdir"}
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert version in (ROOT / "nextflow.config").read_text()


def test_the_manual_names_every_parameter():
    manual = (ROOT / "docs/usage.md").read_text()
    assert [name for name in Parameters.model_fields if f"`--{name}`" not in manual] == []


def test_imports_point_one_way():
    for path in ROOT.glob("python/histoprog/*/*.py"):
        imported = set(re.findall(r"from histoprog\.(\w+)", path.read_text()))
        assert path.parent.name == "cli" or "cli" not in imported, path
        assert path.parent.name != "artefacts" or imported <= {"artefacts"}, path


def test_planning_and_scoring_load_no_heavy_library():
    modules = "histoprog.cli.app, histoprog.planning.schedule, histoprog.models.scoring"
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "sklearn", "pandas", "matplotlib"} & set(loaded)
