"""What the stage commands have in common."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, NoReturn, TypeVar

import typer

Item = TypeVar("Item")

JobText = Annotated[
    typer.FileBinaryRead, typer.Argument(help="The job that `plan` wrote; - for standard input")
]
Out = Annotated[Path, typer.Option(help="Where to write")]
Threads = Annotated[int, typer.Option(min=1, help="Threads to use; results do not depend on it")]
Sources = Annotated[Path, typer.Option(help="Folder with the job's nth file in its subfolder n")]
Features = Annotated[Path, typer.Option(help="Folder of one batch's embeddings")]
AllFeatures = Annotated[Path, typer.Option(help="Folder of every batch's embeddings")]
Samples = Annotated[Path, typer.Option(help="Folder of every batch's output of `sample`")]
ProfileFiles = Annotated[Path, typer.Option(help="Folder of every batch's output of `profile`")]
AtlasFile = Annotated[Path, typer.Option(help="The output of `atlas`")]
Atlases = Annotated[Path, typer.Option(help="Folder of every fold's output of `atlas`")]
Nuclei = Annotated[Path, typer.Option(help="The batch's nuclei/ from `nuclei`")]
Regions = Annotated[Path, typer.Option(help="Folder of every fold's output of `regions`")]
Scores = Annotated[Path, typer.Option(help="The batch's scores/ from `maps`")]
Masks = Annotated[Path, typer.Option(help="The batch's output of `qc`")]


def staged(folder: Path, number: int) -> Path:
    """Return the job's nth file. One with companions is linked beside them, by their true names."""

    def nth(n: int) -> Path:
        (path,) = (folder / str(n)).iterdir()
        return path

    last = nth(len(list(folder.iterdir())))
    layouts = json.loads(last.read_bytes()) if last.name.endswith(".layout.json") else {}
    if not (layout := layouts.get(str(number))):
        return nth(number)
    whole = folder.with_name(f"{folder.name}.whole") / str(number)
    for name, source in layout["files"].items():
        (whole / name).parent.mkdir(parents=True, exist_ok=True)
        # An array's cores share its files, and another thread may be reading through this link.
        with suppress(FileExistsError):
            (whole / name).symlink_to(nth(source).absolute())
    return whole / str(layout["name"])


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar while the items are used, on a terminal only."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, description, total, console=console) if console.is_terminal else items


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show a bar with no end, and the time taken, for work that is not a loop."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        bar.add_task(description, total=None)
        yield


def device_or_fail(wanted: str) -> str:
    from histoprog.devices import NoGpuError, choose_device

    try:
        return choose_device(wanted)
    except NoGpuError as error:
        fail(error)


def fail(message: object) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)
