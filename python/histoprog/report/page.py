"""The report: one page that needs no other file."""

import base64
import io
from collections import Counter, defaultdict
from importlib import metadata
from pathlib import Path

import jinja2
import matplotlib as mpl
from markupsafe import Markup
from PIL import Image

from histoprog.artefacts.files import atomically
from histoprog.artefacts.tables import write_table
from histoprog.models.arms import ARMS
from histoprog.report import flow, wording
from histoprog.report.figure import STYLE
from histoprog.report.figures import draw_figures
from histoprog.report.findings import Findings
from histoprog.report.palette import cluster_colour
from histoprog.report.table_one import table_one
from histoprog.report.verdicts import verdicts


def write_report(findings: Findings, out: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"picture": _picture, "colour": cluster_colour, "big": "{:,}".format}
    templates.filters |= {"arm": ARMS.get, "plain": "{:g}".format}
    templates.globals |= {"wording": wording, "flow": flow, "ARMS": ARMS}
    judged = list(verdicts(findings))
    known = {"study": findings, "version": metadata.version("histoprog")}
    methods = Markup(templates.get_template("methods.html").render(known)).striptags()
    described = table_one(findings)
    write_table(out / "paper" / "table1.csv", list(described[0]), described)
    page = templates.get_template("page.html").render(
        known,
        verdicts=judged,
        figures=_write_figures(findings, out / "figures"),
        methods=methods,
        table_one=described,
    )
    lines = [f"{v.headline} {v.evidence}" for v in judged] + findings.evaluation.notes
    texts = {
        "report.html": page,
        "summary.txt": "\n".join(lines),
        "paper/methods.txt": f"{methods}\n",
    }
    for name, text in texts.items():
        with atomically(out / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _write_figures(findings: Findings, folder: Path) -> dict[str, list[dict[str, str]]]:
    """Return each slot's figures, ready to be put in the page."""
    folder.mkdir(parents=True, exist_ok=True)
    slots, uses = defaultdict(list), Counter[str]()
    with mpl.rc_context(STYLE):
        for placed in draw_figures(findings):
            uses[placed.name] += 1
            name = placed.name + (f"_{uses[placed.name]}" if uses[placed.name] > 1 else "")
            svg = placed.figure.write(folder / name)
            slots[placed.slot].append({"name": name, "source": _data_url("svg+xml", svg)})
    return slots


def _picture(source: Path | bytes, longest_px: int) -> str:
    smaller = io.BytesIO()
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        image.thumbnail((longest_px, longest_px))
        image.save(smaller, "JPEG", quality=80)
    return _data_url("jpeg", smaller.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
