"""Compare CLR and unpenalised Cox with R's survival package, on HPL's published compositions.

The folder holds counts.csv (cancer, time, event, cluster_0 ...) and r_coxph.csv (cancer, cluster,
coef, se, wald_p, log_likelihood, concordance), fitted on all CLR columns but the last.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from lifelines import CoxPHFitter

from histoprog.atlas.composition import centred_log_ratio, replace_zeros
from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.concordance import Pairs
from histoprog.models.cox import PartialLikelihood

TOLERANCE = 1e-4


def differences(patients, expected):
    counts = patients.filter(like="cluster_").to_numpy()
    x = centred_log_ratio(replace_zeros(counts, "fixed"))[:, :-1]
    outcome = Survival(patients.time.to_numpy(), patients.event.to_numpy(bool))
    likelihood = PartialLikelihood(x, outcome)
    weights = likelihood.maximise(0, within=1e-10)
    concordance = Pairs(outcome, np.zeros(len(x))).value((x @ weights)[:, None])
    table = pd.DataFrame(x).assign(time=outcome.time, event=outcome.event)
    fit = CoxPHFitter().fit(table, "time", "event", fit_options={"precision": 1e-9}).summary
    pairs = {
        "coefficients": (weights, expected.coef),
        "log-likelihood": (-likelihood(weights)[0], expected.log_likelihood),
        "C-index": (concordance, expected.concordance),
        "lifelines' errors": (fit["se(coef)"].to_numpy(), expected.se),
        "lifelines' p": (fit["p"].to_numpy(), expected.wald_p),
    }
    return {name: np.abs(ours - theirs).max() for name, (ours, theirs) in pairs.items()}


def main(folder: Path):
    counts, reference = pd.read_csv(folder / "counts.csv"), pd.read_csv(folder / "r_coxph.csv")
    rows = {
        cancer: differences(counts[counts.cancer == cancer], expected)
        for cancer, expected in reference.groupby("cancer")
    }
    worst = pd.DataFrame(rows).T
    print("Largest absolute differences from R", worst.to_string(float_format="%.1e"), sep="\n")
    raise typer.Exit(int(worst.to_numpy().max() > TOLERANCE))


if __name__ == "__main__":
    typer.run(main)
