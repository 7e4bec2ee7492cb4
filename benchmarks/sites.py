"""The accuracy of the clusters, and how much they follow sites, on cohorts of features."""

from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import pandas as pd
import typer

from histoprog.formats.atlas import Atlas
from histoprog.pipeline.runner import Runner
from histoprog.pipeline.study import read_study

QUICK = {"permutations": 19, "bootstraps": 100, "umap_tiles": 0}
HPL = {"harmonise": "none", "atlas_k": 250, "resolution": 3}
SHOWN = "c_index$|c_index_within|auc$|(?:brier|brier_null|_survival)@"


def measure(sheet: Path, work: Path, **parameters) -> dict[str, float]:
    read = partial(read_study, QUICK | parameters, sheet, None, None)
    runner = Runner(read, work, sheet.parent)
    runner.done.add("permutation-test")
    (tables,) = runner.outputs("evaluate/tables")
    metrics = pd.read_csv(tables / "metrics.csv")
    shown = metrics[(metrics.split == "held_out") & metrics.metric.str.contains(SHOWN)]
    found = {f"{row.arm} {row.metric}": row.value for row in shown.itertuples()}
    gains = pd.read_csv(tables / "comparisons.csv")
    for row in gains.query("task == 'survival' and reference == 'clinical'").itertuples():
        found |= {f"{row.arm} over clinical, {n}": getattr(row, n) for n in ("ci_low", "ci_high")}
    if parameters["fold_by"] == "patient":
        clusters = pd.read_csv(runner.outputs("describe-clusters/tables")[0] / "clusters.csv")
        final = Atlas.read(dict(runner.made["atlas/atlas.h5"])["final"]).header
        one_site = (clusters.largest_site_share > 0.5).mean()
        found |= {"clusters": len(clusters), "one site": one_site, "stability": final.stability}
    return found


def main(
    sheets: list[Path],
    out: Annotated[Path, typer.Option(help="A CSV that gets a row for each study")],
    seeds: int = 3,
    arms: str = "clusters,composition,mean",
    covariates: str = "",
    horizons: str = "1825",
    plain: Annotated[bool, typer.Option(help="Make the atlas as HPL does")] = False,
) -> None:
    rows, asked = [], {"arms": arms, "covariates": covariates, "horizons": horizons}
    asked = {name: value for name, value in asked.items() if value} | (HPL if plain else {})
    cases = product(range(seeds), sheets, ["patient", "site"])
    for seed, sheet, fold_by in cases:
        case = {"seed": seed, "fold_by": fold_by}
        with TemporaryDirectory() as work:
            rows.append({"sheet": sheet.name} | case | measure(sheet, Path(work), **case | asked))
        pd.DataFrame(rows).to_csv(out, index=False)
    means = (
        pd.read_csv(out).drop(columns=["sheet", "seed"]).groupby("fold_by").mean(numeric_only=True)
    )
    print(means.T.round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
