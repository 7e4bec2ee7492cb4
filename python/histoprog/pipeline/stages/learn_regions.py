"""Train one fold's weak labeller and region networks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.cohort import Outcomes
from histoprog.formats.model import Network
from histoprog.formats.regions import RegionFit, RegionSettings
from histoprog.formats.study import Cohort
from histoprog.pipeline.stage import FromEvery, Job, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study

_TAUGHT_BY = {"annotated": "annotated regions", "core": "cores", "wsi": "sampled regions"}


class LearnRegionsJob(Job, Cohort):
    """Only the fold's training patients, and only their outcomes."""

    fold: str
    outcomes: Outcomes
    taught_by: str
    networks: list[Network]
    settings: RegionSettings
    device: str


def plan(study: "Study") -> Tasks:
    # The adversarial network draws the maps, so it is trained whichever arm asked for regions.
    networks = {"adversarial", *filter(None, (arm.network for arm in study.given.arms.values()))}
    kinds = sorted(set(study.teachers.values()))
    for fold in study.folds if study.has_regions else ():
        teachers = [specimen for specimen in fold.training if specimen.key in study.teachers]
        job = LearnRegionsJob(
            **study.cohort(teachers),
            fold=fold.name,
            outcomes=study.follow_up.of(teachers),
            taught_by=" and ".join(_TAUGHT_BY[kind] for kind in kinds),
            networks=sorted(networks),
            settings=study.parameters.only(RegionSettings),
            device=study.parameters.device,
        )
        yield fold.id, job


def run(
    job: LearnRegionsJob,
    patches: Annotated[Path, FromEvery("apply-review/kept/patches|measure-nuclei/patches")],
    out: Path,
) -> None:
    from histoprog.devices import choose_device
    from histoprog.dover.training import learn_regions
    from histoprog.endpoints import endpoints_of

    files = {path.stem: path for path in patches.glob("*/*.h5")}
    blank, device = RegionFit(fold=job.fold, taught_by=job.taught_by), choose_device(job.device)
    with working("Training"):
        fit = learn_regions(
            blank,
            job.admitted,
            endpoints_of(job.outcomes)[0],
            files,
            job.networks,
            job.settings,
            device,
            out / "regions",
        )
    fit.write(out / "regions/regions.json")


STAGE = Stage(plan, run, outputs=("regions",), frozen="regions")
