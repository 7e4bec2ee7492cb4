from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from histoprog.cli.options import Threads, fail


def predict(
    files: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="One patient's slides or feature files"),
    ],
    model: Annotated[Path, typer.Option(help="The model/ folder of a study's results")],
    covariate: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE, once for each of the model's covariates")
    ] = None,
    annotation: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Regions to keep, once for each slide"),
    ] = None,
    annotation_classes: Annotated[str, typer.Option(help="Their classes; all by default")] = "",
    mpp: Annotated[float | None, typer.Option(help="µm/px, where the file lacks it")] = None,
    horizons: Annotated[str, typer.Option(help="Times of survival; by default the study's")] = "",
    out: Annotated[
        Path | None, typer.Option(help="Where to write; by default predictions/<first slide>")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Folder of the encoder's weights")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda")] = "auto",
    threads: Threads = 1,
) -> None:
    """Score one patient with a frozen model, without Nextflow."""
    from histoprog.cli.straight_line import StraightLine
    from histoprog.patient.request import BadRequestError, patient_study
    from histoprog.patient.wording import lines

    out = out or Path("predictions", files[0].stem)
    with TemporaryDirectory() as scratch:
        chosen = {"device": device, "horizons": horizons, "annotation_classes": annotation_classes}
        chosen |= {"weights": str(weights)} if weights else {}
        try:
            study = patient_study(
                model, files, annotation or [], mpp, covariate or [], {**chosen}, Path(scratch)
            )
        except BadRequestError as error:
            fail(error)
        report = StraightLine(study, model, Path(scratch), threads).run(weights, out)
    report.write(out / "prediction.json")
    if report.declined:
        fail(f"no prediction is given. {' '.join(report.declined)}")
    typer.echo("\n".join([*lines(report), f"The numbers and any maps are in {out}."]))
