"""Set two finished studies of the same patients against each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from histoprog.api.evaluation import prediction_rows
from histoprog.api.patient_embeddings import mean_embeddings
from histoprog.api.results import Results
from histoprog.cohort.clinical import UNKNOWN
from histoprog.cohort.grid import some
from histoprog.endpoints.classes import labels_in
from histoprog.errors import HistoprogError
from histoprog.evaluation.permutation import holm
from histoprog.evaluation.scored import Scored, group_predictions
from histoprog.evaluation.two_studies import (
    SITE_AUC,
    SITE_SHARE,
    Difference,
    differences,
    site_auc_difference,
)
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.formats.settings import EvaluationSettings
from histoprog.models.arms import ARMS
from histoprog.pipeline.parameters import LOCATIONS
from histoprog.pipeline.study import Study, read_study
from histoprog.seeding import generator

_ONLY_OUTCOMES: dict[str, Any] = {
    "arms": "mean",
    "folds": 0,
    "repeats": 1,
    "covariates": "",
    "reference": "",
}
_MOST_PATIENTS = 500
"""Whose embeddings are read again."""
_SHAPE_NO_SCORE = {
    "batch_slides",
    "device",
    "show_count",
    "show_slides",
    "zoom_mpp",
    "umap_tiles",
    "title",
    "feature_files",
}
_UNMEASURED = (
    "How much the embeddings tell the hospital is not measured. That takes both studies' features, "
    "and patients of one label both within and across sites."
)
Arms = dict[tuple[str, str, str], Scored[Any]]
"""By cohort, task and arm."""


@dataclass(frozen=True)
class Compared:
    rows: list[Difference]
    notes: list[str]

    @property
    def verdicts(self) -> Iterator[str]:
        """By the first arm that both have, and within sites too where there are any."""
        scored = [row for row in self.rows if row.metric not in (SITE_AUC, SITE_SHARE)]
        for (cohort, task), group in groupby(scored, lambda row: (row.cohort, row.task)):
            overall, *others = group
            said = f"{_better(overall)} for {task} by {overall.arm} ({cohort}): {_gain(overall)}."
            within = (row for row in others if row.arm == overall.arm)
            yield " ".join(
                [said, *(f"Within sites, {_better(r).lower()}: {_gain(r)}." for r in within)]
            )

    @property
    def about_sites(self) -> Iterator[str]:
        for row in (row for row in self.rows if row.metric == SITE_AUC):
            said = f"The {'second' if row.difference < 0 else 'first'} study's embeddings tell"
            said = said if row.p <= SIGNIFICANT else "Neither study's embeddings are shown to tell"
            yield (
                f"{said} the hospital less. "
                "A patient is more like another of their site than like one from elsewhere "
                f"{row.first:.0%} of the time in the first, and {row.second:.0%} in the second. "
                "Chance is 50%, and only patients with the same label are compared."
            )
        shares = [row for row in self.rows if row.metric == SITE_SHARE]
        firsts = {(row.cohort, row.task): row for row in reversed(shares)}.values()
        for row in (row for row in shares if row in firsts or row.p_holm <= SIGNIFICANT):
            which = "The second" if row.difference < 0 else "The first"
            said = f"{which} learned" if row.p_holm <= SIGNIFICANT else "Neither is shown to learn"
            yield (
                f"{said} the hospital less, for {row.task} by {row.arm} ({row.cohort}): the site "
                f"explains {max(0, row.first):.0%} of the first's scores, and "
                f"{max(0, row.second):.0%} of the second's."
            )


def _better(row: Difference) -> str:
    if row.p_holm > SIGNIFICANT:
        return "Neither is shown to be better"
    return f"The {'second' if row.difference > 0 else 'first'} is better"


def _gain(row: Difference) -> str:
    return f"{row.first:.3f} against {row.second:.3f}"


def compare_studies(
    first: Results, second: Results, sheet: Path | None = None, clinical: Path | None = None
) -> Compared:
    """The tables stand in for those of both studies, if they have moved."""
    _require_same_patients(first, second)
    studies = [_outcomes_of(each, sheet, clinical) for each in (first, second)]
    ours, theirs = map(_arms, (first, second), studies)
    if not (shared := [key for key in ours if key in theirs]):
        listed = [some(sorted({f"{t} by {a}" for _, t, a in arms})) for arms in (ours, theirs)]
        raise HistoprogError(
            f"The studies share no task and arm. The first has {listed[0] or 'none'}, and the "
            f"second {listed[1] or 'none'}. Run them with the same --arms and endpoints."
        )
    _require_same_outcomes(studies[0], studies[1], {task for _, task, _ in shared})
    sites = studies[0].clinical.sites or studies[1].clinical.sites
    settings, rows = studies[0].parameters.only(EvaluationSettings), list[Difference]()
    for key in shared:
        blind = key[2] in ARMS and ARMS[key[2]].described_by is None
        rows += differences(ours[key], theirs[key], {} if blind else sites, settings)
    notes = list(_about_parameters(first, second))
    if len(set(sites.values())) > 1:
        folders = [_tables(each, sheet, clinical)[0].parent for each in (first, second)]
        found = _site_in_embeddings(
            list(zip((first, second), studies, folders, strict=True)), sites
        )
        rows += [found] if found else []
        notes += [] if found else [_UNMEASURED]
    if lone := sorted({f"{task} by {arm}" for _, task, arm in ours.keys() ^ theirs.keys()}):
        notes.append(f"Only one of the studies has these: {some(lone)}.")
    if any(_folds(ours[key]) != _folds(theirs[key]) for key in shared):
        notes.append(
            "The studies' folds or repeats differ. Each is judged within its own folds, and the "
            "patients are paired, so part of a difference is the luck of the folds."
        )
    if sites and first.parameters["fold_by"] != second.parameters["fold_by"]:
        notes.append(
            "Only one study holds out whole sites, so what the site explains of their "
            "cross-validated scores cannot be compared. The figures within sites can."
        )
    return Compared(list(_corrected(rows)), [*notes, *_about_atlases(first, second)])


def _site_in_embeddings(
    both: list[tuple[Results, Study, Path]], sites: dict[str, str]
) -> Difference | None:
    """They are taken as the encoder gave them, so --harmonise has no part in it."""
    study = both[0][1]
    known = sorted(patient for patient, site in sites.items() if site != UNKNOWN)
    drawn = set(generator(0, "compared patients").permutation(known)[:_MOST_PATIENTS])
    ours, theirs = (mean_embeddings(*each, drawn) for each in both)
    if not (patients := sorted(ours.keys() & theirs.keys())):
        return None
    classes = labels_in(study.outcomes) or study.labels
    labels = {s.patient_id: classes[s.slide_id] for s in study.specimens if s.slide_id in classes}
    return site_auc_difference(
        np.array([ours[patient] for patient in patients]),
        np.array([theirs[patient] for patient in patients]),
        [sites[patient] for patient in patients],
        [labels.get(patient, "") for patient in patients],
    )


def _about_parameters(first: Results, second: Results) -> Iterator[str]:
    ours, theirs = first.parameters, second.parameters
    names = sorted(ours.keys() & theirs.keys() - LOCATIONS - _SHAPE_NO_SCORE)
    if differing := [f"--{n} ({ours[n]}, then {theirs[n]})" for n in names if ours[n] != theirs[n]]:
        yield f"The studies differ in {some(differing)}."


def _tables(
    results: Results, sheet: Path | None, clinical: Path | None
) -> tuple[Path, Path | None]:
    return results.input_tables(sheet, clinical, ("--input ", "--clinical "))


def _require_same_patients(first: Results, second: Results) -> None:
    ours, theirs = (
        dict(zip(each.slides.patient_id, each.slides.cohort, strict=True))
        for each in (first, second)
    )
    ways = {
        f"Only in {first.folder}": ours.keys() - theirs.keys(),
        f"Only in {second.folder}": theirs.keys() - ours.keys(),
        "In different cohorts": {p for p in ours.keys() & theirs.keys() if ours[p] != theirs[p]},
    }
    if said := [f"{way} ({len(ids)}): {some(sorted(ids), 5)}." for way, ids in ways.items() if ids]:
        raise HistoprogError(
            f"The studies are not of the same patients. {' '.join(said)} "
            "Run both on one samplesheet, with the same --where and --holdout."
        )


def _require_same_outcomes(first: Study, second: Study, tasks: set[str]) -> None:
    for task in sorted(tasks):
        ours, theirs = first.outcomes[task], second.outcomes[task]
        if other := sorted(key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]):
            raise HistoprogError(
                f'The studies differ in the outcomes of "{task}" ({len(other)}): {some(other, 5)}. '
                "Run both with the same columns and the same --horizon."
            )
    if first.outcomes.strata != second.outcomes.strata:
        raise HistoprogError("The studies have different --strata. Run both with the same.")


def _outcomes_of(results: Results, sheet: Path | None, clinical: Path | None) -> Study:
    """No slide is needed, so a mistake counts only if the study's figures are not got again."""
    asked = {name: value for name, value in results.parameters.items() if name not in LOCATIONS}
    sheet, clinical = _tables(results, sheet, clinical)
    study = read_study(asked | _ONLY_OUTCOMES, sheet, clinical)
    if study.uncut:
        with TemporaryDirectory() as name:
            cores = results.slides[["slide_id", "patient_id"]]
            cores.assign(slide=cores.index).to_csv(sheet := Path(name, "cores.csv"), index=False)
            study = read_study(
                asked | _ONLY_OUTCOMES | {"where": "", "holdout": ""}, sheet, clinical
            )
    return study


