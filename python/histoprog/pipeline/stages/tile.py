"""Lay the grid of tiles on a batch's masks, and draw it."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask, SlideStatus, Tiles, TilesHeader
from histoprog.formats.pictures import read_crops, read_picture, write_picture
from histoprog.formats.settings import NUCLEI_TILING, TileSettings
from histoprog.pipeline.stage import Job, Masks, Stage, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class TileJob(Job):
    settings: TileSettings | None
    """None where the tiles are another tool's, so that only the mask is drawn."""


def plan(study: "Study") -> Tasks:
    grids = {arm.grid for arm in study.given.arms.values()} - {None}
    # QC counts and outlines the tiles that the study's arms use.
    only_nuclei = grids == {"nuclei"} and not study.has_embeddings
    tiling = NUCLEI_TILING if only_nuclei else study.parameters.only(TileSettings)
    for batch in study.batches:
        if batch.has_slides:
            yield batch.id, TileJob(settings=tiling if batch.holds == "slide" else None)


def run(job: TileJob, masks: Masks, out: Path) -> None:
    from histoprog.slides.pictures import add_examples, draw_overlay
    from histoprog.slides.tiles import lay_grid

    settings = job.settings
    make_folders(out, "tiles", "overlays")
    for path in progress(sorted(masks.glob("*.json")), "Tiling"):
        status, grid = SlideStatus.read(path), None
        if path.with_suffix(".h5").exists():
            mask = Mask.read(path.with_suffix(".h5"))
            if settings and status.could_be_kept:
                grid = used = lay_grid(mask, settings.tile_um, settings.min_tile_tissue)
                if status.status == "excluded" and not len(grid.coords):
                    # A reviewer who keeps a slide without one clean tile disagrees with the mask.
                    used = lay_grid(mask.forgiven(), settings.tile_um, settings.min_tile_tissue)
                header = TilesHeader.on(mask.header, settings, used.side)
                Tiles(header, used.coords).write(out / "tiles" / f"{path.stem}.h5")
                counts = {"tiles": len(used.coords), "dropped_tiles": grid.dropped}
                status = status.model_copy(update=counts)
            overlay = draw_overlay(read_picture(path.with_suffix(".jpg")), mask, grid)
            overlay = add_examples(overlay, read_crops(path.with_suffix(".examples")))
            write_picture(out / "overlays" / f"{path.stem}.jpg", overlay)
        status.write(out / "statuses" / path.name)


STAGE = Stage(plan, run, outputs=("tiles", "statuses", "overlays"), early=True)
