"""Compare the cells of hot and cold regions, by the relevance from the fold that held each out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.cells import Paired, PairedTest, PlacedCells, RipleyPoint, TiledCells
from histoprog.formats.cohort import Specimen, trains
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.files import write_records
from histoprog.formats.masks import Mask
from histoprog.formats.pictures import read_picture
from histoprog.formats.regions import fits_by_fold, read_tile_scores
from histoprog.formats.settings import ModelSettings
from histoprog.pipeline.stage import KEPT_NUCLEI, STUDY, FromEvery, Job, Regions, Stage, Tasks
from histoprog.progress import progress, working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class CompareCellsJob(Job):
    specimens: list[Specimen]
    """Those that have a section, and that a fold held out."""
    subtypes: dict[str, str]
    """By slide ID."""
    settings: ModelSettings


def plan(study: "Study") -> Tasks:
    stained = [specimen for specimen in study.specimens if study.rows[specimen.key].has_section]
    if stained and study.has_regions:
        keys = set(study.admitted_keys(stained))
        job = CompareCellsJob(
            specimens=[s for s in stained if s.key in keys and not trains(s, s.fold)],
            subtypes=study.labels,
            settings=study.parameters.only(ModelSettings),
        )
        yield STUDY, job


def run(
    job: CompareCellsJob,
    cells: Annotated[Path, FromEvery("register/cells")],
    masks: Annotated[Path, FromEvery("qc/masks")],
    nuclei: Annotated[Path, FromEvery(KEPT_NUCLEI)],
    scores: Annotated[Path, FromEvery("map-regions/scores")],
    regions: Regions,
    out: Path,
) -> None:
    from histoprog.spatial.comparison import compare_cells, tile_cells

    networks = {fold: fit.digests.get("adversarial") for fold, fit in fits_by_fold(regions).items()}
    placed, masked, measured, scored = (
        {path.stem: path for path in folder.glob("*/*.h5")}
        for folder in (cells, masks, nuclei, scores)
    )
    # They are kept on disk, so that only one patient's cells are in memory at a time.
    counted: dict[str, Path] = {}
    for specimen in progress(job.specimens, "Counting cells"):
        key, network = specimen.key, networks.get(specimen.fold)
        if network and key in placed and key in measured and key in scored:
            tiles, mask = Embeddings.read(measured[key]), Mask.read(masked[key])
            relevance = read_tile_scores(scored[key], network, "nuclei", tiles)
            overview, side = read_picture(masked[key].with_suffix(".jpg")), tiles.header.side or 0
            own = PlacedCells.read(placed[key])
            counted[key] = out / "counted" / f"{key}.h5"
            tile_cells(own, mask, overview, tiles.coords(), side, relevance).write(counted[key])
    specimens = [specimen for specimen in job.specimens if specimen.key in counted]
    with working("Comparing"):
        found = compare_cells(
            specimens, job.subtypes, lambda each: TiledCells.read(counted[each.key]), job.settings
        )
    found.write(out / "cells.json")
    write_records(out / "tables/patients.csv", Paired, found.pairs)
    write_records(out / "tables/tests.csv", PairedTest, found.tests)
    write_records(out / "tables/ripley.csv", RipleyPoint, found.ripley)


STAGE = Stage(plan, run, outputs=("cells.json", "tables"))