def _arms(results: Results, study: Study) -> Arms:
    if "predictions" not in results.tables or results.metrics.empty:
        raise HistoprogError(f"The study in {results.folder} judged no model on any patient.")
    metrics = results.metrics[results.metrics.split == "held_out"]
    reported = metrics.set_index(["cohort", "task", "arm", "metric"]).value.to_dict()
    judged = results.predictions[results.predictions.task.isin({*metrics.task})]
    changed = HistoprogError(
        f"The tables no longer give the results in {results.folder}. Give those that it ran on, "
        f"with --input and --clinical. {' '.join(study.problems[:1])}".strip()
    )
    if not {*metrics.task} <= {*study.outcomes.tasks}:
        raise changed
    arms: Arms = {}
    for scored in group_predictions(prediction_rows(judged, study), study.endpoints):
        key = scored.cohort, scored.endpoint.name, scored.arm
        value = np.mean([each.pairs.value(each.scores) for each in scored.repeats])
        if not np.isclose(
            value, reported.get((*key, scored.endpoint.metric), np.nan), equal_nan=True
        ):
            raise changed
        arms |= {} if np.isnan(value) else {key: scored}
    return arms


def _folds(scored: Scored[Any]) -> set[tuple[str, str]]:
    return {(row.patient_id, row.fold) for each in scored.repeats for row in each.rows}


def _corrected(rows: list[Difference]) -> Iterator[Difference]:
    """The arms of one cohort, task and metric are a family for Holm's correction."""

    def family(row: Difference) -> tuple[str, str, str]:
        return row.cohort, row.task, row.metric

    order = list(dict.fromkeys(map(family, rows)))
    for _, group in groupby(sorted(rows, key=lambda row: order.index(family(row))), family):
        own = list(group)
        for row in own:
            yield row.model_copy(update={"p_holm": holm(row.p, [each.p for each in own])})


def _about_atlases(*studies: Results) -> Iterator[str]:
    shares: list[list[float]] = [
        each.clusters.largest_site_share.dropna().tolist()
        if "atlas/clusters" in each.tables
        else []
        for each in studies
    ]
    if all(map(len, shares)):
        first, second = (f"{sum(share > 0.5 for share in own)} of {len(own)}" for own in shares)
        yield f"Clusters mostly from one site: {first} in the first, and {second} in the second."
