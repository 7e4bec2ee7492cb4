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

ARMS = ["clusters", "composition", "mean"]
QUICK = {"permutations": 19, "bootstraps": 100, "umap_tiles": 0, "arms": ",".join(ARMS)}
HPL = {"harmonise": "none", "atlas_k": 250, "resolution": 3}


def measure(sheet: Path, work: Path, **parameters) -> dict[str, float]:
    read = partial(read_study, QUICK | parameters, sheet, None, None)
    runner = Runner(read, work, sheet.parent)
    runner.done.add("permutation-test")
    metrics = pd.read_csv(runner.outputs("evaluate/tables")[0] / "metrics.csv")
    value = metrics[metrics.split == "held_out"].set_index(["arm", "metric"]).value.to_dict()
    found = {
        f"{arm} {name}": value.get((arm, name))
        for arm, name in product(ARMS, ["c_index", "c_index_within_site", "auc"])
    }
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
    plain: Annotated[bool, typer.Option(help="Make the atlas as HPL does")] = False,
) -> None:
    rows = []
    cases = product(range(seeds), sheets, ["patient", "site"])
    for seed, sheet, fold_by in cases:
        case = {"seed": seed, "fold_by": fold_by} | (HPL if plain else {})
        with TemporaryDirectory() as work:
            rows.append({"sheet": sheet.name} | case | measure(sheet, Path(work), **case))
        pd.DataFrame(rows).to_csv(out, index=False)
    means = (
        pd.read_csv(out).drop(columns=["sheet", "seed"]).groupby("fold_by").mean(numeric_only=True)
    )
    print(means.T.round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
