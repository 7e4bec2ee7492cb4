"""How often does a simulated cohort without any signal show one, among several endpoints?

Each has a skewed number, a grade, and a time to an event with a competing one. A ridge arm is
refitted to shuffled outcomes, as in a study, on folds that are balanced as a study's are.
"""

import os
from concurrent.futures import ProcessPoolExecutor

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pandas as pd
import typer
from null_verdict import MOST_WRONG, show

from histoprog.cohort.folds import assign_folds
from histoprog.endpoints import outcomes_of
from histoprog.endpoints.number import NumberEndpoint
from histoprog.endpoints.ordinal import OrdinalEndpoint
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.evaluation.permutation import permutation_test
from histoprog.evaluation.refitting import CrossValidation
from histoprog.evaluation.study import across_endpoints
from histoprog.formats.cohort import DEVELOPMENT, Specimen
from histoprog.formats.evaluation import SIGNIFICANT, Metric
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.models.arms import ARMS

PATIENTS, WIDTH, FOLDS, SHUFFLES = 60, 4, 3, 59
ENDINGS = [{"event": False}, {"event": True}, {"event": False, "competing": True}]


def claims(seed):
    rng, names = np.random.default_rng(seed), [f"P{n:02}" for n in range(PATIENTS)]
    specimens = [Specimen(key=name, slide_id=name, patient_id=name) for name in names]
    endpoints = [
        NumberEndpoint("number", {name: rng.lognormal() for name in names}),
        OrdinalEndpoint("ordinal", {name: f"G{1 + rng.binomial(3, 0.4)}" for name in names}),
        SurvivalEndpoint(
            "competing",
            {
                n: {"time": rng.exponential(), **rng.choice(ENDINGS, p=[0.2, 0.5, 0.3])}
                for n in names
            },
        ),
    ]
    folds = np.array(list(assign_folds(specimens, endpoints, FOLDS, seed).values()))
    x, tests = dict.fromkeys(np.unique(folds), rng.normal(size=(PATIENTS, WIDTH))), []
    for endpoint in endpoints:
        run = CrossValidation(endpoint, ARMS["mean"], folds, x, seed).run
        p = permutation_test(run, endpoint.truth(specimens), folds, range(SHUFFLES), rng).p
        subject = {"cohort": DEVELOPMENT, "split": "held_out", "task": endpoint.name, "arm": "mean"}
        tests.append(Metric(**subject, metric="c_index_p", value=p["c_index"], n=PATIENTS))
    job = Design(
        specimens=specimens,
        outcomes=outcomes_of(endpoints),
        settings=EvaluationSettings(),
        arms=["mean"],
        arm_rows=ARMS,
        subgroups={},
        horizons=[],
    )
    corrected = across_endpoints(tests, endpoints, job)
    return {f"{test.task} by itself": test.value <= SIGNIFICANT for test in tests} | {
        "Any, without correction": any(test.value <= SIGNIFICANT for test in tests),
        "Verdict, by Holm": any(test.value <= SIGNIFICANT for test in corrected),
    }


def main(cohorts: int = 200, processes: int = 2):
    with ProcessPoolExecutor(processes) as pool:
        found = pd.DataFrame(pool.map(claims, range(cohorts)))
    show(found)
    raise typer.Exit(int(found["Verdict, by Holm"].mean() > MOST_WRONG))


if __name__ == "__main__":
    typer.run(main)
