"""Measure the nuclei of a batch of slides, and cut the tiles that regions are learned from."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask, SlideStatus, TileCounts
from histoprog.pipeline.stage import Job, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class MeasureNucleiJob(Job):
    sources: list[Source]
    teachers: dict[str, str]
    """The kind of each specimen that regions may be learned from, by key."""


def plan(study: "Study") -> Tasks:
    described = any(arm.grid == "nuclei" for arm in study.given.arms.values())
    if study.has_regions or (study.has_models and described):
        for batch in study.slide_batches:
            teachers = {key: study.teachers[key] for key in batch.rows if key in study.teachers}
            yield batch.id, MeasureNucleiJob(sources=batch.sources, teachers=teachers)


def run(job: MeasureNucleiJob, slides: Slides, masks: Masks, out: Path) -> None:
    from histoprog.dover.patches import cut_patches
    from histoprog.nuclei.features import describe_slide
    from histoprog.slides.reader import reopen

    counts = {}
    make_folders(out, "nuclei", "patches")
    for source in progress(job.sources, "Measuring nuclei"):
        key, name = source.key, f"{source.key}.h5"
        if not SlideStatus.read(masks / f"{key}.json").could_be_kept:
            continue
        mask = Mask.read(masks / name)
        with reopen(staged(slides, source.number), mask.header) as slide:
            found = describe_slide(slide, mask, out / "nuclei" / name)
            counts[key] = found.tiles
            if found.tiles and key in job.teachers:
                patches = cut_patches(key, slide, found, core=job.teachers[key] != "wsi")
                patches.write(out / "patches" / name)
    TileCounts(tiles=counts).write(out / "counts.json")


STAGE = Stage(plan, run, outputs=("nuclei", "patches", "counts.json"), early=True)
