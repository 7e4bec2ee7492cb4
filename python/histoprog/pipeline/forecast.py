"""What a study would take and what it could show, from its tables and a few of its files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from histoprog.cohort.endpoint import patient_numbers
from histoprog.cohort.rows import SheetRow
from histoprog.encoders.table import ENCODERS
from histoprog.evaluation.concordance import Pairs
from histoprog.evaluation.power import Detectable, detectable
from histoprog.evaluation.scored import widening_of
from histoprog.formats.cohort import DEVELOPMENT, Specimen, trains
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.masks import SlideStatus
from histoprog.formats.qc_summary import QcSummary
from histoprog.pipeline.costs import SECONDS_TO_START, USUAL_CM2, Bulk, cost_of, tiles_embedded
from histoprog.pipeline.plan import is_given, jobs_of, stages
from histoprog.pipeline.study import Study

_SAMPLED, _COARSE_MPP, _GLASS = 5, 40, 210


def cohorts_of(study: Study) -> dict[str, list[Specimen]]:
    names = sorted({s.cohort for s in study.specimens}, key=lambda c: (c != DEVELOPMENT, c))
    return {name: [s for s in study.specimens if s.cohort == name] for name in names}


def detectable_in(study: Study) -> Iterator[tuple[str, str, str, Detectable | None]]:
    """For each endpoint and each cohort that is held out: their names, the measure's, and it."""
    for endpoint in study.endpoints if study.has_models else ():
        classes = endpoint.known(endpoint.units(study.development or study.specimens))[1].classes
        for cohort, specimens in cohorts_of(study).items():
            units, truth = endpoint.known(
                endpoint.units(s for s in specimens if not trains(s, s.fold))
            )
            if (judged := truth.covered_by(classes)).any():
                folds = [unit.fold for unit, kept in zip(units, judged, strict=True) if kept]
                pairs = Pairs(truth[judged], folds, classes)
                found = detectable(pairs, patient_numbers(units)[judged], widening_of(folds))
                yield endpoint.name, cohort, endpoint.measure, found


def assume_all_usable(study: Study) -> None:
    """So that the stages after QC can be planned."""
    keys = [specimen.key for specimen in study.specimens]
    study.qc_summary = QcSummary(
        statuses=dict.fromkeys(keys, SlideStatus(status="ok", tiles=10)),
        fingerprints={key: [] for key in keys},
        nuclei_tiles={},
        unusable=[],
        unembedded=[],
        origin=None,
        problems=[],
    )


@dataclass(frozen=True)
class Work:
    stage: str
    tasks: int
    seconds: float
    """Of one core, or of one GPU where the stage embeds on one."""
    stored: float
    """Bytes."""


def measure_bulk(study: Study, folder: Path, scratch: Path) -> Bulk:
    """Open a few files, evenly spaced by size, and take the others to be like them."""
    from histoprog.encoders.imported import import_features
    from histoprog.slides.formats import UnreadableSlideError, UnsuitableSlideError
    from histoprog.slides.reader import Frame, open_slide, read_overview

    rows, unread, widths = study.rows.values(), [], []
    slides, features = [row for row in rows if row.slide], [row for row in rows if row.features]

    def tissue(row: SheetRow) -> float | None:
        try:
            with open_slide(folder / str(row.slide), row.mpp) as slide:
                picture, _ = read_overview(Frame.over(slide, _COARSE_MPP))
                cm2 = slide.width * slide.height * slide.mpp**2 / 1e8
        except (UnreadableSlideError, UnsuitableSlideError) as error:
            unread.append(f"{row.slide}: {error}")
            return None
        return float(cm2 * (picture.min(axis=2) < _GLASS).mean())

    def tiles(row: SheetRow) -> float | None:
        copy = scratch / "sampled.h5"
        status = import_features(folder / row.path, row.mpp, copy, row.slide_id, after=1)
        if not status.usable:
            unread.append(f"{row.path}: {status.reason}.")
            return None
        widths.append(Embeddings.read(copy).header.origin.width)
        return status.tiles

    def mean(
        measure: Callable[[SheetRow], float | None], own: list[SheetRow], usual: float
    ) -> float:
        sizes = {}
        for number, row in enumerate(own):
            with suppress(OSError):
                sizes[number] = (folder / str(row.slide or row.path)).stat().st_size
        order = sorted(sizes, key=sizes.__getitem__)
        places = {(2 * n + 1) * len(order) // (2 * _SAMPLED) for n in range(_SAMPLED) if order}
        found = [it for place in sorted(places) if (it := measure(own[order[place]])) is not None]
        return fmean(found) if found else usual

    per_cm2, each = 1e8 / study.parameters.tile_um**2, mean(tissue, slides, USUAL_CM2)
    imported = len(features) * mean(tiles, features, USUAL_CM2 * per_cm2)
    row = ENCODERS.get(study.parameters.encoder)
    return Bulk(
        slides=len(slides),
        cm2=len(slides) * each,
        embedded=sum(row.is_embedded_here for row in rows) * tiles_embedded(study, each),
        imported=imported,
        width=widths[0] if widths else (row and row.width) or 1024,
        unread=unread,
    )


def forecast(study: Study, bulk: Bulk) -> Iterator[Work]:
    assume_all_usable(study)
    yield Work("plan", 2, 2 * SECONDS_TO_START, 0)
    for name, stage in stages().items():
        if tasks := 0 if is_given(study, stage) else len(jobs_of(study, name)):
            cost = cost_of(study, bulk, name, tasks)
            yield Work(name, tasks, cost.seconds + SECONDS_TO_START * tasks, cost.stored)
