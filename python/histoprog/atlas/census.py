"""Each patient's mix of the final clusters, and each cluster's size."""

from pathlib import Path

import numpy as np

from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.cohort import DEVELOPMENT, Specimen
from histoprog.artefacts.profiles import Profiles
from histoprog.artefacts.tables import write_records, write_table
from histoprog.artefacts.tally import Census, ClusterSize
from histoprog.atlas.composition import Zeros, centred_log_ratio, replace_zeros
from histoprog.models.arms import ARMS
from histoprog.models.description import pooled, units_in


def take_census(
    atlas: Atlas, profiles: Profiles, specimens: list[Specimen], zeros: Zeros, out: Path
) -> Census:
    """Write `compositions.csv`, `clr.csv` and `clusters.csv` into `out`."""
    view = profiles[ARMS["clusters"].view(atlas.digest, None)]
    units = units_in(view, "survival", specimens)
    cohorts = np.array([unit.specimens[0].cohort for unit in units])
    counts = np.array([profile.total for profile in pooled(view, units)], int)
    columns = ["patient_id", "cohort", "tiles", *(f"cluster_{c}" for c in range(counts.shape[1]))]
    tables = {"compositions": counts, "clr": centred_log_ratio(replace_zeros(counts, zeros))}
    for name, values in tables.items():
        rows = zip(units, cohorts, counts.sum(axis=1), values.tolist(), strict=True)
        write_table(
            out / f"{name}.csv",
            columns,
            (dict(zip(columns, [u.patient_id, c, n, *v], strict=True)) for u, c, n, v in rows),
        )
    sizes = [
        ClusterSize(
            cluster=cluster,
            tiles=tiles.sum(),
            patients=np.count_nonzero(tiles),
            largest_patient_share=tiles.max() / max(tiles.sum(), 1),
        )
        for cluster, tiles in enumerate(counts[cohorts == DEVELOPMENT].T)
    ]
    write_records(out / "clusters.csv", ClusterSize, sizes)
    return Census(clusters=sizes)
