"""Account for every slide, and decide whether the study can go on."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.cohort import DEVELOPMENT, Decision, Specimen, unfolded
from histoprog.formats.embeddings import Origin, Sample, read_samples
from histoprog.formats.files import write_table
from histoprog.formats.masks import ARTEFACTS, SlideStatus, TileCounts
from histoprog.formats.qc_summary import QcSummary, VectorChecks
from histoprog.formats.settings import TileSettings
from histoprog.pipeline.stage import STUDY, FromEvery, Job, Samples, Stage, Tasks

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class SummariseQcJob(Job):
    specimens: list[Specimen]
    decisions: dict[str, Decision]
    distinct: bool
    """Whether two rows with one content would bias the study."""
    origin: Origin | None
    trained_on: list[str]
    """The origin and fingerprints of the model or atlas that was given."""
    classes_known: list[str] = []
    """Fingerprints of the slides whose classes the given atlas knew, if classes are scored."""
    vector_origin: Origin | None = None
    """Of the vectors that the model was trained on."""
    tiling: TileSettings | None
    """Where the study embeds slides at a scale that the user is free to change."""


def plan(study: "Study") -> Tasks:
    given, embeds = study.given, study.has_embeddings
    free_scale = embeds and study.slide_batches and not given.origin
    guarded = given.card if not study.may_score_training_slides else None
    scores_classes = study.has_models and any(e.by_class and e.values for e in study.endpoints)
    job = SummariseQcJob(
        classes_known=given.classes_known if scores_classes else [],
        specimens=unfolded(study.specimens),
        decisions=study.reviews.decisions,
        distinct=bool(study.outcomes.tasks),
        origin=given.origin if embeds else None,
        vector_origin=given.vector_origin,
        trained_on=guarded.fingerprints if guarded else [],
        tiling=study.parameters.only(TileSettings) if free_scale else None,
    )
    yield STUDY, job


def run(
    job: SummariseQcJob,
    statuses: Annotated[Path, FromEvery("embed/statuses|import-features/statuses|tile/statuses")],
    samples: Samples,
    counts: Annotated[Path, FromEvery("measure-nuclei/counts.json")],
    vectors: Annotated[Path, FromEvery("import-vectors/vectors.json")],
    out: Path,
) -> None:
    found = {path.stem: SlideStatus.read(path) for path in statuses.glob("*/*.json")}
    nuclei_tiles = ChainMap(*(TileCounts.read(path).tiles for path in counts.glob("*.json")))
    checks = list(map(VectorChecks.read, vectors.glob("*.json")))
    summary = summarise_slides(job, found, read_samples(samples), dict(nuclei_tiles), checks)
    summary.write(out / "qc_summary.json")
    write_slides_table(out / "slides.csv", job.specimens, summary)


_COLUMNS = ["slide_id", "patient_id", "status", "reason", "mpp", "tiles", "cohort", "tissue_mm2"]
_REASONS = [artefact.reason for artefact in ARTEFACTS]


def summarise_slides(
    job: SummariseQcJob,
    statuses: dict[str, SlideStatus],
    samples: dict[str, Sample],
    nuclei_tiles: dict[str, int],
    checks: Sequence[VectorChecks] = (),
) -> QcSummary:
    from histoprog.encoders.checks import check_features
    from histoprog.slides.tiles import coarse_tiling

    keys = [specimen.key for specimen in job.specimens]
    vectors = ChainMap(*(each.statuses for each in checks))
    statuses = {key: _with_vector(statuses.get(key), vectors.get(key)) for key in keys}
    statuses = {key: _reviewed(statuses[key], job.decisions.get(key)) for key in keys}
    embedded = {key: samples[key] for key in keys if key in samples and statuses[key].usable}
    excluded, doubts = check_features(job.specimens, job.decisions, statuses, embedded)
    statuses |= excluded
    nuclei_tiles = {k: n for k, n in nuclei_tiles.items() if statuses[k].status != "excluded"}
    statuses = {key: _explained(statuses[key], nuclei_tiles.get(key)) for key in keys}
    # Where nothing is embedded, the study's tiles are those with nuclei.
    for key in () if samples else nuclei_tiles:
        statuses[key] = statuses[key].model_copy(update={"tiles": nuclei_tiles[key]})
    usable = [s for s in job.specimens if statuses[s.key].usable or nuclei_tiles.get(s.key)]
    origins = {s.key: samples[s.key].origin for s in usable if s.key in samples}
    prints = {
        s.key: _fingerprints(statuses[s.key], samples.get(s.key), vectors.get(s.key))
        for s in usable
    }
    coarse = list(coarse_tiling(job.tiling, statuses.values())) if job.tiling else []
    return QcSummary(
        statuses=statuses,
        nuclei_tiles={key: nuclei_tiles[key] for key in keys if key in nuclei_tiles},
        unusable=[key for key in keys if key not in prints],
        unembedded=[key for key in keys if key not in origins],
        origin=next(iter(origins.values()), None),
        fingerprints=prints,
        problems=[
            *_problems(job, usable, origins, coarse),
            *_vector_problems(job, checks),
            *_repeats(job, usable, prints),
        ],
        doubts=[*coarse, *doubts],
    )


def _fingerprints(*parts: SlideStatus | Sample | None) -> list[str]:
    return list(dict.fromkeys(part.fingerprint for part in parts if part and part.fingerprint))


def _with_vector(tiles: SlideStatus | None, vector: SlideStatus | None) -> SlideStatus:
    """A slide that has tiles stands or falls by them. A bad vector costs it only that arm."""
    if tiles and vector:
        reason = "; ".join(filter(None, [tiles.reason, vector.reason]))
        return tiles.model_copy(update={"reason": reason})
    status = tiles or vector
    assert status
    return status


def _vector_problems(job: SummariseQcJob, checks: Sequence[VectorChecks]) -> Iterator[str]:
    def named(origin: Origin) -> str:
        return f"{origin.width} numbers from {origin.encoder or 'an unnamed encoder'}"

    origins, slides = ChainMap(*(each.origins for each in checks)), defaultdict(list)
    for specimen in (specimen for specimen in job.specimens if specimen.key in origins):
        slides[origins[specimen.key]].append(specimen.slide_id)
    if checks and not slides:
        status = min((s for each in checks for s in each.statuses.values()), key=str)
        yield f"No slide's vector can be read, as slides.csv shows. One has {status.reason}."
    if len({*slides, *filter(None, [job.vector_origin])}) > 1:
        kinds = [f"{len(ids)} like {ids[0]} have {named(kind)}" for kind, ids in slides.items()]
        kinds += [f"the model learned from {named(job.vector_origin)}"] if job.vector_origin else []
        yield f"The slides' vectors differ: {'; '.join(kinds)}. Encode all slides in one way."


def _reviewed(status: SlideStatus, decision: Decision | None) -> SlideStatus:
    said = f" QC said: {status.reason}" if status.reason else ""
    if decision == "keep" and status.status != "ok":
        if not status.could_be_kept:
            return status.model_copy(update={"reason": f"There is nothing to keep.{said}"})
        return status.model_copy(update={"status": "ok", "reason": f"Kept on review.{said}"})
    if decision == "exclude":
        status = status.model_copy(
            update={"status": "excluded", "reason": f"Excluded on review.{said}"}
        )
    return status.model_copy(update={"tiles": 0}) if status.status == "excluded" else status


def _explained(status: SlideStatus, nuclei_tiles: int | None) -> SlideStatus:
    """A slide's status depends on no grid, so it can be fine and still yield nothing on one."""
    if nuclei_tiles:
        return status.model_copy(update={"status": "ok"})
    if status.status != "ok":
        return status
    lacks = {
        "no tile holds enough clean tissue (a smaller --tile_mpp may help)": not status.tiles,
        "no tile shows enough nuclei, which takes a scan at 2 µm/px or finer": nuclei_tiles == 0,
    }
    reasons = [status.reason, *(text for text in lacks if lacks[text])]
    return status.model_copy(update={"reason": "; ".join(filter(None, reasons))})


