"""Draw the final clusters on a batch's slides, pick typical tiles, and export them as AnnData."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import DEVELOPMENT, ClusterReview, Specimen, unfolded
from histoprog.formats.embeddings import embeddings_in
from histoprog.formats.files import make_folders
from histoprog.formats.masks import Mask
from histoprog.formats.pictures import (
    Crop,
    read_crops,
    read_picture,
    write_assignments,
    write_crops,
)
from histoprog.pipeline.stage import Features, FinalAtlas, From, Job, Masks, Stage, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class MapClustersJob(Job):
    specimens: list[Specimen]
    review: ClusterReview
    drawn: bool
    """Whether the batch has slides to draw on."""
    pictured: dict[str, str]
    """The patient of each specimen whose tiles may be in the gallery, by key."""
    exported: bool


def plan(study: "Study") -> Tasks:
    exported = study.parameters.anndata == "tiles"
    for batch in study.batches if study.has_atlas else ():
        keys = study.admitted_keys(batch.specimens)
        specimens = unfolded([specimen for specimen in batch.specimens if specimen.key in keys])
        pictured = (s for s in specimens if s.cohort == DEVELOPMENT or not study.learns)
        if batch.has_slides or exported:
            job = MapClustersJob(
                specimens=specimens,
                review=study.reviews.clusters,
                drawn=batch.has_slides,
                pictured={specimen.key: specimen.patient_id for specimen in pictured},
                exported=exported,
            )
            yield batch.id, job


def run(
    job: MapClustersJob,
    atlas: FinalAtlas,
    features: Features,
    masks: Masks,
    crops: Annotated[Path, From("embed/crops|import-features/crops")],
    whole: Annotated[Path, From("embed-shown/whole")],
    out: Path,
) -> None:
    from histoprog.atlas.composition import clusters_of
    from histoprog.atlas.gallery import classify_crops, shortlist
    from histoprog.report.tile_maps import write_cluster_maps, write_overview

    final, batch = Atlas.read(atlas), dict(embeddings_in(features))
    specimens = [specimen for specimen in job.specimens if specimen.key in batch]
    drawn = [specimen.key for specimen in specimens if job.drawn]
    make_folders(out, "cluster_maps", "overviews", "anndata")
    placed, candidates, mapped = {}, list[Crop](), batch | dict(embeddings_in(whole))
    for key in progress(drawn, "Mapping"):
        overview, slide = read_picture(masks / f"{key}.jpg"), Mask.read(masks / f"{key}.h5").header
        tiles, clusters = mapped[key], job.review.merged(clusters_of(final, mapped[key]))
        write_cluster_maps(out / "cluster_maps" / key, overview, slide, tiles, clusters, job.review)
        write_overview(out / "overviews" / f"{key}.jpg", overview)
        placed[key] = tiles.header.side or 0, np.column_stack([tiles.coords(), clusters])
        if key in job.pictured:
            plane = slide.slide_width, slide.slide_height
            candidates += classify_crops(final, batch[key], read_crops(crops / f"{key}.h5"), plane)
    write_assignments(out / "assignments.h5", placed)
    write_crops(out / "gallery.h5", shortlist(candidates, job.pictured))
    if job.exported:
        from histoprog.atlas.exports import write_tiles

        for each in progress(specimens, "Exporting"):
            write_tiles(out / f"anndata/{each.key}.h5ad", each, batch[each.key], final, job.review)


STAGE = Stage(
    plan, run, outputs=("cluster_maps", "overviews", "gallery.h5", "assignments.h5", "anndata")
)
