"""Each patient's mix of the final clusters, and each cluster's size, sites and effects."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.stats import false_discovery_control

from histoprog.atlas.composition import hard_counts, log_ratios, of_clusters, soft_counts
from histoprog.atlas.exports import write_compositions
from histoprog.cohort.endpoint import units_of
from histoprog.cohort.folds import deal
from histoprog.evaluation.scored import Confounders, Scorable
from histoprog.formats.arrays import Floats, Integers
from histoprog.formats.atlas import Atlas, ClusterSize, ClusterSummary, SiteMix
from histoprog.formats.cohort import DEVELOPMENT, ClusterReview
from histoprog.formats.evaluation import Effect, Effects
from histoprog.formats.files import write_records, write_table
from histoprog.formats.settings import ModelSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.covariates import encode, learn_codings
from histoprog.models.description import EVERY_TILE, describe, modelled_clusters, pooled, present
from histoprog.models.tuning import TooLittleDataError, standardise
from histoprog.seeding import generator

FEWEST_AT_A_SITE = 10
_FOLDS = 5
_SHUFFLES = 1999


def summarise_clusters(
    job: Analysis, review: ClusterReview, atlas: Atlas, summaries: TileSummaries, out: Path
) -> ClusterSummary:
    """Write the tables of compositions, clusters and sites into `out`."""
    view, settings = _reviewed(summaries, atlas, review), job.settings
    units = units_of(present(view, job.specimens))
    out.mkdir(parents=True, exist_ok=True)
    if not units:
        return ClusterSummary(clusters=[])
    cohorts = np.array([unit.specimens[0].cohort for unit in units])
    totals = np.array([summary.total for summary in pooled(view, units)])
    counts = hard_counts(totals)
    columns = ["patient_id", "cohort", "tiles", *(f"cluster_{c}" for c in range(counts.shape[1]))]
    real = [c for c in range(counts.shape[1]) if c not in (*review.artefacts, *review.merges)]
    clr = np.full(counts.shape, np.nan)
    clr[:, real] = log_ratios(of_clusters(totals, real), settings.zeros, soft=False)
    tables: dict[str, Any] = {
        "compositions": counts,
        "clr": clr,
        "soft_counts": soft_counts(totals).round(6),
    }
    for name, values in tables.items():
        rows = zip(units, cohorts, counts.sum(axis=1), values.tolist(), strict=True)
        write_table(
            out / f"{name}.csv",
            columns,
            (dict(zip(columns, [u.patient_id, c, n, *v], strict=True)) for u, c, n, v in rows),
        )
    patients = pd.DataFrame(
        {"cohort": cohorts, "tiles": counts.sum(axis=1)}, [u.patient_id for u in units]
    )
    write_compositions(out / "compositions.h5ad", patients, tables, review)
    counted = (cohorts == DEVELOPMENT) | (DEVELOPMENT not in cohorts)
    sites = np.array([job.sites.get(unit.patient_id, "") for unit in units])[counted]
    several = len(set(sites)) > 1
    sizes = [
        _size(cluster, tiles, sites.tolist() if several else [], review)
        for cluster, tiles in enumerate(counts[counted].T)
    ]
    if several:
        each = zip(sizes, site_q_values(counts[counted], sites, settings.seed), strict=True)
        sizes = [size.model_copy(update={"site_q": float(q)}) for size, q in each]
    write_records(out / "clusters.csv", ClusterSize, sizes)
    mixes = site_mixes(totals[counted], real, sites, settings) if several else []
    if mixes:
        write_sites(out / "sites.csv", mixes)
    by_patient = dict(zip(patients.index, counts.tolist(), strict=True))
    return ClusterSummary(clusters=sizes, sites=mixes, counts=by_patient)


def _reviewed(summaries: TileSummaries, atlas: Atlas, review: ClusterReview) -> View:
    """With the hard and the soft tiles of each merged cluster given to the one that took it."""
    view, clusters = summaries[EVERY_TILE.view(atlas.digest, None)], len(atlas.centroids)
    into = review.merged(np.arange(clusters))
    columns = np.append(into, clusters + into)
    return {
        key: replace(own, total=np.bincount(columns, own.total, len(columns)).astype(float))
        for key, own in view.items()
    }


def _size(cluster: int, tiles: Integers, sites: list[str], review: ClusterReview) -> ClusterSize:
    by_site, total = Counter[str](), max(tiles.sum(), 1)
    for site, own in zip(sites, tiles.tolist(), strict=False):
        by_site[site] += own
    return ClusterSize(
        cluster=cluster,
        tiles=tiles.sum(),
        patients=np.count_nonzero(tiles),
        largest_patient_share=tiles.max() / total,
        largest_site_share=max(by_site.values()) / total if sites else None,
        name=review.names.get(cluster, ""),
        artefact=cluster in review.artefacts,
        merged_into=review.merges.get(cluster),
    )


def cluster_effects(
    job: Analysis,
    endpoints: Sequence[Scorable[Any]],
    review: ClusterReview,
    summaries: TileSummaries,
    atlas: Atlas,
) -> Effects:
    rows: list[Effect] = []
    view = _reviewed(summaries, atlas, review)
    clusters = modelled_clusters(view, job.specimens, review.artefacts)
    for endpoint in endpoints:
        units, truth = endpoint.known(endpoint.units(present(view, job.specimens)))
        if not (patients := [unit.patient_id for unit in units]):
            continue
        x = describe(EVERY_TILE, pooled(view, units), job.settings.hardened(), clusters)
        codings = learn_codings(job.covariates, patients, endpoint, truth)
        # Only a slide of a class too rare to be modelled can have a level without a column.
        clinical = np.nan_to_num(encode(codings, job.covariates, patients))
        sites = np.array([job.sites.get(patient, "") for patient in patients])
        given = Confounders(sites, standardise(clinical)[0] if clinical.size else clinical)
        with suppress(TooLittleDataError):
            rows += endpoint.effects(x, clusters, truth, given, job)
    named = [row.model_copy(update={"name": review.names.get(row.cluster, "")}) for row in rows]
    return Effects(rows=named)


# How much the mix of clusters says about where a patient came from.


def site_mixes(
    totals: Floats, clusters: list[int], sites: NDArray[np.str_], settings: ModelSettings
) -> list[SiteMix]:
    """From the largest site down. `totals` holds each patient's summed memberships.

    Only `clusters` are used to tell the sites apart.
    """
    counts = hard_counts(totals)
    shares = counts / counts.sum(axis=1, keepdims=True)
    x = log_ratios(of_clusters(totals, clusters), settings.zeros, soft=settings.soft)
    # These folds are dealt within sites, which the study's own may keep whole.
    folds = deal(sites, _FOLDS, generator(settings.seed, "sites"))
    mixes = [
        SiteMix(
            site=site,
            patients=np.sum(sites == site),
            shares=shares[sites == site].mean(axis=0).tolist(),
            auc=_held_out_auc(x, sites == site, folds),
        )
        for site in np.unique(sites)
    ]
    return sorted(mixes, key=lambda mix: -mix.patients)


def _held_out_auc(x: Floats, own: NDArray[np.bool_], folds: NDArray[np.integer]) -> float | None:
    if min(own.sum(), (~own).sum()) < FEWEST_AT_A_SITE or x.shape[1] < 2:
        return None
    # These take a second to load, which a study of one site is spared.
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.metrics import roc_auc_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model, aucs = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 4, 5))), []
    for out in (folds == fold for fold in range(_FOLDS)):
        scores = model.fit(x[~out], own[~out]).decision_function(x[out])
        aucs.append(roc_auc_score(own[out], scores))
    return float(np.mean(aucs))


def site_q_values(counts: Integers, sites: NDArray[np.str_], seed: int) -> Floats:
    """For each cluster, whether some site gives more of its tiles than chance would.

    Tiles come in patients, so it is patients who are shuffled among the sites.
    """
    # A patient's part in each cluster, less their part in all tiles.
    parts = counts / np.maximum(counts.sum(axis=0), 1) - counts.sum(axis=1)[:, None] / counts.sum()
    parts[:, ~counts.any(axis=0)] = 0
    members = csr_array(np.unique(sites)[:, None] == sites, dtype=float)
    observed, rng = (members @ parts).max(axis=0), generator(seed, "sites", "shuffle")
    as_large = sum(
        (members @ rng.permutation(parts)).max(axis=0) >= observed - 1e-12 for _ in range(_SHUFFLES)
    )
    return np.ravel(false_discovery_control((as_large + 1) / (_SHUFFLES + 1)))


def write_sites(path: Path, mixes: list[SiteMix]) -> None:
    clusters = [f"cluster_{c}" for c in range(len(mixes[0].shares))]
    rows = (dict(mix) | dict(zip(clusters, mix.shares, strict=True)) for mix in mixes)
    write_table(path, ["site", "patients", "auc", *clusters], rows)