def _problems(
    job: SummariseQcJob,
    usable: list[Specimen],
    origins: dict[str, Origin],
    coarse: list[tuple[str, str]],
) -> Iterator[str]:
    learning = any(specimen.cohort == DEVELOPMENT for specimen in job.specimens)
    if not any(specimen.cohort == DEVELOPMENT or not learning for specimen in usable):
        kind = "development slide" if learning else "slide"
        cause = " ".join(coarse[0]) if coarse else "slides.csv gives the reason for each."
        yield f"No {kind} is usable. {cause}"
    slides = defaultdict(list)
    for specimen in usable:
        if specimen.key in origins:
            slides[origins[specimen.key]].append(specimen.slide_id)
    every = set(slides)
    if job.origin and not all(map(job.origin.admits, slides)):
        every.add(job.origin)
    if len(every) > 1:
        differing = [f for f in Origin.model_fields if len({getattr(o, f) for o in every}) > 1]
        kinds = [f"{len(ids)} like {ids[0]} have {kind}" for kind, ids in slides.items()]
        kinds += [f"the model or atlas was made from {job.origin}"] if job.origin else []
        yield (
            f"The slides' embeddings differ in {', '.join(differing)}: {'; '.join(kinds)}. "
            "They cannot be compared, so embed all slides in one way."
        )


