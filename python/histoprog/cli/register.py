from functools import partial
from pathlib import Path

from histoprog.cli.options import JobText, Masks, Out, Sources, progress, staged


def register(
    job: JobText, slides: Sources, sections: Sources, masks: Masks, out: Out = Path()
) -> None:
    """Register a batch's sections, into sections.json, registration/ and cells/."""
    from histoprog.artefacts.cells import SectionStatuses
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.pictures import write_picture
    from histoprog.artefacts.section_jobs import RegisterJob
    from histoprog.spatial.stained import Stained

    task, statuses = RegisterJob.model_validate_json(job.read()), []
    for folder in ("registration", "cells"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for files in progress(task.sections, "Registering"):
        paths = {key: masks / f"{key}.h5" for key in files.keys}
        specimens = {key: Mask.read(path).header for key, path in paths.items() if path.exists()}
        stained = Stained(files, partial(staged, sections), task.settings)
        for found in stained.register(staged(slides, files.slide), specimens):
            statuses.append(found.status)
            if found.picture is not None:
                write_picture(out / "registration" / f"{found.status.key}.jpg", found.picture)
            if found.cells is not None:
                found.cells.write(out / "cells" / f"{found.status.key}.h5")
    SectionStatuses(rows=statuses).write(out / "sections.json")
