"""Check a batch of embeddings that were made elsewhere."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.embeddings import Embeddings, embeddings_in
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask, SlideStatus
from histoprog.formats.pictures import write_crops
from histoprog.formats.settings import TileSettings
from histoprog.pipeline.stage import Job, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class ImportFeaturesJob(Job):
    sources: list[Source]
    slide_ids: dict[str, str] = {}
    """By key. They pick a slide's rows from a file that holds a whole cohort."""
    tile_um: float = TileSettings().tile_um
    """The step of a grid that a file gives only as columns and rows."""
    features: dict[str, int] = {}
    """Where the source is the slide itself: by key, the number under which its file is staged."""
    in_place: list[int] = []
    """The numbers of the files that later tasks get too, in order. Others are copied."""


def plan(study: "Study") -> Tasks:
    for batch in study.batches:
        if batch.holds != "slide":
            job = ImportFeaturesJob(
                sources=batch.sources,
                slide_ids={key: row.slide_id for key, row in batch.rows.items()},
                tile_um=study.parameters.tile_um,
                features=batch.features,
                in_place=batch.in_place,
            )
            yield batch.id, job


def run(job: ImportFeaturesJob, slides: Slides, masks: Masks, out: Path) -> None:
    from histoprog.encoders.imported import BadFeaturesError, import_features, place
    from histoprog.slides.reader import reopen

    def take(key: str, number: int, mpp: float | None) -> SlideStatus:
        target, name = out / "features" / f"{key}.h5", job.slide_ids.get(key, "")
        after = job.in_place.index(number) + 1 if job.in_place else None
        return import_features(staged(slides, number), mpp, target, name, job.tile_um, after)

    def take_with_slide(source: Source) -> SlideStatus:
        key, target = source.key, out / "features" / f"{source.key}.h5"
        inspected = SlideStatus.read(masks / f"{key}.json")
        if not (masks / f"{key}.h5").exists():
            return inspected
        qc = Mask.read(masks / f"{key}.h5").header
        if not (taken := take(key, job.features[key], qc.slide_mpp)).usable:
            return taken
        try:
            with reopen(staged(slides, source.number), qc) as slide:
                crops = place(key, Embeddings.read(target), slide)
        except BadFeaturesError as error:
            target.unlink()
            return SlideStatus(status="unreadable", reason=str(error), mpp=qc.slide_mpp)
        write_crops(out / "crops" / f"{key}.h5", crops)
        reason = "; ".join(filter(None, [inspected.reason, taken.reason]))
        return inspected.model_copy(
            update={"tiles": taken.tiles, "dropped_tiles": taken.dropped_tiles, "reason": reason}
        )

    make_folders(out, "features", "crops")
    for source in progress(job.sources, "Importing"):
        if source.key in job.features:
            status = take_with_slide(source)
        else:
            status = take(source.key, source.number, source.mpp)
        status.write(out / "statuses" / f"{source.key}.json")
    placed = (
        each for _, each in embeddings_in(out / "features") if each.placed and not job.in_place
    )
    (out / "placed.txt").write_text("".join(f"{each.path.name}\n" for each in placed))


STAGE = Stage(plan, run, outputs=("features", "statuses", "crops", "placed.txt"), early=True)
