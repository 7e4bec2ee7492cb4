"""Which figures a study gets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from histoprog.artefacts.cells import CellComparison
from histoprog.artefacts.evaluation import HEADLINE_METRIC
from histoprog.artefacts.relevance import Contrast
from histoprog.artefacts.review import ClusterReview
from histoprog.report import atlas_figures, cell_figures, outcome_figures, region_figures
from histoprog.report.figure import Figure
from histoprog.report.findings import Findings
from histoprog.report.forest import forest, strongest
from histoprog.report.wording import METRIC_NAMES


@dataclass(frozen=True)
class Placed:
    slot: str
    """Where the page shows it."""
    subject: tuple[str, ...]
    figure: Figure

    @property
    def name(self) -> str:
        words = (re.sub(r"[^a-z0-9]+", "-", part.lower())[:40] for part in self.subject)
        return "_".join([self.slot, *words])


def draw_figures(findings: Findings) -> Iterator[Placed]:
    evaluation, review = findings.evaluation, findings.job.review
    if findings.pretraining:
        yield Placed("pretraining", (), atlas_figures.loss_curve(findings.pretraining))
    if findings.umap and findings.umap.x:
        yield Placed("umap", (), atlas_figures.umap(findings.umap, review))
    if findings.clusters:
        yield Placed("cluster_sizes", (), atlas_figures.cluster_sizes(findings.clusters, review))
    if findings.census.sites:
        yield Placed("sites", (), atlas_figures.clusters_by_site(findings.census.sites))
    unit = findings.job.time_unit or "the samplesheet's unit"
    for (*arm, part), groups in groupby(
        evaluation.kaplan_meier, lambda c: (c.cohort, c.arm, c.subgroup)
    ):
        drawn = outcome_figures.kaplan_meier(list(groups), f"{_title(*arm)}\n{part}".strip(), unit)
        yield Placed("subgroup" if part else "kaplan_meier", (*arm, *filter(None, [part])), drawn)
    for subject, points in groupby(evaluation.calibration, lambda c: (c.cohort, c.arm)):
        drawn = outcome_figures.calibration(list(points), _title(*subject))
        yield Placed("calibration", subject, drawn)
    for subject, folds in groupby(evaluation.roc, lambda c: (c.cohort, c.arm)):
        yield Placed("roc", subject, outcome_figures.roc(list(folds), _title(*subject)))
    for task, metric in HEADLINE_METRIC.items():
        if compared := [row for row in evaluation.comparisons if row.task == task]:
            drawn = outcome_figures.differences(compared, METRIC_NAMES[metric])
            yield Placed(f"differences_{task}", (), drawn)
    for refits in evaluation.refits:
        if (name := HEADLINE_METRIC[refits.task]) in refits.null:
            drawn = outcome_figures.permutation_null(
                refits.null[name], refits.observed[name], METRIC_NAMES[name], refits.arm
            )
            yield Placed(f"shuffled_{refits.task}", (refits.arm,), drawn)
    for label, effects in groupby(findings.effects, lambda effect: effect.label):
        if shown := strongest(list(effects)):
            measure = f"Odds ratio of {label}" if label else "Hazard ratio"
            drawn = forest(shown, findings.gallery, measure, review)
            yield Placed(f"forest_{shown[0].task}", (label,) if label else (), drawn)
    yield from _region_figures(findings.regions.contrast, review)
    if comparison := findings.sections.comparison:
        yield from _cell_figures(comparison)


def _cell_figures(comparison: CellComparison) -> Iterator[Placed]:
    for cohort, tested in groupby(comparison.tests, lambda test: test.cohort):
        tests = list(tested)
        pairs = [pair for pair in comparison.pairs if pair.cohort == cohort]
        if cell_figures.commonest(tests):
            yield Placed("cell_composition", (cohort,), cell_figures.composition(tests))
        yield Placed("cell_counts", (cohort,), cell_figures.counts(pairs, tests))
        if points := [point for point in comparison.ripley if point.cohort == cohort]:
            yield Placed("ripley", (cohort,), cell_figures.ripley(points, tests))


def _region_figures(contrast: Contrast, review: ClusterReview) -> Iterator[Placed]:
    for cohort, panels in groupby(contrast.shown, lambda panel: panel.cohort):
        yield Placed(
            "nuclear_features", (cohort,), region_figures.features_by_outcome(list(panels))
        )
    if contrast.umap_x:
        yield Placed("hot_and_cold", (), region_figures.hot_and_cold(contrast))
    if contrast.phenotypes:
        yield Placed(
            "relevant_phenotypes", (), region_figures.phenotypes(contrast.phenotypes, review)
        )


def _title(cohort: str, arm: str) -> str:
    return f"{arm}, {cohort} cohort"
