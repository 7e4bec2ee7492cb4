from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import Out


def plan(
    request: Annotated[typer.FileBinaryRead, typer.Argument(help="The parameters, as JSON")],
    sheet: Annotated[Path | None, typer.Option(help="The samplesheet")] = None,
    clinical: Annotated[Path | None, typer.Option(help="The clinical table")] = None,
    given: Annotated[
        Path | None, typer.Option(help="Folder of --model or --atlas, and reviews")
    ] = None,
    arrays: Annotated[Path, typer.Option(help="Folder of the outputs of `cores`")] = Path("arrays"),
    out: Out = Path("plan.json"),
) -> None:
    """Check the tables and parameters, and write the mistakes or every task's job."""
    from histoprog.artefacts.plan import Request
    from histoprog.artefacts.tma import Array
    from histoprog.planning.schedule import plan_study
    from histoprog.planning.study import read_study

    asked = Request.model_validate_json(request.read())
    cut = map(Array.read, arrays.glob("*/array.json"))
    plan_study(read_study(asked, sheet, clinical, given, cut)).write(out)


def schema() -> None:
    """Print the JSON schema of the pipeline's parameters."""
    import json

    from histoprog.planning import parameters

    typer.echo(json.dumps(parameters.schema(), indent=2, ensure_ascii=False))
