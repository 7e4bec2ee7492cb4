from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import (
    JobText,
    Out,
    Sources,
    Threads,
    device_or_fail,
    fail,
    progress,
    staged,
)


def embed(
    job: JobText,
    slides: Sources,
    tiles: Annotated[Path, typer.Option(help="The batch's tiles/ from `tile`")],
    statuses: Annotated[Path, typer.Option(help="The batch's statuses/ from `tile`")],
    weights: Annotated[Path, typer.Option(help="The output of `weights`")],
    out: Out = Path(),
    threads: Threads = 1,
) -> None:
    """Embed a batch's tiles, into features/, crops/ and statuses/."""
    from histoprog.artefacts.crops import write_crops
    from histoprog.artefacts.jobs import EmbedJob, Source
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tiles import Tiles
    from histoprog.encoders.embedding import Embedder
    from histoprog.encoders.folder import WrongWeightsError
    from histoprog.encoders.network import Encoder

    task = EmbedJob.model_validate_json(job.read())
    try:
        embedder = Embedder(Encoder(task.settings, weights, device_or_fail(task.device)), threads)
    except WrongWeightsError as error:
        fail(error)
    for folder in ("features", "crops"):
        (out / folder).mkdir(parents=True, exist_ok=True)

    def embed_slide(source: Source) -> None:
        number, key = source.number, source.key
        status = SlideStatus.read(statuses / f"{key}.json")
        if status.tiles:
            grid, features = Tiles.read(tiles / f"{key}.h5"), out / "features" / f"{key}.h5"
            status, crops = embedder.embed(key, staged(slides, number), grid, status, features)
            write_crops(out / "crops" / f"{key}.h5", crops)
        status.write(out / "statuses" / f"{key}.json")

    with closing(embedder), ThreadPoolExecutor(threads) as readers:
        done = readers.map(embed_slide, task.sources)
        list(progress(done, "Embedding", len(task.sources)))
