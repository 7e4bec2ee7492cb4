"""Cluster the tiles of one fold's training patients, and freeze the centroids."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.cohort import FINAL, unfolded
from histoprog.formats.embeddings import read_samples
from histoprog.formats.settings import AtlasSettings
from histoprog.formats.study import Cohort
from histoprog.pipeline.stage import Job, Samples, Stage, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class AtlasJob(Job, Cohort):
    fold: str
    settings: AtlasSettings
    device: str
    """Of the search for neighbours."""


def plan(study: "Study") -> Tasks:
    settings = study.parameters.only(AtlasSettings)
    # As in modules/atlas.nf: only the exact search is long enough to be worth a GPU.
    device = study.parameters.device if settings.neighbours == "exact" else "cpu"
    in_every_fold = any(arm.needs_atlas for arm in study.given.arms.values())
    unembedded = set(study.qc_summary.unembedded if study.qc_summary else ())
    for fold in study.folds if study.has_atlas else ():
        embedded = any(s.key not in unembedded for s in fold.training or study.specimens)
        if embedded and (fold.name == FINAL or in_every_fold):
            cohort = study.cohort(unfolded(fold.training))
            yield fold.id, AtlasJob(**cohort, fold=fold.name, settings=settings, device=device)


def run(job: AtlasJob, samples: Samples, out: Path, threads: int = 1) -> None:
    from histoprog.atlas.discovery import discover
    from histoprog.atlas.tiles import draw_tiles
    from histoprog.devices import choose_device

    offered, search = read_samples(samples), None
    if job.device != "cpu" and choose_device(job.device) == "cuda":
        from histoprog.atlas.device_search import exact_on

        search = partial(exact_on, "cuda")
    own = [offered[s.key] for s in job.admitted if s.key in offered]
    tiles = draw_tiles(offered, job.admitted, job.settings.atlas_tiles, job.settings)
    fingerprints = [sample.fingerprint for sample in own]
    with working("Clustering"):
        found = discover(
            tiles, own[0].origin, job.fold, job.settings, threads, fingerprints, search
        )
    found.write(out / "atlas.h5")


STAGE = Stage(plan, run, outputs=("atlas.h5",), frozen="atlas.h5")
