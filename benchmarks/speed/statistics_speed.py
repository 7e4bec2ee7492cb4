"""Bootstrap and permute a C-index as the evaluator does, beside a loop over lifelines."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import typer
from harness import Row, report_of
from lifelines.utils import concordance_index
from scipy.stats import rankdata

from histoprog.cohort.follow_up import Survival
from histoprog.evaluation.concordance import Pairs, bootstrap, resample, sign_flip_p
from histoprog.evaluation.permutation import exchangeable, fixed_scores_null, reorderings
from histoprog.seeding import coin_tosses

PATIENTS, ROUNDS, LOOPED, REPEATS = 1000, 10_000, 300, 3
TIMES, TOLERANCE = 100, 1e-9


class Cohort:
    """One fold, which has the most pairs, with times in whole days and 44% deaths."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        hazard = rng.normal(size=PATIENTS)
        death, seen = rng.exponential(1500 * np.exp(-0.7 * hazard)), rng.uniform(0, 1800, PATIENTS)
        self.truth = Survival(np.ceil(np.minimum(death, seen)), death <= seen)
        arms = hazard[:, None] + 0.5 * rng.normal(size=(2, PATIENTS, 1))
        self.risk, self.rival = rankdata(arms, axis=1)
        self.folds, self.patients = np.full(PATIENTS, "1"), np.arange(PATIENTS)

    def lifelines(self, risk, rows=slice(None)):
        return concordance_index(self.truth.time[rows], -risk[rows, 0], self.truth.event[rows])

    def our_bootstrap(self, rounds, rng):
        statistic = partial(Pairs(self.truth, self.folds).weighted, self.risk)
        return bootstrap(statistic, self.patients, rounds, rng)

    def their_bootstrap(self, rounds, rng):
        draws = (self.patients.repeat(counts) for counts in resample(PATIENTS, rounds, rng))
        return [self.lifelines(self.risk, rows) for rows in draws]

    def our_shuffles(self, rounds, rng):
        groups = exchangeable(self.folds, self.truth)
        null = fixed_scores_null(Pairs(self.truth, self.folds), self.risk, groups, rounds, rng)
        assert len(null) == rounds, "The shuffling stopped early."
        return null

    def their_shuffles(self, rounds, rng):
        orders = reorderings(exchangeable(self.folds, self.truth), rounds, rng)
        return [self.lifelines(self.risk[order]) for order in orders]

    def our_swaps(self, rounds, rng):
        parts = Pairs(self.truth, self.folds).contributions(self.risk, self.rival)
        return sign_flip_p(parts, rounds, rng)

    def their_swaps(self, rounds, rng):
        def gap(swapped):
            one = self.lifelines(np.where(swapped, self.rival, self.risk))
            return abs(one - self.lifelines(np.where(swapped, self.risk, self.rival)))

        gaps = np.array([gap(signs[:, None] < 0) for signs in coin_tosses(PATIENTS, rounds, rng)])
        return (np.sum(gaps >= gap(False) - 1e-12) + 1) / (rounds + 1)


WORK = {
    "Bootstrap of a C-index": (Cohort.our_bootstrap, Cohort.their_bootstrap, "C-indices"),
    "Permutation test of a C-index": (Cohort.our_shuffles, Cohort.their_shuffles, "C-indices"),
    "Paired permutation test of two arms": (Cohort.our_swaps, Cohort.their_swaps, "p-values"),
}


def compare(ours, theirs, looped: int) -> list[float]:
    """Each side's median seconds for all rounds, and the largest gap on the same resamples."""
    cohort = Cohort()

    def timed(side, rounds):
        start = time.perf_counter()
        found = side(cohort, rounds, np.random.default_rng(1))
        return (time.perf_counter() - start) * ROUNDS / rounds, np.array(found)

    runs = [(timed(ours, ROUNDS), timed(theirs, looped)) for _ in range(REPEATS)]
    seconds = np.median([[own[0], other[0]] for own, other in runs], axis=0)
    return [*seconds, np.abs(timed(ours, looped)[1] - runs[0][1][1]).max()]


def rows(folder: Path, threads: int, looped: int = LOOPED) -> Iterator[Row]:
    """Both sides run on one thread, as the evaluator does."""
    report = report_of([sys.executable, __file__, "--child", str(looped)], threads=1)
    for work, (_, _, compared) in WORK.items():
        ours, theirs, gap = report[work]
        yield Row(
            f"{work}, {ROUNDS:,} rounds, {PATIENTS:,} patients",
            f"A lifelines loop, scaled from {looped} rounds",
            f"{ours:.2f} s",
            f"{theirs:.0f} s",
            theirs / ours,
            f"{TIMES} times",
            theirs / ours >= TIMES and gap < TOLERANCE,
            f"On the same resamples, {compared} differ by {gap:.1g} at most",
        )


def main(quick: bool = False, child: int = typer.Option(0, hidden=True)) -> None:
    if child:
        print(json.dumps({work: compare(*sides[:2], child) for work, sides in WORK.items()}))
        return
    with tempfile.TemporaryDirectory() as folder:
        print(*rows(Path(folder), 1, 40 if quick else LOOPED), sep="\n")


if __name__ == "__main__":
    typer.run(main)
