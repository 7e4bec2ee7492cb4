"""Write the inputs of every module's nf-test: one tiny study with every arm, run stage by stage.

24 development patients have two cores each, and 8 external patients have a slide.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from histoprog.formats.plan import Request

from cohorts import write_sheet
from histoprog.atlas.composition import clusters_of
from histoprog.formats.atlas import Atlas
from histoprog.formats.embeddings import embeddings_in
from histoprog.pipeline.digests import source_digests
from histoprog.simulate.arrays import MARKERS, simulate_arrays, write_sections
from histoprog.simulate.regions import RegionTruth, simulate_regions
from stages import QUICK, Run, plan, read_csv

PARAMETERS = {"arms": "clusters,dover,mil", "encoder": "resnet18", "tile_mpp": 0.7, "folds": 2}
PARAMETERS |= {"show_count": 2, "anndata": "tiles"}
PARAMETERS |= {
    "covariates": "age",
    "mil_width": 16,
    "mil_epochs": 2,
    "region_steps": 20,
    "umap_tiles": 100,
}


def most_scattered(atlas, features):
    """The cluster, after the first, that takes least of any one specimen, so none is screened away.

    No fixed number would do: a CPU with bfloat16 finds other clusters than one without.
    """
    shares = [
        np.bincount(clusters_of(atlas, tiles), minlength=len(atlas.centroids)) / tiles.tiles
        for _, tiles in embeddings_in(features)
    ]
    worst = np.max(shares, axis=0)
    return min(np.flatnonzero(worst[1:]) + 1, key=lambda cluster: worst[cluster])


def with_an_array(out, rows):
    """A whole array and its section, under the final model. Two sheets add it to some slides."""
    at = out / "cohort"
    sheet = write_sections(at, simulate_arrays(at, 7, pairs=1), "array", 1)
    given = {"model": str(out / "models/final"), "arms": "nuclei-hot", "markers": MARKERS}
    Run(out / "array", sheet, **given).measure().learn().compare_cells()
    array = read_csv(sheet).assign(cohort="external")
    write_sheet(at / "everything.csv", pd.concat([rows, array]))
    new = pd.concat([rows[rows.cohort == "external"][:2], array])
    write_sheet(at / "new.csv", new.drop(columns="cohort"))


def main(out):
    shutil.rmtree(out, ignore_errors=True)
    rows = read_csv(simulate_regions(out / "cohort", 24, 8, size_mm=0.7))
    rows = rows[rows.slide_id.str.endswith(("A", "B"))].copy()
    truth = RegionTruth.read(out / "cohort/truth/truth.json").patients
    rows["label"] = ["high" if truth[patient].grade > 0 else "low" for patient in rows.patient_id]
    rows["age"] = 50 + rows.patient_id.str[1:].astype(int) * 7 % 23
    sheet = write_sheet(out / "cohort/samplesheet.csv", rows)
    decisions = {"slide_id": ["D001-B"], "decision": ["exclude"]}
    reviews = {"qc_review": str(write_sheet(out / "cohort/qc_review.csv", decisions))}
    first = Run(out, sheet, **PARAMETERS, **reviews).measure().cluster()
    atlas = Atlas.read(first.folder / "atlases/final.h5")
    flags = {"atlas": atlas.name, "cluster": [0, most_scattered(atlas, first.folder / "features")]}
    flags |= {"name": ["stroma", "ink"], "artefact": ["no", "yes"]}
    reviews["cluster_review"] = str(write_sheet(out / "cohort/cluster_review.csv", flags))
    run = Run(out, sheet, **PARAMETERS, **reviews).learn(refits=False).describe(report=False)
    (out / "sources.txt").write_text("".join(f"{sheet.parent / p}\n" for p in run.batch.paths))
    Request(parameters=QUICK | PARAMETERS, source=source_digests()).write(out / "jobs/plan.json")
    (out / "refits").mkdir()
    (out / "jobs/report.json").write_text(run.plan.jobs["report"])
    for stage in ("embed", "nuclei"):
        job = json.loads(run.batch.jobs[stage])
        (out / f"jobs/{stage}.json").write_text(json.dumps(job | {"sources": job["sources"][:6]}))
    (out / "jobs/train.json").write_text(run.plan.folds[-1].networks[0])
    (out / "jobs/refit.json").write_text(run.plan.refits[0])

    with_an_array(out, rows)

    np.save(out / "made_elsewhere.npy", np.arange(21.0).reshape(7, 3))
    imported = plan(write_sheet(out / "imported.csv", {"features": ["made_elsewhere.npy"]}))
    (out / "jobs/import-features.json").write_text(imported.batches[0].jobs["import-features"])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
