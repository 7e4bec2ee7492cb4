"""Summarise a batch's tiles as each arm sees them, for every fold at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.atlas import read_atlases
from histoprog.formats.embeddings import embeddings_in
from histoprog.formats.model import Arm
from histoprog.formats.regions import fits_by_fold
from histoprog.formats.settings import SelectionSettings
from histoprog.formats.summaries import View, write_summaries
from histoprog.models.arms import ARMS, COMPARED
from histoprog.models.description import EVERY_TILE, FAR_TILES
from histoprog.pipeline.stage import (
    KEPT_NUCLEI,
    Atlases,
    From,
    Job,
    KeptFeatures,
    Regions,
    Stage,
    Tasks,
)
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class SummariseTilesJob(Job):
    keys: list[str]
    arms: list[Arm]
    settings: SelectionSettings


def plan(study: "Study") -> Tasks:
    """Besides the arms that are fitted, take those that the report describes regardless."""
    fitted = study.given.arms.values() if study.has_models else ()
    arms = {ARMS[name] for name in COMPARED if study.has_regions}
    arms |= {arm for arm in fitted if arm.grid and not (arm.attention or arm.takes_vectors)}
    for batch in study.batches if study.has_atlas or study.has_models else ():
        job = SummariseTilesJob(
            keys=study.admitted_keys(batch.specimens),
            arms=[*sorted(arms, key=repr), EVERY_TILE, FAR_TILES],
            settings=study.parameters.only(SelectionSettings),
        )
        yield batch.id, job


def run(
    job: SummariseTilesJob,
    features: KeptFeatures,
    nuclei: Annotated[Path, From(KEPT_NUCLEI)],
    scores: Annotated[Path, From("map-regions/scores")],
    atlases: Atlases,
    regions: Regions,
    out: Path,
) -> None:
    from histoprog.models.summaries import summarise_specimen, viewpoints

    wanted = viewpoints(job.arms, read_atlases(atlases), fits_by_fold(regions))
    views: dict[str, View] = {each.name: {} for each in wanted}
    for grid, folder in {"embeddings": features, "nuclei": nuclei}.items():
        own = [each for each in wanted if each.arm.grid == grid]
        batch = [(key, tiles) for key, tiles in embeddings_in(folder) if key in job.keys]
        for key, tiles in progress(batch, f"Summarising {grid}"):
            found = summarise_specimen(tiles, own, scores / f"{key}.h5", job.settings)
            for name, summary in found.items():
                views[name][key] = summary
    write_summaries(out / "summary.h5", views)


STAGE = Stage(plan, run, outputs=("summary.h5",))
