"""Time each stage's start: a new Python, the command line, and every import in its command.

Stages that load torch are left out.
"""

import ast
import inspect
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import typer
from harness import Row

from histoprog.pipeline.plan import stages

MOST_SECONDS, REPEATS = 1, 2
LATER = {
    "find-cores in sectors": "scipy.signal",
    "describe-clusters with sites": "sklearn.linear_model, sklearn.pipeline",
    "regression with subtypes": "sklearn.linear_model",
    "permutation-test with subtypes": "sklearn.linear_model",
    "describe-clusters with its UMAP": "umap",
    "compare-regions with its UMAP": "umap",
}
"""Heavy libraries that a stage loads once it has begun, which count as well."""
_NEEDS_TORCH = 3
_PROGRAM = """
import os, sys

class StopAtTorch:
    def find_spec(name, *_):
        if name == "torch":
            os._exit({status})

sys.meta_path.insert(0, StopAtTorch)
import histoprog.__main__, histoprog.cli.app

def stage(**_):
    {imports}
    os._exit(0)

# Typer has read the command's options by the time that it calls one.
import typer.main
def app(**_):
    typer.main.get_command(real).get_command(None, "{stage}")
    stage()

real, histoprog.cli.app.app = histoprog.cli.app.app, app
sys.argv[1:] = ["{stage}"]
histoprog.__main__.main()
"""


def imports_of(command) -> list[str]:
    """Those that the command always makes, and the bar of progress."""
    (function,) = ast.parse(inspect.getsource(command)).body
    optional = [node for node in function.body if isinstance(node, ast.If)]
    always = (node for part in function.body if part not in optional for node in ast.walk(part))
    own = [ast.unparse(node) for node in always if isinstance(node, ast.Import | ast.ImportFrom)]
    return [*own, "import rich.progress"]


def start(stage: str, imports: list[str], repeats: int) -> float | None:
    program = _PROGRAM.format(status=_NEEDS_TORCH, imports="; ".join(imports), stage=stage)
    # An installed package has its bytecode.
    settings = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", program], env=settings)
        if done.returncode == _NEEDS_TORCH:
            return None
        done.check_returncode()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def rows(folder: Path, threads: int, repeats: int = REPEATS) -> Iterator[Row]:
    imports = {name: imports_of(stage.run) for name, stage in stages().items()}
    for case, libraries in LATER.items():
        imports[case] = [*imports[case.split()[0]], f"import {libraries}"]
    timed = {case: start(case.split()[0], own, repeats) for case, own in imports.items()}
    seconds = {case: taken for case, taken in timed.items() if taken}
    quick = {case: taken for case, taken in seconds.items() if taken < MOST_SECONDS}
    slow = {case: taken for case, taken in seconds.items() if case not in quick}
    for group, met in ((quick, True), (slow, False)):
        if group:
            ordered = sorted(group, key=group.get, reverse=True)
            named = ", ".join(
                f"{case} {group[case]:.2f} s" for case in ordered[: 3 if met else None]
            )
            yield Row(
                f"Starting a stage that needs no torch: {len(group)} of {len(seconds)} cases",
                "",
                f"{group[ordered[-1]]:.2f} to {group[ordered[0]]:.2f} s",
                "",
                group[ordered[0]] / MOST_SECONDS,
                f"Under {MOST_SECONDS} s",
                met,
                f"Slowest: {named}",
            )


def main(quick: bool = False) -> None:
    print(*rows(Path(), 1, 1 if quick else REPEATS), sep="\n")


if __name__ == "__main__":
    typer.run(main)
