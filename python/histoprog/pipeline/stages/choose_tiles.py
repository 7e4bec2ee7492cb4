"""Choose the tiles to embed of a batch's slides that have more than --max_tiles.

It writes nothing if none has, so that such a batch is not embedded again when the cap changes.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.masks import ChosenTiles, Tiles
from histoprog.pipeline.stage import From, Job, Stage, Tasks
from histoprog.slides.spreading import spread

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class ChooseTilesJob(Job):
    most: int


def plan(study: "Study") -> Tasks:
    if study.has_embeddings and (most := study.parameters.tile_cap):
        yield from ((batch.id, ChooseTilesJob(most=most)) for batch in study.slide_batches)


def run(job: ChooseTilesJob, tiles: Annotated[Path, From("tile/tiles")], out: Path) -> None:
    grids = {path.stem: Tiles.read(path) for path in sorted(tiles.glob("*.h5"))}
    rows = {
        key: spread(grid.coords, grid.header.side, job.most).tolist()
        for key, grid in grids.items()
        if len(grid.coords) > job.most
    }
    if rows:
        ChosenTiles(rows=rows).write(out / "chosen.json")


STAGE = Stage(plan, run, outputs=("chosen.json",), early=True)
