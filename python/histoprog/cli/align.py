import math
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import fail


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
    from histoprog.artefacts.pictures import write_picture
    from histoprog.artefacts.tables import write_table
    from histoprog.cohort.table import TableError
    from histoprog.slides.reader import UnreadableSlideError, UnsuitableSlideError, open_slide
    from histoprog.spatial.fit_figure import draw_fit, verdict
    from histoprog.spatial.landmarks import read_landmarks, read_points
    from histoprog.spatial.registration import register
    from histoprog.spatial.sections import SectionError, open_section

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
