"""DOVER on simulated cohorts with planted regions, through the whole pipeline at default settings.

Each cohort is run three times, on the same slides: with its planted outcomes, with outcomes that
owe nothing to the tissue, and with events in 17% of the patients.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import typer
from PIL import Image
from sklearn.metrics import roc_auc_score

from histoprog.simulate.regions import Region, simulate_regions, write_outcomes

NOVEL_SLIDES, HOT_TILES = 20, 10
ARMS = "nuclei-hot,nuclei-cold,nuclei-random"


def run(sheet, name, seed):
    """Return the external cohort's C-index by arm."""
    options = f"--arms {ARMS} --folds 0 --seed {seed} --batch_slides 200 --umap_tiles 0 -resume"
    command = [sys.executable, "-m", "histoprog", "run", "--input", sheet, "--outdir", name]
    subprocess.run([*command, *options.split()], cwd=sheet.parent, check=True, capture_output=True)
    metrics = pd.read_csv(sheet.parent / name / "metrics.csv")
    return metrics.query("cohort == 'external' and metric == 'c_index'").set_index("arm").value


def planted(folder, slide):
    """The map, and the planted regions on its cells."""
    with h5py.File(folder / f"planted/maps/{slide}.h5") as file:
        relevance, cell = file["relevance"][:], file["relevance"].attrs["cell_px"]
    with Image.open(folder / f"truth/{slide}.png") as truth:
        regions = np.array(truth.resize(relevance.shape[::-1], Image.Resampling.NEAREST))
    return relevance, regions, cell


def map_auroc(folder):
    slides = [planted(folder, path.stem) for path in folder.glob("truth/E*.png")]
    relevance, regions = (np.array([slide[part] for slide in slides]) for part in (0, 1))
    tissue = (regions > 0) & ~np.isnan(relevance)
    return roc_auc_score(regions[tissue] == Region.INFORMATIVE, relevance[tissue])


def hot_tiles_on_novel_tissue(folder):
    """The share of the hot tiles' tissue that is of a kind that no core held."""
    found = []
    for path in folder.glob("planted/maps/N*.geojson"):
        _, regions, cell = planted(folder, path.stem)
        tiles = [
            t for t in json.loads(path.read_text())["features"] if t["properties"]["measurements"]
        ]
        tiles.sort(key=lambda tile: -tile["properties"]["measurements"]["relevance"])
        for tile in tiles[: min(HOT_TILES, len(tiles) // 3)]:
            (left, top), _, (right, bottom), *_ = (
                np.array(tile["geometry"]["coordinates"][0]) // cell
            )
            under = regions[top:bottom, left:right]
            found.append(np.mean(under[under > 0] == Region.NOVEL))
    return np.mean(found)


def one_cohort(folder, seed, swapped):
    threads = os.cpu_count()
    sheet = simulate_regions(
        folder, seed=seed, swap_textures=swapped, novel=NOVEL_SLIDES, threads=threads
    )
    start = time.perf_counter()
    c_index = run(sheet, "planted", seed)
    minutes = (time.perf_counter() - start) / 60
    null = run(write_outcomes(folder, "null", effect=0), "null", seed)
    rare = run(write_outcomes(folder, "rare", event_share=0.17), "rare", seed)
    return {
        "seed": seed,
        "swapped": swapped,
        "minutes": minutes,
        "auroc": map_auroc(folder),
        **c_index.rename(lambda arm: arm.removeprefix("nuclei-").replace("-", "_")),
        "null_hot": null["nuclei-hot"],
        "rare_hot": rare["nuclei-hot"],
        "rare_cold": rare["nuclei-cold"],
        "on_novel": hot_tiles_on_novel_tissue(folder),
    }


def main(out: Path, seeds: int = 3, first_seed: int = 1):
    rows = []
    for seed, swapped in product(range(first_seed, first_seed + seeds), (False, True)):
        folder = out.resolve() / f"seed{seed}{'-swapped' * swapped}"
        folder.mkdir(parents=True)
        rows.append(one_cohort(folder, seed, swapped))
        print(pd.DataFrame(rows[-1:]).round(3).to_string(index=False), flush=True)
        shutil.rmtree(folder / "work")
    table = pd.DataFrame(rows)
    table.to_csv(out / "gates.csv", index=False)
    gates = {
        "Map AUROC at least 0.90": table.auroc >= 0.9,
        "Hot at least 0.80, and 0.20 above all": (table.hot >= 0.8)
        & (table.hot - table["all"] >= 0.2),
        "Null: hot averages 0.42 to 0.58": table.groupby("swapped")
        .null_hot.mean()
        .between(0.42, 0.58),
        "17% events: hot beats cold": table.rare_hot > table.rare_cold,
        "Under 10% of hot tiles on novel tissue": table.on_novel < 0.1,
    }
    for gate, passed in gates.items():
        print(f"{gate}: {passed.sum()} of {len(passed)}")
    raise typer.Exit(int(not all(passed.all() for passed in gates.values())))


if __name__ == "__main__":
    typer.run(main)
