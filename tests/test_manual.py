"""What the manual tells its reader to type exists. `make lint` checks its links."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from histoprog.cli.app import COMMANDS, app
from histoprog.pipeline.parameters import Parameters, read_parameters

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def code_in(page):
    """Each line of the page's shell blocks, and each span of code in its prose."""
    parts = re.split(r"^```(\w*)\n(.*?)^```$", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    spans = [span for prose in parts[::3] for span in re.findall(r"`([^`]+)`", prose)]
    blocks = [block for kind, block in zip(parts[1::3], parts[2::3], strict=True) if kind == "sh"]
    return spans + "".join(blocks).replace("\\\n", "").splitlines()


def flags_in(text):
    return set(re.findall(r"(?<!\S)--[\w-]+", text)) - {"--help", "--version"}


@pytest.fixture(scope="module")
def options():
    group = typer.main.get_command(app)
    found = {
        name: {flag for each in group.get_command(None, name).params for flag in each.opts}
        for names in COMMANDS.values()
        for name in names
    }
    parameters = {f"--{name}" for name in Parameters.model_fields}
    return found | {"run": parameters, "check": parameters}


@every_page
def test_the_commands_and_their_options_exist(page, options):
    for text in code_in(page):
        called = re.search(r"(?:histoprog|nextflow(?= run)) ([a-z][\w-]*)", text)
        assert not called or called[1] in options, text
        known = options[called[1]] if called else set().union(*options.values())
        assert flags_in(text) <= known or re.match(r"(python benchmarks/)?\w+\.py ", text), text


@every_page
def test_the_pipeline_accepts_each_run(page):
    for text in code_in(page):
        if re.search(" (run|check) ", text) and flags_in(text):
            words = shlex.split(text)
            given = {word[2:]: words[i + 1] for i, word in enumerate(words) if word[:2] == "--"}
            assert read_parameters(given)[1] == [], text


@every_page
def test_the_source_files_and_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for text in code_in(page):
        if made := re.search(r"\bmake((?: [a-z][a-z-]*)+)", text):
            assert set(made[1].split()) <= set(targets), text
        if file := re.match(r"[a-z_/]+\.(py|nf)\b", text):
            folders = ("", "benchmarks", "python/histoprog")
            assert any((ROOT / folder / file[0]).exists() for folder in folders), text
