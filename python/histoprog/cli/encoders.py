"""The commands that list, fetch, convert and train encoders."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from histoprog.cli.options import Threads, fail
from histoprog.progress import in_threads, progress, working

Folder = Annotated[Path, typer.Option(help="The encoder's folder to write, for --weights")]


class Channels(StrEnum):
    BGR = "bgr"
    RGB = "rgb"


def encoders() -> None:
    """List the encoders that --encoder can name, with their licences."""
    from histoprog.encoders.table import ENCODERS

    lines = [("--encoder", "Width", "Tile", "Weights", "Licence")]
    for name, row in ENCODERS.items():
        tile = f"{row.tile_px} px at {row.tile_mpp:g} µm/px"
        licence = row.licence + ("; gated" if row.gated else "")
        lines.append((name, str(row.width), tile, row.hub or "--weights DIR", licence))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())
    typer.echo("\nAlso timm:NAME or transformers:NAME from Hugging Face, or local with --weights.")


def fetch_encoder(
    encoder: Annotated[str, typer.Argument(help="As --encoder takes it")],
    out: Folder,
    source: Annotated[Path | None, typer.Option(help="Your own copy of the hub's files")] = None,
) -> None:
    """Write an encoder's folder, for a machine that has no network or should see no token."""
    from histoprog.encoders.table import recommended_scale
    from histoprog.encoders.weights import WrongWeightsError, copy_weights, fetch_weights

    try:
        recommended_scale(encoder)
    except ValueError as error:
        fail(f"there is no encoder {encoder}: {error}.")
    try:
        return copy_weights(encoder, source, out) if source else fetch_weights(encoder, out)
    except WrongWeightsError as error:
        fail(error)


def encode_slides(
    model: Annotated[Literal["titan", "prism"], typer.Argument(help="titan or prism")],
    features: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="Tiles of conch-v1.5 or of virchow"),
    ],
    out: Annotated[Path, typer.Option(help="Folder that gets a file of the same name for each")],
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run its makers' code from Hugging Face")
    ] = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
) -> None:
    """Turn each slide's tile features into one vector, for the arm vector."""
    from histoprog.devices import choose_device
    from histoprog.encoders.slide_models import SLIDE_MODELS, check_tiles, load_slide_model
    from histoprog.encoders.vectors import write_vector

    row = SLIDE_MODELS[model]
    if not trust_code:
        fail(
            f"{model} runs only as its makers' code, which could do all that you can. Read it at "
            f"https://huggingface.co/{row.hub}/tree/{row.revision}, and then pass --trust-code."
        )
    if len({path.name for path in features}) < len(features):
        fail("two of the files have one name, so one vector would replace the other. Rename one.")
    for path in features:
        if (out / path.name).resolve() == path.resolve():
            fail(f"{path} would be replaced by its vector. Give another folder as --out.")
        check_tiles(row, path)
    encode = load_slide_model(row, choose_device(device))
    for path in progress(features, "Encoding"):
        write_vector(out / path.name, encode(path), model)
    typer.echo(f"Pass --vector_path {out.absolute() / 'SLIDE_ID.h5'}")


def convert_hpl(
    checkpoint: Annotated[Path, typer.Argument(help="Such as BarlowTwins_3.ckt.index")],
    out: Folder,
    channels: Annotated[Channels, typer.Option(help="Order it was trained on")] = Channels.BGR,
) -> None:
    """Convert a TensorFlow checkpoint of HPL's encoder, for --encoder hpl."""
    from histoprog.encoders.hpl import read_checkpoint, write_encoder
    from histoprog.encoders.weights import WrongWeightsError

    try:
        with working("Converting"):
            write_encoder(read_checkpoint(checkpoint), channels.value, out)
    except ModuleNotFoundError as error:
        fail(f"only TensorFlow reads its checkpoints ({error}). Install histoprog[tensorflow].")
    except WrongWeightsError as error:
        fail(error)
    typer.echo(f"Pass --encoder hpl --weights {out}")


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
    stain: Literal["none", "reinhard", "macenko", "reinhard-tile"] = "none",
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    seed: int = 0,
    threads: Threads = 1,
) -> None:
    """Train an encoder on slides by Barlow Twins. Run it again to go on after an interruption."""
    from pydantic import ValidationError

    from histoprog.encoders.tile_sampling import sample_slide
    from histoprog.formats.masks import QcSettings, Tiles, TilesHeader
    from histoprog.formats.pretraining import PretrainSettings, TileSample
    from histoprog.formats.settings import TileSettings
    from histoprog.pipeline.stages.pretrain import PretrainJob, train_on
    from histoprog.slides.qc import inspect_slide
    from histoprog.slides.tiles import lay_grid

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

    def sample(path: Path) -> TileSample:
        found = inspect_slide(path, mpp, qc)
        if found.mask is None or found.status.status != "ok":
            typer.echo(f"Left out {path}: {found.status.reason}", err=True)
            return TileSample(tiling, [])
        grid = lay_grid(found.mask, tiling.tile_um, tiling.min_tile_tissue)
        laid = Tiles(TilesHeader.on(found.mask.header, tiling, grid.side), grid.coords)
        return sample_slide(path, mpp, laid, quota, stain, seed, path.name)

    samples = in_threads(sample, sorted(slides), "Sampling", threads)
    task = PretrainJob(settings=settings, precision=precision, device=device)
    train_on(samples, task, out, threads)
    typer.echo(
        f"Pass --encoder local --weights {out / 'weights'} --tile_mpp {tiling.tile_mpp:g} "
        f"--tile_px {tiling.tile_px} --stain {stain}"
    )
