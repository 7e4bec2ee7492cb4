"""Plan and run whole studies through the in-process runner, without the cost of Nextflow."""

import json
import os
import shutil
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

from histoprog.formats.evaluation import Effects
from histoprog.pipeline.forecast import assume_all_usable
from histoprog.pipeline.plan import plan_study
from histoprog.pipeline.runner import Runner
from histoprog.pipeline.stage import load_stage
from histoprog.pipeline.study import read_study

QUICK = {"permutations": 19, "bootstraps": 200, "umap_tiles": 0, "batch_slides": 10_000}
QUICK |= {"show_count": 0}


def given_folder(sheet, parameters):
    """As Nextflow gathers them: a frozen model or atlas, and the review tables."""
    frozen = parameters.get("model") or parameters.get("atlas")
    reviews = {
        name: parameters[name] for name in parameters.keys() & {"qc_review", "cluster_review"}
    }
    if not reviews:
        return frozen and Path(frozen)
    folder = Path(tempfile.mkdtemp(dir=Path(sheet).parent))
    for source in Path(frozen).iterdir() if frozen else ():
        (folder / source.name).symlink_to(source)
    for name, source in reviews.items():
        (folder / name).symlink_to(source)
    return folder


def plan(sheet, clinical=None, arrays=(), **parameters):
    """Both plans in one, as if QC found nothing wrong."""
    study = read_study(QUICK | parameters, sheet, clinical, given_folder(sheet, parameters), arrays)
    first = plan_study(study)
    if study.problems or study.uncut:
        return first
    assume_all_usable(study)
    second = plan_study(study)
    return first.model_copy(update={"tasks": first.tasks | second.tasks, "given": second.given})


def jobs(planned, stage):
    """By each task's tag, which is its batch or fold unless that has several."""
    return {task.tag: json.loads(task.job) for task in planned.tasks.get(stage, [])}


def job(planned, stage):
    (only,) = jobs(planned, stage).values()
    return only


def read_csv(path):
    text = dict.fromkeys(["patient_id", "slide_id", "fold"], str)
    return pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])


class Run:
    """Its folder shows each output by its own name, and a fold's in a subfolder, such as final/."""

    def __init__(self, folder, sheet, clinical=None, **parameters):
        self.folder, self.sheet = Path(folder), Path(sheet)
        given = given_folder(sheet, parameters)
        read = partial(read_study, QUICK | parameters, self.sheet, clinical, given)
        self.runner = Runner(read, self.folder / "work", self.sheet.parent)
        self.study = self.runner.study
        self._shown = set()

    def run(self, *stages, threads=1, without=()):
        self.runner.threads, skipped = threads, set(without) - self.runner.done
        self.runner.done |= skipped
        self.runner.run(*stages).done -= skipped
        for source, made in list(self.runner.made.items()):
            for identifier, path in made:
                if path not in self._shown:
                    self._shown.add(path)
                    fold = identifier if identifier.startswith(("fold", "final")) else ""
                    _link(path, self.folder / fold / source.partition("/")[2])
        return self

    def reuse(self, other, without=()):
        """Take another run's measurements, as `-resume` does when only outcomes change."""
        taken = {name for name in other.runner.done if load_stage(name).early}
        taken -= {"find-cores", "prepare-viewer", "register", *without}
        self.runner.done |= taken
        for source, made in other.runner.made.items():
            if source.partition("/")[0] in taken:
                self.runner.made[source] = list(made)
        return self.run()

    def measure(self, threads=1):
        return self.run("summarise-qc", "prepare-viewer", "register", threads=threads)

    def learn(self, threads=1, refits=True):
        without = [] if refits else ["permutation-test"]
        return self.run("summarise-tiles", "evaluate", threads=threads, without=without)

    def describe(self):
        return self.run("report", without=["permutation-test"])

    def conclude(self, effects=False):
        """Only the report's words, which is many times quicker than `describe`."""
        slow = ["permutation-test", "map-clusters", "compare-regions"]
        no_effects = mock.patch(
            "histoprog.evaluation.clusters.cluster_effects", return_value=Effects(rows=[])
        )
        with (
            mock.patch("histoprog.report.page.draw_figures", return_value=[]),
            nullcontext() if effects else no_effects,
        ):
            return self.run("report", without=slow)

    def published(self):
        """Laid out as Nextflow publishes them."""
        folder, work = self.folder.parent / "results", self.runner.work
        shutil.copytree(work / "evaluate/study/tables", folder)
        shutil.copytree(work / "describe-clusters/study/tables", folder / "atlas")
        shutil.copytree(self.folder / "final/model", folder / "model")
        shutil.copy(self.folder / "final/atlas.h5", folder / "atlas")
        shutil.copy(self.folder / "slides.csv", folder)
        (folder / "pipeline_info").mkdir()
        (folder / "pipeline_info/parameters.json").write_text(
            self.study.parameters.model_dump_json()
        )
        return folder

    def job(self, stage, task="study"):
        """What one task was told."""
        text = (self.runner.work / stage / task / "job.json").read_text()
        return load_stage(stage).job.model_validate_json(text)

    def table(self, name):
        return read_csv(self.folder / "tables" / f"{name}.csv")

    def metric(self, arm, name, cohort="development", split="held_out"):
        """Endpoints share some names, so only the one that is asked for need be unique."""
        rows = self.table("metrics")
        rows = rows[rows.metric == name].set_index(["cohort", "split", "arm", "metric"])
        return rows.sort_index().loc[cohort, split, arm, name]

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    @property
    def summary(self):
        return (self.folder / "summary.txt").read_text()


def _link(source, target):
    """Folders of one name are merged, and of two files the later stands."""
    if source.is_dir():
        return shutil.copytree(source, target, copy_function=_link_file, dirs_exist_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    return _link_file(source, target)


def _link_file(source, target):
    Path(target).unlink(missing_ok=True)
    os.link(source, target)
