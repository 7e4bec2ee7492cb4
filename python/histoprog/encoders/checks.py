"""Find the tiles and slides whose embeddings cannot be from the same encoder as the rest."""

from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from math import ceil

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from histoprog.cohort.grid import some
from histoprog.formats.arrays import Flags, Floats
from histoprog.formats.cohort import DEVELOPMENT, Decision, Specimen
from histoprog.formats.embeddings import Sample
from histoprog.formats.masks import SlideStatus

# Tiles and slides whose values are out of all proportion to the others'.

TILE_FACTOR = 10
"""In 980 slides of kidney and pleura, no tile's peak is twice that of its slide's median tile."""
_SLIDE_FACTOR = 4
_FEWEST_SLIDES = 5
_TAIL = 0.05


def peaks_of(tiles: Floats) -> Floats:
    """Each tile's largest absolute value, found without a copy of the tiles."""
    return np.asarray(np.maximum(tiles.max(axis=1), -tiles.min(axis=1)))


def outlying_tiles(peaks: Floats) -> Flags:
    """The lower median lets one sound tile convict the other of a pair."""
    return np.asarray(peaks / TILE_FACTOR > np.quantile(peaks, 0.5, method="lower"))


def magnitude(tiles: Floats) -> float:
    return float(np.median(peaks_of(tiles)))


def outlying_slides(magnitudes: Mapping[str, float], peers: Collection[str]) -> dict[str, float]:
    """Those far outside the range of the bulk of `peers`, each as a multiple of their median."""
    usual = [magnitudes[key] for key in peers]
    if len(usual) < _FEWEST_SLIDES:
        return {}
    low = np.quantile(usual, _TAIL, method="higher") / _SLIDE_FACTOR
    high = np.quantile(usual, 1 - _TAIL, method="lower") * _SLIDE_FACTOR
    median = float(np.median(usual))
    return {key: own / median for key, own in magnitudes.items() if not low <= own <= high}


# Find whether a cohort's embeddings fall into groups that no one encoder would give.
#
# Organs, stains and scanners move tiles about within the directions that their encoder favours.
# Another encoder favours unrelated directions, so the squared correlation of its tiles with the
# first one's is only that of chance.

TILES_COMPARED = 16
_MOST_SLIDES = 1000
"""In one comparison, whose cost grows with the square."""
_FEWEST_COMPARED = 6
_FEWEST_NUMBERS = 8
_FEWEST_IN_A_GROUP = 3
_MOST_NEIGHBOURS = 0.2
"""Of those that a group would draw from the other slides, were it like them."""
_MOST_BY_CHANCE = 2
"""Likeness that two encoders seldom reach by chance, however alike each one's slides are."""
_LEAST_LIKENESS = 0.2
"""With less, slides favour no direction, and show nothing of their encoder."""
_SHARED = 0.5
"""The cosine between two groups' scatters that shows one encoder."""
_COHERENT = 4
"""With this much likeness among the others, even a single slide can be judged."""


def of_another_scale(magnitudes: Mapping[str, float]) -> list[str]:
    """The smaller side of a wide gap in the slides' magnitudes, if there is one."""
    keys = sorted(magnitudes, key=magnitudes.__getitem__)
    for at in range(1, len(keys)):
        if magnitudes[keys[at]] > _SLIDE_FACTOR * magnitudes[keys[at - 1]]:
            return sorted(keys[:at] if 2 * at <= len(keys) else keys[at:])
    return []


def of_another_encoder(tiles: Mapping[str, Floats]) -> list[str]:
    """The smaller of two unrelated groups of slides, if there are such, from a few tiles each."""
    keys = sorted(tiles)
    if len(keys) < _FEWEST_COMPARED or tiles[keys[0]].shape[1] < _FEWEST_NUMBERS:
        return []
    parts = ceil(len(keys) / _MOST_SLIDES)
    return sorted(
        part[slide]
        for part in (keys[start::parts] for start in range(parts))
        for slide in np.flatnonzero(_unrelated([tiles[key] for key in part]))
    )


def _unrelated(slides: list[Floats]) -> Flags:
    likeness, neighbours = _compare(slides)
    # Chance alone leaves narrow embeddings somewhat alike.
    most_likeness = 0.05 + 3 / slides[0].shape[1]
    for group in sorted(_candidates(neighbours), key=np.count_nonzero, reverse=True):
        size, others = group.sum(), np.count_nonzero(~group)
        across = likeness[group][:, ~group].sum()
        among_own = likeness[group][:, group].sum()
        among_others = (likeness.sum() - 2 * across - among_own) / (others * (others - 1))
        if across / (size * others) >= min(most_likeness * among_others, _MOST_BY_CHANCE):
            continue
        drawn = neighbours[:, group][~group].sum() / others * len(slides) / size
        apart = (
            size >= _FEWEST_IN_A_GROUP
            and drawn < _MOST_NEIGHBOURS
            and min(among_own / (size * (size - 1)), among_others) > _LEAST_LIKENESS
        )
        if (apart or among_others > _COHERENT) and not _vary_alike(slides, group):
            return _refined(group, likeness) if size >= _FEWEST_IN_A_GROUP else group
    return np.zeros(len(slides), bool)


