"""What a study would take and what it could show, from its tables and a few of its files.

The rates are those of docs/performance.md, on one core.
"""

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
from histoprog.formats.settings import NUCLEI_TILING
from histoprog.pipeline.plan import is_given, jobs_of, stages
from histoprog.pipeline.study import Study

USUAL_CM2 = 2.0
"""The tissue of a slide that cannot be looked at."""
_SAMPLED, _COARSE_MPP, _GLASS = 5, 40, 210
_ONE_GPU_IN_CORES, _TILES_READ_A_SECOND = 5000, 1500
_TRAINING_ON_A_GPU = 20
"""Times as fast as on a core. Embedding gains far more, since its batches are large."""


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


@dataclass(frozen=True)
class Bulk:
    slides: int
    cm2: float
    """Of those slides' tissue."""
    embedded: float
    imported: float
    """Tiles."""
    width: int
    unread: list[str]
    """Why some of the files that were sampled could not be."""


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
        embedded=sum(row.is_embedded_here for row in rows) * each * per_cm2 * study.has_embeddings,
        imported=imported,
        width=widths[0] if widths else (row and row.width) or 1024,
        unread=unread,
    )


def forecast(study: Study, bulk: Bulk) -> Iterator[Work]:
    assume_all_usable(study)
    parameters, tiles = study.parameters, bulk.embedded + bulk.imported
    patients = len({specimen.patient_id for specimen in study.development})
    learned = tiles * len(study.development) / len(study.specimens)
    clustered = min(learned, parameters.atlas_tiles, patients * parameters.atlas_tiles_per_patient)
    attended = min(learned, len(study.development) * parameters.mil_tiles) * len(study.endpoints)
    small_tiles, folds = bulk.cm2 * 1e8 / NUCLEI_TILING.tile_um**2, len(study.folds)
    speed = _TRAINING_ON_A_GPU if parameters.device == "cuda" else 1
    whole = {
        "qc": (bulk.slides + 1.3 * bulk.cm2, 2e6 * bulk.cm2),
        "embed": (bulk.embedded / _tiles_a_second(study), 4 * bulk.embedded * bulk.width),
        "import-features": (0.005 * len(study.specimens), 4 * bulk.imported * bulk.width),
        "measure-nuclei": (0.013 * small_tiles, 6.5e6 * bulk.cm2),
        "summarise-tiles": (1e-5 * tiles * folds, 0),
        "describe-clusters": (0.02 * patients + 30 * bool(parameters.umap_tiles), 0),
        "evaluate": (0.002 * patients * len(study.given.arms) * len(study.endpoints) * folds, 0),
        "report": (15, 1e7),
    }
    pretrained = min(learned, parameters.pretrain_tiles)
    each = {
        "atlas": (5.7e-4 * clustered, 0),
        "permutation-test": (
            _SECONDS_A_PATIENT * patients * (folds - 1) * parameters.permutations,
            0,
        ),
        "train-mil": (2e-5 * attended * parameters.mil_epochs / speed, 0),
        "learn-regions": (0.1 * parameters.region_steps * len(parameters.sizes), 0),
        "pretrain": (0.24 * pretrained * parameters.pretrain_epochs / speed, 1.5e5 * pretrained),
    }
    yield Work("plan", 2, 2 * _SECONDS_TO_START, 0)
    for name, stage in stages().items():
        if tasks := 0 if is_given(study, stage) else len(jobs_of(study, name)):
            seconds, stored = whole.get(name) or (tasks * it for it in each.get(name, (0, 0)))
            yield Work(name, tasks, seconds + _SECONDS_TO_START * tasks, stored)


_SECONDS_TO_START = 2
_SECONDS_A_PATIENT = 5e-5
"""In one regression, with the search for its penalty."""


def _tiles_a_second(study: Study) -> float:
    """From ResNet-18's 25 and DINOv2-small's 6, by how a network's cost grows with its width."""
    rate = 6.0
    if (row := ENCODERS.get(study.parameters.encoder)) and row.width:
        width = row.width / (2 if row.pooling == "cls+mean" else 1)
        is_vit = row.pooling.startswith("cls")
        rate = 6 * (384 / width) ** 2.5 if is_vit else 25 * min(1, 512 / width)
    on_gpu = study.parameters.device == "cuda"
    return min(rate * _ONE_GPU_IN_CORES, _TILES_READ_A_SECOND) if on_gpu else rate
