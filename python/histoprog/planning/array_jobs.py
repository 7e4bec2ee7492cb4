"""The jobs that find whole arrays' cores. Only after them can the rest be planned."""

from pathlib import PurePosixPath

from histoprog.artefacts.plan import Batch
from histoprog.artefacts.tma import CoresJob
from histoprog.cohort.rows import SheetRow
from histoprog.planning.batches import key_of
from histoprog.planning.parameters import Parameters
from histoprog.planning.stages import job_text


def array_batch(row: SheetRow, parameters: Parameters) -> Batch:
    job = CoresJob(
        key=key_of(row.slide_id),
        where=row.where,
        map_name=PurePosixPath(row.tma_map or "").name,
        corrected=row.tma_cores and PurePosixPath(row.tma_cores).name,
        mpp=row.mpp,
        core_um=row.core_um,
        orientation=row.tma_orientation,
        controls=list(filter(None, parameters.tma_controls.split(","))),
    )
    paths = list(filter(None, [row.slide, row.tma_map, row.tma_cores]))
    return Batch(id=job.key, keys=[], paths=paths, jobs={"cores": job_text("cores", job)})
