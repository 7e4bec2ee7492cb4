from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from histoprog.cli.options import JobText, Out, Sources, Threads, progress, staged


def qc(job: JobText, slides: Sources, out: Out = Path("masks"), threads: Threads = 1) -> None:
    """Find the tissue and artefacts of a batch of slides."""
    from histoprog.artefacts.crops import write_crops
    from histoprog.artefacts.jobs import QcJob, Source
    from histoprog.artefacts.pictures import write_picture
    from histoprog.slides.examples import cut_examples
    from histoprog.slides.fingerprint import core_fingerprint, fingerprint
    from histoprog.slides.qc import inspect_slide
    from histoprog.slides.reader import reopen

    task, of_scan = QcJob.model_validate_json(job.read()), cache(fingerprint)

    def inspect(source: Source) -> None:
        path = staged(slides, source.number)
        regions = task.annotations.get(source.key)
        annotation = staged(slides, regions) if regions else None
        classes = task.classes or None
        found = inspect_slide(path, source.mpp, task.settings, annotation, classes, source.core)
        content = (
            {"fingerprint": core_fingerprint(of_scan(path), source.core)} if found.mask else {}
        )
        found.status.model_copy(update=content).write(out / f"{source.key}.json")
        if found.mask is not None and found.overview is not None:
            found.mask.write(out / f"{source.key}.h5")
            write_picture(out / f"{source.key}.jpg", found.overview)
            with reopen(path, found.mask.header) as slide:
                examples = list(cut_examples(source.key, slide, found.mask))
            write_crops(out / f"{source.key}.examples", examples)

    with ThreadPoolExecutor(threads) as pool:
        list(progress(pool.map(inspect, task.sources), "QC", len(task.sources)))
