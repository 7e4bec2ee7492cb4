from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import fail

FINEST_MPP, COARSEST_MPP = 0.1, 2


def segment(
    image: Annotated[Path, typer.Argument(help="An H&E field: PNG, JPEG or TIFF")],
    mpp: Annotated[float, typer.Option(help="The image's µm/px, best from 0.25 to 0.5")],
    out: Annotated[Path, typer.Option(help="The 16-bit mask to write: PNG or TIFF")],
) -> None:
    """Find the nuclei in an image, and write a mask in which they count from 1."""
    from histoprog.nuclei.images import ImageError, check_mask_name, read_field, write_mask
    from histoprog.nuclei.segmentation import segment_nuclei

    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        fail(
            f"--mpp is {mpp:g}, but nuclei can be found only from {FINEST_MPP} to {COARSEST_MPP} "
            "µm/px. A 40× scan is about 0.25, and a 20× scan 0.5."
        )
    if out.resolve() == image.resolve():
        fail(f"The mask would overwrite {image}. Give --out another name.")
    try:
        check_mask_name(out)
        mask = segment_nuclei(read_field(image, mpp), mpp)
        write_mask(out, mask)
    except ImageError as error:
        fail(error)
    typer.echo(f"{mask.max():,} nuclei in {out}")
