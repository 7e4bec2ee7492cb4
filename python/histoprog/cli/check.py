"""The command that tries a study's parameters, and starts nothing."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from histoprog.cli.options import fail
from histoprog.cli.study import print_parameters
from histoprog.cli.tables import show_table

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study

_MOST_PROBLEMS = 200


def check(context: typer.Context) -> None:
    """Validate the parameters of `run`, and print the cohort, power, tasks, hours and disk."""
    from histoprog.cohort.grid import some
    from histoprog.pipeline.preflight import asked_by, checked_study, is_remote, split_arguments

    if not {"--help", "-h"}.isdisjoint(context.args):
        print_parameters("check")
        return
    parameters, options = split_arguments(context.args)
    asked = asked_by(parameters, options)
    if "test" in options.get("-profile", "").split(",") and not asked.get("input"):
        fail("-profile test simulates its cohort only in a run. Give --input, or just run it.")
    with TemporaryDirectory() as name:
        study = checked_study(asked, Path(name))
        if study.problems:
            listed = some(study.problems, _MOST_PROBLEMS, "\n  - ")
            fail(f"The run cannot start:\n  - {listed}")
        notes = list(study.notes)
        if remote := [each.path for each in study.mentions if is_remote(each.path)]:
            notes.append(f"Only a run can look for the remote files: {some(remote, 3)}.")
        if {"-c", "-config"} & options.keys():
            notes.append("Parameters in a config of your own are not read. Give them here too.")
        for note in notes:
            typer.echo(f"Note: {note}\n")
        if study.uncut:
            typer.echo(
                f"No mistake is found so far. The patients of the arrays ({len(study.uncut)}) are "
                "known only once their cores are found, so `histoprog run --until qc` goes further."
            )
            return
        if study.about_encoder:
            typer.echo(f"{study.about_encoder}\n")
        _show_cohort(study)
        _show_power(study)
        _show_work(study, Path(name))
    typer.echo("The run can start. Nothing was started.")


def _show_cohort(study: "Study") -> None:
    from histoprog.pipeline.forecast import cohorts_of

    cohorts, sites = cohorts_of(study), study.clinical.sites

    def rows() -> Iterator[list[object]]:
        patients = [{specimen.patient_id for specimen in own} for own in cohorts.values()]
        yield ["Slides", *map(len, cohorts.values())]
        if sites:
            yield ["Sites", *(len({sites[patient] for patient in own}) for own in patients)]
        yield ["Patients", *map(len, patients)]
        for endpoint in study.endpoints:
            columns = [dict(endpoint.counts(own)) for own in cohorts.values()]
            yield from ([step, *(column[step] for column in columns)] for step in columns[0])

    show_table(["Cohort", *cohorts], rows())
    if study.has_models:
        folds = len({specimen.fold for specimen in study.development})
        design = f"{folds} folds" if folds > 1 else "No cross-validation"
        design += f", repeated {len(study.later_folds) + 1} times" * bool(study.later_folds)
        typer.echo(f"Arms: {', '.join(study.given.arms)}. {design}.\n")


def _show_power(study: "Study") -> None:
    from histoprog.evaluation.power import POWER
    from histoprog.pipeline.forecast import detectable_in

    def written(difference: float) -> str:
        return f"{difference:.3f}" if difference < 0.5 else "none"

    rows = [
        [*names, *(map(written, found) if found else ["none", "none"])]
        for *names, found in detectable_in(study)
    ]
    if rows:
        typer.echo(f"The smallest difference that could be detected, with {POWER:.0%} power at 5%:")
        show_table(["Endpoint", "Cohort", "Measure", "From chance", "Between two arms"], rows, 3)


def _show_work(study: "Study", scratch: Path) -> None:
    from histoprog.pipeline.forecast import forecast, measure_bulk

    bulk = measure_bulk(study, Path(str(study.parameters.input)).parent, scratch)
    work = list(forecast(study, bulk))
    rows = [(each.stage, each.tasks, each.seconds, each.stored) for each in work]
    tasks, seconds, stored = map(sum, list(zip(*rows, strict=True))[1:])
    rows.append(("In all", tasks, seconds, stored))
    show_table(
        ["Stage", "Tasks", "Hours", "Disk, GB"],
        (
            [stage, n, f"{seconds / 3600:,.2f}", f"{size / 1e9:,.2f}"]
            for stage, n, seconds, size in rows
        ),
    )
    device = "one core or GPU" if study.parameters.device == "cuda" else "one core, without a GPU"
    tissue = f"{bulk.cm2:,.1f} cm² of tissue and " if bulk.slides else ""
    typer.echo(
        f"These are rough. A few of the files suggest {tissue}"
        f"{bulk.embedded + bulk.imported:,.0f} tiles in all.\n"
        f"Hours are those of {device}, so divide them by the number that you have.\n"
    )
    for reason in bulk.unread:
        typer.echo(f"Note: a run would leave out {reason}\n")
