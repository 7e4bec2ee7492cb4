"""Every arm that needs no pixels, on TCGA kidney: cross-validated, or with whole sites held out."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import typer

STUDY = "--arms clusters,mean,mil --covariates age,stage --horizons 365,1095,1825"
SHOWN = ["c_index", "c_index_within_site", "uno_c@1825", "auc@1825", "brier@1825", "auc"]


def with_external_sites(sheet, path):
    """Hold out every fourth site, in order of size. No outcome decides which."""
    rows = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    sizes = rows.groupby("site").patient_id.nunique().sort_values(ascending=False, kind="stable")
    outside = sizes.index[1::4]
    print("External sites:", *outside)
    rows["cohort"] = rows.site.isin(outside).map({True: "other sites", False: "development"})
    rows["features"] = [sheet.parent / name for name in rows.features]
    rows.to_csv(path, index=False)
    return path


def main(sheet: Path, out: Path, external: bool = False):
    out.mkdir(parents=True)
    sheet, options = (
        sheet.resolve(),
        [*STUDY.split(), "--subgroups", "label,stage=Stage I|Stage II"],
    )
    if external:
        sheet = with_external_sites(sheet, out.resolve() / "samplesheet.csv")
        options += ["--folds", "0"]
    start = time.perf_counter()
    command = [sys.executable, "-m", "histoprog", "run", "--input", sheet, *options]
    subprocess.run([*command, "-ansi-log", "false"], cwd=out, check=True)
    print(f"{(time.perf_counter() - start) / 60:.1f} minutes")
    metrics = pd.read_csv(out / "results/metrics.csv").query("split == 'held_out'")
    table = metrics.pivot_table("value", "arm", "metric", sort=False)[SHOWN]
    print(table.to_string(float_format="%.3f"))


if __name__ == "__main__":
    typer.run(main)
