"""Print the table of docs/performance.md. Nothing else should run meanwhile."""

import importlib
import os
import platform
from typing import Annotated

import typer
from harness import print_rows

PARTS = (
    "reading",
    "features",
    "whole_study",
    "graph",
    "statistics_speed",
    "nuclei_speed",
    "large_slide",
    "start_up",
)
HEADINGS = ("Work", "Beside", "Ours", "Theirs", "Ratio", "Target", "Agreement")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}")] = None,
    threads: Annotated[int, typer.Option(min=1, help="For every side")] = os.cpu_count() or 1,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"there is no part {', '.join(sorted(unknown))}")
    print(f"{platform.platform()}, {threads} threads\n")
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for part in parts or PARTS:
        print_rows(importlib.import_module(part).rows, threads)


if __name__ == "__main__":
    typer.run(main)
