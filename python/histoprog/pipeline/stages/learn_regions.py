"""Learn from one fold's training patients which tissue is relevant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from histoprog.formats.cohort import Outcomes
from histoprog.formats.embeddings import embeddings_of
from histoprog.formats.model import Network
from histoprog.formats.regions import (
    MAIN,
    LearnerSettings,
    NucleiSettings,
    RegionFit,
    RegionSettings,
)
from histoprog.formats.study import Cohort
from histoprog.pipeline.stage import KEPT_FEATURES, KEPT_TEXTURE, FromEvery, Job, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study

_TAUGHT_BY = {"annotated": "annotated regions", "core": "cores", "wsi": "sampled regions"}


class LearnRegionsJob(Job, Cohort):
    """Only the fold's training patients, and only their outcomes."""

    fold: str
    outcomes: Outcomes
    taught_by: str
    settings: LearnerSettings
    nuclei: NucleiSettings
    networks: list[Network]
    network_settings: RegionSettings
    device: str


def plan(study: "Study") -> Tasks:
    # The maps are drawn whichever arm asked for regions.
    networks = {MAIN, *filter(None, (arm.network for arm in study.given.arms.values()))}
    kinds = sorted(set(study.teachers.values()))
    for fold in study.folds if study.has_regions else ():
        teachers = [specimen for specimen in fold.training if specimen.key in study.teachers]
        job = LearnRegionsJob(
            **study.cohort(teachers),
            fold=fold.name,
            outcomes=study.follow_up.of(teachers),
            taught_by=" and ".join(_TAUGHT_BY[kind] for kind in kinds),
            networks=sorted(networks),
            settings=study.parameters.only(LearnerSettings),
            nuclei=study.parameters.only(NucleiSettings),
            network_settings=study.parameters.only(RegionSettings),
            device=study.parameters.device,
        )
        yield fold.id, job


def run(
    job: LearnRegionsJob,
    patches: Annotated[Path, FromEvery("apply-review/kept/patches|measure-nuclei/patches")],
    texture: Annotated[Path, FromEvery(KEPT_TEXTURE)],
    features: Annotated[Path, FromEvery(KEPT_FEATURES)],
    out: Path,
) -> None:
    from histoprog.devices import choose_device
    from histoprog.dover.learning import Teachers, learn_head, learn_networks
    from histoprog.endpoints import endpoints_of
    from histoprog.models.tuning import TooLittleDataError
    from histoprog.nuclei.vocabulary import feature_names

    endpoint, model, at = endpoints_of(job.outcomes)[0], job.settings.region_model, out / "regions"

    def learn() -> dict[str, Any]:
        if model == "paper":
            files = {path.stem: path for path in patches.glob("*/*.h5")}
            teachers, names = (
                Teachers.among(job.admitted, files, endpoint),
                feature_names(job.nuclei),
            )
            settings, device = job.network_settings, choose_device(job.device)
            return learn_networks(teachers, files, names, job.networks, settings, device, at)
        found = embeddings_of(job.admitted, texture if model == "texture" else features)
        tiled = {key: tiles for key, tiles in found.items() if tiles.tiles}
        return learn_head(Teachers.among(job.admitted, tiled, endpoint), tiled, job.settings, at)

    try:
        with working("Learning regions"):
            learned = learn()
    except TooLittleDataError as error:
        learned = {"unfitted": str(error)}
    RegionFit(fold=job.fold, taught_by=job.taught_by, **learned).write(at / "regions.json")


STAGE = Stage(plan, run, outputs=("regions",), frozen="regions")
