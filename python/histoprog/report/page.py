"""The report, one page that needs no other file, with its figures, viewer and review pages."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import metadata
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from PIL import Image

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.cells import CellComparison, SectionStatus
from histoprog.formats.cohort import ClusterReview, file_name_of
from histoprog.formats.evaluation import with_task
from histoprog.formats.files import atomically, open_hdf5, write_table
from histoprog.formats.pictures import Placed, Zoom, read_assignments
from histoprog.formats.predictions import read_attention, read_attention_coords
from histoprog.formats.regions import HotAndCold, MapHeader
from histoprog.report import atlas_figures, outcome_figures, region_figures, wording
from histoprog.report import cohort as flow
from histoprog.report.atlas_figures import forest, strongest
from histoprog.report.clinic import decision_figures
from histoprog.report.cohort import table_one
from histoprog.report.figure import (
    STYLE,
    Figure,
    PlacedFigure,
    cluster_colour,
    cluster_rgb,
    data_url,
    picture,
)
from histoprog.report.findings import Drawable, Findings
from histoprog.report.tile_maps import attention_colours
from histoprog.report.verdicts import sources, verdicts


def write_report(findings: Findings, out: Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "picture": picture,
        "colour": cluster_colour,
        "big": "{:,}".format,
        "arm": findings.job.arm_rows.get,
        "plain": "{:g}".format,
        "cluster": findings.job.review.title,
        "file": lambda slide: quote(file_name_of(slide), safe=""),
    }
    templates.globals |= {"wording": wording, "flow": flow}
    judged = list(verdicts(findings))
    known = {"study": findings, "version": metadata.version("histoprog")}
    methods = Markup(templates.get_template("methods.html").render(known)).striptags()
    described = table_one(findings)
    write_table(out / "pages/paper" / "table1.csv", list(described[0]), described)
    if sections := findings.sections.rows:
        columns = ["slide_id", "patient_id", *list(SectionStatus.model_fields)[1:]]
        write_table(out / "pages/sections.csv", columns, (dict(a) | dict(b) for a, b in sections))
    page = templates.get_template("page.html").render(
        known,
        verdicts=judged,
        sources=sources(findings.job),
        drawn=_write_figures(findings, out / "figures"),
        methods=methods,
        table_one=described,
        slides=viewer_slides(findings),
    )
    lines = [f"{v.headline} {v.evidence}" for v in judged] + findings.evaluation.notes
    texts = {
        "report.html": page,
        "summary.txt": "\n".join(lines),
        "pages/paper/methods.txt": f"{methods}\n",
    }
    for name, wanted in {"slides": findings.overlays, "clusters": findings.clusters}.items():
        if wanted:
            review = templates.get_template(f"review_{name}.html")
            texts[f"pages/review/{name}.html"] = review.render(known)
    for name, text in texts.items():
        with atomically(out / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _write_figures(findings: Findings, folder: Path) -> dict[str, dict[str, list[dict[str, str]]]]:
    """Return the figures by task and then by slot, ready to be put in the page."""
    folder.mkdir(parents=True, exist_ok=True)
    slots: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    uses = Counter[str]()
    with mpl.rc_context(STYLE):
        for placed in draw_figures(findings):
            uses[placed.name] += 1
            name = placed.name + (f"_{uses[placed.name]}" if uses[placed.name] > 1 else "")
            svg = placed.figure.write(folder / name)
            slots[placed.task][placed.slot].append(
                {"name": name, "source": data_url("svg+xml", svg)}
            )
    return slots


# Which figures a study gets.


def draw_figures(findings: Findings) -> Iterator[PlacedFigure]:
    review = findings.job.review
    if findings.pretraining:
        yield PlacedFigure("pretraining", (), atlas_figures.loss_curve(findings.pretraining))
    if findings.umap and findings.umap.x:
        yield PlacedFigure("umap", (), atlas_figures.umap(findings.umap, review))
    if findings.clusters:
        drawn = atlas_figures.cluster_sizes(findings.clusters, review)
        yield PlacedFigure("cluster_sizes", (), drawn)
    if sites := findings.cluster_summary.sites:
        yield PlacedFigure("sites", (), atlas_figures.clusters_by_site(sites))
    for endpoint in findings.endpoints:
        own = chain(endpoint.figures(findings), _checks(findings, endpoint))
        yield from (_named(placed, endpoint, findings.job.time_unit) for placed in own)
    yield from _region_figures(findings.regions.hot_and_cold, review)
    if comparison := findings.sections.comparison:
        yield from _cell_figures(comparison)


def _named(placed: PlacedFigure, endpoint: Drawable[Any], time_unit: str | None) -> PlacedFigure:
    """Its title and its numbers name the endpoint, and so does its file unless that is evident."""
    task, drawing = endpoint.name, placed.figure.drawing
    drawing.suptitle(endpoint.title, size=10, weight="bold")
    figure = Figure(drawing, [with_task(row, task, time_unit) for row in placed.figure.numbers])
    evident = task == endpoint.usual_name or placed.subject[:1] == (task,)
    subject = placed.subject if evident else (task, *placed.subject)
    return PlacedFigure(placed.slot, subject, figure, task)


def _checks(findings: Findings, endpoint: Drawable[Any]) -> Iterator[PlacedFigure]:
    task, name, measure = endpoint.name, endpoint.metric, endpoint.measure
    yield from decision_figures(findings, endpoint)
    if compared := [row for row in findings.evaluation.comparisons if row.task == task]:
        yield PlacedFigure("differences", (task,), outcome_figures.differences(compared, measure))
    for refits in findings.evaluation.refits:
        if refits.task == task and name in refits.null:
            null, observed = refits.null[name], refits.observed[name]
            drawn = outcome_figures.permutation_null(null, observed, measure, refits.arm)
            yield PlacedFigure("shuffled", (task, refits.arm), drawn)
    effects = (effect for effect in findings.effects if effect.task == task)
    for label, own in groupby(effects, lambda effect: effect.label):
        if shown := strongest(list(own)):
            drawn = forest(
                shown, findings.gallery, endpoint.effect_name(label), findings.job.review
            )
            yield PlacedFigure("forest", (task, label) if label else (task,), drawn)


def _cell_figures(comparison: CellComparison) -> Iterator[PlacedFigure]:
    for cohort, tested in groupby(comparison.tests, lambda test: test.cohort):
        tests = list(tested)
        pairs = [pair for pair in comparison.pairs if pair.cohort == cohort]
        if region_figures.commonest(tests):
            yield PlacedFigure("cell_composition", (cohort,), region_figures.composition(tests))
        yield PlacedFigure("cell_counts", (cohort,), region_figures.counts(pairs, tests))
        if points := [point for point in comparison.ripley if point.cohort == cohort]:
            yield PlacedFigure("ripley", (cohort,), region_figures.ripley(points, tests))


def _region_figures(hot_and_cold: HotAndCold, review: ClusterReview) -> Iterator[PlacedFigure]:
    for cohort, panels in groupby(hot_and_cold.shown, lambda panel: panel.cohort):
        yield PlacedFigure(
            "nuclear_features", (cohort,), region_figures.features_by_outcome(list(panels))
        )
    if hot_and_cold.umap_x:
        yield PlacedFigure("hot_and_cold", (), region_figures.hot_and_cold(hot_and_cold))
    if hot_and_cold.phenotypes:
        yield PlacedFigure(
            "relevant_phenotypes", (), region_figures.phenotypes(hot_and_cold.phenotypes, review)
        )


# What the page needs to pan and zoom the chosen slides: their pictures, and their overlays.

_OVERVIEW_PX = 2000
_RASTER_PX = 700
_CELLS_IN_A_LOOSE_TILE = 8
_SATURATED = (0.25, 0.75)


def viewer_slides(findings: Findings) -> list[dict[str, Any]]:
    parts, job = findings.parts, findings.job
    cut = {path.stem: path for path in parts.glob("*/zoom/*.json")}
    usable = {specimen.key: specimen for specimen in findings.usable}
    keys = [key for key in job.shown if key in cut and key in usable][: job.most_shown]
    placed: dict[str, Placed] = {}
    for path in parts.glob("*/assignments.h5"):
        placed |= read_assignments(path, set(keys))
    slides = []
    for key in sorted(keys, key=lambda key: usable[key].slide_id):
        zoom, name = Zoom.read(cut[key]), usable[key].slide_id
        slides.append(
            {
                "id": name,
                "width": zoom.slide.slide_width,
                "height": zoom.slide.slide_height,
                "mpp": zoom.slide.slide_mpp,
                "overview": picture(cut[key].with_suffix(".jpg"), _OVERVIEW_PX),
                "folder": f"zoom/{quote(file_name_of(name), safe='')}.pieces",
                "side": zoom.piece_side,
                "pieces": zoom.pieces,
                "layers": list(_layers(parts, key, placed.get(key))),
            }
        )
    return slides


def _layers(parts: Path, key: str, placed: Placed | None) -> Iterator[dict[str, Any]]:
    if placed:
        side, rows = placed
        colours = np.array(list(map(cluster_rgb, rows[:, 2].tolist())), np.uint8)
        legend = "Point at a tile to see its cluster."
        yield _tile_layer("Clusters", rows[:, :2], side, colours) | {
            "tiles": rows.tolist(),
            "side": side,
            "key": legend,
        }
    for path in parts.glob(f"*/maps/{key}.h5"):
        with open_hdf5(path) as file:
            yield _relevance_layer(file["relevance"][:], MapHeader.from_hdf5(file).cell_px)
    for path in parts.glob(f"*/attention/{key}.h5") if placed else ():
        for name, weights in read_attention(path).items():
            title, colours = f"Attention: {name.replace('/', ', ')}", attention_colours(weights)
            legend = "Red is 4 times the slide's mean weight or more, and blue a quarter or less."
            yield _tile_layer(title, read_attention_coords(path), side, colours) | {"key": legend}


def _tile_layer(name: str, coords: Integers, side: int, colours: Pixels) -> dict[str, Any]:
    """One pixel for each tile of a grid. Another tool's tiles can lie anywhere, and need more."""
    across = _CELLS_IN_A_LOOSE_TILE if (coords % side).any() else 1
    corners = np.rint(np.maximum(coords, 0) * across / side).astype(int)
    cells = np.zeros((*corners.max(axis=0)[::-1] + across, 4), np.uint8)
    for (x, y), colour in zip(corners.tolist(), colours, strict=True):
        cells[y : y + across, x : x + across] = (*colour, 255)
    return {"name": name, "cell": side / across, "image": _png(cells)}


def _relevance_layer(relevance: Floats, cell_px: int) -> dict[str, Any]:
    step = 1 + max(relevance.shape) // _RASTER_PX
    shown = np.interp(relevance[step // 2 :: step, step // 2 :: step], _SATURATED, (0, 1))
    return {
        "name": "Relevance",
        "cell": cell_px * step,
        "image": _png(colormaps["coolwarm"].resampled(31)(shown, bytes=True)),
        "key": "Red is a relevance of 0.75 or more, and blue 0.25 or less.",
    }


def _png(pixels: Pixels) -> str:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return data_url("png", encoded.getvalue())
