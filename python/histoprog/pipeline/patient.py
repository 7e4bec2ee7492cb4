"""One patient as a study of their own: their files, and what their scores mean."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import JsonValue

from histoprog.cohort.rows import FEATURE_SUFFIXES, is_missing
from histoprog.cohort.table import column_name
from histoprog.errors import HistoprogError
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.masks import TileCounts
from histoprog.formats.model import FrozenArm, ModelCard
from histoprog.formats.pictures import read_crops
from histoprog.formats.predictions import (
    FAR,
    Breakdown,
    Driver,
    PatientReport,
    Prediction,
    Predictions,
    Result,
)
from histoprog.formats.qc_summary import QcSummary
from histoprog.formats.summaries import TileSummaries, pool
from histoprog.models.description import EVERY_TILE
from histoprog.pipeline.given import read_given
from histoprog.pipeline.runner import Runner
from histoprog.pipeline.study import Study, read_study
from histoprog.report.findings import Drawable

PAGE = "patient.html"
_PICTURES = {
    "The slide": ("qc/masks", ".jpg"),
    "Its patterns": ("map-clusters/cluster_maps", ".jpg"),
    "Its relevant regions": ("map-regions/maps", ".png"),
    "Where the networks looked": ("score-mil/heatmaps", ".jpg"),
}
_MAPS = {
    "map-clusters/cluster_maps": "clusters",
    "map-regions/maps": "relevance",
    "score-mil/heatmaps": "attention",
}


def predict_patient(
    model: Path,
    files: list[Path],
    annotations: list[Path],
    mpp: float | None,
    covariates: list[str],
    parameters: dict[str, JsonValue],
    threads: int = 1,
    maps: Path | None = None,
    vectors: Sequence[Path] = (),
) -> PatientReport:
    """Run the stages that `--model` runs. With `maps`, draw the page and the slides there."""
    with TemporaryDirectory() as name:
        scratch = Path(name)
        study = patient_study(
            model, files, annotations, mpp, covariates, parameters, scratch, vectors
        )
        runner, card = Runner(lambda _: study, scratch, threads=threads), study.given.card
        assert card
        measured = runner.qc_summary()
        if reasons := list(unusable(study, card, measured)):
            return declined(study, measured, reasons)
        dropped = map(TileCounts.read, runner.outputs("apply-review/artefacts.json"))
        artefacts = sum(sum(each.tiles.values()) for each in dropped)
        if reasons := list(unusable(study, card, measured, artefacts)):
            return declined(study, measured, reasons)
        scored = runner.outputs("score-mil/predictions.json", "regression/predictions.json")
        report = explain(study, model, measured, list(map(Predictions.read, scored)))
        if report.declined or maps is None:
            return report
        _write_page(runner, model, report, maps / PAGE)
        return report.model_copy(update={"maps": list(_copy_maps(runner, maps))})


def _write_page(runner: Runner, model: Path, report: PatientReport, path: Path) -> None:
    from histoprog.atlas.composition import hard_counts
    from histoprog.atlas.gallery import typical
    from histoprog.report.patients import write_patient_page

    study, review = runner.study, runner.study.reviews.clusters
    pictures = {
        specimen.slide_id: {
            title: found
            for title, (source, suffix) in _PICTURES.items()
            for folder in runner.outputs(source)
            if (found := folder / f"{specimen.key}{suffix}").exists()
        }
        for specimen in study.specimens
    }
    first = {result.task: result.arm for result in report.results[::-1]}
    counts: list[int] = []
    if study.has_atlas:
        summaries = TileSummaries(runner.gather("summarise-tiles/summary.h5"))
        view = summaries[EVERY_TILE.view(Atlas.read(model / "atlas.h5").digest, None)]
        if view:
            own = hard_counts(pool(list(view.values())).total)
            counts = (
                np.bincount(review.merged(np.arange(len(own))), own, len(own)).astype(int).tolist()
            )
    crops = [
        crop for each in runner.outputs("map-clusters/gallery.h5") for crop in read_crops(each)
    ]
    write_patient_page(
        path,
        report,
        {endpoint.name: endpoint for endpoint in study.endpoints},
        {
            task: FrozenArm.read(model / f"arms/{arm}.json").models[task]
            for task, arm in first.items()
        },
        review,
        counts,
        pictures,
        typical(crops, {specimen.key: "" for specimen in study.specimens}),
    )


def _copy_maps(runner: Runner, out: Path) -> Iterator[str]:
    out.mkdir(parents=True, exist_ok=True)
    for source, kind in _MAPS.items():
        for path in (
            path for folder in runner.outputs(source) for path in sorted(folder.iterdir())
        ):
            name = f"{runner.study.file_names[path.stem][:200]}.{kind}{path.suffix}"
            shutil.copyfile(path, out / name)
            yield name


def patient_study(
    model: Path,
    files: list[Path],
    annotations: list[Path],
    mpp: float | None,
    covariates: list[str],
    parameters: dict[str, JsonValue],
    scratch: Path,
    vectors: Sequence[Path] = (),
) -> Study:
    given = read_given({"model": str(model)}, model)
    if given.problems or not (card := given.card):
        raise HistoprogError("\n".join(given.problems))
    if annotations and len(annotations) != len(files):
        raise HistoprogError("give one --annotation for each slide, in the same order.")
    if vectors and (len(vectors) != len(files) or not given.vector_origin):
        raise HistoprogError("give one --vector for each slide, if the model has the arm vector.")
    values = _covariates(card, covariates)
    arms = {name: arm for name, arm in given.arms.items() if not arm.site}
    if not arms:
        raise HistoprogError("the model knows only the site. Train one with another of the --arms.")
    tiled = not given.vector_origin or any(a.grid and not a.takes_vectors for a in arms.values())
    arms = {n: arm for n, arm in arms.items() if vectors or not (tiled and arm.takes_vectors)}
    usable = [name for name, arm in arms.items() if covariates or not arm.covariates]
    wanted = " ".join(f"--covariate {name}=VALUE" for name in card.covariates)
    if not usable:
        raise HistoprogError(f"every arm of the model needs covariates. Pass {wanted}.")
    with (scratch / "patient.csv").open("w", encoding="utf-8", newline="") as sheet:
        writer = csv.DictWriter(
            sheet, ["patient_id", "slide", "features", "vector", "annotation", "mpp", *values]
        )
        writer.writeheader()
        beside = (map(Path.absolute, each) for each in (annotations, vectors))
        for file, annotation, vector in zip_longest(files, *beside):
            column = "features" if file.name.lower().endswith(FEATURE_SUFFIXES) else "slide"
            row = {"patient_id": "patient", "annotation": annotation, "vector": vector}
            row[column if tiled or vector else "vector"] = file.absolute()
            writer.writerow(row | {"mpp": mpp} | values)
    asked: dict[str, JsonValue] = parameters | {
        "model": str(model),
        "arms": ",".join(usable),
        "batch_slides": len(files),
    }
    study = read_study(asked | {"input": "the patient"}, scratch / "patient.csv", None, model)
    # Nothing is evaluated, so a training slide may be scored, with a warning.
    study.may_score_training_slides = True
    if study.problems:
        raise HistoprogError("\n".join(study.problems))
    if given.vector_origin and tiled and not vectors:
        study.notes.append("To apply the arm vector too, pass --vector.")
    if skipped := [name for name in arms if name not in usable]:
        study.notes.append(f"To apply {' and '.join(skipped)} too, pass {wanted}.")
    elif lacking := [name for name, value in values.items() if is_missing(name, value)]:
        study.notes.append(f"Training means stand in for the missing {', '.join(lacking)}.")
    return study


def _covariates(card: ModelCard, given: list[str]) -> dict[str, str]:
    values = dict.fromkeys(card.covariates, "")
    for pair in given:
        name, equals, value = pair.partition("=")
        if not equals or column_name(name) not in values:
            known = ", ".join(values) or "none"
            raise HistoprogError(
                f"--covariate is {pair}. Write NAME=VALUE; the model's covariates are {known}."
            )
        values[column_name(name)] = value.strip()
    return values


# What one patient's scores mean, or why there are none.

_DRIVERS = 5


def unusable(
    study: Study, card: ModelCard, qc_summary: QcSummary, artefacts: int = 0
) -> Iterator[str]:
    """The reasons to decline that are known before anything is scored."""
    tiles = qc_summary.tiles_of([specimen.key for specimen in study.specimens]) - artefacts
    if not qc_summary.fingerprints:
        yield from _left_out(study, qc_summary)
    elif qc_summary.problems:
        yield from qc_summary.problems
    elif tiles < card.fewest_tiles:
        yield (
            f"There is too little tissue: {tiles} of the {card.fewest_tiles} tiles needed, which "
            "is half of what the smallest training specimens had."
            + (f" Another {artefacts} are artefacts." if artefacts else "")
        )


def declined(study: Study, qc_summary: QcSummary, reasons: list[str]) -> PatientReport:
    slides = {s.slide_id: qc_summary.statuses[s.key] for s in study.specimens}
    return PatientReport(slides=slides, time_unit=study.time_unit, declined=reasons)


def explain(
    study: Study,
    model: Path,
    qc_summary: QcSummary,
    scored: list[Predictions],
) -> PatientReport:
    card, arms = ModelCard.read(model / "model.json"), study.parameters.arm_names
    endpoints = {endpoint.name: endpoint for endpoint in study.endpoints}
    rows = sorted(
        (row for each in scored for row in each.rows),
        key=lambda row: (list(endpoints).index(row.task), arms.index(row.arm)),
    )
    far = [s.slide_id for s in study.specimens if any(s.key in each.far for each in scored)]
    refused = sorted({f"{u.arm} gives no score: {u.reason}." for e in scored for u in e.unscored})
    if not rows:
        return declined(study, qc_summary, refused)
    trained_on = set(card.fingerprints)
    warnings = [
        f"The model was trained on {s.slide_id}, so its score is optimistic."
        for s in study.specimens
        if trained_on.intersection(qc_summary.fingerprints.get(s.key, ()))
    ]
    if far:
        warnings.append(
            f"Most tiles of {', '.join(far)} lie far from the atlas: the tissue, stain or scale "
            "is unlike any that the model was trained on, so the flagged scores may be wrong."
        )
    frozen = {name: FrozenArm.read(model / "arms" / f"{name}.json") for name in arms}
    return declined(study, qc_summary, []).model_copy(
        update={
            "warnings": [*warnings, *_left_out(study, qc_summary), *refused, *study.notes],
            "results": [
                _result(study, endpoints[row.task], frozen[row.arm], row, far) for row in rows
            ],
            "learned_from": card.columns,
        }
    )


def _left_out(study: Study, qc_summary: QcSummary) -> Iterator[str]:
    for specimen in study.specimens:
        if specimen.key in qc_summary.unusable:
            reason = qc_summary.statuses[specimen.key].reason.removesuffix(".")
            yield f"{specimen.slide_id} cannot be used: {reason}."


def _result(
    study: Study, endpoint: Drawable[Any], frozen: FrozenArm, row: Prediction, far: list[str]
) -> Result:
    flagged = row.slide_id in far if row.slide_id else bool(far)
    drivers = _drivers(row.breakdown, study.reviews.clusters) if row.breakdown else []
    result = Result.of(row).model_copy(
        update={"drivers": drivers, "flag": FAR if flagged else None}
    )
    result = endpoint.explained(result, frozen.models[row.task], study.horizons)
    return result.model_copy(update={"in_words": endpoint.in_words(result, study.time_unit)})


def _drivers(terms: Breakdown, review: ClusterReview) -> list[Driver]:
    rows = zip(terms.clusters, terms.shares, terms.above_usual, terms.effects, strict=True)
    return [
        Driver(
            cluster=cluster,
            name=review.names.get(review.kept(cluster)),
            share=share,
            above_usual=above,
            effect=effect,
        )
        for cluster, share, above, effect in sorted(rows, key=lambda row: -abs(row[3]))[:_DRIVERS]
        if effect
    ]


def lines(report: PatientReport) -> Iterator[str]:
    """The results, for a terminal."""
    for result in report.results:
        yield result.in_words
        if result.flag:
            yield f"    Flag: {result.flag}"
        for driver in result.drivers:
            name = f", {driver.name}" if driver.name else ""
            yield (
                f"    {driver.effect:+.2f} from {'more' if driver.above_usual else 'less'} than "
                f"usual of cluster {driver.cluster}{name} ({driver.share:.0%} of the tiles)"
            )
        if result.breakdown and abs(appearance := result.breakdown.appearance) >= 0.005:
            yield f"    {appearance:+.2f} from how the tiles differ from their patterns' usual look"
    for task, columns in report.learned_from.items():
        yield f"The model learned {task} from these columns: {', '.join(columns)}."
    yield from (f"Warning: {warning}" for warning in report.warnings)
    for slide, status in report.slides.items():
        if status.dropped_tiles.keys() & {"padding", "outlying"}:
            yield f"Warning: in {slide}, {status.reason}."
    yield "For research, not for diagnosis."
