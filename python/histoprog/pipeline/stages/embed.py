"""Embed the tiles of a batch of slides."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.files import make_folders
from histoprog.formats.masks import ChosenTiles, SlideStatus, Tiles
from histoprog.formats.pictures import write_crops
from histoprog.pipeline.stage import From, Job, Slides, Source, Stage, Tasks, staged
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.encoders.embedding import Embedder
    from histoprog.pipeline.study import Study

Chosen = Annotated[Path, From("choose-tiles/chosen.json")]
Weights = Annotated[Path, From("fetch-weights/weights|pretrain/weights")]


class EmbedJob(Job):
    sources: list[Source]
    settings: EncoderSettings
    device: str
    row: EncoderRow | None = None
    """Of the table of encoders, so that editing it reruns the task."""


def plan(study: "Study") -> Tasks:
    for batch in study.slide_batches if study.has_embeddings else ():
        yield batch.id, job_for(study, batch.sources)


def job_for(study: "Study", sources: list[Source]) -> EmbedJob:
    settings, device = study.parameters.only(EncoderSettings), study.parameters.device
    row = ENCODERS.get(settings.encoder)
    return EmbedJob(sources=sources, settings=settings, device=device, row=row)


def embedder_for(job: EmbedJob, weights: Path, threads: int) -> "closing[Embedder]":
    from histoprog.devices import choose_device
    from histoprog.encoders.embedding import Embedder
    from histoprog.encoders.encoder import Encoder

    encoder = Encoder(job.settings, weights, choose_device(job.device), threads)
    return closing(Embedder(encoder, threads))


def run(
    job: EmbedJob,
    slides: Slides,
    tiles: Annotated[Path, From("tile/tiles")],
    tiled: Annotated[Path, From("tile/statuses")],
    chosen: Chosen,
    weights: Weights,
    out: Path,
    threads: int = 1,
) -> None:
    def embed_slide(source: Source) -> None:
        path, key = staged(slides, source.number), source.key
        status = SlideStatus.read(tiled / f"{key}.json")
        if status.tiles:
            grid, features = Tiles.read(tiles / f"{key}.h5"), out / "features" / f"{key}.h5"
            status, crops = embedder.embed(key, path, grid, status, features, rows.get(key))
            write_crops(out / "crops" / f"{key}.h5", crops)
        status.write(out / "statuses" / f"{key}.json")

    rows = ChosenTiles.read(chosen).rows if chosen.exists() else {}
    make_folders(out, "features", "crops")
    with embedder_for(job, weights, threads) as embedder:
        in_threads(embed_slide, job.sources, "Embedding", threads)


STAGE = Stage(plan, run, outputs=("features", "statuses", "crops"), early=True)
