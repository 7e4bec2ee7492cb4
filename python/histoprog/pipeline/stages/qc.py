"""Find the tissue and artefacts of a batch of slides."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.masks import QcSettings
from histoprog.formats.pictures import write_crops, write_picture
from histoprog.pipeline.stage import Job, Slides, Source, Stage, Tasks, staged
from histoprog.progress import in_threads

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class QcJob(Job):
    sources: list[Source]
    settings: QcSettings
    annotations: dict[str, int] = {}
    """By key, the number under which each is staged."""
    classes: list[str] = []
    qc_masks: dict[str, int] = {}


def plan(study: "Study") -> Tasks:
    classes = list(filter(None, study.parameters.annotation_classes.split(",")))
    for batch in study.batches:
        if batch.has_slides:
            job = QcJob(
                sources=batch.sources,
                settings=study.parameters.only(QcSettings),
                annotations=batch.annotations,
                classes=classes if batch.annotations else [],
                qc_masks=batch.qc_masks,
            )
            yield batch.id, job


def run(job: QcJob, slides: Slides, out: Path, threads: int = 1) -> None:
    from histoprog.slides.finding import core_fingerprint
    from histoprog.slides.pictures import cut_examples
    from histoprog.slides.qc import inspect_slide
    from histoprog.slides.reader import reopen

    masks = out / "masks"

    def inspect(source: Source) -> None:
        path = staged(slides, source.number)
        annotation, given = (
            staged(slides, numbers[source.key]) if source.key in numbers else None
            for numbers in (job.annotations, job.qc_masks)
        )
        classes = job.classes or None
        found = inspect_slide(
            path, source.mpp, job.settings, annotation, classes, source.core, given
        )
        of_scan = found.mask.header.fingerprint if found.mask else None
        content = {"fingerprint": core_fingerprint(of_scan, source.core)} if of_scan else {}
        found.status.model_copy(update=content).write(masks / f"{source.key}.json")
        if found.mask is not None and found.overview is not None:
            found.mask.write(masks / f"{source.key}.h5")
            write_picture(masks / f"{source.key}.jpg", found.overview)
            with reopen(path, found.mask.header) as slide:
                examples = list(cut_examples(source.key, slide, found.mask))
            write_crops(masks / f"{source.key}.examples", examples)

    in_threads(inspect, job.sources, "QC", threads)


STAGE = Stage(plan, run, outputs=("masks",), early=True)
