"""The commands that try one step on one image: arrays, nuclei, sections and cells."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histoprog.cli.options import fail
from histoprog.formats.tma import Orientation
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.formats.arrays import Floats
    from histoprog.spatial.cells import Cells

_TABLES = {".csv", ".tsv", ".txt", ".tab", ".gz", ".xls", ".xlsx"}


def cells(
    source: Annotated[
        Path, typer.Argument(help="A table of cells (.csv, .tsv, .txt), or a section's image")
    ],
    markers: Annotated[
        str | None,
        typer.Option(help="Thresholds on a cell's mean intensity, such as CD8=12,PanCK@Cy5=5"),
    ] = None,
    nuclear: Annotated[
        str | None,
        typer.Option(
            "--nuclear", "--nuclear_channel", help="The nuclei's channel, if not DAPI or Hoechst"
        ),
    ] = None,
    mpp: Annotated[
        float | None, typer.Option(help="The section's µm/px, if its file lacks it or is wrong")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(help="With a table: the section that its cells are on")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The CSV to write, in level-0 pixels")] = None,
) -> None:
    """Read a QuPath or inForm table of cells, or find and phenotype the cells of an image."""
    from histoprog.spatial.cells import CellsError, counts_text, write_cells
    from histoprog.spatial.sections import SectionError

    table = source.suffix.lower() in _TABLES
    if mpp is not None and not 0.01 <= mpp <= 1000:
        fail(f"--mpp is {mpp:g}, which is no scan's µm/px. A 20× scan is about 0.5.")
    if out and out.resolve() in {path.resolve() for path in (source, image) if path}:
        fail(f"The cells would overwrite {out}. Give --out another name.")
    if table and (markers or nuclear):
        fail(f"{source} is a table, with its own phenotypes. Leave out --markers and --nuclear.")
    if image and not table:
        fail(f"--image goes with a table, but {source} is no .csv, .tsv or .txt. Leave it out.")
    try:
        found, means = (
            (_read(source, mpp, image), {}) if table else _detect(source, markers, nuclear, mpp)
        )
    except (CellsError, SectionError) as error:
        fail(error)
    typer.echo(counts_text(found))
    if out and found.on_stage:
        fail(
            f"{source.name} counts from a corner of the scanner's stage, so its cells have no "
            "pixels to write. Give the field's _component_data.tif or the whole scan as --image."
        )
    if out:
        try:
            write_cells(out, found, means)
        except OSError as error:
            fail(f"{out} cannot be written: {error.strerror}. Give --out another name.")


def _read(table: Path, mpp: float | None, image: Path | None) -> "Cells":
    from histoprog.spatial.cell_tables import read_cells
    from histoprog.spatial.sections import canvas_of, open_section

    if image is None:
        return read_cells(table, table.name, mpp, None)
    with open_section(image, mpp) as section:
        canvas = canvas_of(image, section)
        return read_cells(table, table.name, section.mpp, image.name, canvas)


def _detect(
    image: Path, text: str | None, nuclear: str | None, mpp: float | None
) -> tuple["Cells", dict[str, "Floats"]]:
    from histoprog.spatial.cells import channel_means, parse_markers, quantiles_text
    from histoprog.spatial.detection import check_channels, measure_cells
    from histoprog.spatial.sections import open_section

    try:
        markers = [] if text is None else parse_markers(text)
    except ValueError as error:
        fail(error)
    with open_section(image, mpp) as section:
        check_channels(section, markers, nuclear)
        with working("Finding cells"):
            measured = measure_cells(section, nuclear)
    if not len(measured.points):
        fail(f"{image.name} shows no nuclei. Check --nuclear, and its {section.mpp:.3g} µm/px.")
    if markers:
        return measured.cells(markers), {marker.name: measured.of(marker) for marker in markers}
    means = channel_means(measured.channels, measured.means)
    typer.echo(quantiles_text(means))
    return measured.cells(markers), means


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
    from histoprog.formats.pictures import write_picture
    from histoprog.slides.dearraying import (
        Dearrayed,
        as_found,
        draw_array,
        find_lattices,
        with_map,
        write_cores,
    )
    from histoprog.slides.formats import UnreadableSlideError, UnsuitableSlideError
    from histoprog.slides.reader import open_slide
    from histoprog.slides.tma_discs import View
    from histoprog.slides.tma_map import ArrayError, core_name, read_map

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


FINEST_MPP, COARSEST_MPP = 0.1, 2


def segment(
    image: Annotated[Path, typer.Argument(help="An H&E field: PNG, JPEG or TIFF")],
    mpp: Annotated[float, typer.Option(help="The image's µm/px, best from 0.25 to 0.5")],
    out: Annotated[Path, typer.Option(help="The 16-bit mask to write: PNG or TIFF")],
) -> None:
    """Find the nuclei in an image, and write a mask in which they count from 1."""
    from histoprog.nuclei.segmentation import (
        ImageError,
        check_mask_name,
        read_field,
        segment_nuclei,
        write_mask,
    )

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


def _file(about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(exists=True, dir_okay=False, help=about)
    return option


def align(
    he: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The H&E slide")],
    section: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Its fluorescence or IHC section")
    ],
    out: Annotated[Path, typer.Option(file_okay=False, help="Folder for fit.json and fit.png")],
    mpp: Annotated[float | None, typer.Option(help="The H&E's µm/px, if not the file's")] = None,
    if_mpp: Annotated[float | None, typer.Option(help="The same for the section")] = None,
    landmarks: Annotated[Path | None, _file("A table of x, y, if_x and if_y, in pixels")] = None,
    tolerance_um: Annotated[float, typer.Option(help="Refuse a fit that is off by more")] = 64,
    points: Annotated[
        Path | None, _file("A table of if_x and if_y, to carry onto the H&E as on_he.csv")
    ] = None,
) -> None:
    """Register a fluorescence or IHC section to its H&E, and fail if the fit is poor."""
    from histoprog.cohort.table import TableError
    from histoprog.formats.files import write_table
    from histoprog.formats.pictures import write_picture
    from histoprog.slides.formats import UnreadableSlideError, UnsuitableSlideError
    from histoprog.slides.reader import open_slide
    from histoprog.spatial.landmarks import read_landmarks, read_points
    from histoprog.spatial.registration import register
    from histoprog.spatial.sections import SectionError, open_section
    from histoprog.spatial.stained import draw_fit, verdict

    for flag, value in {"--mpp": mpp, "--if-mpp": if_mpp, "--tolerance-um": tolerance_um}.items():
        if value is not None and not 0 < value < math.inf:
            fail(f"{flag} is {value:g}. Give a length in micrometres, above zero.")
    carried = out / "on_he.csv"
    if carried.resolve() in [path.resolve() for path in (points, landmarks) if path]:
        fail(f"{carried} would be overwritten. Give --out another folder.")
    try:
        marks = read_landmarks(landmarks) if landmarks else None
        places = read_points(points, ("if_x", "if_y")) if points else None
        with open_slide(he, mpp) as slide, open_section(section, if_mpp) as other:
            fit = register(slide, other, marks, tolerance_um)
            figure = draw_fit(slide, other, fit, 500)
    except (UnreadableSlideError, UnsuitableSlideError) as error:
        fail(f"{he.name}: {error}".replace('in the samplesheet\'s "mpp" column', "with --mpp"))
    except (SectionError, TableError) as error:
        fail(str(error).replace('in the samplesheet\'s "if_mpp" column', "with --if-mpp"))
    try:
        fit.write(out / "fit.json")
        write_picture(out / "fit.png", figure)
        # An earlier fit's points must not pass for this one's.
        carried.unlink(missing_ok=True)
        if places is not None and fit.accepted:
            columns = "if_x", "if_y", "x", "y"
            rows = zip(*places.T.tolist(), *fit.to_he(places).round(2).T.tolist(), strict=True)
            write_table(carried, columns, (dict(zip(columns, row, strict=True)) for row in rows))
    except OSError as error:
        fail(f"{out} cannot be written: {error.strerror}. Give --out another folder.")
    if not fit.accepted:
        fail(f"{verdict(fit)} See {out / 'fit.png'}.")
    typer.echo(f"{verdict(fit)} See {out / 'fit.png'}.")
