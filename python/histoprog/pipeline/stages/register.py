"""Register a batch's fluorescence or IHC sections, and carry their cells onto the H&E."""

from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from histoprog.formats.cells import SectionStatuses
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask
from histoprog.formats.pictures import write_picture
from histoprog.formats.settings import SectionSettings
from histoprog.formats.study import SectionFiles, Staged
from histoprog.pipeline.stage import Job, Masks, Slides, Source, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class RegisterJob(Job):
    sections: list[SectionFiles]
    settings: SectionSettings


def plan(study: "Study") -> Tasks:
    for batch in study.batches:
        # The cores of an array share a row of the sheet.
        by_row: dict[str, list[Source]] = {}
        for source in batch.sources:
            if source.key in batch.sections:
                by_row.setdefault(batch.rows[source.key].where, []).append(source)
        sections = []
        for sources in by_row.values():
            first = sources[0]
            row, rows = batch.rows[first.key], study.rows.values()
            files = {
                role: Staged(number=n, name=PurePosixPath(batch.section_paths[n - 1]).name)
                for role, n in batch.sections[first.key].items()
            }
            images = {each.if_image or each.where for each in rows if each.cells == row.cells}
            own = {"keys": [each.key for each in sources], "slide": first.number, "mpp": row.if_mpp}
            shared = bool(row.cells) and len(images) > 1
            sections.append(SectionFiles.model_validate(files | own | {"shared": shared}))
        if sections:
            settings = study.parameters.only(SectionSettings)
            yield batch.id, RegisterJob(sections=sections, settings=settings)


def run(job: RegisterJob, slides: Slides, sections: Slides, masks: Masks, out: Path) -> None:
    from histoprog.spatial.stained import Stained

    statuses = []
    make_folders(out, "registration", "cells")
    for files in progress(job.sections, "Registering"):
        paths = {key: masks / f"{key}.h5" for key in files.keys}
        specimens = {key: Mask.read(path).header for key, path in paths.items() if path.exists()}
        stained = Stained(files, partial(staged, sections), job.settings)
        for found in stained.register(staged(slides, files.slide), specimens):
            statuses.append(found.status)
            if found.picture is not None:
                write_picture(out / "registration" / f"{found.status.key}.jpg", found.picture)
            if found.cells is not None:
                found.cells.write(out / "cells" / f"{found.status.key}.h5")
    SectionStatuses(rows=statuses).write(out / "sections.json")


STAGE = Stage(plan, run, outputs=("cells", "registration", "sections.json"), early=True)
