from pathlib import Path

from histoprog.cli.options import JobText, Masks, Out, Sources, progress, staged


def nuclei(job: JobText, slides: Sources, masks: Masks, out: Out = Path()) -> None:
    """Measure a batch's nuclei into nuclei/, and cut tiles to learn regions from into patches/."""
    from histoprog.artefacts.jobs import NucleiJob
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.status import SlideStatus
    from histoprog.artefacts.tally import TileCounts
    from histoprog.dover.patches import cut_patches
    from histoprog.nuclei.survey import survey_nuclei
    from histoprog.slides.reader import reopen

    task, counts = NucleiJob.model_validate_json(job.read()), {}
    for folder in ("nuclei", "patches"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for source in progress(task.sources, "Measuring nuclei"):
        key, name = source.key, f"{source.key}.h5"
        if not SlideStatus.read(masks / f"{key}.json").could_be_kept:
            continue
        mask = Mask.read(masks / name)
        with reopen(staged(slides, source.number), mask.header) as slide:
            found = survey_nuclei(slide, mask, out / "nuclei" / name)
            counts[key] = found.tiles
            if found.tiles and key in task.teachers:
                patches = cut_patches(key, slide, found, core=task.teachers[key] != "wsi")
                patches.write(out / "patches" / name)
    TileCounts(tiles=counts).write(out / "counts.json")
