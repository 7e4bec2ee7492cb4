"""False signals under `--harmonise site`, where each atlas knows its training patients' labels.

The simulated sites differ in stain, and the outcomes owe nothing to the sites or to the tiles.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer

from histoprog.formats.evaluation import Refits
from histoprog.pipeline.runner import Runner
from histoprog.pipeline.study import read_study

PATIENTS, SITES, WIDTH = 48, 4, 12
ASKED = {"arms": "clusters", "harmonise": "site", "folds": 3, "permutations": 39}


def p_values(folder: Path, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    stains, site = 2 * rng.normal(size=(SITES, WIDTH)), np.arange(PATIENTS) % SITES
    for number in range(PATIENTS):
        patterns = 6 * np.eye(5, WIDTH)[rng.choice(5, 16, p=rng.dirichlet([0.5] * 5))]
        tiles = patterns + stains[site[number]] + rng.normal(size=patterns.shape)
        np.save(folder / f"P{number}.npy", tiles.astype(np.float32))
    sheet = pd.DataFrame(
        {
            "features": [f"P{number}.npy" for number in range(PATIENTS)],
            "site": site,
            "time": rng.exponential(24, PATIENTS),
            "event": (rng.random(PATIENTS) < 0.7).astype(int),
            "label": rng.permutation(["A", "B"] * (PATIENTS // 2)),
        }
    )
    sheet.assign(patient_id=sheet.index).to_csv(folder / "sheet.csv", index=False)
    read = partial(read_study, ASKED | {"seed": seed}, folder / "sheet.csv", None, None)
    made = Runner(read, folder / "work", folder).outputs("permutation-test/permutations.json")
    tests = [each for each in map(Refits.read, made) if each.arm == "clusters"]
    return {name: p for each in tests for name, p in each.p.items()}


def main(cohorts: int = 100) -> None:
    rows = []
    for seed in range(cohorts):
        with TemporaryDirectory() as folder:
            rows.append(p_values(Path(folder), seed))
    print((pd.DataFrame(rows) <= 0.05).sum().to_string(), f"\nof {cohorts} cohorts")


if __name__ == "__main__":
    typer.run(main)
