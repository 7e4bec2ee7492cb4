from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import fail, progress


def simulate(
    out: Annotated[Path, typer.Argument(help="A new or empty folder")],
    patients: Annotated[int, typer.Option(min=1, help="Development patients")] = 60,
    external: Annotated[int, typer.Option(min=0, help="Patients of an external cohort")] = 0,
    effect: Annotated[float, typer.Option(min=0, help="How far tissue drives outcomes")] = 1.0,
    size_mm: Annotated[float, typer.Option(min=0.5, max=20, help="Width of a slide")] = 3.2,
    mpp: Annotated[float, typer.Option(min=0.25, max=2, help="Scale, in µm/px")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Seed of every random choice")] = 0,
) -> None:
    """Write H&E-like slides whose planted patterns drive survival and subtype."""
    from histoprog.simulate.cohort import simulate_cohort

    if out.is_file() or any(out.glob("*")):
        fail(f"{out} is not empty, and nothing is overwritten. Name a new folder.")
    sheet = simulate_cohort(
        out,
        patients,
        seed=seed,
        mpp=mpp,
        size_mm=size_mm,
        effect=effect,
        external=external,
        track=lambda everyone: progress(everyone, "Simulating"),
    )
    typer.echo(sheet)
