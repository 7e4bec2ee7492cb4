"""Describe the texture of a batch of slides in small tiles, which regions are learned from."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.encoders.table import ENCODERS, EncoderRow
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask, SlideStatus, Tiles, TilesHeader
from histoprog.formats.regions import TEXTURE_ENCODER
from histoprog.formats.settings import TileSettings
from histoprog.pipeline.stage import From, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.pipeline.stages.embed import EmbedJob, embedder_for
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class EmbedTextureJob(EmbedJob):
    row: EncoderRow


def plan(study: "Study") -> Tasks:
    settings = EncoderSettings(encoder=TEXTURE_ENCODER, precision=study.parameters.precision)
    device, row = study.parameters.device, ENCODERS[TEXTURE_ENCODER]
    for batch in study.slide_batches if study.has_texture else ():
        job = EmbedTextureJob(sources=batch.sources, settings=settings, device=device, row=row)
        yield batch.id, job


def run(
    job: EmbedTextureJob,
    slides: Slides,
    masks: Masks,
    weights: Annotated[Path, From("fetch-texture-weights/weights")],
    out: Path,
    threads: int = 1,
) -> None:
    from histoprog.slides.tiles import lay_grid

    tiling = TileSettings(tile_mpp=job.row.tile_mpp, tile_px=job.row.tile_px)

    def embed_slide(source: Source) -> None:
        key, name = source.key, f"{source.key}.h5"
        if not (status := SlideStatus.read(masks / f"{key}.json")).could_be_kept:
            return
        mask = Mask.read(masks / name)
        grid = lay_grid(mask, tiling.tile_um, tiling.min_tile_tissue)
        header = TilesHeader.on(mask.header, tiling, grid.side)
        if len(grid.coords):
            tiles, path = Tiles(header, grid.coords), staged(slides, source.number)
            embedder.embed(key, path, tiles, status, out / "texture" / name)

    make_folders(out, "texture")
    with embedder_for(job, weights, threads) as embedder:
        in_threads(embed_slide, job.sources, "Describing texture", threads)


STAGE = Stage(plan, run, outputs=("texture",), early=True)
