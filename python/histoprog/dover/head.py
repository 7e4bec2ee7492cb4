"""Learn the relevant tissue as one direction among frozen embeddings.

Weak labels are right for half of the irrelevant tissue by chance, and for whole patients at a time,
so they hold little more than one noisy vote from each patient. That is enough to tell which of the
tissues within a patient is the informative one, and too little to outline it. So they only start
the head, which then relabels each patient's tiles and is fitted again, in rounds.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from histoprog.cohort.folds import deal
from histoprog.dover.familiarity import Familiarity
from histoprog.dover.labeller import Classes
from histoprog.dover.squares import Squares
from histoprog.evaluation.concordance import resample
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.embeddings import Embeddings, Origin
from histoprog.formats.files import Document, create_hdf5, open_hdf5
from histoprog.formats.regions import HeadHeader, Labeller
from histoprog.models.tuning import floored
from histoprog.seeding import generator

_WINDOW_UM = 128
_KINDS_OF_TISSUE = 4
"""A patient's tiles are taken to mix this many, and to differ otherwise by noise."""


def surroundings(tiles: Embeddings, rows: Integers) -> csr_array:
    """The weights that average each of these tiles with its neighbours, if tiles are small."""
    squares = Squares.of(tiles)
    margin = max(0, round((_WINDOW_UM / (tiles.header.slide_mpp or 1) - squares.side) / 2))
    cover = Squares(squares.coords[rows] - margin, squares.side + 2 * margin).cover(squares)
    return csr_array(cover / cover.sum(axis=1)[:, None], dtype=np.float32)


def _main_contrasts(contrasts: Floats) -> Floats:
    """The main ways in which some tiles differ from their mean, as columns."""
    return np.asarray(np.linalg.eigh(contrasts.T @ contrasts)[1][:, 1 - _KINDS_OF_TISSUE :])


@dataclass(frozen=True)
class Head:
    centre: Floats
    axes: Floats
    """With the centre, they make standard scores of embeddings. The rest is in those."""
    weights: Floats
    intercept: float
    familiarity: Familiarity

    def __call__(self, blocks: Iterable[Floats], around: csr_array) -> tuple[Floats, Flags]:
        """The relevance of each of a slide's tiles, from 0 to 1, and whether it is familiar."""
        tiles = np.concatenate([(block - self.centre) @ self.axes for block in blocks])
        windows = around @ tiles
        mean = tiles.mean(axis=0)
        main = _main_contrasts(windows - mean)
        # Half of a score is shared with the slide's tiles that look alike, which steadies it.
        steadied = (self.weights + main @ (self.weights @ main)) / 2
        log_odds = (tiles - mean) @ steadied + mean @ self.weights + self.intercept
        return expit(log_odds), self.familiarity(windows)

    def write(self, path: Path) -> None:
        with create_hdf5(path, Document()) as file:
            for name in ("centre", "axes", "weights", "intercept"):
                file[name] = getattr(self, name)
            file["familiar/centre"] = self.familiarity.centre
            file["familiar/axes"] = self.familiarity.axes

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_hdf5(path) as file:
            Document.from_hdf5(file)
            familiarity = Familiarity(file["familiar/centre"][:], file["familiar/axes"][:])
            centre, axes, weights = (file[name][:] for name in ("centre", "axes", "weights"))
            return cls(centre, axes, weights, float(file["intercept"][()]), familiarity)


# The tiles that are learned from.


def sample_windows(tiles: Embeddings, most: int, rng: np.random.Generator) -> Floats:
    """Some tiles' embeddings, each averaged with its surroundings."""
    around = surroundings(tiles, np.sort(rng.permutation(tiles.tiles)[:most]))
    needed = np.unique(around.indices)
    return np.asarray(around[:, needed] @ tiles.rows(needed))


@dataclass(frozen=True)
class Bag:
    """One patient's tiles."""

    tiles: Floats
    died: bool

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.tiles.mean(axis=0))

    @cached_property
    def contrasts(self) -> Floats:
        """Without the patient's mean, and so without their stain or their outcome."""
        return self.tiles - self.mean

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(self.contrasts.T @ self.contrasts / len(self.tiles))

    @cached_property
    def mixtures(self) -> Floats:
        """The contrasts, with only the main ways in which this patient's tiles differ."""
        main = _main_contrasts(self.contrasts)
        return np.asarray(self.contrasts @ main @ main.T)

    def pull(self, flags: Flags) -> Floats:
        """The covariance of the flags with the tiles."""
        return np.asarray(flags.astype(np.float32) @ self.contrasts / len(flags))


