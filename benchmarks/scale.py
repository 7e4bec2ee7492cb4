"""CPU time and peak memory of each process, for 1,000 and for 10,000 feature files.

python benchmarks/scale.py FOLDER [SIZES]
"""

import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
from runs import HISTOPROG, PLAIN_LOG

TILES, WIDTH, PATTERNS = 32, 128, 12
OPTIONS = "--atlas_tiles 10000 --permutations 19 --bootstraps 200 --umap_tiles 0 --folds 3"


def write_cohort(folder: Path, patients: int) -> None:
    rng, rows = np.random.default_rng(0), []
    centres = rng.normal(size=(PATTERNS, WIDTH))
    (folder / "cohort").mkdir(parents=True)
    for number in range(patients):
        mix, name = rng.dirichlet([0.5] * PATTERNS), f"cohort/P{number}.h5"
        tiles = centres[rng.choice(PATTERNS, TILES, p=mix)] + rng.normal(size=(TILES, WIDTH))
        with h5py.File(folder / name, "w") as file:
            file["features"] = tiles.astype(np.float32)
            file["coords"] = 224 * np.argwhere(np.ones((TILES // 4, 4)))
        death, seen = rng.exponential(24) / np.exp(4 * (mix[0] - mix[1])), rng.uniform(12, 120)
        label = "B" if rng.logistic() < 10 * (mix[2] - mix[3]) else "A"
        rows.append((name, number, 1, f"{min(death, seen):.4f}", int(death <= seen), label))
    columns = ["features", "patient_id", "mpp", "time", "event", "label"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "sheet.csv", index=False)


def measure(folder: Path) -> pd.DataFrame:
    (folder / "raw.config").write_text("trace.raw = true")
    command = [*HISTOPROG, "run", "--input", "sheet.csv", "-c", "raw.config", *OPTIONS.split()]
    with (folder / "log.txt").open("w") as log:
        nextflow = psutil.Popen(command, cwd=folder, env=PLAIN_LOG, stdout=log, stderr=log)
    seconds = peak = 0.0
    while nextflow.poll() is None:
        seconds, peak = sum(nextflow.cpu_times()[:2]), max(peak, nextflow.memory_info().rss)
        time.sleep(0.2)
    if nextflow.returncode:
        raise subprocess.CalledProcessError(nextflow.returncode, command)
    tasks = pd.read_csv(folder / "results/pipeline_info/trace.txt", sep="\t")
    tasks["seconds"] = tasks.realtime / 1000 * tasks["%cpu"] / 100
    by_process = tasks.groupby(tasks.name.str.extract(r":(\w+)(?: |$)")[0].rename(None))
    table = by_process.agg(cpu_s=("seconds", "sum"), peak_mb=("peak_rss", "max"))
    table.loc["Nextflow"] = seconds, peak
    table.loc["All"] = table.cpu_s.sum(), table.peak_mb.max()
    return table.assign(peak_mb=table.peak_mb / 2**20)


def main(folder: Path, sizes: list[int]) -> None:
    for size in sizes:
        write_cohort(folder / str(size), size)
        print(f"\n{size} files\n{measure(folder / str(size)).round(1).to_string()}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), list(map(int, sys.argv[2:])) or [1000, 10_000])
