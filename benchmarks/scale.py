"""Each process's time, memory and writing, in studies of simulated features of any size.

python benchmarks/scale.py FOLDER --slides 100 250 [--tiles 30000] [--width 1536] [-- RUN OPTIONS]

Every slide has a float16 file of its own. A smaller study takes the first files of a larger one.
"""

import argparse
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import torch
from runs import HISTOPROG, PLAIN_LOG

PATTERNS, FACTORS, POOL = 24, 64, 20_000


def write_cohort(folder: Path, slides: int, tiles: int, width: int) -> pd.DataFrame:
    """A tile is one of a pool of tissues plus one of a pool of noises, which is quick to draw."""
    rng, rows = np.random.default_rng(0), []
    loadings = rng.normal(size=(FACTORS, width)) / np.sqrt(FACTORS)
    pattern = np.arange(POOL) % PATTERNS
    latent = rng.normal(size=(PATTERNS, FACTORS))[pattern] + 0.5 * rng.normal(size=(POOL, FACTORS))
    noise = 0.5 * rng.normal(size=(POOL, FACTORS)) @ loadings + 0.3 * rng.normal(size=(POOL, width))
    tissues, noises = (torch.from_numpy(each).half() for each in (latent @ loadings, noise))
    places = 256 * np.column_stack(np.divmod(np.arange(tiles), 200))
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(slides):
        mix, path = rng.dirichlet([0.5] * PATTERNS), folder / f"P{number}.h5"
        tissue = rng.choice(POOL, tiles, p=mix[pattern] / mix[pattern].sum())
        picked, stain = rng.integers(POOL, size=tiles), 0.2 * rng.normal(size=FACTORS) @ loadings
        if not path.exists():
            with h5py.File(path, "w") as file:
                features = file.create_dataset("features", (tiles, width), np.float16)
                for at in (slice(start, start + 2048) for start in range(0, tiles, 2048)):
                    block = tissues[tissue[at]] + noises[picked[at]]
                    features[at] = block.add_(torch.from_numpy(stain).half()).numpy()
                file["coords"] = places
        death, seen = rng.exponential(24) / np.exp(12 * (mix[0] - mix[1])), rng.uniform(12, 120)
        rows.append((path, number, 0.5, f"{min(death, seen):.4f}", int(death <= seen)))
    return pd.DataFrame(rows, columns=["features", "patient_id", "mpp", "time", "event"])


def run(folder: Path, options: list[str]) -> tuple[float, float, float]:
    """Return the seconds that it took, and Nextflow's own CPU seconds and peak memory."""
    (folder / "raw.config").write_text("trace.raw = true")
    command = [*HISTOPROG, "run", "--input", "sheet.csv", "-c", "raw.config", *options]
    start, seconds, peak = time.monotonic(), 0.0, 0.0
    with (folder / "log.txt").open("a") as log:
        nextflow = psutil.Popen(command, cwd=folder, env=PLAIN_LOG, stdout=log, stderr=log)
    while nextflow.poll() is None:
        seconds, peak = sum(nextflow.cpu_times()[:2]), max(peak, nextflow.memory_info().rss)
        time.sleep(0.2)
    if nextflow.returncode:
        raise subprocess.CalledProcessError(nextflow.returncode, command)
    return time.monotonic() - start, seconds, peak


def by_process(trace: Path) -> pd.DataFrame:
    tasks = pd.read_csv(trace, sep="\t")
    tasks["cpu"] = tasks.realtime / 1000 * tasks["%cpu"] / 100
    tasks[["peak_rss", "memory", "rchar", "wchar", "read_bytes"]] /= 1e9
    return tasks.groupby(tasks.name.str.extract(r":(\w+)(?: |$)")[0].rename(None), sort=False).agg(
        tasks=("cpu", "size"),
        cpu_s=("cpu", "sum"),
        peak_gb=("peak_rss", "max"),
        asked_gb=("memory", "max"),
        read_gb=("rchar", "sum"),
        from_disk_gb=("read_bytes", "sum"),
        written_gb=("wchar", "sum"),
    )


def gigabytes(*folders: Path) -> float:
    """A file counts once, however many links it has."""
    files = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--slides", type=int, nargs="+", default=[100])
    parser.add_argument("--tiles", type=int, default=30_000)
    parser.add_argument("--width", type=int, default=1536)
    parser.add_argument("--resume", action="store_true", help="Also time a run with nothing to do")
    own, options = parser.parse_known_args()
    options = [word for word in options if word != "--"]
    shape = f"{own.tiles}x{own.width}"
    cohort = write_cohort(own.folder / shape, max(own.slides), own.tiles, own.width)
    for slides in own.slides:
        (home := own.folder / f"{slides}x{shape}").mkdir(exist_ok=True)
        cohort[:slides].to_csv(home / "sheet.csv", index=False)
        _, seconds, peak = run(home, options)
        table = by_process(home / "results/pipeline_info/trace.txt")
        table.loc["Nextflow", ["cpu_s", "peak_gb"]] = seconds, peak / 1e9
        table.loc["All"] = table.sum().where(~table.columns.isin(["peak_gb", "asked_gb"]))
        given = sum(path.stat().st_size for path in cohort.features[:slides]) / 1e9
        print(f"\n{slides} slides\n{table.round(2).to_string(na_rep='')}")
        print(f"{given:.2f} GB of input left {gigabytes(home):.2f} GB of work and results.")
        if own.resume:
            print(f"-resume took {run(home, [*options, '-resume'])[0]:.1f} s.", flush=True)


if __name__ == "__main__":
    main()
