from functools import partial
from pathlib import Path

import typer

from histoprog.cli.options import JobText, Out, Samples, Threads, device_or_fail, working


def atlas(
    job: JobText, samples: Samples, out: Out = Path("atlas.h5"), threads: Threads = 1
) -> None:
    """Cluster the tiles of one fold's training patients, and freeze the centroids."""
    from histoprog.artefacts.jobs import AtlasJob
    from histoprog.artefacts.samples import read_samples
    from histoprog.atlas.discovery import discover
    from histoprog.atlas.sampling import draw_tiles

    task, offered = AtlasJob.model_validate_json(job.read()), read_samples(samples)
    search = None
    if task.device != "cpu" and device_or_fail(task.device) == "cuda":
        from histoprog.atlas.device_search import exact_on

        search = partial(exact_on, "cuda")
    own = [offered[s.key] for s in task.admitted if s.key in offered]
    tiles = draw_tiles(offered, task.admitted, task.settings.atlas_tiles, task.settings)
    with working("Clustering"):
        found = discover(
            tiles,
            own[0].origin,
            task.fold,
            task.settings,
            threads,
            [s.fingerprint for s in own],
            search,
        )
    found.write(out)
    typer.echo(f"{len(found.centroids)} clusters in {len(tiles)} tiles, at k = {found.header.k}")
