"""Read a batch of slides' vectors, which a slide-level encoder made."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histoprog.formats.masks import SlideStatus
from histoprog.formats.model import Arm
from histoprog.formats.qc_summary import VectorChecks
from histoprog.formats.summaries import TileSummary, write_summaries
from histoprog.pipeline.stage import Job, Slides, Stage, Tasks, staged
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class ImportVectorsJob(Job):
    keys: list[str]
    """In the order in which their files are staged."""


def plan(study: "Study") -> Tasks:
    for name, paths in study.vector_files.items():
        yield name, ImportVectorsJob(keys=list(paths))


def run(job: ImportVectorsJob, slides: Slides, out: Path) -> None:
    from histoprog.encoders.imported import BadFeaturesError
    from histoprog.encoders.vectors import read_vector

    statuses, view = {}, {}
    for number, key in enumerate(progress(job.keys, "Reading"), 1):
        try:
            vector, origin = read_vector(staged(slides, number))
        except BadFeaturesError as error:
            statuses[key] = SlideStatus(status="unreadable", reason=f"no vector: {error}")
            continue
        fingerprint = hashlib.sha256(vector.tobytes()).hexdigest()
        statuses[key] = SlideStatus(status="ok", tiles=1, fingerprint=fingerprint)
        view[key] = TileSummary.of_vector(origin, 1, vector.astype(np.float64))
    origins = {key: each.origin for key, each in view.items()}
    VectorChecks(statuses=statuses, origins=origins).write(out / "vectors.json")
    # Vectors of two encoders make no table, and the summary of QC stops the study for them.
    views = {Arm.of_vectors().view(None, None): view} if len({*origins.values()}) == 1 else {}
    write_summaries(out / "summary.h5", views)


STAGE = Stage(plan, run, outputs=("summary.h5", "vectors.json"), early=True)
