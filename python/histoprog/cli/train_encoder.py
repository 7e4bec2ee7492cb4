from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal

import typer

from histoprog.cli.options import Threads, fail, progress
from histoprog.cli.pretrain import SAVE_EVERY, train_on


def train_encoder(
    slides: Annotated[list[Path], typer.Argument(exists=True, help="Never an external cohort's")],
    out: Annotated[Path, typer.Option(help="Gets weights/, the loss curve and checkpoints/")],
    backbone: Annotated[str, typer.Option(help="hpl, or timm:ARCHITECTURE")] = "hpl",
    tiles: Annotated[int | None, typer.Option(help="As --pretrain_tiles")] = None,
    epochs: Annotated[int | None, typer.Option(help="As --pretrain_epochs")] = None,
    batch: Annotated[int | None, typer.Option(help="As --pretrain_batch")] = None,
    rate: Annotated[float | None, typer.Option(help="As --pretrain_rate")] = None,
    tile_mpp: Annotated[float | None, typer.Option(help="Scale of a tile, in µm/px")] = None,
    tile_px: Annotated[int | None, typer.Option(help="Side of a tile, in pixels")] = None,
    mpp: Annotated[float | None, typer.Option(min=0.05, help="Overrides the slides' µm/px")] = None,
    stain: Literal["none", "reinhard", "macenko"] = "none",
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seed: int = 0,
    threads: Threads = 1,
) -> None:
    """Train an encoder on slides by Barlow Twins. Run it again to go on after an interruption."""
    from pydantic import ValidationError

    from histoprog.artefacts.encoder_jobs import PretrainJob
    from histoprog.artefacts.mask import QcSettings
    from histoprog.artefacts.pretraining import Harvest, PretrainSettings
    from histoprog.artefacts.settings import TileSettings
    from histoprog.artefacts.tiles import Tiles, TilesHeader
    from histoprog.pretraining.harvest import harvest_slide
    from histoprog.seeding import generator
    from histoprog.slides.grid import lay_grid
    from histoprog.slides.qc import inspect_slide

    amounts = {"tiles": tiles, "epochs": epochs, "batch": batch, "rate": rate}
    given = {f"pretrain_{name}": value for name, value in amounts.items() if value is not None}
    scale = {k: v for k, v in {"tile_mpp": tile_mpp, "tile_px": tile_px}.items() if v is not None}
    try:
        settings = PretrainSettings.model_validate({"pretrain": backbone, "seed": seed, **given})
        qc, tiling = QcSettings(), TileSettings.model_validate(scale)
    except ValidationError as error:
        mistake = error.errors()[0]
        name = str(mistake["loc"][0]).removeprefix("pretrain").strip("_") or "backbone"
        fail(f"--{name.replace('_', '-')} is {mistake['input']}: {mistake['msg']}.")
    quota = max(1, settings.pretrain_tiles // len(slides))

    def sample(path: Path) -> Harvest:
        found = inspect_slide(path, mpp, qc)
        if found.mask is None or found.status.status != "ok":
            typer.echo(f"Left out {path}: {found.status.reason}", err=True)
            return Harvest(tiling, [])
        grid = lay_grid(found.mask, tiling.tile_um, tiling.min_tile_tissue)
        laid = Tiles(TilesHeader(qc=qc, tiling=tiling, side=grid.side), grid.coords)
        return harvest_slide(path, mpp, laid, quota, stain, generator(seed, "harvest", path.name))

    with ThreadPoolExecutor(threads) as pool:
        harvests = list(progress(pool.map(sample, sorted(slides)), "Sampling", len(slides)))
    task = PretrainJob(settings=settings, precision=precision, device=device)
    train_on(harvests, task, out / "checkpoints", out, threads, SAVE_EVERY)
    typer.echo(
        f"Pass --encoder local --weights {out / 'weights'} --tile_mpp {tiling.tile_mpp:g} "
        f"--tile_px {tiling.tile_px} --stain {stain}"
    )
