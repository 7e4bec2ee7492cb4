"""Levels in an order, such as a grade: proportional odds, judged by their order and by kappa."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit

from histoprog.cohort.clinical import Cell, ClinicalReader
from histoprog.cohort.follow_up import Survival
from histoprog.cohort.grid import some
from histoprog.cohort.levels import in_natural_order, out_of_order
from histoprog.cohort.rows import SheetRow
from histoprog.cohort.values import parse_number
from histoprog.endpoints.number import (
    PENALTIES,
    NumberEndpoint,
    Numbers,
    Point,
    agreement,
    covariance,
    mean,
    quotient,
    spearman,
)
from histoprog.evaluation.scored import Confounders, Scored, Scores
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.cohort import Specimen
from histoprog.formats.evaluation import Effect, Metric
from histoprog.formats.files import Record
from histoprog.formats.model import Arm, EndpointModel, Linear
from histoprog.formats.predictions import Prediction, Result
from histoprog.formats.settings import ModelSettings
from histoprog.formats.study import Design, Reported
from histoprog.models.proportional_odds import Odds, fit_odds, level_chances, odds_loss
from histoprog.models.tuning import best_penalty, standardise, steps_of
from histoprog.report.wording import share

if TYPE_CHECKING:
    from histoprog.report.figure import Figure

_MOST_LEVELS = 20
_NOT_ASSESSED = re.compile(r"(g|grade|stage|[cpy]*[tnm])? ?x", re.IGNORECASE)
_SUREST = 1e-9
_SLOPE_PENALTY = 0.01
_LEAST_SLOPE = 0.01
"""Per SD of a network's outputs, so that a useless one's scores still keep their order."""


class OrdinalEndpoint(NumberEndpoint):
    """Its values are the levels' names. A score is the mean of the predicted level's number."""

    kind, regression, noun = "ordinal", "proportional-odds", "a level"
    agreements = {"kappa": "Cohen's quadratic kappa", "spearman": "Spearman's correlation"}

    def of_slides(self) -> "OrdinalEndpoint":
        return SlideOrdinalEndpoint(**vars(self))

    def cells(self, reader: ClinicalReader) -> Iterator[tuple[SheetRow, Cell, Any]]:
        found = list(reader.of_slides(self.columns[0]))
        # Of two spellings, the same one wins in any order of the rows.
        spelling = {t.casefold(): t for t in sorted((c.text for _, c in found), reverse=True)}
        for row, cell in found:
            level = spelling[cell.text.casefold()]
            with suppress(ValueError):
                level = f"{parse_number(level, cell.marks):g}"
            if _NOT_ASSESSED.fullmatch(level):
                reader.notes.append(f"{self.title} {level} cannot be assessed, and so is missing.")
            else:
                yield row, cell, level

    def read(self, reader: ClinicalReader, settings: ModelSettings) -> dict[str, Any]:
        values, column = super().read(reader, settings), self.columns[0]
        levels = list(numbered(set(values.values())))
        if len(levels) > _MOST_LEVELS:
            reader.problems.append(
                f'"{column}" has {len(levels)} different values, which is too many levels. Merge '
                f"them into at most {_MOST_LEVELS}, or pass --endpoints {self.name}:number."
            )
        elif not _are_numbers(levels) and (odd := out_of_order(list(values.values()))):
            where = next(cell.where for _, cell, level in self.cells(reader) if level == odd)
            reader.problems.append(
                f'{where}: "{column}" is {odd}, which has no clear place in the order of '
                f"{some(levels, _MOST_LEVELS)}. Correct or empty it, or start every level with "
                'its number, as in "1 lepidic".'
            )
        elif levels[1:]:
            reader.notes.append(f"The order of {self.name} is {' < '.join(levels)}.")
        return values

    @cached_property
    def levels(self) -> dict[str, float]:
        return numbered(set(self.values.values()))

    @cached_property
    def numbers(self) -> dict[str, float]:
        return {key: self.levels[level] for key, level in self.values.items()}

    # Fitted.

    def fit(
        self, arm: Arm, x: Floats, truth: Numbers, seed: int, free: int, embedding: int
    ) -> Linear:
        return fit_ordinal(x, truth, seed, free, embedding=embedding)

    def calibrate(
        self,
        outputs: Iterable[Floats],
        truth: Numbers,
        settings: ModelSettings,
        unseen: Flags | None = None,
    ) -> dict[str, Any]:
        """A regression's outputs are log odds already. A network's are scaled to be."""
        scores, slope = np.array(list(outputs), float), 1.0
        present, level = np.unique(truth.value, return_inverse=True)
        if unseen is not None:
            standard, _, scale = standardise(scores)
            precision = _SLOPE_PENALTY * unseen.sum()
            (weight,) = fit_odds(standard[unseen], level[unseen], len(present), precision).weights
            slope = max(weight, _LEAST_SLOPE) / scale[0]
        odds = fit_odds(scores[:, :0], level, len(present), 0, offset=slope * scores[:, 0])
        known = {name: number for name, number in self.levels.items() if number in present}
        return {"levels": known, "slope": slope, "cuts": odds.cuts.tolist()}

    def calibrate_estimates(
        self, outputs: Floats, truth: Numbers, settings: ModelSettings
    ) -> dict[str, Any]:
        return {}

    def interpret(
        self, model: EndpointModel, outputs: Floats, settings: ModelSettings
    ) -> Iterator[dict[str, Any]]:
        if not (kept := model.calibration):
            yield from super().interpret(model, outputs, settings)
            return
        for row in level_chances(kept["slope"] * outputs[:, 0], np.array(kept["cuts"])):
            chances = dict(zip(kept["levels"], row.tolist(), strict=True))
            score = sum(chance * kept["levels"][level] for level, chance in chances.items())
            yield {"score": score, "probabilities": chances}

    def called(self, said: Prediction | Result) -> str:
        """The median of the predicted levels or, given only a score, the level nearest to it."""
        if not said.probabilities:
            return min(self.levels, key=lambda level: abs(self.levels[level] - (said.score or 0)))
        levels = list(numbered(said.probabilities))
        reached = np.cumsum([said.probabilities[level] for level in levels])
        return levels[int(np.searchsorted(reached, reached[-1] / 2))]

    # Scored.

    def metrics(self, scored: Scored[Numbers], job: Design) -> Iterator[Metric]:
        seen = [self.values[self.key(row)] for row in scored.rows]
        called = list(map(self.called, scored.rows))
        order = list(numbered({*self.levels, *called}))
        observed, predicted = (
            np.array(list(map(order.index, each)), float) for each in (seen, called)
        )
        if (learned := scored.rows[0].probabilities).keys().isdisjoint(self.levels) and learned:
            yield scored.not_estimable("kappa", "the model's levels are spelt otherwise")
        else:
            yield agreement("kappa", quadratic_kappa, observed, predicted, scored, job)
        yield agreement(
            "spearman", spearman, observed, scored.scores[:, 0], scored, job, pooled=False
        )

    def calibration(self, arms: list[Scored[Numbers]], seed: int) -> Iterator[Record]:
        """Each level but the lowest has a decision curve, for treating from that level up."""
        from histoprog.evaluation.clinic import calibration_slope
        from histoprog.evaluation.decisions import Forecast, decision_curves
        from histoprog.evaluation.likelihoods import Levels

        known = [a for a in arms if all(row.probabilities for row in a.rows)]
        known = [a for a in known if a.rows[0].probabilities.keys() <= self.levels.keys()]
        for scored in known:
            # Under proportional odds, any one cut's log odds are the linear score.
            lowest = np.array([self._chances(row)[0] for row in scored.rows])
            ranks = np.unique(scored.truth.value, return_inverse=True)[1]
            log_odds = -logit(lowest.clip(_SUREST, 1 - _SUREST))
            yield calibration_slope(scored, Scores("", log_odds, Levels(ranks)), seed)
        for level, number in list(self.levels.items())[1:]:
            forecasts = [
                Forecast(
                    scored,
                    np.array([sum(self._chances(row, number)) for row in scored.rows]),
                    Survival(np.ones(len(scored.rows)), scored.truth.value >= number),
                )
                for scored in known
            ]
            yield from decision_curves(forecasts, label=f"{level} or higher")

    def _chances(self, row: Prediction, least: float = -np.inf) -> list[float]:
        """Of the levels from `least` up that the row's model knew."""
        said = row.probabilities
        return [said[level] for level, n in self.levels.items() if level in said and n >= least]

    # Drawn.

    def figure(self, points: list[Point]) -> "Figure":
        from histoprog.report.figure import GREY, LOW, Figure, chart

        scores = {level: [p.score for p in points if p.observed == level] for level in self.levels}
        scores = {level: own for level, own in scores.items() if own}
        drawing, axes = chart(3.8, 1.4 + 0.45 * len(scores))
        for place, own in enumerate(scores.values(), 1):
            spread = 0.5 * (np.arange(len(own)) * 0.618 % 1) - 0.25
            axes.plot(own, place + spread, ".", color=LOW, alpha=0.4, markersize=4)
        axes.boxplot(
            list(scores.values()),
            orientation="horizontal",
            tick_labels=[f"{level} (n = {len(own)})" for level, own in scores.items()],
            widths=0.6,
            showfliers=False,
            medianprops={"color": "black"},
            boxprops={"color": GREY},
        )
        level, number = next(iter(self.levels.items()))
        scale = "" if _are_numbers(self.levels) else f", where {level} is {number:g}"
        axes.set(xlabel=f"Expected level{scale}", ylabel="Observed level")
        return Figure(drawing, list(map(dict, points)))

    def effect_name(self, label: str | None) -> str:
        return "Odds ratio of a higher level"

    def characteristics(self, slides: list[Specimen], job: Reported) -> Iterator[tuple[str, str]]:
        units = self.units(slides)
        counts, of = Counter(self.values.get(self.key(unit)) for unit in units), self.by_slide
        for level in self.levels:
            name = f"{self.title}: {level}, {'slides' if of else 'n'} (%)"
            yield name, share(counts[level], len(units))

    def said(self, result: Result) -> str:
        chances = ", ".join(f"{level} {p:.0%}" for level, p in result.probabilities.items())
        return f"{self.called(result)} ({chances})"


