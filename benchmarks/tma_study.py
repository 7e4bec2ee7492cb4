"""Simulated arrays from scan to report under Nextflow: a planted immune difference, and none."""

import sys
from pathlib import Path

import pandas as pd
from runs import HISTOPROG, run

from histoprog.simulate.arrays import (
    COLD_MIX,
    CONTROL,
    HOT_MIX,
    MARKERS,
    PHENOTYPES,
    simulate_arrays,
    write_sections,
)

PATIENTS, FOLDS = 75, 3


def main(folder: Path) -> bool:
    truth, met = simulate_arrays(folder, PATIENTS), []
    planted = {
        f"{array}_{each.core.name}": each.patient
        for array, cores in truth.arrays.items()
        for each in cores
        if each.patient != CONTROL
    }
    for name, immune in (("planted", 1), ("null", 0)):
        tables = f"--input {write_sections(folder, truth, name, immune)} --clinical ../clinical.csv"
        study = f"--arms nuclei-hot --folds {FOLDS} --markers {MARKERS} --umap_tiles 0"
        command = [*HISTOPROG, "run", *tables.split(), *study.split(), "--outdir", name, "-resume"]
        (folder / "run/done").unlink(missing_ok=True)
        results = run(folder / "run", command).with_name(name)
        slides = pd.read_csv(results / "slides.csv", index_col="slide_id")
        sections = pd.read_csv(results / "sections.csv").status.value_counts().to_dict()
        tests = pd.read_csv(results / "cells/tests.csv").query("subtype.isna()")
        shares = tests.query("measure == 'share'").set_index("phenotype").loc[list(PHENOTYPES)]
        shares["planted"] = immune * (HOT_MIX - COLD_MIX)
        right = sum(slides.patient_id.get(core) == patient for core, patient in planted.items())
        found = (tests.fdr_q <= 0.05).sum()
        print(f"{name}: {right} of {len(planted)} cores with their patient; sections {sections}")
        print(f"{found} of {len(tests)} measures have q ≤ 0.05")
        print(shares[["patients", "planted", "difference", "ci_low", "ci_high", "fdr_q"]])
        curves = pd.read_csv(results / "cells/ripley.csv")
        outside = 1 - curves.l_minus_r.between(curves.null_low, curves.null_high).mean()
        print(f"{outside:.0%} of the points of Ripley's L lie outside their envelope")
        seen = shares.fdr_q["CD8"] <= 0.05 and shares.difference["CD8"] > 0
        met += [right == len(planted), seen if immune else not found]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).resolve()))
