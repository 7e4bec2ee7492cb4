"""The commands that Nextflow's tasks call. Each stage's is derived from its declaration."""

import os
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from sys import modules
from typing import Annotated, Any

import typer

from histoprog.cli.options import Threads, fail

Json = Annotated[typer.FileBinaryRead, typer.Argument(help="As JSON; - for standard input")]
Out = Annotated[Path, typer.Option(help="Folder to write in")]


def plan(
    request: Json,
    inputs: Annotated[
        Path, typer.Option(help="Folder of sheet, clinical, given, arrays and qc_summary.json")
    ] = Path(),
    out: Out = Path(),
) -> None:
    """Check the tables and parameters, and write the mistakes or every task's job."""
    from histoprog.pipeline.plan import Request, write_plan

    write_plan(Request.model_validate_json(request.read()), inputs, out)


def stage_command(name: str) -> Callable[..., None]:
    """It takes the job, and an option for each other parameter of the stage's `run`."""
    from histoprog.pipeline.stage import load_stage

    stage = load_stage(name)
    changes: dict[str, dict[str, Any]] = {
        "job": {"annotation": Json},
        "out": {"annotation": Out, "default": Path()},
        "threads": {"annotation": Threads},
    }
    for key, each in stage.inputs.items():
        origin = ", ".join(" or ".join(source) for source in each.sources)
        option = typer.Option(help=f"From {origin}" if origin else "The user's own files")
        changes[key] = {"annotation": Annotated[Path, option], "default": Path(each.file_name(key))}

    def command(job: Any, **options: Any) -> None:
        job = stage.job.model_validate_json(job.read())
        if getattr(job, "device", None) == "cuda" and job.code:
            _refuse_other_software(name, job.code)
        stage.run(job, **options)
        for output in stage.outputs:
            _keep_empty_folders(options["out"] / output)

    parameters = [
        each.replace(kind=Parameter.KEYWORD_ONLY, **changes.get(key, {}))
        for key, each in signature(stage.run).parameters.items()
    ]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = "\n\n".join(
        filter(None, [modules[stage.run.__module__].__doc__, stage.run.__doc__])
    )
    return command


def _refuse_other_software(stage: str, planned: str) -> None:
    """A GPU task may have an image of its own, and its result is cached under the plan's digest."""
    from histoprog.pipeline.digests import stage_digest

    if stage_digest(stage) != planned:
        fail(
            "this task's histoprog or libraries are not those that planned it. "
            "Build --container and --gpu_container from the same source."
        )


def _keep_empty_folders(output: Path) -> None:
    """Object stores have no empty folders, so Nextflow would take such an output for absent."""
    for folder, folders, files in os.walk(output):
        if not folders and not files:
            Path(folder, ".keep").touch()
