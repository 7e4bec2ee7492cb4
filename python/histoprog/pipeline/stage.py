"""What a stage declares. Its command, its tasks, its digest and its place in a run follow from it.

A stage is a module of `stages/` that defines `STAGE`. The module's name is the command's.
"""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.cohort import FINAL
from histoprog.formats.files import Record
from histoprog.formats.masks import Disc

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study

STUDY = "study"
"""The ID of a task that belongs to no one array, batch or fold."""


class Job(Record):
    """What a task is told. Nextflow caches on its text, so it holds only what the stage uses."""

    code: str = ""
    """A digest of the stage's source, so that editing it reruns the task."""

    @property
    def tag(self) -> str:
        """Tells apart, in Nextflow's log, several tasks of one stage that have the same ID."""
        return ""


Tasks = Iterable[tuple[str, Job]]
"""Each is the ID of an array, a batch or a fold, or `STUDY`, with its job."""


@dataclass(frozen=True)
class Stage:
    plan: Callable[["Study"], Tasks]
    """Yields nothing if the study does not need the stage."""
    run: Callable[..., None]
    """Takes `job`, each input as an annotated path, the folder `out` and perhaps `threads`."""
    outputs: tuple[str, ...]
    """What it may write in `out`. Any text in `misfits.txt` is a reason to stop the run."""
    early: bool = False
    """Whether it runs before it is known which slides QC and the reviewer leave out.

    Such a stage takes every slide with tissue, so that a reviewer's decision never reruns it.
    """
    frozen: str | None = None
    """Where a frozen model holds this stage's output. The stage is then not run."""

    @property
    def job(self) -> type[Job]:
        kind: type[Job] = inspect.signature(self.run).parameters["job"].annotation
        return kind

    @property
    def inputs(self) -> dict[str, "Input"]:
        parameters = inspect.signature(self.run).parameters.values()
        return {
            parameter.name: note
            for parameter in parameters
            for note in getattr(parameter.annotation, "__metadata__", ())
            if isinstance(note, Input)
        }

    @property
    def threaded(self) -> bool:
        return "threads" in inspect.signature(self.run).parameters


def stage_names() -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("stages"))])
    return [module.name.replace("_", "-") for module in modules]


def load_stage(name: str) -> Stage:
    stage: Stage = importlib.import_module(f"{__package__}.stages.{name.replace('-', '_')}").STAGE
    return stage


# Where inputs come from. A task finds each in its folder, under the name of the parameter. One that
# the study lacks is a path that does not exist.


class Input:
    """Each of `sources` is `stage/output`, or several with | between, of which the first made."""

    def __init__(self, *sources: str, of: str | None = None) -> None:
        self.sources, self.of = [source.split("|") for source in sources], of

    @property
    def stages(self) -> set[str]:
        return {each.partition("/")[0] for source in self.sources for each in source}

    def file_name(self, parameter: str) -> str:
        return parameter


class From(Input):
    """The output of the same batch or fold, or of the whole study, or of the fold that is `of`."""

    def file_name(self, parameter: str) -> str:
        return parameter + Path(self.sources[0][0]).suffix


class FromEvery(Input):
    """A folder with the output of every task, numbered."""


class FromOwn(FromEvery):
    """The same, but only of the tasks of the same batch or fold."""


class Parts(Input):
    """A folder with a numbered subfolder for each output, which keeps its own name there."""

    def __init__(self, *parts: Input) -> None:
        super().__init__(*("|".join(source) for part in parts for source in part.sources))
        self.parts = parts


class FromUser(Input):
    """The user's own files: `slides`, `sections`, either `local` weights, or the `frozen` model."""


FEATURES = "embed/features|import-features/features"
"""A folder of features may hold only links. It is staged with what they link to just after it."""
KEPT_FEATURES = f"apply-review/kept/features|{FEATURES}"
KEPT_NUCLEI = "apply-review/kept/nuclei|measure-nuclei/nuclei"
KEPT_TEXTURE = "apply-review/kept/texture|embed-texture/texture"

Slides = Annotated[Path, FromUser()]
Masks = Annotated[Path, From("qc/masks")]
Features = Annotated[Path, FromOwn(FEATURES)]
KeptFeatures = Annotated[Path, FromOwn(KEPT_FEATURES)]
Samples = Annotated[Path, FromEvery("sample-embeddings/sample.h5")]
FinalAtlas = Annotated[Path, From("atlas/atlas.h5", of=FINAL)]
Atlases = Annotated[Path, FromEvery("atlas/atlas.h5")]
Regions = Annotated[Path, FromEvery("learn-regions/regions")]
Summaries = Annotated[Path, FromEvery("summarise-tiles/summary.h5", "import-vectors/summary.h5")]


class Source(Record):
    """A specimen's slide, or its file of features."""

    key: str
    path: str
    """As written in the sheet."""
    number: int
    """The folder that it is staged in. The cores of an array share one."""
    mpp: float | None = None
    core: Disc | None = None


def staged(folder: Path, number: int) -> Path:
    """Return the job's nth file. One with companions is linked beside them, by their true names."""

    def nth(n: int) -> Path:
        (path,) = (folder / str(n)).iterdir()
        return path

    last = nth(len(list(folder.iterdir())))
    layouts = json.loads(last.read_bytes()) if last.name.endswith(".layout.json") else {}
    if not (layout := layouts.get(str(number))):
        return nth(number)
    whole = folder.with_name(f"{folder.name}.whole") / str(number)
    for name, source in layout["files"].items():
        (whole / name).parent.mkdir(parents=True, exist_ok=True)
        # An array's cores share its files, and another thread may be reading through this link.
        with suppress(FileExistsError):
            (whole / name).symlink_to(nth(source).absolute())
    return whole / str(layout["name"])
