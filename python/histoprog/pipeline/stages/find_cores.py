"""Find the cores of a tissue microarray, and give each to its patient."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from histoprog.formats.cohort import key_of
from histoprog.formats.pictures import write_picture
from histoprog.formats.tma import Array, Orientation
from histoprog.pipeline.stage import Job, Slides, Stage, Tasks, staged

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class FindCoresJob(Job):
    key: str
    where: str
    """The sheet's row, for messages."""
    map_name: str
    corrected: str | None = None
    """The name of a table of cores that replaces those found."""
    mpp: float | None = None
    core_um: float | None = None
    orientation: Orientation | None = None
    controls: list[str] = []


def plan(study: "Study") -> Tasks:
    for row in study.uncut:
        job = FindCoresJob(
            key=key_of(row.slide_id),
            where=row.where,
            map_name=PurePosixPath(row.tma_map or "").name,
            corrected=row.tma_cores and PurePosixPath(row.tma_cores).name,
            mpp=row.mpp,
            core_um=row.core_um,
            orientation=row.tma_orientation,
            controls=list(filter(None, study.parameters.tma_controls.split(","))),
        )
        yield job.key, job


def run(job: FindCoresJob, slides: Slides, out: Path) -> None:
    from histoprog.slides.dearraying import (
        as_corrected,
        draw_array,
        find_lattices,
        read_cores,
        with_map,
        write_cores,
    )
    from histoprog.slides.formats import UnreadableSlideError, UnsuitableSlideError
    from histoprog.slides.reader import open_slide
    from histoprog.slides.tma_discs import View
    from histoprog.slides.tma_map import ArrayError, core_name, read_map

    try:
        core_map = read_map(staged(slides, 2), job.map_name, job.controls)
        with open_slide(staged(slides, 1), job.mpp) as slide:
            view = View.of(slide)
        if job.corrected:
            given = read_cores(staged(slides, 3), job.corrected, core_map)
            result = as_corrected(given, job.corrected, core_map, view)
        else:
            lattices = find_lattices(view, job.core_um)
            result = with_map(lattices, view.scale, core_map, job.orientation)
    except (ArrayError, UnreadableSlideError, UnsuitableSlideError) as error:
        problems = [f"{job.where}: {problem}" for problem in error.args]
        Array(key=job.key, problems=problems).write(out / "array/array.json")
        return
    if result.cores:
        write_cores(out / "array/cores.csv", result.cores, None)
        write_picture(out / "array/overlay.jpg", draw_array(view, result))
    fitted = not result.problems
    Array(
        key=job.key,
        problems=[f"{job.where}: {problem}" for problem in result.problems],
        notes=[*core_map.notes, *result.notes],
        mpp=slide.mpp,
        glass=view.glass,
        cores=result.cores,
        patients={core_name(at): text for at, text in core_map.patients.items() if fitted},
        controls={core_name(at): text for at, text in core_map.controls.items() if fitted},
    ).write(out / "array/array.json")


STAGE = Stage(plan, run, outputs=("array",), early=True)
