"""How often do the tests of sites, covariates and subgroups make their claims on made-up cohorts?

The image always shows the site's stain, and partly a covariate. Each option is a log ratio per SD,
and with `--effect 0` the image itself tells nothing of the outcome.
"""

import os
from dataclasses import replace

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pandas as pd
import typer
from made_studies import draw_follow_up
from null_verdict import MOST_WRONG, show

from histoprog.cohort.folds import assign_folds
from histoprog.endpoints import kinds, outcomes_of
from histoprog.evaluation.clinic import calibration_slope, clinic_metrics
from histoprog.evaluation.comparisons import site_metrics
from histoprog.evaluation.permutation import permutation_test
from histoprog.evaluation.refitting import CrossValidation
from histoprog.evaluation.scored import Scored
from histoprog.evaluation.within_sites import may_be_the_sites
from histoprog.formats.cohort import DEVELOPMENT, Specimen
from histoprog.formats.evaluation import SIGNIFICANT
from histoprog.formats.model import EndpointModel
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import EvaluationSettings
from histoprog.formats.study import Design
from histoprog.models.arms import ARMS
from histoprog.models.fitting import regress

PATIENTS, WIDTH, SHUFFLES = 150, 12, 19
NAMES = [f"P{number:03}" for number in range(PATIENTS)]
OUTCOMES = {
    "survival": draw_follow_up,
    "classes": lambda rng, risk: "AB"[int(risk > rng.logistic())],
    "ordinal": lambda rng, risk: str(np.searchsorted([-1, 0, 1], risk + rng.logistic())),
    "number": lambda rng, risk: risk + rng.logistic(),
}


def cross_validated(endpoint, name, x, people, seed):
    arm, units = ARMS[name], endpoint.units(people)
    truth, folds, rows = endpoint.truth(units), np.array([unit.fold for unit in units]), []
    settings = EvaluationSettings(seed=seed)
    for fold in np.unique(folds).tolist():
        out = folds == fold
        linear = regress(endpoint, arm, x[~out], truth[~out], seed, int(arm.covariates))
        outputs = endpoint.linear_outputs(linear(x[out]))
        model = EndpointModel(classes=truth.classes)
        bare = ({"score": score} for score in outputs[:, 0])
        said = endpoint.interpret(model, outputs, settings) if truth.classes else bare
        for row, fields in zip(np.flatnonzero(out), said, strict=True):
            names = {"patient_id": NAMES[row], "slide_id": units[row].slide_id, "fold": fold}
            names |= {"cohort": DEVELOPMENT, "split": "held_out", "task": endpoint.name}
            rows.append(Prediction(**names, arm=name, **fields))
    return Scored.join(endpoint, rows, truth.classes)


def has_signal(scored, x, seed, rng):
    endpoint, folds = scored.endpoint, scored.folds
    validation = CrossValidation(endpoint, ARMS["mean"], folds, dict.fromkeys(folds, x), seed)
    test = permutation_test(validation.run, scored.truth, folds, range(SHUFFLES), rng)
    return test.p[endpoint.metric] <= SIGNIFICANT


def claims(seed, kind, sites, effect, site_effect, clinical_effect):
    rng = np.random.default_rng(seed)
    site, sex = rng.integers(sites, size=PATIENTS), rng.integers(2, size=PATIENTS)
    tissue, level = rng.normal(size=(PATIENTS, WIDTH)), rng.normal(size=sites)
    image = tissue + rng.normal(size=(sites, WIDTH))[site]
    age = 0.6 * tissue[:, 1] + 0.8 * rng.normal(size=PATIENTS)
    risks = effect * tissue[:, 0] + site_effect * level[site] / level.std() + clinical_effect * age
    values = {
        name: OUTCOMES[kind](rng, r) for name, r in zip(NAMES, risks - risks.mean(), strict=True)
    }
    endpoint = replace(kinds()[kind](kind), values=values)
    people = [Specimen(key=name, slide_id=name, patient_id=name) for name in NAMES]
    fold_of = assign_folds(people, [endpoint], 5, seed)
    people = [each.model_copy(update={"fold": fold_of[each.key]}) for each in people]
    job = Design(
        specimens=people,
        outcomes=outcomes_of([endpoint]),
        settings=EvaluationSettings(seed=seed, bootstraps=100),
        covariates={"age": dict(zip(NAMES, age, strict=True))},
        sites=dict(zip(NAMES, map(str, site), strict=True)),
        arms=[],
        arm_rows=ARMS,
        subgroups={f"sex={s}": [NAMES[row] for row in np.flatnonzero(sex == s)] for s in (0, 1)},
        horizons=[],
    )
    alone = cross_validated(endpoint, "mean", image, people, seed)
    both = cross_validated(endpoint, "mean-clinical", np.column_stack([age, image]), people, seed)
    found = {m.metric: m for m in [*site_metrics(alone, job), *clinic_metrics(alone, job)]}
    within = found[f"{endpoint.metric}_within_site_p"]
    doubted = may_be_the_sites(within, found["score_by_site_p"]) and not within.note
    signal = (bool(effect) or not doubted) and has_signal(alone, image, seed, rng)
    slope = calibration_slope(alone, next(iter(endpoint.responses(alone, job.settings))), seed)
    tests = {f"{m.arm} {m.metric}": m for m in [*found.values(), *clinic_metrics(both, job)]}
    return {
        **({"A signal, if sites are ignored": signal} if effect else {}),
        "Verdict": signal and not doubted,
        **{name: m.value <= SIGNIFICANT for name, m in tests.items() if "_p" in name},
        "The slope's interval leaves out 0": not (slope.note or slope.ci_low <= 0 <= slope.ci_high),
    }


def main(
    kind: str = "survival",
    sites: int = 5,
    effect: float = 0,
    site_effect: float = 0,
    clinical_effect: float = 0,
    cohorts: int = 200,
):
    found = pd.DataFrame(
        claims(seed, kind, sites, effect, site_effect, clinical_effect) for seed in range(cohorts)
    )
    show(found)
    null = effect == clinical_effect == 0
    raise typer.Exit(int(null and found["Verdict"].mean() > MOST_WRONG))


if __name__ == "__main__":
    typer.run(main)
