"""Measure the nuclei of a batch of slides, and cut any tiles that a region network learns from."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask, SlideStatus, TileCounts
from histoprog.formats.regions import NucleiSettings
from histoprog.pipeline.stage import Job, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class MeasureNucleiJob(Job):
    sources: list[Source]
    settings: NucleiSettings
    segmentations: dict[str, int]
    """By key, the number under which each is staged."""
    teachers: dict[str, str]
    """The kind of each specimen that the paper's network may learn from, by key."""


def plan(study: "Study") -> Tasks:
    described = any(arm.grid == "nuclei" for arm in study.given.arms.values())
    settings = study.parameters.only(NucleiSettings)
    teachers = study.teachers if study.parameters.region_model == "paper" else {}
    if study.has_regions or (study.has_models and described):
        for batch in study.slide_batches:
            job = MeasureNucleiJob(
                sources=batch.sources,
                settings=settings,
                segmentations=batch.segmentations if settings.segmenter == "sheet" else {},
                teachers={key: teachers[key] for key in batch.rows if key in teachers},
            )
            yield batch.id, job


def run(job: MeasureNucleiJob, slides: Slides, masks: Masks, out: Path) -> None:
    from histoprog.dover.patches import cut_patches
    from histoprog.nuclei.imported import Segmentation
    from histoprog.nuclei.measurement import describe_slide, require_types
    from histoprog.slides.reader import reopen

    counts, given, read, kinds = {}, None, 0, set[str]()
    make_folders(out, "nuclei", "patches")
    for source in progress(job.sources, "Measuring nuclei"):
        key, name = source.key, f"{source.key}.h5"
        if not SlideStatus.read(masks / f"{key}.json").could_be_kept:
            continue
        mask = Mask.read(masks / name)
        # An array's cores share one file.
        if (number := job.segmentations.get(key, 0)) != read:
            given, read = Segmentation.read(staged(slides, number), mask.header), number
            kinds.update(given.kinds)
        with reopen(staged(slides, source.number), mask.header) as slide:
            found = describe_slide(slide, mask, job.settings, given, out / "nuclei" / name)
            counts[key] = found.tiles
            if found.tiles and key in job.teachers:
                patches = cut_patches(key, slide, found, core=job.teachers[key] != "wsi")
                patches.write(out / "patches" / name)
    require_types(kinds, job.settings.types)
    TileCounts(tiles=counts).write(out / "counts.json")


STAGE = Stage(plan, run, outputs=("nuclei", "patches", "counts.json"), early=True)
