"""The jobs of the stages that import embeddings, and of those that train an encoder."""

from histoprog.artefacts.encoder import Precision, Stain
from histoprog.artefacts.jobs import Job, SourcesJob
from histoprog.artefacts.pretraining import PretrainSettings
from histoprog.artefacts.settings import TileSettings


class ImportJob(SourcesJob):
    slide_ids: dict[str, str] = {}
    """By key. They pick a slide's rows from a file that holds a whole cohort."""
    tile_um: float = TileSettings().tile_um
    """The step of a grid that a file gives only as columns and rows."""
    features: dict[str, int] = {}
    """Where the source is the slide itself: by key, the number under which its file is staged."""


class HarvestJob(SourcesJob):
    quotas: dict[str, int]
    """The most tiles that each slide gives, by key. Any other slide is never opened."""
    stain: Stain
    seed: int


class PretrainJob(Job):
    settings: PretrainSettings
    precision: Precision
    device: str