class SlideOrdinalEndpoint(OrdinalEndpoint):
    kind, by_slide = "ordinal by slide", True


def _are_numbers(levels: Collection[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(\.\d+)?", level) for level in levels)


def numbered(levels: Collection[str]) -> dict[str, float]:
    """In order. Numbers stand for themselves, and any other levels count from 1."""
    if _are_numbers(levels):
        return {level: float(level) for level in sorted(levels, key=float)}
    return {level: float(number) for number, level in enumerate(in_natural_order(levels), 1)}


def quadratic_kappa(observed: Floats, predicted: Floats, weights: Floats) -> Floats:
    """Cohen's: one less the squared disagreement, over that of independent calls."""
    disagreement = mean((observed - predicted) ** 2, weights)
    return 1 - quotient(disagreement, disagreement + 2 * covariance(observed, predicted, weights))


def fit_ordinal(
    x: Floats, truth: Numbers, seed: int, free: int = 0, *, embedding: int = 0
) -> Linear:
    """The log odds of a higher level, with a ridge on all but the first `free` columns."""
    truth.require_enough()
    standard, centre, scale = standardise(x, embedding=embedding, free=free)
    present, level = np.unique(truth.value, return_inverse=True)
    penalised, steps = np.arange(x.shape[1]) >= free, steps_of(standard[:, :free])
    inner = truth.inner_folds(seed)
    fitted: list[Odds | None] = [None] * len(inner)

    def solve(rows: Flags, penalty: float, start: Odds | None, within: float) -> Odds:
        precision = penalty * rows.sum() * penalised
        own = standard[rows], level[rows], len(present), precision
        return fit_odds(*own, steps=steps if free else None, start=start, within=within)

    def left_out_loss(penalty: float) -> float:
        loss = 0.0
        for k, out in enumerate(inner):
            fitted[k] = odds = solve(~out, penalty, fitted[k], 1e-3)
            loss += odds_loss(standard[out], level[out], odds)
        return loss

    penalty = best_penalty(PENALTIES[2:] if penalised.any() else (0,), left_out_loss)
    return Linear(
        centre=centre.tolist(),
        scale=scale.tolist(),
        weights=[solve(level >= 0, penalty, None, 1e-5).weights.tolist()],
        intercepts=[0],
        penalty=penalty,
    )


def common_odds_ratios(
    task: str, x: Floats, clusters: list[int], truth: Numbers, given: Confounders, seed: int
) -> Iterator[Effect]:
    """Of lying above any one level. The truth's values count its levels from 0."""
    from histoprog.evaluation.effects import cluster_common_odds_ratio as test
    from histoprog.evaluation.effects import effects_of, resampled

    penalty, standard = fit_ordinal(x, truth, seed).penalty, standardise(x)[0]
    level, anywhere = truth.value.astype(int), np.full(len(x), "")

    def penalised(rows: Integers) -> Floats:
        own = standard[rows], level[rows], level.max() + 1, penalty * len(rows)
        return fit_odds(*own, within=1e-4).weights

    tests = [
        (
            test(np.column_stack([column, given.covariates]), level, truth.patient, given.sites),
            test(column[:, None], level, truth.patient, anywhere),
        )
        for column in standard.T
    ]
    return effects_of(task, None, clusters, tests, resampled(penalised, truth.patient, seed))


ENDPOINT = OrdinalEndpoint
