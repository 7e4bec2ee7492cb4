"""The commands that simulate cohorts with a planted truth."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import Threads, fail
from histoprog.progress import progress


def simulate(
    out: Annotated[Path, typer.Argument(help="A new or empty folder")],
    patients: Annotated[int, typer.Option(min=1, help="Development patients")] = 60,
    external: Annotated[int, typer.Option(min=0, help="Patients of an external cohort")] = 0,
    effect: Annotated[float, typer.Option(min=0, help="How far tissue drives outcomes")] = 1.0,
    damaged: Annotated[
        int, typer.Option(min=0, help="Patients whose slides have pen, a fold or blur")
    ] = 0,
    size_mm: Annotated[float, typer.Option(min=0.5, max=20, help="Width of a slide")] = 3.2,
    mpp: Annotated[float, typer.Option(min=0.25, max=2, help="Scale, in µm/px")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Seed of every random choice")] = 0,
) -> None:
    """Write H&E-like slides whose planted patterns drive survival and subtype."""
    from histoprog.simulate.cohort import simulate_cohort

    _require_empty(out)
    sheet = simulate_cohort(
        out,
        patients,
        seed=seed,
        mpp=mpp,
        size_mm=size_mm,
        effect=effect,
        external=external,
        damaged=damaged,
        track=lambda everyone: progress(everyone, "Simulating"),
    )
    typer.echo(sheet)


def simulate_regions(
    out: Annotated[Path, typer.Argument(help="A new or empty folder")],
    patients: Annotated[int, typer.Option(min=1, help="Development patients, of 4 cores")] = 120,
    external: Annotated[int, typer.Option(min=0, help="External patients, of one slide")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Seed of every random choice")] = 0,
    threads: Threads = 1,
) -> None:
    """Write TMA cores and slides in which only some tissue carries the prognosis."""
    from histoprog.simulate import regions

    _require_empty(out)
    sheet = regions.simulate_regions(
        out, patients, external, seed, track=lambda w: progress(w, "Simulating"), threads=threads
    )
    typer.echo(sheet)


def simulate_tma(
    out: Annotated[Path, typer.Argument(help="A new or empty folder")],
    patients: Annotated[int, typer.Option(min=5, help="Patients, of 4 cores")] = 60,
    immune: Annotated[float, typer.Option(min=0, help="How far cells differ by region")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Seed of every random choice")] = 0,
) -> None:
    """Write whole arrays, their maps, and fluorescence sections with a planted difference."""
    from histoprog.simulate.arrays import MARKERS, simulate_arrays, write_sections

    _require_empty(out)
    truth = simulate_arrays(out, patients, seed, track=lambda each: progress(each, "Simulating"))
    sheet, clinical = write_sections(out, truth, "samplesheet", immune), out / "clinical.csv"
    tables = shlex.join(["--input", str(sheet), "--clinical", str(clinical)])
    typer.echo(f"histoprog run {tables} --arms nuclei-hot --markers {MARKERS}")


def _require_empty(out: Path) -> None:
    if out.is_file() or any(out.glob("*")):
        fail(f"{out} is not empty, and nothing is overwritten. Name a new folder.")
