from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, Sources, Threads, progress, staged


def harvest(
    job: JobText,
    slides: Sources,
    tiles: Annotated[Path, typer.Option(help="The batch's tiles/ from `tile`")],
    statuses: Annotated[Path, typer.Option(help="The batch's statuses/ from `tile`")],
    out: Out = Path("harvest"),
    threads: Threads = 1,
) -> None:
    """Sample the tiles of a batch's development slides, for `pretrain`."""
    from histoprog.artefacts.encoder_jobs import HarvestJob
    from histoprog.artefacts.jobs import Source
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tiles import Tiles
    from histoprog.pretraining.harvest import harvest_slide
    from histoprog.seeding import generator

    task = HarvestJob.model_validate_json(job.read())
    out.mkdir(parents=True, exist_ok=True)

    def sample(source: Source) -> None:
        path, key = staged(slides, source.number), source.key
        if (status := SlideStatus.read(statuses / f"{key}.json")).usable:
            grid, rng = Tiles.read(tiles / f"{key}.h5"), generator(task.seed, "harvest", key)
            sampled = harvest_slide(path, status.mpp, grid, task.quotas[key], task.stain, rng)
            sampled.write(out / f"{key}.h5")

    wanted = [source for source in task.sources if source.key in task.quotas]
    with ThreadPoolExecutor(threads) as pool:
        list(progress(pool.map(sample, wanted), "Sampling", len(wanted)))
