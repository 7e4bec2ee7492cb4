"""Cluster the tiles of one fold's training patients, and freeze the centroids."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from histoprog.formats.cohort import FINAL, Specimen, unfolded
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
    provenance: dict[str, tuple[str, str]] = {}
    """The site and the label of each training patient, where sites are to be harmonised."""
    scans: list[str] = []
    """Fingerprints of the training slides, which stay the same however those are embedded."""


def plan(study: "Study") -> Tasks:
    settings, classes = study.parameters.only(AtlasSettings), _classes(study)
    harmonised = settings.harmonise != "none"
    # As in modules/atlas.nf: only the exact search is long enough to be worth a GPU.
    device = study.parameters.device if settings.neighbours == "exact" else "cpu"
    in_every_fold = any(arm.needs_atlas for arm in study.given.arms.values())
    unembedded = set(study.qc_summary.unembedded if study.qc_summary else ())
    statuses = study.qc_summary.statuses if study.qc_summary else {}
    for fold in study.folds if study.has_atlas else ():
        embedded = any(s.key not in unembedded for s in fold.training or study.specimens)
        if embedded and (fold.name == FINAL or in_every_fold):
            cohort = study.cohort(unfolded(fold.training))
            known = _provenance(study, fold.training, classes) if harmonised else {}
            own = map(statuses.get, set(study.admitted_keys(fold.training)) - unembedded)
            job = AtlasJob(
                **cohort,
                fold=fold.name,
                settings=settings,
                device=device,
                provenance=known,
                scans=sorted(each.fingerprint for each in own if each and each.fingerprint),
            )
            yield fold.id, job


def _classes(study: "Study") -> dict[str, str]:
    """By slide ID: the `label`, or else the class in the first endpoint that has classes."""
    named = next((endpoint.values for endpoint in study.endpoints if endpoint.by_class), {})
    return named | {row.slide_id: row.label for row in study.rows.values() if row.label}


def _provenance(
    study: "Study", training: list[Specimen], classes: dict[str, str]
) -> dict[str, tuple[str, str]]:
    labels: dict[str, list[str]] = {}
    for specimen in sorted(training, key=lambda specimen: specimen.patient_id):
        labels.setdefault(specimen.patient_id, []).append(classes.get(specimen.slide_id, ""))
    known = {each: (study.clinical.sites.get(each, ""), max(labels[each])) for each in labels}
    return known if len({site for site, _ in known.values()}) > 1 else {}


def run(job: AtlasJob, samples: Samples, out: Path, threads: int = 1) -> None:
    from histoprog.atlas.discovery import discover
    from histoprog.atlas.sites import Provenance
    from histoprog.atlas.tiles import draw_counts, tiles_drawn
    from histoprog.devices import choose_device

    offered, search = read_samples(samples), None
    if job.device != "cpu" and choose_device(job.device) == "cuda":
        from histoprog.atlas.device_search import exact_on

        search = partial(exact_on, "cuda")
    own = [offered[s.key] for s in job.admitted if s.key in offered]
    counts = draw_counts(offered, job.admitted, job.settings.atlas_tiles, job.settings)
    tiles, provenance = tiles_drawn(offered, counts), None
    if job.provenance:
        owners = {specimen.key: specimen.patient_id for specimen in job.specimens}
        names, patients = np.unique([owners[key] for key in counts], return_inverse=True)
        patient = patients.repeat(list(counts.values()))
        provenance = Provenance(patient, *np.array([job.provenance[n] for n in names])[patient].T)
    fingerprints = [sample.fingerprint for sample in own] + job.scans
    with working("Clustering"):
        found = discover(
            tiles, own[0].origin, job.fold, job.settings, threads, fingerprints, search, provenance
        )
    found.write(out / "atlas.h5")


STAGE = Stage(plan, run, outputs=("atlas.h5",), frozen="atlas.h5")
