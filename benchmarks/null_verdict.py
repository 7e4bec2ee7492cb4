"""How often is a survival signal declared where there is none?

Each simulated cohort has real structure in its tiles and none in its outcomes. Folds, atlases,
tuning and the permutation test are the pipeline's own, at their defaults.
"""

import os
from concurrent.futures import ProcessPoolExecutor

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import typer
from scipy.stats import binomtest, chi2

from histoprog.artefacts.cohort import FollowUp, Outcomes, Specimen
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.evaluation import SIGNIFICANT
from histoprog.artefacts.jobs import RefitJob
from histoprog.artefacts.profiles import Profile
from histoprog.artefacts.settings import AtlasSettings, EvaluationSettings
from histoprog.atlas.assignment import memberships
from histoprog.atlas.discovery import discover
from histoprog.cohort.folds import assign_folds
from histoprog.evaluation.refits import refit

PATIENTS, PATTERNS, ORIGIN = 100, 8, Origin(width=16)
MOST_WRONG = 0.07


def draw_tiles(rng):
    centres = 2 * rng.normal(size=(PATTERNS, ORIGIN.width))
    for _ in range(PATIENTS):
        patterns = rng.choice(PATTERNS, rng.integers(5, 30), p=rng.dirichlet([0.7] * PATTERNS))
        yield centres[patterns] + rng.normal(size=(len(patterns), ORIGIN.width))


def draw_follow_up(rng):
    death, last_seen = rng.exponential(24), rng.uniform(6, 72)
    return FollowUp(time=np.ceil(min(death, last_seen)), event=bool(death <= last_seen))


def count_tiles(atlas, tiles):
    counts = memberships(atlas, tiles).sum(axis=0)
    return Profile(ORIGIN, len(tiles), len(tiles), counts, np.empty(0), np.empty((0, len(counts))))


def p_values(seed, assignment):
    rng = np.random.default_rng(seed)
    tiles = {f"P{number:03}": own for number, own in enumerate(draw_tiles(rng))}
    outcomes = Outcomes(survival={name: draw_follow_up(rng) for name in tiles})
    specimens = [Specimen(key=name, slide_id=name, patient_id=name) for name in tiles]
    folds = assign_folds(specimens, outcomes, 5, seed)
    atlases = {}
    for fold in sorted(set(folds.values())):
        training = np.vstack([own for name, own in tiles.items() if folds[name] != fold])
        atlases[fold] = discover(training, ORIGIN, fold, AtlasSettings(seed=seed))
    views = {
        fold: {name: count_tiles(atlas, own) for name, own in tiles.items()}
        for fold, atlas in atlases.items()
    }
    job = RefitJob(
        specimens=[s.model_copy(update={"fold": folds[s.patient_id]}) for s in specimens],
        outcomes=outcomes,
        settings=EvaluationSettings(seed=seed, assignment=assignment),
        task="survival",
        arm="clusters",
        covariates={},
        shared_atlas=False,
    )
    found = refit(job, views, range(job.settings.permutations))
    return found.p["c_index"], found.p["logrank"], chi2.sf(found.observed["logrank"] ** 2, 1)


def main(cohorts: int = 500, processes: int = 2, assignment: str = "soft"):
    with ProcessPoolExecutor(processes) as pool:
        found = list(pool.map(p_values, range(cohorts), [assignment] * cohorts))
        wrong = (np.array(found) <= SIGNIFICANT).sum(axis=0)
    names = ("The verdict", "Log-rank, calibrated", "Log-rank, as usually computed")
    for name, times in zip(names, wrong.tolist(), strict=True):
        low, high = binomtest(times, cohorts).proportion_ci()
        print(
            f"{name}: wrong on {times}/{cohorts} = {times / cohorts:.1%} ({low:.1%} to {high:.1%})"
        )
    raise typer.Exit(int(wrong[0] > MOST_WRONG * cohorts))


if __name__ == "__main__":
    typer.run(main)
