"""DOVER on real tissue with planted outcomes, against the true masks.

    PYTHONPATH=tests python benchmarks/planted_regions.py COHORT... --out OUT

Each COHORT is a folder with a samplesheet.csv of development and external patients, and with
truth/SLIDE_ID.png, in which the tissue that sets the risk is 255 and the rest is 100. Its patients
alternate between low and high risk, so exchanging the outcomes of neighbours reverses the risk.
The slides are measured once, and studied with their own, reversed and shuffled outcomes.
"""

import shutil
import time
from itertools import product
from pathlib import Path
from typing import Annotated

import cv2
import h5py
import numpy as np
import pandas as pd
import typer
from PIL import Image
from sklearn.metrics import roc_auc_score

from histoprog.formats.cohort import key_of
from histoprog.formats.embeddings import embeddings_in
from histoprog.formats.regions import MappedSlides, RegionFit
from stages import Run, read_csv

PARAMETERS = {"arms": "nuclei-hot,nuclei-cold,mean-hot,mean-cold", "folds": 0, "horizon": 60}
NOT_NEEDED = ["atlas", "permutation-test"]
REGIONS, SHUFFLES = "final/regions/regions.json", 20
PATCH_CELLS = 32
"""The side of one patch of a mosaic, in pixels of its truth."""


def truth_of(cohort, slide_id):
    with Image.open(cohort / f"truth/{slide_id}.png") as image:
        return np.asarray(image) == 255


def with_outcomes(cohort, out, name, seed):
    rows, rng = read_csv(cohort / "samplesheet.csv"), np.random.default_rng(seed)
    rows["slide"] = [str(cohort.resolve() / path) for path in rows.slide]
    for _, members in rows.groupby("cohort"):
        patients, order = members.drop_duplicates("patient_id"), pd.factorize(members.patient_id)[0]
        own = np.arange(len(patients))
        whose = {"planted": own, "reversed": own ^ 1, "shuffled": rng.permutation(own)}[name]
        for column in ("time", "event"):
            rows.loc[members.index, column] = patients[column].to_numpy()[whose[order]]
    out.mkdir(parents=True, exist_ok=True)
    rows.to_csv(out / f"{name}.csv", index=False)
    return out / f"{name}.csv"


