"""A launch from the schema's form sends every default that the schema has, and some blanks."""

import json
from pathlib import Path

import pytest

from histoprog.pipeline.given import read_given

ROOT = Path(__file__).parents[2]
MODEL = str(ROOT / "tests/released/version_1/model")
GROUPS = json.loads((ROOT / "nextflow_schema.json").read_text())["$defs"].values()
FIELDS = {name: field for group in GROUPS for name, field in group["properties"].items()}
DEFAULTS = {name: field["default"] for name, field in FIELDS.items() if "default" in field}
BLANKS = dict.fromkeys(FIELDS, "")


@pytest.mark.parametrize("sent", [DEFAULTS, BLANKS | DEFAULTS], ids=["defaults", "blanks"])
@pytest.mark.parametrize(
    "chosen",
    [{}, {"model": MODEL}, {"atlas": MODEL}, {"encoder": "uni"}, {"pretrain": "hpl"}],
    ids=lambda chosen: "".join(chosen),
)
def test_the_form_gives_the_same_parameters_as_the_command_line(chosen, sent):
    typed, formed = (read_given(asked, Path(MODEL)) for asked in (chosen, sent | chosen))
    assert typed.problems == formed.problems == []
    assert formed.parameters.model_dump_json() == typed.parameters.model_dump_json()


def test_the_form_overrides_nothing_that_a_profile_sets():
    profiles = (ROOT / "conf/profiles.config").read_text()
    assert "params.device =" in profiles
    assert not [name for name in DEFAULTS if f"params.{name} =" in profiles]
