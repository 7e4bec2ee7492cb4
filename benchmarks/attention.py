"""The attention arms' cross-validated C-index and AUC on cohorts of features, and their cost."""

import time
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

from histoprog.pipeline.runner import Runner
from histoprog.pipeline.study import read_study

QUICK = {"permutations": 19, "bootstraps": 100}
SHOWN = ["c_index", "c_index_within_site", "auc"]


def measure(sheet: Path, work: Path, **parameters) -> pd.DataFrame:
    runner = Runner(partial(read_study, QUICK | parameters, sheet, None, None), work, sheet.parent)
    runner.done |= {"regression", "permutation-test"}
    runner.qc_summary()
    start = time.process_time()
    runner.run("score-mil")
    print(f"{sheet}: {time.process_time() - start:.0f} CPU seconds to train and score", flush=True)
    metrics = pd.read_csv(runner.outputs("evaluate/tables")[0] / "metrics.csv")
    return metrics.query("split == 'held_out' and metric in @SHOWN").assign(sheet=sheet.stem)


def main(sheets: list[Path], arms: str = "mil", seeds: int = 1) -> None:
    found = []
    for seed, sheet in product(range(seeds), sheets):
        with TemporaryDirectory() as work:
            found.append(measure(sheet, Path(work), arms=arms, seed=seed))
    table = pd.concat(found).pivot_table("value", "sheet", ["metric", "arm"], margins=True)
    print(table.iloc[:, :-1].round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
