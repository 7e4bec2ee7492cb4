from pathlib import Path

from histoprog.cli.options import JobText, Masks, Out, progress


def tile(job: JobText, masks: Masks, out: Out = Path()) -> None:
    """Lay the tile grid on a batch's masks, into tiles/, statuses/ and overlays/."""
    from histoprog.artefacts.jobs import TileJob
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.pictures import read_picture, write_picture
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tiles import Tiles, TilesHeader
    from histoprog.slides.grid import lay_grid
    from histoprog.slides.overlay import draw_overlay

    settings = TileJob.model_validate_json(job.read()).settings
    for folder in ("tiles", "overlays"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for path in progress(sorted(masks.glob("*.json")), "Tiling"):
        status, grid = SlideStatus.read(path), None
        if path.with_suffix(".h5").exists():
            mask = Mask.read(path.with_suffix(".h5"))
            if status.status == "ok":
                grid = lay_grid(mask, settings.tile_um, settings.min_tile_tissue)
                header = TilesHeader(qc=mask.header.settings, tiling=settings, side=grid.side)
                Tiles(header, grid.coords).write(out / "tiles" / f"{path.stem}.h5")
                counts = {"tiles": len(grid.coords), "dropped_tiles": grid.dropped}
                status = status.model_copy(update=counts)
            overlay = draw_overlay(read_picture(path.with_suffix(".jpg")), mask, grid)
            write_picture(out / "overlays" / f"{path.stem}.jpg", overlay)
        status.write(out / "statuses" / path.name)
