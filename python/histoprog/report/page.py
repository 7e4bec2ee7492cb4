"""The report, one page that needs no other file, with its figures, tables and review pages."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import matplotlib as mpl
from markupsafe import Markup

from histoprog.atlas.gallery import at_random, borderline, typical
from histoprog.formats.cells import CellComparison, SectionStatus
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.evaluation import with_task
from histoprog.formats.files import atomically, write_table
from histoprog.formats.regions import HotAndCold
from histoprog.report import (
    atlas_figures,
    outcome_figures,
    paper_figures,
    patients,
    patterns,
    region_figures,
    viewer,
)
from histoprog.report import cohort as flow
from histoprog.report.checklists import checklists
from histoprog.report.clinic import decision_figures
from histoprog.report.cohort import table_one
from histoprog.report.figure import STYLE, Figure, PlacedFigure
from histoprog.report.findings import Drawable, Findings
from histoprog.report.templates import drawing, environment
from histoprog.report.verdicts import in_plain_words, sources, verdicts

_SCREEN_PX_PER_INCH = 134


def write_report(findings: Findings, out: Path) -> None:
    templates, job = environment(), findings.job
    slide_ids = {specimen.key: specimen.slide_id for specimen in job.specimens}
    templates.filters |= {"arm": job.arm_rows.get, "cluster": job.review.title}
    templates.filters |= {"slide": slide_ids.get, "site": job.sites.get}
    templates.globals |= {"flow": flow, "patterns": patterns, "study": findings}
    templates.globals["version"] = version = metadata.version("histoprog")
    judged = list(verdicts(findings))
    methods = Markup(templates.get_template("methods.html").render()).striptags()
    described = table_one(findings)
    lists = checklists(findings, judged, version) if findings.evaluated else {}
    for name, rows in ({"table1": described} | lists).items():
        write_table(out / f"pages/paper/{name.lower().replace('+', '_')}.csv", list(rows[0]), rows)
    if sections := findings.sections.rows:
        columns = ["slide_id", "patient_id", *list(SectionStatus.model_fields)[1:]]
        write_table(out / "pages/sections.csv", columns, (dict(a) | dict(b) for a, b in sections))
    page = templates.get_template("page.html").render(
        verdicts=judged,
        plainly=partial(in_plain_words, findings),
        sources=sources(job),
        drawn=_write_figures(findings, out / "figures"),
        methods=methods,
        table_one=described,
        checklists=lists,
        cards=patterns.cards(findings) if findings.clusters else {},
        tree=patterns.tree_of(findings.centroids, findings.patterns),
        patients=patients.of_a_study(findings, judged),
        slides=viewer.slides(findings),
        scales=viewer.scales(findings),
    )
    lines = [f"{v.headline} {v.evidence}" for v in judged] + findings.evaluation.notes
    texts = {
        "report.html": page,
        "summary.txt": "\n".join(lines),
        "pages/paper/methods.txt": f"{methods}\n",
    }
    if findings.overlays:
        texts["pages/review/slides.html"] = templates.get_template("review_slides.html").render()
    if findings.clusters:
        choices = {"Typical": typical, "Borderline": borderline, "Random": at_random}
        galleries = {
            name: pick(findings.crops, findings.patients) for name, pick in choices.items()
        }
        tree = patterns.tree_of(findings.centroids, findings.clusters)
        review = templates.get_template("review_clusters.html")
        texts["pages/review/clusters.html"] = review.render(galleries=galleries, tree=tree)
    for name, text in texts.items():
        with atomically(out / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _write_figures(findings: Findings, folder: Path) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """Return the figures by task and then by slot, ready to be put in the page."""
    folder.mkdir(parents=True, exist_ok=True)
    slots: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    uses = Counter[str]()
    with mpl.rc_context(STYLE):
        for placed in draw_figures(findings):
            uses[placed.name] += 1
            name = placed.name + (f"_{uses[placed.name]}" if uses[placed.name] > 1 else "")
            source = drawing(placed.figure.write(folder / name))
            width, height = placed.figure.drawing.get_size_inches() * _SCREEN_PX_PER_INCH
            shown = {"name": name, "source": source, "width": round(width), "height": round(height)}
            slots[placed.task][placed.slot].append(shown | {"judges": placed.judges})
    return slots


# Which figures a study gets.


def draw_figures(findings: Findings) -> Iterator[PlacedFigure]:
    job = findings.job
    yield PlacedFigure("flow", (), paper_figures.flow(findings))
    if findings.pretraining:
        yield PlacedFigure("pretraining", (), atlas_figures.loss_curve(findings.pretraining))
    if findings.clusters:
        yield PlacedFigure("atlas", (), paper_figures.atlas(findings))
    if sites := findings.cluster_summary.sites:
        yield PlacedFigure("sites", (), atlas_figures.clusters_by_site(sites))
    for endpoint in findings.endpoints:
        own = list(endpoint.figures(findings))
        every = chain(own, _checks(findings, endpoint), _for_a_paper(findings, endpoint, own))
        yield from (_named(placed, endpoint, job.time_unit) for placed in every)
    yield from _region_figures(findings.regions.hot_and_cold, job.review)
    if comparison := findings.sections.comparison:
        yield from _cell_figures(comparison)


def _named(placed: PlacedFigure, endpoint: Drawable[Any], time_unit: str | None) -> PlacedFigure:
    """Its title and its numbers name the endpoint, and so does its file unless that is evident."""
    task, sheet = endpoint.name, placed.figure.drawing
    sheet.suptitle(endpoint.title, size=8, x=0.06 / sheet.get_figwidth(), ha="left")
    figure = Figure(sheet, [with_task(row, task, time_unit) for row in placed.figure.numbers])
    evident = task == endpoint.usual_name or placed.subject[:1] == (task,)
    subject = placed.subject if evident else (task, *placed.subject)
    return PlacedFigure(placed.slot, subject, figure, task, placed.subject)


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
    for label, shown in patterns.strongest(findings, endpoint).items():
        drawn = atlas_figures.forest(shown, findings)
        yield PlacedFigure("forest", (task, label) if label else (task,), drawn)


def _for_a_paper(
    findings: Findings, endpoint: Drawable[Any], own: list[PlacedFigure]
) -> Iterator[PlacedFigure]:
    arm = endpoint.primary(findings.job.arms, findings.job.arm_rows)
    # Of an arm's figures for one cohort, the first tells how well it predicts.
    first = {each.subject: each.figure for each in own[::-1]}
    if judged := [first[cohort, arm] for cohort in findings.cohorts if (cohort, arm) in first]:
        for figure in paper_figures.outcome(findings, endpoint, judged[0]):
            yield PlacedFigure("main", (endpoint.name,), figure)
        for figure in paper_figures.regions(findings, arm, first):
            yield PlacedFigure("main", (endpoint.name, "regions"), figure)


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