# The labeller, and the two ways from its labels to a direction. Features are standard scores.

_FOLDS = 5
_LABELLER_RIDGE, _RIDGE = 1, 0.5
_BETWEEN_PATIENTS = 4
"""How much more it costs a direction to tell patients apart than to vary within them."""
_ROUNDS = 3
"""They see no outcome, so more of them can drift to another division of the tissue."""


def _solve(covariance: Floats, ridge: float) -> Floats:
    return np.asarray(np.linalg.inv(covariance + ridge * np.eye(len(covariance))), np.float32)


def _regress(x: Floats, target: Flags, weights: Floats, ridge: float) -> tuple[Floats, Floats]:
    """The centre and the slopes of a weighted ridge regression."""
    centre = weights @ x
    weighted = (x - centre).T * weights
    return centre, _solve(weighted @ (x - centre), ridge) @ (weighted @ target)


def _classifier(means: Floats, died: Flags, counts: Floats) -> Callable[[Floats], Floats]:
    """Above 0 foretells an event. With natural priors, "correct" would only mean "survivor"."""
    weights = counts / np.bincount(died, counts)[died.astype(int)] / 2
    centre, slopes = _regress(means, died, weights, _LABELLER_RIDGE)
    return lambda x: (x - centre) @ slopes


def _held_out(bags: Sequence[Bag], seed: int) -> Flags:
    fold = deal(np.array([bag.died for bag in bags]), _FOLDS, generator(seed, "labeller"))
    return np.asarray(fold == np.unique(fold)[:, None])


def _foretell(bags: Sequence[Bag], seed: int) -> list[Floats]:
    """Score each patient's tiles by a classifier that never saw that patient."""
    means, died = np.array([bag.mean for bag in bags]), np.array([bag.died for bag in bags])
    scores: dict[int, Floats] = {}
    for held_out in _held_out(bags, seed):
        classify = _classifier(means[~held_out], died[~held_out], np.ones(np.sum(~held_out)))
        scores |= {row: classify(bags[row].tiles) for row in np.flatnonzero(held_out).tolist()}
    return [scores[row] for row in range(len(bags))]


def _direct(bags: Sequence[Bag], relevant: Sequence[Flags]) -> Floats:
    """Regress the labels on all tiles together, which also suits cores of one tissue each."""
    flags = np.concatenate(relevant)
    died = np.repeat([bag.died for bag in bags], [len(own) for own in relevant])
    # Balancing only the labels would let it learn the outcome in their place.
    weights = 1 / np.bincount(cell := 2 * died + flags)[cell].astype(np.float32)
    tiles = np.concatenate([bag.tiles for bag in bags])
    return _regress(tiles, flags, weights / weights.sum(), _LABELLER_RIDGE)[1]


