"""Progress bars, which show only on a terminal."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar while the items are used."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, description, total, console=console) if console.is_terminal else items


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], description: str, threads: int
) -> list[Result]:
    with ThreadPoolExecutor(threads) as pool:
        return list(progress(pool.map(work, items), description, len(items)))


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
