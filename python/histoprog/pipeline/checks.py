"""Set the clinical columns and the pathologist's tables against the parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from histoprog.cohort.clinical import ClinicalReader, read_subgroups
from histoprog.cohort.grid import some
from histoprog.cohort.levels import in_natural_order
from histoprog.cohort.reviews import (
    CLUSTER_ANCHORS,
    QC_ANCHORS,
    read_cluster_review,
    read_slide_review,
)
from histoprog.cohort.rows import SheetRow
from histoprog.cohort.selection import parse_conditions
from histoprog.cohort.table import Table, TableError, column_name, read_table
from histoprog.encoders.table import hub_name
from histoprog.endpoints import endpoints_of
from histoprog.endpoints.classes import labels_in
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import (
    ClinicalValues,
    ClusterReview,
    Decision,
    Outcomes,
    Remark,
    key_of,
)
from histoprog.formats.model import Kind
from histoprog.pipeline.given import Given
from histoprog.report.findings import Drawable

_MOST_LEVELS = 60


@dataclass(frozen=True)
class Clinical:
    covariates: ClinicalValues
    sites: dict[str, str]
    strata: dict[str, str]
    subgroups: dict[str, list[str]]
    references: dict[str, str] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {
            name: "category" if any(isinstance(v, str) for v in values.values()) else "number"
            for name, values in self.covariates.items()
        }

    def covariates_of(self, patients: set[str]) -> ClinicalValues:
        return {
            name: {patient: value for patient, value in values.items() if patient in patients}
            for name, values in self.covariates.items()
        }


def read_clinical(reader: ClinicalReader, given: Given) -> Clinical:
    """Mistakes are added to the reader's."""
    parameters, card = given.parameters, given.card
    kinds = card.covariates if card else {}
    asked = map(column_name, parameters.covariates.split(",")) if given.uses_covariates else ()
    labels = column_name(parameters.label_column or "label")
    names = ["label" if name == labels else name for name in asked]
    names, asked_by = (names and list(kinds), "The --model") if card else (names, "--covariates")
    covariates = {name: reader.read(name, asked_by, kinds.get(name)) for name in names}
    for name, values in covariates.items():
        levels = {value for value in values.values() if isinstance(value, str)}
        if not values and reader.has(name) and not (card or reader.problems):
            reader.problems.append(f'--covariates has "{name}", which is empty for everyone.')
        elif len(levels) > _MOST_LEVELS and not card:
            reader.problems.append(
                f'--covariates has "{name}", which is text with {len(levels)} different values. '
                f"Merge them into at most {_MOST_LEVELS}, or write them as numbers."
            )
    by_site = parameters.fold_by == "site"
    sites = reader.groups("site", "--fold_by site") if by_site or reader.has("site") else {}
    strata = [reader.groups(name, "--strata") for name in parameters.strata.split(",") if name]
    return Clinical(
        covariates=covariates,
        sites=sites,
        strata={p: " / ".join(each.get(p, "") for each in strata) for own in strata for p in own},
        subgroups=read_subgroups(parameters.subgroups, reader),
        references=dict(_references(parameters.reference, covariates, labels, reader.problems)),
    )


def _references(
    written: str, covariates: ClinicalValues, label_column: str, problems: list[str]
) -> Iterator[tuple[str, str]]:
    for rule in parse_conditions(written):
        name = "label" if rule.column == label_column else rule.column
        levels = in_natural_order(
            v for v in covariates.get(name, {}).values() if isinstance(v, str)
        )
        start = f"--reference has {rule}, but"
        if chosen := next((level for level in levels if rule.plain(level) in rule.values), None):
            yield name, chosen
        elif name not in covariates:
            problems.append(f'{start} "{rule.column}" is no covariate. Add it to --covariates.')
        elif levels:
            problems.append(f"{start} nobody has that level. Choose from {some(levels)}.")
        elif covariates[name]:
            problems.append(
                f'{start} "{rule.column}" holds numbers, whose ratio is per unit. '
                "To make levels of them, write them as names, such as G1 and G2."
            )


# Whether the tables can serve the parameters.

_WIDEST_IN_A_CORE_UM = 200


