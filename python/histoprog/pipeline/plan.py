"""From a checked study to each task's job. Nextflow runs exactly the tasks that the plan has."""

import platform
import re
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

from pydantic import JsonValue

from histoprog.formats.files import Document, Record
from histoprog.formats.qc_summary import QcSummary
from histoprog.formats.tma import Array
from histoprog.pipeline.costs import Need, needs_of
from histoprog.pipeline.default_encoder import ON_A_CPU
from histoprog.pipeline.digests import PACKAGE, source_digests, stage_digest
from histoprog.pipeline.stage import STUDY, Job, Stage, load_stage, stage_names
from histoprog.pipeline.study import Mention, Study, read_study


class Request(Document):
    """What Nextflow asks."""

    parameters: dict[str, JsonValue]
    source: dict[str, str]
    """The SHA-256 of each file in the pipeline's own copy of the package."""
    earlier_encoders: list[str] = [ON_A_CPU]
    """Of the study's earlier runs. Only a request that lists them follows the hardware."""


class Files(Record):
    """The user's files of one batch or array, in the order in which its jobs number them."""

    id: str
    paths: list[str]
    sections: list[str] = []
    in_place: list[int] = []


class PlannedTask(Record):
    id: str
    tag: str
    job: str
    """JSON, which Nextflow passes on as it is."""


class Plan(Document):
    problems: list[str] = []
    mentions: list[Mention] = []
    notes: list[str] = []
    about_encoder: str = ""
    """Which the plan chose and why, where it chose one."""
    parameters: dict[str, JsonValue] = {}
    versions: dict[str, str] = {}
    file_names: dict[str, str] = {}
    """The name of each specimen's results, by key."""
    arrays: list[Files] = []
    """If there are any, only their cores are planned. `plan` runs again once those are found."""
    batches: list[Files] = []
    vectors: list[Files] = []
    folds: list[str] = []
    given: list[str] = []
    """The stages whose outputs come from `--model` or `--atlas`."""
    tasks: dict[str, list[PlannedTask]] = {}
    needs: dict[str, Need] = {}
    """By stage. They are no part of a job, so that a larger cohort reruns nothing for them."""


def stages() -> dict[str, Stage]:
    """Every stage, each after those whose outputs it takes."""
    found = {name: load_stage(name) for name in stage_names()}
    order = TopologicalSorter({name: sorted(needs(stage)) for name, stage in found.items()})
    names = sorted(order.static_order(), key=lambda name: not found[name].early)
    return {name: found[name] for name in names}


def needs(stage: Stage) -> set[str]:
    return {name for each in stage.inputs.values() for name in each.stages}


def jobs_of(study: Study, name: str) -> list[tuple[str, Job]]:
    """A study that QC has stopped gets nothing more than its report."""
    stage = load_stage(name)
    stopped = study.qc_summary is not None and study.qc_summary.problems
    return [] if stopped and not stage.early and name != "report" else list(stage.plan(study))


def is_given(study: Study, stage: Stage) -> bool:
    return stage.frozen is not None and study.given.holds(stage.frozen)


def plan_study(study: Study) -> Plan:
    """Plan the early stages, or the others once the study has its summary of QC."""
    if study.problems:
        return Plan(problems=study.problems, mentions=study.mentions)
    early = study.qc_summary is None
    names = ["find-cores"] if study.uncut else stage_names()
    jobs = {name: jobs_of(study, name) for name in names if load_stage(name).early == early}
    given = [name for name in jobs if jobs[name] and is_given(study, load_stage(name))]
    return Plan(
        mentions=study.mentions if early else [],
        notes=study.notes if early else [],
        about_encoder=study.about_encoder,
        parameters=study.parameters.model_dump(),
        versions=_versions(),
        file_names=study.file_names,
        arrays=[Files(id=key, paths=paths) for key, paths in study.array_files.items()],
        batches=[
            Files(id=b.id, paths=b.paths, sections=b.section_paths, in_place=b.in_place)
            for b in study.batches
        ],
        vectors=[Files(id=n, paths=[*own.values()]) for n, own in study.vector_files.items()],
        folds=[fold.id for fold in study.folds],
        given=given,
        needs=needs_of(study, {name: len(own) for name, own in jobs.items() if own}),
        tasks={
            name: [_task(name, *each) for each in own]
            for name, own in jobs.items()
            if own and name not in given
        },
    )


def write_plan(request: Request, inputs: Path, out: Path) -> None:
    """`inputs` holds what there is of sheet, clinical, given, arrays/ and qc_summary.json."""
    sheet, clinical, given, summary = (
        path if (path := inputs / name).exists() else None
        for name in ("sheet", "clinical", "given", "qc_summary.json")
    )
    arrays = map(Array.read, inputs.glob("arrays/*/array.json"))
    study = read_study(
        request.parameters,
        sheet,
        clinical,
        given,
        arrays,
        earlier_encoders=request.earlier_encoders,
    )
    if request.source != source_digests():
        study.problems.append(
            f"The installed histoprog ({PACKAGE}) is not the version of this pipeline. "
            "Run `make setup` in the pipeline's folder, or start it with `histoprog run`."
        )
    study.qc_summary = QcSummary.read(summary) if summary else None
    plan_study(study).write(out / "plan.json")


def _task(stage: str, identifier: str, job: Job) -> PlannedTask:
    text = job.model_copy(update={"code": stage_digest(stage)}).model_dump_json(ensure_ascii=True)
    tag = job.tag if job.tag and identifier == STUDY else f"{identifier} {job.tag}".strip()
    return PlannedTask(id=identifier, tag=tag, job=text)


def _versions() -> dict[str, str]:
    required = [line for line in metadata.requires("histoprog") or [] if "extra ==" not in line]
    names = ["histoprog", *(re.split(r"[<>=;]", line)[0] for line in required)]
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}
