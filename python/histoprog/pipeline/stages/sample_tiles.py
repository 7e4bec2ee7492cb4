"""Take random tiles from a batch's development slides, to train an encoder on."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.embeddings import Stain
from histoprog.formats.files import make_folders
from histoprog.formats.masks import SlideStatus, Tiles
from histoprog.formats.pretraining import quotas
from histoprog.pipeline.stage import From, Job, Slides, Source, Stage, Tasks, staged
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class SampleTilesJob(Job):
    sources: list[Source]
    quotas: dict[str, int]
    """The most tiles that each slide gives, by key. Any other slide is never opened."""
    stain: Stain
    seed: int


def plan(study: "Study") -> Tasks:
    parameters = study.parameters
    if study.has_embeddings and parameters.pretrain:
        wanted = (s for s in study.specimens if study.reviews.decisions.get(s.key) != "exclude")
        shares = quotas(wanted, parameters.pretrain_tiles)
        for batch in study.slide_batches:
            own = {key: shares[key] for key in batch.rows if key in shares}
            job = SampleTilesJob(
                sources=batch.sources, quotas=own, stain=parameters.stain, seed=parameters.seed
            )
            yield batch.id, job


def run(
    job: SampleTilesJob,
    slides: Slides,
    tiles: Annotated[Path, From("tile/tiles")],
    tiled: Annotated[Path, From("tile/statuses")],
    out: Path,
    threads: int = 1,
) -> None:
    from histoprog.encoders.tile_sampling import sample_slide

    def sample(source: Source) -> None:
        path, key = staged(slides, source.number), source.key
        if (status := SlideStatus.read(tiled / f"{key}.json")).usable:
            grid = Tiles.read(tiles / f"{key}.h5")
            sampled = sample_slide(
                path, status.mpp, grid, job.quotas[key], job.stain, job.seed, key
            )
            sampled.write(out / "pixels" / f"{key}.h5")

    make_folders(out, "pixels")
    in_threads(
        sample, [each for each in job.sources if each.key in job.quotas], "Sampling", threads
    )


STAGE = Stage(plan, run, outputs=("pixels",), early=True)
