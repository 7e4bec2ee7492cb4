"""What the pages say of each cluster: where it is common, its relatives, and what it goes with."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import log
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import dendrogram, linkage

from histoprog.atlas.gallery import borderline
from histoprog.cohort.levels import in_natural_order
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import ClusterSize
from histoprog.formats.cohort import DEVELOPMENT, FINAL
from histoprog.formats.evaluation import Effect
from histoprog.formats.pictures import Crop, read_crops
from histoprog.report.findings import Drawable, Findings

TILES = 6
_RELATIVES = 3
_MOST_GROUPS = 6


class Tree(NamedTuple):
    order: list[int]
    branches: str
    """An SVG path, in which the nth leaf is at (100, n + 0.5) and the root at the left."""
    relatives: dict[int, list[int]]
    """The nearest first."""


def tree_of(centroids: Floats, sizes: list[ClusterSize]) -> Tree:
    clusters = [size.cluster for size in sizes]
    points = centroids[clusters].astype(float)
    if len(clusters) < 2:
        return Tree(clusters, "", {cluster: [] for cluster in clusters})
    drawn = dendrogram(linkage(points, "average", optimal_ordering=True), no_plot=True)
    across = 100 - 96 * np.array(drawn["dcoord"]) / max(np.max(drawn["dcoord"]), 1e-30)
    branches = "".join(
        "M" + " ".join(f"{x:.1f},{y / 10:.2f}" for x, y in zip(xs, ys, strict=True))
        for xs, ys in zip(across, drawn["icoord"], strict=True)
    )
    relatives = {}
    for cluster, point in zip(clusters, points, strict=True):
        nearest = np.take(clusters, np.linalg.norm(points - point, axis=1).argsort()).tolist()
        relatives[cluster] = [each for each in nearest if each != cluster][:_RELATIVES]
    return Tree([clusters[leaf] for leaf in drawn["leaves"]], branches, relatives)


class Group(NamedTuple):
    name: str
    patients: int
    share: float
    """Of a patient's tiles, on average."""


@dataclass(frozen=True)
class Card:
    size: ClusterSize
    share: float
    """Of all tiles."""
    typical: list[Crop]
    borderline: list[Crop]
    groups: dict[str, list[Group]]
    """By site, class and covariate."""
    effects: list[Effect]
    stability: float | None
    absorbed: list[int]
    """The clusters that a reviewer merged into it."""


def cards(findings: Findings) -> dict[int, Card]:
    review, counts = findings.job.review, findings.cluster_summary.counts
    cohorts = {s.patient_id: s.cohort for s in findings.usable if s.patient_id in counts}
    patients = sorted([p for p in cohorts if cohorts[p] == DEVELOPMENT] or cohorts)
    tiles = np.array([counts[patient] for patient in patients]).reshape(-1, len(findings.clusters))
    shares = tiles / np.maximum(tiles.sum(axis=1, keepdims=True), 1)
    totals = {
        name: {level: (len(rows), shares[rows].sum(axis=0)) for level, rows in levels.items()}
        for name, levels in _groupings(findings, patients)
    }
    shown = {crop for own in findings.gallery.values() for crop in own[:TILES]}
    others = (crop for crop in findings.merged_crops if crop not in shown)
    # The border with a cluster that was merged into this one is no border any more.
    beyond = [c for c in others if review.kept(c.caption.neighbour or 0) != c.caption.cluster]
    edges = borderline(beyond, findings.patients)
    stabilities = dict(enumerate(findings.atlas.stabilities if findings.atlas else ()))
    return {
        size.cluster: Card(
            size,
            size.tiles / max(tiles.sum(), 1),
            findings.gallery.get(size.cluster, [])[:TILES],
            edges.get(size.cluster, [])[:TILES],
            {name: _groups(levels, size.cluster) for name, levels in totals.items() if size.tiles},
            [effect for effect in findings.effects if effect.cluster == size.cluster],
            stabilities.get(size.cluster),
            [each for each, into in review.merges.items() if into == size.cluster],
        )
        for size in findings.patterns
    }