def mismatches(given: Given, rows: list[SheetRow], outcomes: Outcomes) -> Iterator[str]:
    parameters, classes = given.parameters, [e for e in endpoints_of(outcomes) if e.by_class]
    named = (label for endpoint in classes for label in endpoint.values.values())
    labels = sorted(set(labels_in(outcomes).values() or named))
    if parameters.positive_label not in (None, *labels) and not given.card:
        yield (
            f'--positive_label is {parameters.positive_label}, but "label" holds '
            f"{some(labels) or 'nothing'}. Give one of the labels."
        )
    if parameters.covariates and not (outcomes.tasks or given.card or parameters.until):
        yield '--covariates needs outcomes. Add "time" and "event", or "label".'
    slides = [row for row in rows if row.is_embedded_here]
    wanted = set(filter(None, parameters.show_slides.split(",")))
    if absent := sorted(wanted - {row.slide_id for row in rows if row.slide}):
        yield f'--show_slides has {some(absent)}, which is the "slide_id" of no row with a "slide".'
    if parameters.annotation_classes and not any(row.annotation for row in rows):
        yield '--annotation_classes is given, but no row has an "annotation". Add them.'
    if parameters.markers and not any(row.if_image and not row.cells for row in rows):
        yield '--markers finds the cells of rows with an "if_image" and no "cells". There are none.'
    if slides and given.origin and not given.origin.parameters:
        yield (
            f'{slides[0].where}: "slide" is given, but the model or atlas was made from another '
            f'tool\'s embeddings ({given.origin}). Embed the slides with it, and give "features".'
        )
    if parameters.pretrain and len(slides) < len(rows):
        yield '--pretrain embeds every slide anew, so no row may have "features". Empty them.'
    fetched = parameters.pretrain or parameters.weights or hub_name(parameters.encoder)
    if slides and not fetched and parameters.until != "qc":
        yield f"The encoder is {parameters.encoder}, which has no download. Give it --weights DIR."
    yield from _vector_problems(given, rows)
    yield from _region_problems(given, rows, outcomes)


def _vector_problems(given: Given, rows: list[SheetRow]) -> Iterator[str]:
    of_vectors = [name for name, arm in given.arms.items() if arm.takes_vectors]
    of_tiles = [name for name, arm in given.arms.items() if arm.grid and not arm.takes_vectors]
    if of_vectors and not any(row.vector for row in rows):
        yield (
            f'The arm {of_vectors[0]} needs a column "vector", or --vector_path. '
            "Give one, or name the other arms in --arms."
        )
    if rows and not any(row.has_tiles for row in rows):
        if of_tiles:
            yield (
                f'The arm {of_tiles[0]} needs "slide" or "features", and the rows have only '
                '"vector". Give one, or pass --arms vector.'
            )
        elif given.parameters.atlas or given.parameters.cluster_review:
            yield 'Clusters need "slide" or "features", and the rows have only "vector". Give one.'


def _region_problems(given: Given, rows: list[SheetRow], outcomes: Outcomes) -> Iterator[str]:
    parameters = given.parameters
    names = [name for name, arm in given.arms.items() if arm.reads_slides]
    if not names:
        return
    if not (given.card or any(each.teaches_regions for each in endpoints_of(outcomes))):
        yield f'--arms has {names[0]}, which needs "time" and "event". Add them, or drop the arm.'
    if imported := [row for row in rows if row.features]:
        yield (
            f'{imported[0].where}: "features" is given, but {names[0]} reads the slides '
            'themselves. Give only "slide" in every row, or drop the arm.'
        )
    if not parameters.markers and (bare := [r for r in rows if r.if_image and not r.cells]):
        yield (
            f'{bare[0].where}: "if_image" is given, but not its cells. Give their table in '
            '"cells", or thresholds that find them, as in --markers CD8=12,PanCK=5.'
        )
    outlined = [row for row in rows if row.segmentation]
    if parameters.segmenter == "sheet" and (bare := [row for row in rows if not row.segmentation]):
        yield (
            f'{bare[0].where}: "segmentation" is empty, but the nuclei are to come from the sheet. '
            "Give every slide's file of nuclei there."
        )
    if outlined and "segmenter" not in parameters.model_fields_set:
        yield (
            f'{outlined[0].where}: "segmentation" is given. '
            "Pass --segmenter sheet to use it, or --segmenter threshold to ignore it."
        )
    embedded = [
        name
        for name in names
        if given.arms[name].grid == "embeddings"
        or (given.arms[name].network and parameters.region_model == "encoder")
    ]
    cores = any(row.kind == "core" for row in rows)
    if embedded and cores and parameters.tile_um > _WIDEST_IN_A_CORE_UM and not given.card:
        yield (
            f"Tiles of {parameters.tile_um:.0f} µm are too few in a core for {embedded[0]} to "
            "tell hot from cold. Pass a smaller --tile_mpp, such as 0.5."
        )


