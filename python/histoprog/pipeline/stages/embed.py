"""Embed the tiles of a batch of slides."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.files import make_folders
from histoprog.formats.masks import SlideStatus, Tiles
from histoprog.formats.pictures import write_crops
from histoprog.pipeline.stage import From, Job, Slides, Source, Stage, Tasks, staged
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class EmbedJob(Job):
    sources: list[Source]
    settings: EncoderSettings
    device: str
    row: EncoderRow | None = None
    """Of the table of encoders, so that editing it reruns the task."""


def plan(study: "Study") -> Tasks:
    settings, device = study.parameters.only(EncoderSettings), study.parameters.device
    row = ENCODERS.get(settings.encoder)
    for batch in study.slide_batches if study.has_embeddings else ():
        yield batch.id, EmbedJob(sources=batch.sources, settings=settings, device=device, row=row)


def run(
    job: EmbedJob,
    slides: Slides,
    tiles: Annotated[Path, From("tile/tiles")],
    tiled: Annotated[Path, From("tile/statuses")],
    weights: Annotated[Path, From("fetch-weights/weights|pretrain/weights")],
    out: Path,
    threads: int = 1,
) -> None:
    from histoprog.devices import choose_device
    from histoprog.encoders.embedding import Embedder
    from histoprog.encoders.encoder import Encoder

    def embed_slide(source: Source) -> None:
        number, key = source.number, source.key
        status = SlideStatus.read(tiled / f"{key}.json")
        if status.tiles:
            grid, features = Tiles.read(tiles / f"{key}.h5"), out / "features" / f"{key}.h5"
            status, crops = embedder.embed(key, staged(slides, number), grid, status, features)
            write_crops(out / "crops" / f"{key}.h5", crops)
        status.write(out / "statuses" / f"{key}.json")

    encoder = Encoder(job.settings, weights, choose_device(job.device), threads)
    make_folders(out, "features", "crops")
    with closing(Embedder(encoder, threads)) as embedder:
        in_threads(embed_slide, job.sources, "Embedding", threads)


STAGE = Stage(plan, run, outputs=("features", "statuses", "crops"), early=True)
