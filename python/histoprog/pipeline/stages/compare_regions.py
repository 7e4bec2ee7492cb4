"""Compare the relevant regions of held-out patients with the rest."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.atlas import read_atlases
from histoprog.formats.cohort import FINAL
from histoprog.formats.model import Arm
from histoprog.formats.regions import MappedSlides, NucleiSettings, fits_by_fold
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries
from histoprog.models.arms import ARMS, COMPARED
from histoprog.pipeline.stage import (
    STUDY,
    Atlases,
    FromEvery,
    Job,
    Regions,
    Stage,
    Summaries,
    Tasks,
)
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class CompareRegionsJob(Job, Analysis):
    arms: dict[str, Arm]
    nuclei: NucleiSettings
    umap_tiles: int


def plan(study: "Study") -> Tasks:
    if study.has_regions:
        job = CompareRegionsJob(
            specimens=study.specimens,
            outcomes=study.follow_up,
            settings=study.parameters.only(EvaluationSettings),
            arms={name: ARMS[name] for name in COMPARED},
            nuclei=study.parameters.only(NucleiSettings),
            umap_tiles=study.parameters.umap_tiles,
        )
        yield STUDY, job


def run(
    job: CompareRegionsJob,
    atlases: Atlases,
    regions: Regions,
    summaries: Summaries,
    mapped: Annotated[Path, FromEvery("map-regions/mapped.json")],
    out: Path,
) -> None:
    from histoprog.dover.comparison import HeldOut, compare_regions, write_tables
    from histoprog.endpoints import endpoints_of
    from histoprog.nuclei.vocabulary import feature_names

    fits, atlas = fits_by_fold(regions), read_atlases(atlases).get(FINAL)
    with working("Comparing"):
        endpoint, names = endpoints_of(job.outcomes)[0], feature_names(job.nuclei)
        held_out = HeldOut(job, endpoint, job.arms, TileSummaries(summaries), fits, atlas, names)
        found, tests, differences = compare_regions(held_out, job.umap_tiles)
    found.write(out / "hot_and_cold.json")
    slides = [row for path in mapped.glob("*.json") for row in MappedSlides.read(path).rows]
    write_tables(out / "tables", job.specimens, slides, tests, differences, found.phenotypes)


STAGE = Stage(plan, run, outputs=("hot_and_cold.json", "tables"))