def warnings(given: Given, rows: list[SheetRow], endpoints: list[Drawable[Any]]) -> Iterator[str]:
    whole = [row.slide_id for row in rows if row.is_embedded_here and not row.annotation]
    if given.card and given.card.annotated and whole:
        yield f"The model learned from annotations, but these slides have none: {some(whole)}."
    if given.runaway_levels and given.uses_covariates:
        yield (
            f"The model's hazard ratio for {some(sorted(given.runaway_levels))} is near 0 or "
            "infinity, so the scores of such patients mean nothing. Train the model again."
        )
    regions = any(arm.network for arm in given.arms.values())
    if not regions and any(row.has_section for row in rows):
        yield "The sections are only registered. To compare their cells, add nuclei-hot to --arms."
    observed = [endpoint for endpoint in endpoints if endpoint.values]
    for endpoint in observed:
        if not any(map(endpoint.suits, given.arms.values())):
            yield (
                f"The {endpoint.noun.split()[-1]}s are not used, since no arm in --arms predicts "
                f"{endpoint.name}."
            )
    for endpoint in observed:
        if given.card and endpoint.name not in given.card.kinds:
            yield f"The model was not trained for {endpoint.name}, so those outcomes are not used."
    for endpoint in observed:
        everyone = {row.slide_id if endpoint.by_slide else str(row.patient_id) for row in rows}
        if lacking := sorted(everyone - endpoint.values.keys()):
            whose = "" if endpoint.name == endpoint.usual_name else f"of {endpoint.name} "
            yield (
                f"{'Slides' if endpoint.by_slide else 'Patients'} without {endpoint.noun} {whose}"
                f"({len(lacking)}) are scored, but neither trained on nor evaluated: "
                f"{some(lacking)}."
            )


# The pathologist's two tables, checked against the study.


@dataclass
class Reviews:
    decisions: dict[str, Decision] = field(default_factory=dict)
    remarks: dict[str, Remark] = field(default_factory=dict)
    """Both by specimen key."""
    clusters: ClusterReview = field(default_factory=ClusterReview)
    problems: list[str] = field(default_factory=list)


def read_reviews(given: Given, folder: Path | None, slides: set[str]) -> Reviews:
    """`folder` holds each table under the name of its parameter."""
    found, parameters = Reviews(clusters=given.review), given.parameters

    def table(name: str, anchors: tuple[str, ...]) -> Table | None:
        written = getattr(parameters, name)
        try:
            if written and folder and (folder / name).is_file():
                return read_table(folder / name, PurePath(written).name, anchors)
            found.problems += (
                [f"--{name} is {written}, but there is no such file."] if written else []
            )
        except TableError as error:
            found.problems.append(str(error))
        return None

    if decided := table("qc_review", QC_ANCHORS):
        decisions, remarks = read_slide_review(decided, slides, found.problems)
        found.decisions = {key_of(slide): decisions[slide] for slide in sorted(decisions)}
        found.remarks = {key_of(slide): remarks[slide] for slide in sorted(remarks)}
    if named := table("cluster_review", CLUSTER_ANCHORS):
        found.clusters = read_cluster_review(named, found.problems)
        if given.card:
            found.problems.append("A --model keeps its own review. Leave out --cluster_review.")
        elif folder and given.has_atlas and not found.problems:
            found.problems += Atlas.read(folder / "atlas.h5").misfits(found.clusters)
    return found
