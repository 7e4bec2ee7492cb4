"""What the commands have in common."""

from typing import Annotated, NoReturn

import typer

Threads = Annotated[int, typer.Option(min=1, help="Threads to use; results do not depend on it")]


def fail(message: object) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
