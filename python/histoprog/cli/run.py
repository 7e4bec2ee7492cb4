import typer

from histoprog.cli.options import fail


def run(context: typer.Context) -> None:
    """Run the pipeline. The arguments go to Nextflow; --help lists the parameters."""
    from histoprog.launcher import pipeline_folder

    _start(["run", str(pipeline_folder()), *context.args])


def nextflow(context: typer.Context) -> None:
    """Run any other Nextflow command, such as `log` or `clean`, with the same Nextflow."""
    _start(context.args)


def _start(arguments: list[str]) -> None:
    from histoprog.launcher import NoNextflowError, become_nextflow

    try:
        become_nextflow(arguments)
    except NoNextflowError as error:
        fail(error)
