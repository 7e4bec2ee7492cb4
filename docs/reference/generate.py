"""MkDocs's hook, which fills each `<!-- generated: NAME -->` of a page from the code itself."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

import histoprog
from histoprog.cli.app import COMMANDS, app
from histoprog.encoders.table import ENCODERS
from histoprog.models.arms import GROUPS, PLAIN_ARMS
from histoprog.pipeline import plan
from histoprog.pipeline.parameters import schema

_MODULES = Path(__file__).parents[2] / "modules"
_POOLING = {"cls": "class token", "cls+mean": "class token and mean patch", "own": "its own"}


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value: object) -> str:
    return " ".join(str(value).split()).replace("|", "&#124;").replace("<", "&lt;")


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def command(name: str) -> Any:
    return typer.main.get_command(app).get_command(None, name)  # type: ignore[attr-defined]


def parameters() -> Iterator[str]:
    for group in schema()["$defs"].values():
        rows = []
        for name, entry in group["properties"].items():
            meaning, _, default = entry["description"].removesuffix("]").partition(" [")
            choices = f" ({code(entry['enum'])})" if "enum" in entry else ""
            rows.append((f"`--{name}`", meaning + choices, default))
        yield f"## {group['title']}"
        yield table(["Parameter", "Meaning", "Default"], rows)


def commands() -> Iterator[str]:
    for heading, names in list(COMMANDS.items())[:-1]:
        yield f"## {heading}"
        for name in names:
            yield f"### histoprog {name}"
            yield command(name).help
            if options := command(name).params:
                yield table(["Argument", "Meaning", "Default"], map(_option, options))


def _option(option: Any) -> tuple[str, str, object]:
    name = option.opts[0] if option.param_type_name == "option" else option.name.upper()
    default = "required" if option.required else option.default
    return f"`{name}`", option.help or "", "" if default is None else default


def arms() -> Iterator[str]:
    rows = []
    for name, arm in PLAIN_ARMS.items():
        models = (f"{arm.cox} Cox", f"{arm.logistic} logistic" if arm.logistic else "")
        models = ("network", "network") if arm.attention else models
        rows.append((f"`{name}`", arm.summary, *models, f"`{arm.rival}`" if arm.rival else ""))
    yield table(["Arm", "Predicts from", "Survival", "Subtype", "Brings"], rows)
    for group, members in GROUPS.items():
        yield f"`{group}` stands for {code(members)}."


def encoders() -> Iterator[str]:
    rows = [
        (
            f"`{name}`",
            row.width,
            _POOLING.get(row.pooling, row.pooling),
            f"{row.tile_px} px at {row.tile_mpp:g} µm/px",
            f"{row.gmacs:g}",
            row.gpu_precision,
            row.licence + ("; gated" if row.gated else ""),
        )
        for name, row in ENCODERS.items()
    ]
    yield table(["Encoder", "Width", "Pooling", "Tile", "GMACs", "On a GPU", "Licence"], rows)


def stages() -> Iterator[str]:
    rows = []
    for name in ["plan", *plan.stages()]:
        process = name.replace("-", "_")
        module = (_MODULES / f"{process}.nf").read_text(encoding="utf-8")
        labels = code(re.findall(r"^ +label '(\w+)'", module, re.MULTILINE))
        rows.append((f"`{process.upper()}`", command(name).help.partition("\n\n")[0], labels))
    yield table(["Process", "What it does", "Labels"], rows)


def python() -> Iterator[str]:
    for name in histoprog.__all__:
        yield f"::: histoprog.{name}"


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    each.__name__: each for each in (parameters, commands, arms, encoders, stages, python)
}


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n\n".join(SECTIONS[m[1]]()), markdown)
