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
    """Map the final clusters on a batch's slides, into cluster_maps/, and fill gallery.h5."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.crops import Crop, read_crops, write_crops
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import CohortJob
    from histoprog.artefacts.mask import Mask
    from histoprog.artefacts.pictures import read_picture, write_picture
    from histoprog.atlas.gallery import classify_crops, most_typical
    from histoprog.report.cluster_map import draw_cluster_map

    patients = {s.key: s.patient_id for s in CohortJob.model_validate_json(job.read()).specimens}
    final, batch = Atlas.read(atlas), dict(embeddings_in(features))
    (out / "cluster_maps").mkdir(parents=True, exist_ok=True)
    for key in progress(list(batch), "Mapping"):
        overview, slide = read_picture(masks / f"{key}.jpg"), Mask.read(masks / f"{key}.h5").header
        picture = draw_cluster_map(overview, slide, batch[key], final)
        write_picture(out / "cluster_maps" / f"{key}.jpg", picture)

    def candidates() -> Iterator[Crop]:
        for key in batch.keys() & patients:
            yield from classify_crops(final, batch[key], read_crops(crops / f"{key}.h5"))

    chosen = sorted(most_typical(candidates(), patients).items())
    write_crops(out / "gallery.h5", [crop for _, row in chosen for crop in row])
