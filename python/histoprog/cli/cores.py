from pathlib import Path

from histoprog.cli.options import JobText, Out, Sources, staged


def cores(job: JobText, slides: Sources, out: Out = Path("array")) -> None:
    """Find the cores of a tissue microarray, and give each to its patient."""
    from histoprog.artefacts.pictures import write_picture
    from histoprog.artefacts.tma import Array, CoresJob
    from histoprog.slides.reader import UnreadableSlideError, UnsuitableSlideError, open_slide
    from histoprog.tma.core_map import core_name
    from histoprog.tma.core_table import read_cores, write_cores
    from histoprog.tma.corrections import as_corrected
    from histoprog.tma.dearraying import find_lattices, with_map
    from histoprog.tma.errors import ArrayError
    from histoprog.tma.map_reading import read_map
    from histoprog.tma.overlay import draw_array
    from histoprog.tma.view import View

    task = CoresJob.model_validate_json(job.read())
    try:
        core_map = read_map(staged(slides, 2), task.map_name, task.controls)
        with open_slide(staged(slides, 1), task.mpp) as slide:
            view = View.of(slide)
        if task.corrected:
            given = read_cores(staged(slides, 3), task.corrected, core_map)
            result = as_corrected(given, task.corrected, core_map, view)
        else:
            lattices = find_lattices(view, task.core_um)
            result = with_map(lattices, view.scale, core_map, task.orientation)
    except (ArrayError, UnreadableSlideError, UnsuitableSlideError) as error:
        problems = [f"{task.where}: {problem}" for problem in error.args]
        Array(key=task.key, problems=problems).write(out / "array.json")
        return

    if result.cores:
        write_cores(out / "cores.csv", result.cores, None)
        write_picture(out / "overlay.jpg", draw_array(view, result))
    fitted = not result.problems
    Array(
        key=task.key,
        problems=[f"{task.where}: {problem}" for problem in result.problems],
        notes=[*core_map.notes, *result.notes],
        mpp=slide.mpp,
        glass=view.glass,
        cores=result.cores,
        patients={core_name(at): text for at, text in core_map.patients.items() if fitted},
        controls={core_name(at): text for at, text in core_map.controls.items() if fitted},
    ).write(out / "array.json")