def _directions(bags: Sequence[Bag], foretold: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The refined and the direct. Tiles whose outcome was rightly foretold count as relevant."""
    relevant = [(own > 0) == bag.died for own, bag in zip(foretold, bags, strict=True)]
    within = np.mean([bag.covariance for bag in bags], axis=0)
    between = np.atleast_2d(np.cov([bag.mean for bag in bags], rowvar=False))
    pulls = np.mean([bag.pull(own) for bag, own in zip(bags, relevant, strict=True)], axis=0)
    inverse = _solve(within + _BETWEEN_PATIENTS * between, _RIDGE)
    # The labels' differences among all tiles, and those within patients, err in different ways.
    starts = np.stack([direct := _direct(bags, relevant), inverse @ pulls])
    direction = (starts.T / np.sqrt((starts @ within * starts).sum(axis=1) + 1e-12)).sum(axis=1)
    for _ in range(_ROUNDS):
        direction = inverse @ np.mean([bag.pull(bag.mixtures @ direction > 0) for bag in bags], 0)
    return direction, direct


# Whether hot tiles foretell the outcome better than cold ones, in patients that were held out.

_RESAMPLES = 2000
_LOWER_TAIL = 0.025


def _cross_validate(bags: Sequence[Bag], seed: int) -> tuple[Floats, Floats]:
    """Each patient's score from their tiles in the hottest or coldest third, and their share.

    Both are by way (refined, direct), side (hot, cold) and patient.
    """
    died = np.array([bag.died for bag in bags])
    scores, shares = np.zeros((2, 2, 2, len(bags)))
    for held_out in _held_out(bags, seed):
        training = [bags[row] for row in np.flatnonzero(~held_out).tolist()]
        for way, direction in enumerate(_directions(training, _foretell(training, seed))):
            for side, towards in enumerate((direction, -direction)):
                cut = np.quantile(np.concatenate([bag.tiles @ towards for bag in training]), 2 / 3)
                chosen = [bag.tiles[bag.tiles @ towards > cut] for bag in bags]
                means = np.array([own.sum(axis=0) / max(1, len(own)) for own in chosen])
                share = np.divide([*map(len, chosen)], [len(bag.tiles) for bag in bags]) + 1e-9
                classify = _classifier(means[~held_out], died[~held_out], share[~held_out])
                scores[way, side, held_out] = classify(means[held_out])
                shares[way, side, held_out] = share[held_out]
    return scores, shares


def _judge(bags: Sequence[Bag], origin: Origin, seed: int) -> HeadHeader:
    """The rounds are kept unless the direct head finds a region that they miss or blur."""
    died, (scores, shares) = np.array([bag.died for bag in bags]), _cross_validate(bags, seed)
    wins = (1 + np.sign(scores[..., died, None] - scores[..., None, ~died])) / 2
    # The first row counts everyone once. The others resample each class of patients.
    rng, counts = generator(seed, "regions"), np.ones((1 + _RESAMPLES, len(bags)))
    for own in (died, ~died):
        counts[1:, own] = resample(int(own.sum()), _RESAMPLES, rng)
    upper, lower = (counts[:, own] * shares[..., None, own] for own in (died, ~died))
    aucs = (upper @ wins * lower).sum(axis=-1) / upper.sum(axis=-1) / lower.sum(axis=-1)
    refined, direct = (
        HeadHeader(
            origin=origin,
            refined=not way,
            hot_auc=hot[0],
            hot_auc_low=np.quantile(hot, _LOWER_TAIL),
            cold_auc=cold[0],
            gain_low=np.quantile(hot - cold, _LOWER_TAIL),
        )
        for way, (hot, cold) in enumerate(aucs)
    )
    gains = aucs[:, 0] - aucs[:, 1]
    blurred = np.quantile(gains[1] - gains[0], _LOWER_TAIL) > 0
    return direct if direct.found and (blurred or not refined.found) else refined


# From the training tiles to a stored head.

_MOST_DIMENSIONS, _SPLITTING_STEPS = 128, 20
_TYPICAL_LOG_ODDS = np.log(3)
"""The typical hot tile scores 0.75, and the typical cold one 0.25."""


def fit_head(
    tiles: Floats, patient: Integers, classes: Classes, origin: Origin, seed: int
) -> tuple[Head, HeadHeader, Labeller]:
    """The arrays have a row for each tile, in the order of the patients."""
    centre, scale = tiles.mean(axis=0), floored(tiles.std(axis=0)) + 1e-9
    axes = np.linalg.eigh(np.cov((tiles - centre) / scale, rowvar=False))[1]
    # The same total variance for any encoder, so that the ridges suit them all.
    axes = axes[:, -_MOST_DIMENSIONS:] * np.sqrt(_MOST_DIMENSIONS / len(axes)) / scale[:, None]
    standard = (tiles - centre) @ (axes := axes.astype(np.float32))
    labelled = np.flatnonzero(classes.known)
    bags = [Bag(standard[patient == each], bool(classes.died[each])) for each in labelled]

    header, foretold = _judge(bags, origin, seed), _foretell(bags, seed)
    refined, direct = _directions(bags, foretold)
    direction = refined if header.refined else direct
    middle, gap = _two_means(standard @ direction)
    steepness, familiarity = 2 * _TYPICAL_LOG_ODDS / gap, Familiarity.fit(standard, patient)
    head = Head(centre, axes, steepness * direction, -steepness * middle, familiarity)
    known = patient[classes.known[patient]]
    return head, header, classes.labeller([], np.concatenate(foretold), known, seed)


def _two_means(scores: Floats) -> tuple[float, float]:
    """The point between the means of the higher and the lower scores, and their distance."""
    middle, gap = float(scores.mean()), 1.0
    for _ in range(_SPLITTING_STEPS if np.ptp(scores) else 0):
        high, low = scores[scores > middle].mean(), scores[scores <= middle].mean()
        middle, gap = float(high + low) / 2, float(high - low)
    return middle, gap