def _groupings(
    findings: Findings, patients: list[str]
) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Each way to group the patients, with the rows of each of its levels."""
    job = findings.job
    classes = {"label": job.labels} | {e.name: e.values for e in findings.endpoints if e.by_class}
    columns: dict[str, dict[str, Any]] = {"site": job.sites}
    for name, by_slide in classes.items():
        own = defaultdict(set)
        for slide in (slide for slide in findings.usable if slide.slide_id in by_slide):
            own[slide.patient_id].add(by_slide[slide.slide_id])
        joined = {patient: " / ".join(sorted(labels)) for patient, labels in own.items()}
        columns = {n: values for n, values in columns.items() if values != joined} | {name: joined}
    for name, values in (columns | job.covariates).items():
        known = {row: values[patient] for row, patient in enumerate(patients) if patient in values}
        if len(set(known.values())) > 1:
            yield name, _levels(known)


def _levels(values: dict[int, Any]) -> dict[str, list[int]]:
    """Numbers go in thirds."""
    rows, column = np.array(list(values)), np.array(list(values.values()))
    if column.dtype.kind == "U":
        return {each: rows[column == each].tolist() for each in in_natural_order(values.values())}
    edges = np.unique([-np.inf, *np.quantile(column, [1 / 3, 2 / 3], method="lower"), np.inf])
    parts = ((low < column) & (column <= high) for low, high in pairwise(edges))
    return {
        " to ".join(f"{end:.4g}" for end in np.unique([min(own), max(own)])): rows[part].tolist()
        for part in parts
        if len(own := column[part])
    }


def _groups(levels: dict[str, tuple[int, Floats]], cluster: int) -> list[Group]:
    """Of many levels, those that give most of the cluster stand apart, and the rest together."""
    groups = [Group(name, n, sums[cluster] / n) for name, (n, sums) in levels.items()]
    if len(groups) <= _MOST_GROUPS + 1:
        return groups
    rest = sorted(groups, key=lambda group: -group.patients * group.share)[_MOST_GROUPS:]
    patients = sum(group.patients for group in rest)
    share = sum(group.patients * group.share for group in rest) / patients
    return [
        *(group for group in groups if group not in rest),
        Group(f"{len(rest)} others", patients, share),
    ]


# The patterns and regions that matter most.

_EACH_WAY = 4
_REGION_TILES = 4


def _ranked(effects: list[Effect]) -> list[Effect]:
    """The surest first; by their crude ratios if there are no others."""
    tested = sorted((e for e in effects if e.ratio), key=lambda e: e.wald_p or 0)
    crude = (e for e in effects if e.crude_ratio)
    return tested or sorted(crude, key=lambda e: -abs(log(e.shown)) / log(e.limits[1] / e.shown))


def strongest(findings: Findings, endpoint: Drawable[Any]) -> dict[str | None, list[Effect]]:
    """By class, the surest few in each direction, from the highest ratio down."""
    found = {}
    effects = (effect for effect in findings.effects if effect.task == endpoint.name)
    for label, own in groupby(effects, lambda effect: effect.label):
        if ranked := _ranked(list(own)):
            up = [e for e in ranked if e.shown > 1][:_EACH_WAY]
            down = [e for e in ranked if e.shown <= 1][:_EACH_WAY]
            found[label] = sorted(up + down, key=lambda e: -e.shown)
    return found


def surest(findings: Findings, endpoint: Drawable[Any], most: int) -> list[Effect]:
    """Of different clusters, whatever their direction or class."""
    first: dict[int, Effect] = {}
    for effect in _ranked([e for e in findings.effects if e.task == endpoint.name]):
        first.setdefault(effect.cluster, effect)
    return list(first.values())[:most]


def telling_regions(findings: Findings, task: str, cohort: str) -> dict[str, list[Crop]]:
    """The hottest tiles of the held-out patients at most and least risk, and the coldest tiles."""
    if not any(fit.found for fit in findings.regions.fits if fit.fold == FINAL):
        return {}
    scores = [
        row
        for row in findings.evaluation.scores
        if (row.task, row.cohort, row.split) == (task, cohort, "held_out")
    ]
    own = defaultdict(list)
    crops = (crop for path in findings.parts.glob("*/extremes.h5") for crop in read_crops(path))
    for crop in sorted(crops, key=lambda crop: (crop.caption.relevance, crop.caption.key)):
        own[findings.patients[crop.caption.key]].append(crop)
    ranked = [row for row in sorted(scores, key=lambda r: r.score or 0) if row.patient_id in own]
    high = [own[r.patient_id] for r in ranked[::-1] if r.risk_group == "high"][:_REGION_TILES]
    low = [own[r.patient_id] for r in ranked if r.risk_group == "low"][:_REGION_TILES]
    rows = {
        "high": [tiles[-1] for tiles in high],
        "low": [tiles[-1] for tiles in low],
        "cold": [tiles[0] for tiles in high[:2] + low[:2]],
    }
    return {name: tiles for name, tiles in rows.items() if tiles}
