"""A page for one patient: a part of a study's report, and a file that `predict` writes.

patient.js draws both, from what this module gives it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from histoprog.formats.cohort import FINAL, ClusterReview, Specimen
from histoprog.formats.files import atomically
from histoprog.formats.model import EndpointModel
from histoprog.formats.pictures import Crop
from histoprog.formats.predictions import Breakdown, PatientReport, Prediction, Result
from histoprog.report.findings import Drawable, Findings
from histoprog.report.palette import cluster_colour
from histoprog.report.templates import environment, in_a_link, picture
from histoprog.report.wording import Verdict

_FAR = "Some of this tissue is unlike any that the model learned from, so the scores may be wrong."
_DIGITS = 4


def of_a_study(findings: Findings, verdicts: list[Verdict]) -> dict[str, Any] | None:
    """The pictures of slides stay in the results folder, since there are too many for one page."""
    job, evaluation = findings.job, findings.evaluation
    endpoints, review = {e.name: e for e in findings.predicted}, job.review
    held_out = {(r.task, r.patient_id, r.slide_id): r for r in evaluation.scores if r.fold != FINAL}
    results, models = defaultdict(list), dict[str, EndpointModel]()
    for row in (row for row in evaluation.scores if row.fold == FINAL and row.task in endpoints):
        endpoint = endpoints[row.task]
        if row.task not in models:
            models[row.task] = EndpointModel(calibration=evaluation.calibrations[row.arm][row.task])
        result = endpoint.explained(Result.of(row), models[row.task], job.horizons)
        caveat = _caveat(row, held_out.get((row.task, row.patient_id, row.slide_id)))
        results[row.patient_id].append(_result(result, endpoint, review) | {"caveat": caveat})
    slides, far = defaultdict(list), set(evaluation.far)
    for slide in findings.usable:
        slides[slide.patient_id].append(slide)
    order = [endpoint.title for endpoint in endpoints.values()]
    patients = [
        {
            "id": patient,
            "cohort": slides[patient][0].cohort,
            "warnings": [_FAR] * any(slide.key in far for slide in slides[patient]),
            "slides": [
                {"id": s.slide_id, "pictures": list(_beside(findings, s).items())}
                for s in slides[patient]
            ],
            "counts": findings.cluster_summary.counts.get(patient, []),
            "results": sorted(own, key=lambda result: order.index(result["title"])),
        }
        for patient, own in results.items()
        if patient in slides
    ]
    shared = _shared(range(len(findings.clusters)), review, models, endpoints, job.time_unit)
    doubts = {endpoint.title: _doubts(verdicts, task) for task, endpoint in endpoints.items()}
    return shared | {"patients": patients, "doubts": doubts} if patients else None


def _doubts(verdicts: list[Verdict], task: str) -> str:
    """A patient's page can be printed alone, so it repeats what the study holds against a score."""
    own = [each for each in verdicts if each.task == task and each.role != "gain"]
    kinds = {each.kind for each in own if each.role == "result"}
    advice = ["Do not rely on this score."] * ("none" in kinds and "signal" not in kinds)
    return " ".join([*(each.headline for each in own if each.kind == "none"), *advice])


def _beside(findings: Findings, slide: Specimen) -> dict[str, str]:
    key, file = slide.key, in_a_link(slide.slide_id)
    if key in findings.maps:
        return {"The slide": f"zoom/{file}.jpg", "Its patterns": f"atlas/maps/{file}.jpg"}
    pictures = {"The slide": f"qc/{file}.jpg"} if key in findings.overlays else {}
    mapped = pictures and findings.regions.fits
    return pictures | ({"Its relevant regions": f"maps/{file}.png"} if mapped else {})


def _caveat(row: Prediction, held_out: Prediction | None) -> str:
    if row.split == "held_out":
        return ""
    said = "This is from the final model, which learned from this patient and so flatters itself."
    if held_out is None:
        return said
    likeliest = max(held_out.probabilities.items(), key=lambda pair: pair[1], default=None)
    called = f"{likeliest[0]}, {likeliest[1]:.0%}" if likeliest else f"{held_out.score:.3g}"
    called = f"{held_out.risk_group} risk" if held_out.risk_group else called
    return f"{said} The model that never saw them said: {called}."


def write_patient_page(
    path: Path,
    report: PatientReport,
    endpoints: Mapping[str, Drawable[Any]],
    models: Mapping[str, EndpointModel],
    review: ClusterReview,
    counts: list[int],
    pictures: Mapping[str, Mapping[str, Path]],
    gallery: Mapping[int, list[Crop]],
) -> None:
    """`models` holds that of each task's first arm, and `pictures` those of each slide."""
    first: dict[str, str] = {}
    main = [each for each in report.results if first.setdefault(each.task, each.arm) == each.arm]
    patient = {
        "id": next(iter(report.slides)),
        "warnings": report.warnings,
        "slides": [
            {"id": slide, "pictures": [(name, picture(at, 1000)) for name, at in own.items()]}
            for slide, own in pictures.items()
            if own
        ],
        "counts": counts,
        "results": [_result(each, endpoints[each.task], review) for each in main],
    }
    data = _shared(range(len(counts)), review, models, endpoints, report.time_unit)
    for cluster, crops in gallery.items():
        data["clusters"][cluster]["tile"] = picture(crops[0].jpeg, 256)
    page = environment().get_template("patient_alone.html")
    with atomically(path) as draft:
        text = page.render(
            patients=data | {"patients": [patient]},
            report=report,
            others=[each for each in report.results if each not in main],
            version=metadata.version("histoprog"),
        )
        draft.write_text(text, encoding="utf-8")


def _shared(
    clusters: Iterable[int],
    review: ClusterReview,
    models: Mapping[str, EndpointModel],
    endpoints: Mapping[str, Drawable[Any]],
    time_unit: str | None,
) -> dict[str, Any]:
    return {
        "clusters": [{"title": review.title(c), "colour": cluster_colour(c)} for c in clusters],
        "percentiles": {
            endpoints[task].title: model.calibration.get("percentiles")
            for task, model in models.items()
        },
        "unit": time_unit,
    }


def _result(result: Result, endpoint: Drawable[Any], review: ClusterReview) -> dict[str, Any]:
    likeliest = max(result.probabilities, key=result.probabilities.__getitem__, default=None)
    said = result.model_dump(
        exclude={"task", "drivers", "breakdown", "flag"}, exclude_defaults=True
    )
    said |= {"title": endpoint.title, "call": endpoint.call(result)}
    if terms := result.breakdown:
        sums = terms.model_dump(include={"total", "usual", "appearance", "covariates"})
        said["breakdown"] = {name: round(value, _DIGITS) for name, value in sums.items()} | {
            "terms": _terms(terms, review),
            "scale": endpoint.scale(likeliest),
            "sides": [endpoint.direction(None, up=up) for up in (False, True)],
        }
    return said


def _terms(breakdown: Breakdown, review: ClusterReview) -> list[list[float]]:
    """The largest first: a cluster, 1 if there is more of it than usual, and its effect."""
    rows = zip(breakdown.clusters, breakdown.above_usual, breakdown.effects, strict=True)
    terms: dict[int, list[float]] = {}
    for cluster, above, effect in sorted(rows, key=lambda row: -abs(row[2])):
        term = terms.setdefault(kept := review.kept(cluster), [kept, int(above), 0])
        term[2] = round(term[2] + effect, _DIGITS)
    return sorted(terms.values(), key=lambda term: -abs(term[2]))
