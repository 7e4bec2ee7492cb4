"""Run one tiny study with every arm in this process, for the nf-tests.

A module's test takes its job and inputs from a task's folder under work/, and the pipeline's tests
compare their results with these. 24 development patients have two cores each, and 8 external
patients have a slide.
"""

import gc
import shutil
import sys
from dataclasses import replace
from functools import wraps
from itertools import product
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pandas as pd
from PIL import Image

from cohorts import write_sheet
from histoprog.atlas.composition import clusters_of
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import embeddings_in
from histoprog.pipeline.digests import source_digests
from histoprog.pipeline.plan import Request
from histoprog.pipeline.stage import load_stage
from histoprog.simulate.arrays import MARKERS, simulate_arrays, write_sections
from histoprog.simulate.regions import Region, RegionTruth, simulate_regions, write_outcomes
from stages import QUICK, Run, read_csv

PARAMETERS = {"arms": "clusters,dover,mil", "encoder": "resnet18", "tile_mpp": 0.7, "folds": 2}
PARAMETERS |= {"covariates": "age", "mil_width": 16, "mil_epochs": 2}
PARAMETERS |= {"show_count": 2, "anndata": "tiles", "umap_tiles": 100}


def most_scattered(atlas, features):
    """The cluster, after the first, that takes least of any one specimen, so none loses all tiles.

    No fixed number would do: a CPU with bfloat16 finds other clusters than one without.
    """
    shares = [
        np.bincount(clusters_of(atlas, tiles), minlength=len(atlas.centroids)) / tiles.tiles
        for _, tiles in embeddings_in(features)
    ]
    worst = np.max(shares, axis=0)
    return min(np.flatnonzero(worst[1:]) + 1, key=lambda cluster: worst[cluster])


def lay_out(run, name):
    """Make a stage's task folders, and leave the work to its module's test."""
    stage = load_stage(name)
    idle = replace(stage, run=wraps(stage.run)(lambda *_, **__: None))
    with mock.patch.object(sys.modules[stage.run.__module__], "STAGE", idle):
        run.run(name)


def plant_scores(folder, region_at):
    """Write the scores of a perfect network, beside those of this one, which is barely trained."""
    for path in shutil.copytree(folder / "scores", folder / "planted_scores").iterdir():
        with h5py.File(path, "r+") as file:
            for network, grid in product(file.keys() - {"coords"}, file["coords"]):
                region = region_at(path.stem, file["coords"][grid][:])
                file[network][grid][:] = np.where(region == Region.INFORMATIVE, 0.9, 0.1)


def write_cohort(at):
    simulate_regions(at, 24, 8, size_mm=0.7)
    # To learn regions, each fold of 12 needs five events before its median one, and five after.
    rows = read_csv(write_outcomes(at, "samplesheet", event_share=0.92))
    rows = rows[rows.slide_id.str.endswith(("A", "B"))].copy()
    truth = RegionTruth.read(at / "truth/truth.json").patients
    rows["label"] = ["high" if truth[patient].grade > 0 else "low" for patient in rows.patient_id]
    rows["age"] = 50 + rows.patient_id.str[1:].astype(int) * 7 % 23
    return write_sheet(at / "samplesheet.csv", rows)


def reviewed_study(out, sheet):
    """As a pathologist would: leave a slide out, look at the atlas, flag a cluster, and resume."""
    decisions = {"slide_id": ["D001-B"], "decision": ["exclude"]}
    reviews = {"qc_review": str(write_sheet(sheet.with_name("qc_review.csv"), decisions))}
    first = Run(out, sheet, **PARAMETERS, **reviews).run("atlas")
    atlas = Atlas.read(out / "final/atlas.h5")
    flags = {"atlas": atlas.name, "cluster": [0, most_scattered(atlas, out / "features")]}
    flags |= {"name": ["stroma", "ink"], "artefact": ["no", "yes"]}
    reviews["cluster_review"] = str(write_sheet(sheet.with_name("cluster_review.csv"), flags))
    run = Run(out, sheet, **PARAMETERS, **reviews)
    run.runner.done, run.runner.made = first.runner.done, first.runner.made
    lay_out(run, "permutation-test")
    lay_out(run, "report")
    maps = {key_of(path.stem): path for path in sheet.parent.glob("truth/*.png")}

    def region_at(key, corners):
        """Near the middle of each tile. A pixel of the truth is 8 of the slide."""
        columns, rows = (corners.T + 128) // 8
        return np.array(Image.open(maps[key]))[rows, columns]

    plant_scores(out, region_at)


def array_study(out, sheet):
    """A whole array and its section, under the final model. new.csv adds it to two slides."""
    at, rows = sheet.parent, read_csv(sheet)
    truth = simulate_arrays(at, 7, pairs=1)
    array = write_sections(at, truth, "array", 1)
    given = {"model": str(out / "final/model"), "arms": "nuclei-hot", "markers": MARKERS}
    Run(out / "array", array, **given).run("compare-cells")
    new = pd.concat([rows[rows.cohort == "external"][:2], read_csv(array)])
    write_sheet(at / "new.csv", new.drop(columns="cohort"))
    regions = {key_of(f"TMA1_{each.core.name}"): each.region for each in truth.arrays["TMA1"]}
    plant_scores(out / "array", lambda key, _: regions[key])


def capped_study(out, sheet):
    one = write_sheet(sheet.with_name("one.csv"), read_csv(sheet).query("slide_id == 'D002-A'"))
    settings = {name: PARAMETERS[name] for name in ("encoder", "tile_mpp", "show_count")}
    lay_out(Run(out / "capped", one, **settings, max_tiles=2, until="atlas"), "embed-shown")


def main(out):
    shutil.rmtree(out, ignore_errors=True)
    sheet = write_cohort(out / "cohort")
    reviewed_study(out, sheet)
    array_study(out, sheet)
    capped_study(out, sheet)
    request = Request(parameters=QUICK | PARAMETERS, source=source_digests())
    request.write(out / "request.json")
    np.save(out / "made_elsewhere.npy", np.arange(21.0).reshape(7, 3))
    np.save(out / "vector.npy", np.arange(3.0))


if __name__ == "__main__":
    gc.set_threshold(100_000)
    main(Path(sys.argv[1]).resolve())
