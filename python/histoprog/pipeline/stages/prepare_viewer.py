"""Cut some of a batch's slides into pictures for the report's viewer."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask
from histoprog.formats.pictures import read_picture
from histoprog.pipeline.stage import Job, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class PrepareViewerJob(Job):
    sources: list[Source]
    mpp: float


def plan(study: "Study") -> Tasks:
    for batch in study.batches if study.has_atlas or study.has_models else ():
        shown = [source for source in batch.sources if source.key in study.shown]
        if shown and batch.has_slides:
            yield batch.id, PrepareViewerJob(sources=shown, mpp=study.parameters.zoom_mpp)


def run(job: PrepareViewerJob, slides: Slides, masks: Masks, out: Path) -> None:
    from histoprog.slides.pictures import cut_pieces
    from histoprog.slides.reader import reopen

    make_folders(out, "zoom")
    for source in progress(job.sources, "Cutting"):
        if (masks / f"{source.key}.h5").exists():
            mask, stem = Mask.read(masks / f"{source.key}.h5"), out / "zoom" / source.key
            overview = read_picture(masks / f"{source.key}.jpg")
            with reopen(staged(slides, source.number), mask.header) as slide:
                cut_pieces(slide, mask, overview, job.mpp, stem).write(stem.with_suffix(".json"))
            shutil.copyfile(masks / f"{source.key}.jpg", stem.with_suffix(".jpg"))


STAGE = Stage(plan, run, outputs=("zoom",), early=True)
