"""Generic code takes any endpoint, and names none."""

import ast
import json
import re
import shutil
from pathlib import Path

from histoprog.endpoints import kinds
from histoprog.formats.model import ModelCard
from histoprog.pipeline.digests import PACKAGE
from stages import plan

RELEASED = Path(__file__).parents[1] / "released/version_1"
PARTICULAR = {
    "cohort": {"follow_up", "labels"},
    "evaluation": {"incidence", "adjusted", "classification", "effects", "horizons", "risk_groups"}
    | {"decisions", "likelihoods"},
    "formats": {"migrations"},
    "models": {"baseline", "cox", "logistic"},
    "report": {"classes", "number", "outcome_figures", "survival"},
}
"""The libraries and templates of one kind of endpoint."""
ASKS_BY_TYPE = {
    PACKAGE / "pipeline" / f"{name}.py" for name in ("study", "checks", "given", "outcomes")
}
"""Planning, for what only one kind has: a unit of time, horizons and the positive label."""
NAMES = {kind.usual_name for kind in kinds().values()} - {None}


def generic(suffix):
    for package in [*PARTICULAR, "pipeline"]:
        paths = (PACKAGE / package).rglob(f"*{suffix}")
        yield from (path for path in paths if path.stem not in PARTICULAR.get(package, ()))


def mentions(path):
    """Names in quotes, and imports of a kind, of its truth or of its regression."""
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Constant(str(word)) if word in NAMES:
                yield word
            case ast.ImportFrom(str(module)):
                _, package, stem, *_ = [*module.split("."), "", ""]
                if stem in PARTICULAR.get(package, ()) and stem != "migrations":
                    yield module
                if package == "endpoints" and stem:
                    yield module


def test_generic_code_names_no_endpoint():
    found = {(path, word) for path in generic(".py") for word in mentions(path)}
    assert {(p.name, w) for p, w in found if w in NAMES or p not in ASKS_BY_TYPE} == set()


def test_generic_templates_name_no_endpoint():
    quoted = re.compile(f"[\"'#]({'|'.join(NAMES)})[\"'_]")
    assert [path.name for path in generic(".html") if quoted.search(path.read_text())] == []


def test_a_model_of_an_unknown_kind_of_endpoint_asks_for_an_upgrade(tmp_path):
    path = shutil.copytree(RELEASED / "model", tmp_path / "model") / "model.json"
    card = ModelCard.read(path).model_dump(mode="json")
    path.write_text(json.dumps(card | {"kinds": {"survival": "interval-censored"}}))
    (problem,) = plan(RELEASED / "features.csv", model=str(path.parent)).problems
    assert 'no endpoint of kind "interval-censored". Upgrade' in problem
