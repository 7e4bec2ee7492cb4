from pathlib import Path
from typing import Annotated

import typer

from histoprog.artefacts.tma import Orientation
from histoprog.cli.options import fail

# The library's messages name the samplesheet's columns.
_AS_OPTIONS = {
    'in the samplesheet\'s "mpp" column': "as --mpp",
    '"core_um"': "--core-um",
    '"tma_orientation"': "--orientation",
    '"tma_cores"': 'the samplesheet\'s "tma_cores"',
}


def dearray(
    image: Annotated[Path, typer.Argument(help="A scan of a whole array", exists=True)],
    out: Annotated[Path, typer.Option(help="The table to write")] = Path("cores.csv"),
    mpp: Annotated[float | None, typer.Option(help="µm/px, if not the file's", min=0.01)] = None,
    core_um: Annotated[
        float | None, typer.Option(help="A core's diameter in µm; measured if not given")
    ] = None,
    map_file: Annotated[Path | None, typer.Option("--map", help="A map of patients")] = None,
    orientation: Annotated[
        Orientation | None, typer.Option(help="What brings the map onto the scan, clockwise")
    ] = None,
    controls: Annotated[str, typer.Option(help="The map's own names for controls: a,b")] = "",
) -> None:
    """Find the cores of a tissue microarray. A labelled overlay is written beside the table."""
    from histoprog.artefacts.pictures import write_picture
    from histoprog.slides.reader import UnreadableSlideError, UnsuitableSlideError, open_slide
    from histoprog.tma.core_map import core_name
    from histoprog.tma.core_table import write_cores
    from histoprog.tma.dearraying import Dearrayed, as_found, find_lattices, with_map
    from histoprog.tma.errors import ArrayError
    from histoprog.tma.map_reading import read_map
    from histoprog.tma.overlay import draw_array
    from histoprog.tma.view import View

    overlay = out.parent / f"{out.stem}.overlay.jpg"
    if out.is_dir():
        fail(f"{out} is a folder. Give --out a file's name, such as {out / 'cores.csv'}.")
    for given in filter(None, (image, map_file)):
        if given.resolve() in (out.resolve(), overlay.resolve()):
            fail(f"The results would overwrite {given}. Give --out another name.")
    try:
        core_map = read_map(map_file, str(map_file), controls.split(",")) if map_file else None
        with open_slide(image, mpp) as slide:
            view = View.of(slide)
        lattices = find_lattices(view, core_um)
        result, patients = Dearrayed(as_found(lattices[0], view.scale)), None
        if core_map:
            result = with_map(lattices, view.scale, core_map, orientation)
            patients = {core_name(at): text for at, text in core_map.patients.items()}
        write_cores(out, result.cores, None if result.problems else patients)
        write_picture(overlay, draw_array(view, result))
    except (ArrayError, UnreadableSlideError, UnsuitableSlideError) as error:
        fail(_for_options("\n".join(error.args)))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")

    for note in [*(core_map.notes if core_map else []), *result.notes]:
        typer.echo(_for_options(note))
    typer.echo(
        f"{out} has {len(result.cores)} positions, with {sum(c.present for c in result.cores)} "
        f"cores about {2 * lattices[0].radius * view.mpp:.0f} µm across. Check them in {overlay}."
    )
    if result.problems:
        fail(_for_options("\n".join(result.problems)))


def _for_options(message: str) -> str:
    for column, option in _AS_OPTIONS.items():
        message = message.replace(column, option)
    return message
