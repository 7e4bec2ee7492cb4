from pathlib import Path

from histoprog.cli.options import JobText, Masks, Out, progress


def tile(job: JobText, masks: Masks, out: Out = Path()) -> None:
    """Lay the tile grid on a batch's masks, into tiles/, statuses/ and overlays/."""
    from histoprog.artefacts.crops import read_crops
    from histoprog.artefacts.jobs import TileJob
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.pictures import read_picture, write_picture
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tiles import Tiles, TilesHeader
    from histoprog.slides.grid import lay_grid
    from histoprog.slides.overlay import add_examples, draw_overlay

    settings = TileJob.model_validate_json(job.read()).settings
    for folder in ("tiles", "overlays"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for path in progress(sorted(masks.glob("*.json")), "Tiling"):
        status, grid = SlideStatus.read(path), None
        if path.with_suffix(".h5").exists():
            mask = Mask.read(path.with_suffix(".h5"))
            if settings and status.could_be_kept:
                grid = used = lay_grid(mask, settings.tile_um, settings.min_tile_tissue)
                if status.status == "excluded" and not len(grid.coords):
                    # A reviewer who keeps a slide without one clean tile disagrees with the mask.
                    used = lay_grid(mask.forgiven(), settings.tile_um, settings.min_tile_tissue)
                header = TilesHeader(
                    qc=mask.header.settings, tiling=settings, side=used.side, core=mask.header.core
                )
                Tiles(header, used.coords).write(out / "tiles" / f"{path.stem}.h5")
                counts = {"tiles": len(used.coords), "dropped_tiles": grid.dropped}
                status = status.model_copy(update=counts)
            overlay = draw_overlay(read_picture(path.with_suffix(".jpg")), mask, grid)
            overlay = add_examples(overlay, read_crops(path.with_suffix(".examples")))
            write_picture(out / "overlays" / f"{path.stem}.jpg", overlay)
        status.write(out / "statuses" / path.name)
