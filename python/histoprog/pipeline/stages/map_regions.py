"""Score a batch's tiles for every fold's regions, and draw each slide's map."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from histoprog.formats.embeddings import embeddings_in
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask
from histoprog.formats.model import Grid
from histoprog.formats.pictures import Crop, read_picture, write_crops
from histoprog.formats.regions import MappedSlide, MappedSlides
from histoprog.pipeline.stage import (
    KEPT_NUCLEI,
    KEPT_TEXTURE,
    From,
    Job,
    KeptFeatures,
    Masks,
    Regions,
    Slides,
    Source,
    Stage,
    Tasks,
    staged,
)
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class MapRegionsJob(Job):
    sources: list[Source]
    folds: dict[str, str]
    """The fold whose network draws each specimen's map, by key."""
    device: str


def plan(study: "Study") -> Tasks:
    for batch in study.slide_batches if study.has_regions else ():
        keys = study.admitted_keys(batch.specimens)
        job = MapRegionsJob(
            sources=[source for source in batch.sources if source.key in keys],
            folds={specimen.key: specimen.fold for specimen in batch.specimens},
            device=study.parameters.device,
        )
        yield batch.id, job


def run(
    job: MapRegionsJob,
    slides: Slides,
    masks: Masks,
    nuclei: Annotated[Path, From(KEPT_NUCLEI)],
    texture: Annotated[Path, From(KEPT_TEXTURE)],
    features: KeptFeatures,
    regions: Regions,
    out: Path,
    threads: int = 1,
) -> None:
    from histoprog.dover.mapping import Mapper
    from histoprog.slides.reader import reopen

    mapper = Mapper.read(regions, job.device, out)
    folders: dict[Grid, Path] = {"nuclei": nuclei, "embeddings": features}
    grids = {grid: dict(embeddings_in(folder)) for grid, folder in folders.items()}
    seen = dict(embeddings_in(texture)) if texture.exists() else grids["embeddings"]

    def map_one(source: Source) -> tuple[MappedSlide | None, list[Crop]]:
        key = source.key
        tiles = {grid: batch[key] for grid, batch in grids.items() if key in batch}
        mask, overview = Mask.read(masks / f"{key}.h5"), read_picture(masks / f"{key}.jpg")
        with reopen(staged(slides, source.number), mask.header) as slide:
            return mapper(key, job.folds[key], slide, mask, overview, tiles, seen.get(key))

    make_folders(out, "scores", "maps")
    work = [source for source in job.sources if mapper.drawn and source.key in grids["nuclei"]]
    found = in_threads(map_one, work, "Mapping", threads)
    MappedSlides(rows=[counts for counts, _ in found if counts]).write(out / "mapped.json")
    write_crops(out / "extremes.h5", [crop for _, crops in found for crop in crops])


STAGE = Stage(plan, run, outputs=("scores", "maps", "mapped.json", "extremes.h5"))
