"""Embed the tiles that --max_tiles skipped, on a batch's slides that are in the report's viewer.

Only their maps use these, so no score depends on which slides are shown.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import numpy as np

from histoprog.formats.embeddings import Embeddings
from histoprog.formats.files import make_folders
from histoprog.formats.masks import ChosenTiles, SlideStatus, Tiles
from histoprog.pipeline.stage import From, Slides, Source, Stage, Tasks, staged
from histoprog.pipeline.stages.embed import Chosen, EmbedJob, Weights, embedder_for, job_for
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


def plan(study: "Study") -> Tasks:
    for batch in study.slide_batches if study.has_atlas and study.parameters.tile_cap else ():
        if shown := [source for source in batch.sources if source.key in study.shown]:
            yield batch.id, job_for(study, shown)


def run(
    job: EmbedJob,
    slides: Slides,
    tiles: Annotated[Path, From("tile/tiles")],
    sampled: Annotated[Path, From("embed/features")],
    chosen: Chosen,
    weights: Weights,
    out: Path,
    threads: int = 1,
) -> None:
    def complete(source: Source) -> None:
        key, name = source.key, f"{source.key}.h5"
        grid, first = Tiles.read(tiles / name), Embeddings.read(sampled / name)
        skipped = np.setdiff1d(np.arange(len(grid.coords)), rows[key]).tolist()
        status = SlideStatus(status="ok", mpp=first.header.slide_mpp)
        with TemporaryDirectory(dir=out) as scratch:
            rest = Path(scratch, name)
            embedder.embed(key, staged(slides, source.number), grid, status, rest, skipped)
            if rest.exists():
                _merge([first, Embeddings.read(rest)], out / "whole" / name)

    rows = ChosenTiles.read(chosen).rows if chosen.exists() else {}
    capped = [s for s in job.sources if s.key in rows and (sampled / f"{s.key}.h5").exists()]
    if capped:
        make_folders(out, "whole")
        with embedder_for(job, weights, threads) as embedder:
            in_threads(complete, capped, "Embedding", threads)


def _merge(parts: list[Embeddings], out: Path) -> None:
    coords = np.concatenate([part.coords() for part in parts])
    features = np.concatenate([block for part in parts for block in part.blocks(as_stored=True)])
    order, header = np.lexsort(coords.T), parts[0].header.model_copy(update={"tile_share": 1.0})
    Embeddings.write(out, header, [(features[order], coords[order])])


STAGE = Stage(plan, run, outputs=("whole",), early=True)
