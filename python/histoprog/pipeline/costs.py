"""The time, disk and memory that each stage takes, by the size of the study.

The rates are those of docs/performance.md, on one core.
"""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from histoprog.encoders.converted import CONVERTED
from histoprog.encoders.table import ENCODERS
from histoprog.formats.files import Record
from histoprog.pipeline.study import Study

USUAL_CM2 = 2.0
"""The tissue of a slide that cannot be looked at."""
SECONDS_TO_START = 1.5
_GB = 2**30
_GMACS_A_SECOND, _USUAL_GMACS = 40, 60
_CONVERTED_GMACS_A_SECOND = 265
_ONE_GPU_IN_CORES, _TILES_READ_A_SECOND = 5000, 1500
_TRAINING_ON_A_GPU = 20
"""Times as fast as on a core. Embedding gains far more, since its batches are large."""
_LARGE_GMACS = 30
"""Above this, an encoder gets 8 GB, in which the largest can run on 8 threads."""


@dataclass(frozen=True)
class Bulk:
    slides: int
    cm2: float
    """Of those slides' tissue."""
    embedded: float
    imported: float
    """Tiles."""
    width: int
    largest_patient: int = 0
    """In tiles, once that is known."""
    unread: list[str] = field(default_factory=list)
    """Why some of the files that were sampled could not be."""


def known_bulk(study: Study) -> Bulk:
    """Without opening a file. Until QC has counted the tiles, each slide is taken to be usual."""
    slides = sum(len(batch.specimens) for batch in study.slide_batches)
    if not (summary := study.qc_summary):
        return Bulk(slides, slides * USUAL_CM2, slides * tiles_embedded(study, USUAL_CM2), 0, 0)
    tiles = Counter[str]()
    for specimen in study.specimens:
        tiles[specimen.patient_id] += summary.statuses[specimen.key].tiles
    width = summary.origin.width if summary.origin else 0
    return Bulk(slides, slides * USUAL_CM2, 0, tiles.total(), width, max(tiles.values()))


def tiles_embedded(study: Study, cm2: float) -> float:
    """Of a slide with this much tissue."""
    return min(_tiles_in(study, cm2), study.parameters.tile_cap or inf) * study.has_embeddings


def _tiles_in(study: Study, cm2: float) -> float:
    return cm2 * 1e8 / study.parameters.tile_um**2


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    """Of all the stage's tasks: of one core, or of one GPU where they use one."""
    stored: float = 0
    """Bytes."""
    memory: float | None = None
    """The bytes that one task asks for, where they follow from the study."""


def cost_of(study: Study, bulk: Bulk, stage: str, tasks: int) -> Cost:
    parameters, tiles, width = study.parameters, bulk.embedded + bulk.imported, bulk.width
    slides, folds, endpoints = len(study.specimens), len(study.folds), len(study.endpoints)
    patients = len({specimen.patient_id for specimen in study.development})
    learned = tiles * len(study.development) / max(1, slides)
    sampled = min(tiles, slides * parameters.atlas_tiles_per_patient)
    clustered = min(learned, parameters.atlas_tiles, patients * parameters.atlas_tiles_per_patient)
    attended = min(learned, len(study.development) * parameters.mil_tiles) * endpoints
    pretrained = min(learned, parameters.pretrain_tiles)
    scores = slides * len(study.given.arms) * endpoints * folds
    speed = _TRAINING_ON_A_GPU if parameters.device == "cuda" else 1
    graph = 60 * parameters.atlas_k + (12_500 if parameters.neighbours == "exact" else 2500)
    fitting = _GB + 8 * slides * (width + 100) * (2 * folds + 10)
    bags = 4 * _GB + 12 * tiles + 64 * parameters.mil_width * bulk.largest_patient
    fit = 7e-6 * (patients + 300) * (1 + width / 500)
    steps = parameters.region_steps * len(parameters.sizes)
    nuclear_bytes = 6e6 if parameters.nuclear_features == "paper" else 6e5
    cm2 = bulk.cm2 / max(1, bulk.slides)
    skipped = len(study.shown) * (_tiles_in(study, cm2) - tiles_embedded(study, cm2))

    def embedding(count: float) -> Cost:
        memory = 8 * _GB if _gmacs(study) > _LARGE_GMACS else None
        return Cost(count / _tiles_a_second(study), 2 * count * width, memory)

    costs = {
        "qc": Cost(bulk.slides + 1.3 * bulk.cm2, 2e6 * bulk.cm2),
        "embed": embedding(bulk.embedded),
        "embed-shown": embedding(skipped),
        "import-features": Cost(0.004 * slides + 3e-9 * bulk.imported * width, 36 * bulk.imported),
        "sample-embeddings": Cost(0.002 * slides + 2e-5 * sampled, 2 * sampled * width),
        "embed-texture": Cost(14 * bulk.cm2, 6.5e6 * bulk.cm2),
        "measure-nuclei": Cost(31 * bulk.cm2, nuclear_bytes * bulk.cm2),
        "pretrain": Cost(
            0.24 * pretrained * parameters.pretrain_epochs / speed, 1.5e5 * pretrained
        ),
        "atlas": Cost(
            tasks * clustered * (2.5e-4 + 1e-7 * width),
            0,
            _GB + clustered * (5 * width + graph) + 48 * width**2,
        ),
        "learn-regions": Cost(tasks * (0.1 * steps if parameters.region_model == "paper" else 3)),
        "summarise-tiles": Cost(2.1e-9 * tiles * (width + 200) * folds, 0, 2 * _GB),
        "regression": Cost(fit * len(study.given.arms) * endpoints * tasks, 0, fitting),
        "permutation-test": Cost(fit * (folds - 1) * parameters.permutations * tasks, 0, fitting),
        "train-mil": Cost(
            tasks * width * (6e-9 * attended * parameters.mil_epochs + 3e-9 * learned) / speed,
            0,
            bags,
        ),
        "score-mil": Cost(6e-9 * tiles * width * len(study.given.attention_arms) / speed, 0, bags),
        "evaluate": Cost(2e-4 * scores, 0, 1.5 * _GB + 12 * slides**2 + 3000 * scores),
        "describe-clusters": Cost(0.01 * patients + 8 * bool(parameters.umap_tiles)),
        "report": Cost(5, 1e7),
    }
    return costs.get(stage, Cost())


def _gmacs(study: Study) -> float:
    row = ENCODERS.get(study.parameters.encoder)
    return (row and row.gmacs) or _USUAL_GMACS


def _tiles_a_second(study: Study) -> float:
    parameters, gmacs = study.parameters, _gmacs(study)
    if parameters.device == "cuda":
        return min(_GMACS_A_SECOND / gmacs * _ONE_GPU_IN_CORES, _TILES_READ_A_SECOND)
    converted = parameters.encoder in CONVERTED and parameters.precision == "auto"
    return (_CONVERTED_GMACS_A_SECOND if converted else _GMACS_A_SECOND) / gmacs


class Need(Record):
    """Of one task of a stage. conf/resources.config turns it into a request."""

    seconds: int
    megabytes: int | None


def needs_of(study: Study, tasks: dict[str, int]) -> dict[str, Need]:
    """Other stages stream their input, or have never been measured, and keep a fixed request."""
    bulk = known_bulk(study)
    costs = {stage: cost_of(study, bulk, stage, count) for stage, count in tasks.items()}
    return {
        stage: Need(
            seconds=round(cost.seconds / tasks[stage]),
            megabytes=round(cost.memory / 2**20) if cost.memory else None,
        )
        for stage, cost in costs.items()
        if cost.memory or stage in ("embed", "embed-shown")
    }
