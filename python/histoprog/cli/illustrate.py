from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import AtlasFile, Features, JobText, Masks, Out, progress


def illustrate(
    job: JobText,
    atlas: AtlasFile,
    features: Features,
    masks: Masks,
    crops: Annotated[Path, typer.Option(help="The batch's crops/ from `embed`")],
    out: Out = Path(),
) -> None:
    """Map a batch's clusters into cluster_maps/ and assignments.h5, and fill gallery.h5."""
    import numpy as np

    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.crops import Crop, read_crops, write_crops
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import ClustersJob
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.pictures import read_picture
    from histoprog.artefacts.zoom import write_assignments
    from histoprog.atlas.assignment import clusters_of
    from histoprog.atlas.gallery import classify_crops, shortlist
    from histoprog.report.cluster_map import write_cluster_maps

    task, final = ClustersJob.model_validate_json(job.read()), Atlas.read(atlas)
    batch = {key: tiles for key, tiles in embeddings_in(features) if key not in task.left_out}
    (out / "cluster_maps").mkdir(parents=True, exist_ok=True)
    placed = {}
    for key, tiles in progress(list(batch.items()), "Mapping"):
        overview, slide = read_picture(masks / f"{key}.jpg"), Mask.read(masks / f"{key}.h5").header
        clusters = clusters_of(final, tiles)
        write_cluster_maps(
            out / "cluster_maps" / key, overview, slide, tiles, clusters, task.review
        )
        placed[key] = tiles.header.side or 0, np.column_stack([tiles.coords(), clusters])
    write_assignments(out / "assignments.h5", placed)
    patients = {s.key: s.patient_id for s in task.specimens if s.key in batch}

    def candidates() -> Iterator[Crop]:
        for key in patients:
            yield from classify_crops(final, batch[key], read_crops(crops / f"{key}.h5"))

    write_crops(out / "gallery.h5", shortlist(list(candidates()), patients))
