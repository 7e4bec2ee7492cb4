"""Start the real pipeline as a user does, and see what it did."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from unittest import mock

import pandas as pd

from histoprog.pipeline import runner
from histoprog.pipeline.stage import FromUser, load_stage, stage_names
from histoprog.pipeline.study import read_study
from stages import given_folder

ROOT = Path(__file__).parents[1]


def histoprog(folder, arguments, succeeds=True, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "histoprog", *arguments.split()],
        cwd=folder,
        env=os.environ | {"NXF_ANSI_LOG": "false"} | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def trace(results):
    tasks = pd.read_csv(results / "pipeline_info/trace.txt", sep="\t", dtype=str)
    return tasks.assign(process=tasks.name.str.extract(r":(\w+)(?: |$)")[0])


def tasks_under_nextflow(folder):
    """What each task of the last run was told and staged, from its work folder."""
    jobs = {}
    for task in trace(folder / "results").itertuples():
        if (stage := task.process.lower().replace("_", "-")) in stage_names():
            (work,) = folder.glob(f"work/{task.hash}*")
            jobs[work] = stage, task.name.partition(" ")[2], work / ".command.in"
    return _wiring(jobs)


def tasks_in_process(folder, options):
    """The same of the in-process runner, whose stages are stubs too."""
    words = options.split()
    parameters = {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}
    tables = {name: folder / value for name, value in parameters.items() if value.endswith(".csv")}
    given = given_folder(tables["input"], tables)
    read = partial(read_study, parameters, tables["input"], tables.get("clinical"), given)

    def stub(name):
        stage = load_stage(name)

        @wraps(stage.run)
        def run(job, out, **_):
            only_checks = name == "apply-review" and job.keys is None
            for output in stage.outputs[: 1 if only_checks else None]:
                write_files(out, {output: ""})
                # The next plan reads these, so they are Nextflow's.
                if output in ("array", "qc_summary.json"):
                    (out / output).unlink()
                    (out / output).symlink_to(next(folder.glob(f"work/*/*/{output}")))

        return replace(stage, run=run)

    with mock.patch.object(runner, "load_stage", stub):
        runner.Runner(read, folder / "in_process", folder).run(*stage_names())
    jobs = folder.glob("in_process/*/*/job.json")
    return _wiring({job.parent: (*job.parts[-3:-1], job) for job in jobs})


def _wiring(jobs):
    """By each task, known by its stage, tag and job: each input, and the task that made it.

    Of the user's own files, only whether a task has them is compared.
    """
    tasks = {}
    for work, (stage, tag, job) in jobs.items():
        # A study's only task is "(1)" in Nextflow's log.
        words = [word for word in re.findall(r"\w+", tag) if word not in ("study", "1")]
        tasks[work] = stage, " ".join(words), str(json.loads(job.read_bytes()) | {"code": ""})
    wiring = {}
    for work, task in tasks.items():
        inputs = []
        for link in filter(Path.is_symlink, work.rglob("*")):
            name, source = link.relative_to(work).parts[0], link.readlink()
            for maker in tasks.keys() & source.parents:
                inputs.append((name, *tasks[maker], str(source.relative_to(maker))))
        declared = load_stage(task[0]).inputs.items()
        own = [name for name, each in declared if isinstance(each, FromUser)]
        wiring[task] = sorted(inputs), [name for name in own if os.path.lexists(work / name)]
    assert len(wiring) == len(jobs)
    return wiring


def contents(folder, without=()):
    """Every file's bytes, but for those in pipeline_info and the folders named."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    skipped = {"pipeline_info", *without}
    return {str(name): files[name].read_bytes() for name in files if skipped.isdisjoint(name.parts)}


def write_files(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def programs(folder, **scripts):
    """Return a PATH on which these shell scripts come first."""
    for name, script in scripts.items():
        write_files(folder / "programs", {name: f"#!/bin/bash\n{script}\n"})
        (folder / "programs" / name).chmod(0o755)
    return f"{folder / 'programs'}{os.pathsep}{os.environ['PATH']}"
