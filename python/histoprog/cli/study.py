"""The commands that run a study, and that apply its model to one patient."""

import json
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import Threads, fail


def run(context: typer.Context) -> None:
    """Run a study. `histoprog run --help` lists its parameters."""
    from histoprog.pipeline.launcher import become_nextflow, pipeline_folder

    if {"--help", "-h"}.isdisjoint(context.args):
        become_nextflow(["run", str(pipeline_folder()), *context.args])
    print_parameters("run")


def print_parameters(command: str) -> None:
    from rich.console import Console
    from rich.panel import Panel
    from rich.table import Table

    from histoprog.pipeline import parameters

    console = Console(markup=False, highlight=False)
    console.print(
        f"Usage: histoprog {command} --input samplesheet.csv --outdir results [-resume]\n"
    )
    console.print("Options with one dash, such as -resume and -profile, are Nextflow's own.\n")
    for group in parameters.schema()["$defs"].values():
        table = Table(box=None, show_header=False, pad_edge=False)
        table.add_column(style="bold cyan", min_width=26, no_wrap=True)
        for name, entry in group["properties"].items():
            choices = f" ({', '.join(entry['enum'])})" if "enum" in entry else ""
            table.add_row(f"--{name}", entry["description"] + choices)
        console.print(Panel(table, title=group["title"], title_align="left", border_style="dim"))


def nextflow(context: typer.Context) -> None:
    """Run any other Nextflow command, such as `log` or `clean`, with the same Nextflow."""
    from histoprog.pipeline.launcher import become_nextflow

    become_nextflow(context.args)


def schema() -> None:
    """Print the JSON schema of the pipeline's parameters."""
    from histoprog.pipeline import parameters

    typer.echo(json.dumps(parameters.schema(), indent=2, ensure_ascii=False))


def predict(
    files: Annotated[
        list[Path],
        typer.Argument(
            exists=True, dir_okay=False, help="One patient's slides, features or vectors"
        ),
    ],
    model: Annotated[Path, typer.Option(help="The model/ folder of a study's results")],
    covariate: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE, once for each of the model's covariates")
    ] = None,
    annotation: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Regions to keep, once for each slide"),
    ] = None,
    vector: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Slide-level vector, once for each slide"),
    ] = None,
    annotation_classes: Annotated[str, typer.Option(help="Their classes; all by default")] = "",
    mpp: Annotated[float | None, typer.Option(help="µm/px, where the file lacks it")] = None,
    horizons: Annotated[str, typer.Option(help="Times of survival; by default the study's")] = "",
    out: Annotated[
        Path | None, typer.Option(help="Where to write; by default predictions/<first slide>")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Folder of the encoder's weights")] = None,
    texture_weights: Annotated[
        Path | None, typer.Option(help="Folder of resnet18-texture's weights, for regions")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda")] = "auto",
    threads: Threads = 1,
) -> None:
    """Score one patient with a frozen model, without Nextflow."""
    from histoprog.pipeline.patient import PAGE, lines, predict_patient

    out = out or Path("predictions", files[0].stem)
    chosen = {"device": device, "horizons": horizons, "annotation_classes": annotation_classes}
    chosen |= {"weights": str(weights)} if weights else {}
    chosen |= {"texture_weights": str(texture_weights)} if texture_weights else {}
    report = predict_patient(
        model, files, annotation or [], mpp, covariate or [], {**chosen}, threads, out, vector or []
    )
    report.write(out / "prediction.json")
    if report.declined:
        # An earlier patient's page must not pass for this one's.
        (out / PAGE).unlink(missing_ok=True)
        fail(f"no prediction is given. {' '.join(report.declined)}")
    typer.echo(
        "\n".join([*lines(report), f"Open {out / PAGE}. The numbers and any maps are beside it."])
    )