def _repeats(
    job: SummariseQcJob, usable: list[Specimen], prints: dict[str, list[str]]
) -> Iterator[str]:
    from histoprog.cohort.grid import some

    trained_on = set(job.trained_on)
    if known := [s.slide_id for s in usable if trained_on.intersection(prints[s.key])]:
        yield (
            f"The model was trained on the very content of these slides: {some(known)}. "
            "Their scores would flatter it, so remove their patients from the sheet."
        )
    labelled = set(job.classes_known)
    if known := [s.slide_id for s in usable if labelled.intersection(prints[s.key])]:
        yield (
            f"The given atlas was harmonised with the classes of these slides: {some(known)}. "
            "Their classes could not be held out. Leave out --atlas or these patients, or give an "
            "atlas that was made with --harmonise none."
        )
    first: dict[str, Specimen] = {}
    pairs = {
        f"{earlier.slide_id} and {specimen.slide_id}"
        for specimen in usable
        for earlier in (first.setdefault(each, specimen) for each in prints[specimen.key])
        if earlier is not specimen
    }
    if job.distinct and pairs:
        yield (
            f"Some slides have the same content: {some(sorted(pairs))}. "
            "They would count twice, or be both trained on and held out. Remove the copies."
        )


def write_slides_table(path: Path, specimens: list[Specimen], qc_summary: QcSummary) -> None:
    columns = [*_COLUMNS, *(f"{a}_{what}" for what in ("share", "tiles") for a in _REASONS)]
    rows = (
        _row(s, qc_summary.statuses[s.key]) | {"nuclei_tiles": qc_summary.nuclei_tiles.get(s.key)}
        for s in specimens
    )
    columns += ["nuclei_tiles"] if qc_summary.nuclei_tiles else []
    capped = any(status.skipped_tiles for status in qc_summary.statuses.values())
    write_table(path, columns + (["skipped_tiles"] if capped else []), rows)


def _row(specimen: Specimen, status: SlideStatus) -> dict[str, object]:
    row = dict(specimen) | dict(status)
    for artefact in _REASONS if status.tissue_mm2 is not None else ():
        row[f"{artefact}_share"] = round(status.lost_shares.get(artefact, 0), 4)
        row[f"{artefact}_tiles"] = status.dropped_tiles.get(artefact, 0)
    return row


STAGE = Stage(plan, run, outputs=("qc_summary.json", "slides.csv"), early=True)
