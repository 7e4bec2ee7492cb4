"""Run a study's stages in this process, for one patient, a notebook or a test.

As under Nextflow, each task has a folder of its own, with links to the inputs that it declares.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import mkdtemp

from threadpoolctl import threadpool_limits

from histoprog.errors import HistoprogError
from histoprog.formats.qc_summary import QcSummary
from histoprog.formats.tma import Array
from histoprog.pipeline.plan import is_given, jobs_of, needs
from histoprog.pipeline.stage import (
    FEATURES,
    STUDY,
    From,
    FromOwn,
    FromUser,
    Input,
    Job,
    Parts,
    Stage,
    load_stage,
)
from histoprog.pipeline.study import Study


class Runner:
    def __init__(
        self,
        read: Callable[[list[Array]], Study],
        work: Path,
        beside: Path = Path(),
        threads: int = 1,
    ) -> None:
        """`read` gives the study, once told its arrays' cores. Its paths start from `beside`."""
        self.work, self.beside, self.threads = work.absolute(), beside.absolute(), threads
        self.made: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        """By `stage/output`, each task's ID with what it wrote."""
        self.done: set[str] = set()
        self.study = read([])
        if self.study.uncut and not self.study.problems:
            found = self.outputs("find-cores/array")
            arrays = [Array.read(folder / "array.json") for folder in found]
            _refuse([problem for array in arrays for problem in array.problems])
            self.study = read(arrays)
        _refuse(self.study.problems)

    def run(self, *names: str) -> "Runner":
        """Run these stages, if the study needs them, after all those that they take inputs from."""
        for name in names:
            if name not in self.done:
                self._run(name, load_stage(name))
                self.done.add(name)
        return self

    def outputs(self, *sources: str) -> list[Path]:
        """Make these, each named as `stage/output`, and return those of every task."""
        wanted = Input(*sources)
        return [path for _, path in self.run(*sorted(wanted.stages))._found(wanted)]

    def gather(self, source: str) -> Path:
        """The same, as one folder of numbered links."""
        folder = Path(mkdtemp(dir=self.work))
        for number, path in enumerate(self.outputs(source), 1):
            (folder / f"{number}{path.suffix}").symlink_to(path)
        return folder

    def qc_summary(self) -> QcSummary:
        if self.study.qc_summary is None:
            self.study.qc_summary = QcSummary.read(*self.outputs("summarise-qc/qc_summary.json"))
        return self.study.qc_summary

    def _run(self, name: str, stage: Stage) -> None:
        if not stage.early:
            self.qc_summary()
        jobs = jobs_of(self.study, name)
        if is_given(self.study, stage):
            assert self.study.given.folder
            frozen = self.study.given.folder.absolute() / str(stage.frozen)
            self.made[f"{name}/{stage.outputs[0]}"] += {(own, frozen) for own, _ in jobs}
        elif jobs:
            self.run(*sorted(needs(stage)))
            for identifier, job in jobs:
                self._run_task(name, stage, identifier, job)

    def _run_task(self, name: str, stage: Stage, identifier: str, job: Job) -> None:
        folder = self.work / name / "-".join([identifier, *job.tag.split()])
        folder.mkdir(parents=True)
        (folder / "job.json").write_text(job.model_dump_json(), encoding="utf-8")
        paths = {key: folder / each.file_name(key) for key, each in stage.inputs.items()}
        for key, each in stage.inputs.items():
            if isinstance(each, FromUser):
                self._stage_users_files(paths[key], identifier)
            for link, source in self._links(each, identifier, paths[key]):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(source)
        threads = {"threads": self.threads} if stage.threaded else {}
        with one_thread_each():
            stage.run(job, **paths, out=folder, **threads)
        if "misfits.txt" in stage.outputs:
            _refuse((folder / "misfits.txt").read_text(encoding="utf-8").splitlines())
        for output in stage.outputs:
            if (folder / output).exists():
                self.made[f"{name}/{output}"].append((identifier, folder / output))

    def _links(self, wanted: Input, identifier: str, at: Path) -> Iterator[tuple[Path, Path]]:
        parts = wanted.parts if isinstance(wanted, Parts) else [wanted]
        sources = [
            each
            for part in parts
            for own, path in self._found(part)
            if not isinstance(part, From | FromOwn) or own in (part.of or identifier, STUDY)
            for each in self._with_linked(own, path)
        ]
        suffix = Path(wanted.sources[0][0]).suffix if sources else ""
        for number, source in enumerate(sources, 1):
            if isinstance(wanted, Parts):
                yield at / str(number) / source.name, source
            else:
                yield at if isinstance(wanted, From) else at / f"{number}{suffix}", source

    def _with_linked(self, identifier: str, output: Path) -> Iterator[Path]:
        """A batch's features are followed by whatever they link to."""
        yield output
        if (identifier, output) in self.made.get("apply-review/kept/features", ()):
            yield from self._with_linked(identifier, dict(self._found(Input(FEATURES)))[identifier])
        elif (identifier, output) in self.made.get("import-features/features", ()):
            batch = next(batch for batch in self.study.batches if batch.id == identifier)
            yield from (self.beside / batch.paths[number - 1] for number in batch.in_place)

    def _found(self, wanted: Input) -> Iterator[tuple[str, Path]]:
        for alternatives in wanted.sources:
            answered: set[str] = set()
            for source in alternatives:
                yield from (each for each in self.made[source] if each[0] not in answered)
                answered.update(identifier for identifier, _ in self.made[source])

    def _stage_users_files(self, at: Path, identifier: str) -> None:
        study = self.study
        folders = {
            "local": study.parameters.weights,
            "texture_local": study.parameters.texture_weights,
            "frozen": study.given.folder if study.given.card else None,
        }
        if at.name in folders:
            if folder := folders[at.name]:
                at.symlink_to(Path(folder).absolute())
            return
        batch = next((batch for batch in study.batches if batch.id == identifier), None)
        if batch:
            paths = batch.section_paths if at.name == "sections" else batch.paths
        elif identifier in study.vector_files:
            paths = list(study.vector_files[identifier].values())
        else:
            paths = study.array_files[identifier]
        # Only a layout, which sends `staged` to each file where it lies, among its companions.
        layouts = {n: {"name": str(self.beside / p), "files": {}} for n, p in enumerate(paths, 1)}
        (at / "1").mkdir(parents=True)
        (at / "1" / "in_place.layout.json").write_text(json.dumps(layouts))


def one_thread_each() -> AbstractContextManager[object]:
    """Hold the libraries to one thread, as the command does, or they would round otherwise."""
    # Only a library that is loaded can be held, and SciPy has a BLAS of its own.
    import scipy.linalg  # noqa: F401

    limits: AbstractContextManager[object] = threadpool_limits(1)
    return limits


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HistoprogError("\n".join(problems))