def judge_maps(run, cohort):
    """All external slides together: at each 8 µm cell, and for the means of whole patches."""
    cells, patches = [], []
    for slide_id in read_csv(run.sheet).query("cohort == 'external'").slide_id:
        truth = truth_of(cohort, slide_id)
        relevance = np.full(truth.shape, np.nan, np.float32)
        if (path := run.folder / f"maps/{key_of(slide_id)}.h5").exists():
            with h5py.File(path) as file:
                relevance = file["relevance"][:]
        relevance = cv2.resize(relevance, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        cells.append(np.column_stack([truth.ravel(), relevance.ravel()])[::3])
        blocks, side = np.stack([truth, relevance], -1), len(truth) // PATCH_CELLS
        blocks = np.ma.masked_invalid(blocks.reshape(side, PATCH_CELLS, side, PATCH_CELLS, 2))
        patches.append(blocks.mean(axis=(1, 3)).filled(np.nan).reshape(-1, 2))
    cells, patches = np.concatenate(cells), np.concatenate(patches)
    batches = run.runner.outputs("map-regions/mapped.json")
    slides = pd.DataFrame(dict(row) for path in batches for row in MappedSlides.read(path).rows)
    slides = slides[slides.key.isin([s.key for s in run.study.specimens if s.cohort == "external"])]
    return {
        "covered": np.mean(~np.isnan(cells[:, 1])),
        "unfamiliar": slides.unfamiliar_tiles.sum() / slides.tiles.sum(),
        "auroc": roc_auc_score(*cells[~np.isnan(cells[:, 1])].T),
        "auroc_patches": roc_auc_score(*patches[~np.isnan(patches[:, 1])].T),
    }


def plant_true_scores(run, cohort):
    """A tile's relevance becomes its share of the true region, with ties broken at random."""
    rng = np.random.default_rng(0)
    sources = {"nuclei": "measure-nuclei/nuclei", "embeddings": "embed/features"}
    grids = {
        grid: dict(each for folder in run.runner.outputs(source) for each in embeddings_in(folder))
        for grid, source in sources.items()
    }
    for specimen in run.study.specimens:
        if not (path := run.folder / f"scores/{specimen.key}.h5").exists():
            continue
        with Image.open(run.study.rows[specimen.key].slide) as slide:
            truth = truth_of(cohort, specimen.slide_id)
            zoom = len(truth) / slide.height
        with h5py.File(path, "r+") as file:
            for network, grid in product(file.keys() - {"coords"}, file["coords"]):
                side = round(grids[grid][specimen.key].header.side * zoom)
                corners = np.rint(file["coords"][grid][:] * zoom).astype(int)
                shares = np.array([truth[y : y + side, x : x + side].mean() for x, y in corners])
                file[network][grid][:] = 0.98 * shares + 0.02 * rng.random(len(shares))


def c_indices(run):
    run.run("evaluate", without=NOT_NEEDED)
    rows = run.table("metrics").query("cohort == 'external' and metric == 'c_index'")
    return rows.set_index("arm").value.to_dict()


def take(run, other):
    """Use all that another run made before it summarised the tiles."""
    run.runner.done |= other.runner.done - {"summarise-tiles", "regression", "evaluate"}
    for source, made in other.runner.made.items():
        if source.partition("/")[0] in run.runner.done:
            run.runner.made[source] = list(made)
    return run


def one_study(cohort, out, name, seed, parameters, measured):
    sheet = with_outcomes(cohort, out, name, seed)
    run = Run(out / name, sheet, seed=seed, **parameters).reuse(measured)
    start = time.process_time()
    run.run("learn-regions")
    seconds = time.process_time() - start
    fit = RegionFit.read(run.folder / REGIONS)
    row = {"outcomes": name, "found": fit.found, "learning_s": seconds} | c_indices(run)
    row |= judge_maps(run, cohort)
    if name != "shuffled":
        true = take(Run(out / f"{name}-true", sheet, seed=seed, **parameters), run).run()
        plant_true_scores(true, cohort)
        row |= {f"true {arm}": c for arm, c in c_indices(true).items() if arm.endswith("hot")}
    return row


def false_finds(cohort, out, seed, parameters, measured):
    """The share of shuffles of the outcomes in which a region is found."""
    found = []
    for shuffle in range(SHUFFLES):
        sheet = with_outcomes(cohort, out, "shuffled", [seed, shuffle + 1])
        run = Run(out / f"shuffle{shuffle}", sheet, seed=seed, **parameters).reuse(measured)
        found.append(RegionFit.read(run.run("learn-regions").folder / REGIONS).found)
    return np.mean(found)


def main(
    cohorts: list[Path],
    out: Annotated[Path, typer.Option()],
    encoder: str = "resnet18-texture",
    tile_mpp: float = 1,
):
    rows, parameters = [], PARAMETERS | {"encoder": encoder, "tile_mpp": tile_mpp}
    for seed, cohort in enumerate(cohorts):
        at = out.resolve() / str(seed)
        sheet = with_outcomes(cohort, at, "planted", seed)
        measured = Run(at / "measured", sheet, **parameters).run("summarise-qc", "embed-texture")
        for name in ("planted", "reversed", "shuffled"):
            rows.append({"seed": seed} | one_study(cohort, at, name, seed, parameters, measured))
        rows[-1]["false_finds"] = false_finds(cohort, at, seed, parameters, measured)
        shutil.rmtree(at)
    table = pd.DataFrame(rows)
    table.to_csv(out / "planted_regions.csv", index=False)
    print(table.round(3).to_string(), table.groupby("outcomes").mean().round(3).T, sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
