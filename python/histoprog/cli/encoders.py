from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import fail, working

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
    from histoprog.encoders.folder import WrongWeightsError
    from histoprog.encoders.table import recommended_scale
    from histoprog.encoders.weights import copy_weights, fetch_weights

    try:
        recommended_scale(encoder)
    except ValueError as error:
        fail(f"there is no encoder {encoder}: {error}.")
    try:
        return copy_weights(encoder, source, out) if source else fetch_weights(encoder, out)
    except WrongWeightsError as error:
        fail(error)


def convert_hpl(
    checkpoint: Annotated[Path, typer.Argument(help="Such as BarlowTwins_3.ckt.index")],
    out: Folder,
    channels: Annotated[Channels, typer.Option(help="Order it was trained on")] = Channels.BGR,
) -> None:
    """Convert a TensorFlow checkpoint of HPL's encoder, for --encoder hpl."""
    from histoprog.encoders.folder import WrongWeightsError
    from histoprog.encoders.hpl_checkpoint import read_checkpoint, write_encoder

    try:
        with working("Converting"):
            write_encoder(read_checkpoint(checkpoint), channels.value, out)
    except ModuleNotFoundError as error:
        fail(f"only TensorFlow reads its checkpoints ({error}). Install histoprog[tensorflow].")
    except WrongWeightsError as error:
        fail(error)
    typer.echo(f"Pass --encoder hpl --weights {out}")
