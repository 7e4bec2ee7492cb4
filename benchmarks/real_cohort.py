"""Run the whole pipeline on a samplesheet at several seeds, and average the held-out results."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import typer


def run(sheet, seed, folder):
    command = [sys.executable, "-m", "histoprog", "run", "--input", sheet, "--seed", str(seed)]
    folder.mkdir(parents=True)
    start = time.perf_counter()
    subprocess.run([*command, "-ansi-log", "false"], cwd=folder, check=True, capture_output=True)
    minutes = (time.perf_counter() - start) / 60
    metrics = pd.read_csv(folder / "results" / "metrics.csv").query(
        "split == 'held_out' and metric in ['c_index', 'c_index_p', 'auc']"
    )
    row = {f"{m.arm} {m.metric}": m.value for m in metrics.itertuples()} | {"minutes": minutes}
    print(f"Seed {seed}:", ", ".join(f"{k} {v:.3f}" for k, v in row.items()), flush=True)
    return row


def main(sheet: Path, seeds: int = 3, keep: Path | None = None):
    with tempfile.TemporaryDirectory() as scratch:
        rows = [run(sheet.resolve(), s, Path(keep or scratch, f"seed{s}")) for s in range(seeds)]
    print("Mean", pd.DataFrame(rows).mean().to_string(float_format="%.3f"), sep="\n")


if __name__ == "__main__":
    typer.run(main)