def _compare(slides: list[Floats]) -> tuple[Floats, Floats]:
    """For each two slides: how far their tiles' squared correlation exceeds chance, in multiples
    of chance, and the share of the first's tiles whose closest match is in the second."""
    counts = np.array([len(slide) for slide in slides])
    starts, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(slides)), counts)
    tiles = np.concatenate(slides)
    tiles -= tiles.mean(axis=1, keepdims=True)
    tiles /= np.linalg.norm(tiles, axis=1, keepdims=True)
    likeness, neighbours = np.empty((2, len(slides), len(slides)))
    for slide, own in enumerate(np.split(tiles, starts[1:])):
        correlations = own @ tiles.T
        squares = np.add.reduceat(np.square(correlations).mean(axis=0), starts) / counts
        likeness[slide] = squares * (tiles.shape[1] - 1) - 1
        correlations[:, owners == slide] = -np.inf
        matched = owners[correlations.argmax(axis=1)]
        neighbours[slide] = np.bincount(matched, minlength=len(slides)) / len(own)
    np.fill_diagonal(likeness, 0)
    return likeness, neighbours


def _candidates(neighbours: Floats) -> Iterator[Flags]:
    """The smaller side of each cut of the tree that joins slides by their tiles' matches."""
    branches = list(np.eye(len(neighbours), dtype=bool))
    tree = linkage(squareform(2 - neighbours - neighbours.T, checks=False), "average")
    for left, right in tree[:-1, :2].astype(int):
        branches.append(branches[left] | branches[right])
    return (branch if branch.mean() <= 0.5 else ~branch for branch in branches)


def _vary_alike(slides: list[Floats], group: Flags) -> bool:
    """However far a stain shifts a group, its slides' tiles still vary as the others' do."""
    own, others = (_variation(list(compress(slides, side))) for side in (group, ~group))
    return bool(np.vdot(own, others) > _SHARED * np.linalg.norm(own) * np.linalg.norm(others))


def _variation(slides: list[Floats]) -> Floats:
    """The scatter of tiles about their slides' means, less what any noise would give."""
    tiles = np.concatenate([slide - slide.mean(axis=0) for slide in slides])
    tiles -= tiles.mean(axis=1, keepdims=True)
    scatter, width = tiles.T @ tiles, tiles.shape[1]
    return np.asarray(scatter - np.trace(scatter) / (width - 1) * (np.eye(width) - 1 / width))


def _refined(group: Flags, likeness: Floats) -> Flags:
    """The tree misplaces a slide of few tiles, so each joins the side that it is more like."""
    return np.asarray(likeness[:, group].mean(axis=1) > likeness[:, ~group].mean(axis=1))


# Set a cohort's slides against each other, for features that are out of scale or of two kinds.


def check_features(
    specimens: list[Specimen],
    decisions: dict[str, Decision],
    statuses: dict[str, SlideStatus],
    samples: dict[str, Sample],
) -> tuple[dict[str, SlideStatus], list[tuple[str, str]]]:
    """Return the new statuses of the slides that this excludes, and what the verdict must say."""
    kinds = {sample.origin for sample in samples.values()}
    # Embeddings that are known to differ stop the study, and are not compared.
    compared = samples if len(kinds) == 1 else {}
    tiles = {key: sample.first(TILES_COMPARED) for key, sample in compared.items()}
    magnitudes = {key: magnitude(own) for key, own in tiles.items()}
    outlying = _outlying(specimens, decisions, magnitudes)
    for key in outlying:
        del tiles[key], magnitudes[key]
    bare = not any(kind.encoder for kind in kinds)
    doubts = [
        *_mixture(specimens, tiles, magnitudes, bare=bare),
        *_damage(specimens, statuses, outlying),
    ]
    return {key: _out_of_scale(statuses[key], times) for key, times in outlying.items()}, doubts


def _outlying(
    specimens: list[Specimen], decisions: dict[str, Decision], magnitudes: dict[str, float]
) -> dict[str, float]:
    """No external slide has a say in which slides are trained on."""
    peers = [s.key for s in specimens if s.cohort == DEVELOPMENT and s.key in magnitudes]
    found = outlying_slides(magnitudes, peers or magnitudes)
    return {key: times for key, times in found.items() if decisions.get(key) != "keep"}


def _out_of_scale(status: SlideStatus, times: float) -> SlideStatus:
    reason = f"its features are {times:.3g} times as large as is usual here. Embed it as the others"
    return status.model_copy(update={"status": "excluded", "reason": reason, "tiles": 0})


def _names(specimens: list[Specimen], keys: Collection[str]) -> str:
    return some([s.slide_id for s in specimens if s.key in keys], 5)


def _mixture(
    specimens: list[Specimen], tiles: dict[str, Floats], magnitudes: dict[str, float], *, bare: bool
) -> Iterator[tuple[str, str]]:
    if group := of_another_scale(magnitudes):
        how = "are on another scale than the others'"
    elif bare and (group := of_another_encoder(tiles)):
        how = "are no more like the others' than random numbers would be"
    else:
        return
    yield (
        "The features seem to come from two encoders.",
        f"Those of {len(group):,} of the {len(tiles):,} slides ({_names(specimens, group)}) {how}. "
        "A model may then tell only how a slide was embedded, so embed all slides in one way.",
    )


def _damage(
    specimens: list[Specimen], statuses: dict[str, SlideStatus], outlying: Collection[str]
) -> Iterator[tuple[str, str]]:
    spoilt = {key for key, status in statuses.items() if "outlying" in status.dropped_tiles}
    said = [f"Tiles were dropped from {_names(specimens, spoilt)}."] if spoilt else []
    said += [f"Excluded whole: {_names(specimens, outlying)}."] if outlying else []
    if said:
        yield (
            "Some features are out of all proportion, and were left out.",
            f"{' '.join(said)} slides.csv has each reason.",
        )
