"""Check the pathologist's review against the final atlas, and drop a batch's artefact tiles.

Nothing is written where no cluster is flagged, so that naming clusters trains no network again.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.embeddings import embeddings_in
from histoprog.formats.files import make_folders
from histoprog.formats.masks import TileCounts
from histoprog.formats.regions import Patches
from histoprog.pipeline.stage import STUDY, Features, FinalAtlas, From, Job, Stage, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class ApplyReviewJob(Job):
    keys: list[str] | None
    """Of the batch's specimens that are in the study. Without a batch, it only checks."""
    review: ClusterReview


def plan(study: "Study") -> Tasks:
    review = study.reviews.clusters
    if study.has_atlas and review.artefacts:
        # Names and merges stay out of the jobs that drop tiles.
        flagged = review.model_copy(update={"names": {}, "merges": {}})
        for batch in study.batches:
            yield (
                batch.id,
                ApplyReviewJob(keys=study.admitted_keys(batch.specimens), review=flagged),
            )
    if study.has_atlas and review.atlas and not study.given.has_atlas:
        yield STUDY, ApplyReviewJob(keys=None, review=review)


def run(
    job: ApplyReviewJob,
    atlas: FinalAtlas,
    features: Features,
    nuclei: Annotated[Path, From("measure-nuclei/nuclei")],
    patches: Annotated[Path, From("measure-nuclei/patches")],
    texture: Annotated[Path, From("embed-texture/texture")],
    out: Path,
) -> None:
    from histoprog.atlas.tiles import artefact_tiles, copy_kept

    reviewed, kept = Atlas.read(atlas), out / "kept"
    misfits = "\n".join(reviewed.misfits(job.review))
    (out / "misfits.txt").write_text(misfits, encoding="utf-8")
    if misfits or job.keys is None:
        return
    make_folders(kept, "features", "nuclei", "patches")
    flagged = {}
    for key, tiles in progress(list(embeddings_in(features)), "Dropping artefacts"):
        flagged[key] = artefact_tiles(reviewed, job.review.artefacts, tiles)
        tiles.link_kept(~flagged[key].spoilt, kept / "features" / f"{key}.h5")
    counts = {key: flagged[key].spoilt.sum() for key in job.keys if key in flagged}
    TileCounts(tiles=counts).write(out / "artefacts.json")
    for folder in (nuclei, texture):
        for key, tiles in embeddings_in(folder):
            own, side, name = flagged.get(key), tiles.header.side or 0, f"{key}.h5"
            clean = own.clean(tiles.coords(), side) if own else np.ones(tiles.tiles, bool)
            copy_kept(tiles, clean, kept / folder.name / name)
            if folder == nuclei and (patches / name).exists():
                cut = Patches.read(patches / name, tiles.tiles)
                if len((cut := own.patches(cut, side) if own else cut).coords):
                    cut.write(kept / "patches" / name)


STAGE = Stage(
    plan,
    run,
    outputs=(
        *("misfits.txt", "artefacts.json"),
        *("kept/features", "kept/nuclei", "kept/patches", "kept/texture"),
    ),
)
