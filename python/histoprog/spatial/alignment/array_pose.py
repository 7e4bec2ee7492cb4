"""Lay a whole tissue microarray on its section, well enough to say where each core went.

A grid matches itself in many ways, so it is not used. A few cores are each sought all over the
section by their inner pattern, and the places that they find must agree.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np
from scipy.ndimage import maximum_filter

from histoprog.artefacts.arrays import Floats
from histoprog.spatial.alignment.pairs import fit_pairs
from histoprog.spatial.alignment.patterns import pattern
from histoprog.spatial.alignment.rasters import Raster, affine, apply
from histoprog.spatial.alignment.searching import search

_SITE_STEP_UM = 24
_PROBE_PX = 18
_FINDS_A_PROBE = 3
_PROBES_A_ROUND, _MOST_PROBES, _ENOUGH_AGREEING = 8, 40, 6
_MOST_STRETCH = 0.15


@dataclass(frozen=True)
class _Find:
    probe: int
    score: float
    source: Floats
    matrix: Floats

    @property
    def target(self) -> Floats:
        return apply(self.matrix, self.source)


def cut_core(maps: Raster, middle: Floats, radius: float) -> Raster:
    part = maps.around(middle[None], radius)
    rows, columns = np.indices(part.inside.shape)
    x, y = apply(np.linalg.inv(part.to_um), middle)
    return replace(
        part, inside=part.inside & (np.hypot(columns - x, rows - y) * part.step < radius)
    )


def align_array(he: Raster, section: Raster) -> Floats | None:
    """Depends on the two images alone, so a core's fit does not on which others are asked for."""
    sites, radius = _sites(he)
    step = max(radius / _PROBE_PX, 2 * he.step, 2 * section.step)
    field = pattern(section.at_step(step))
    finds: list[_Find] = []
    matrix, agreeing = None, 0
    for probe, site in enumerate(sites):
        core = pattern(cut_core(he, site, 1.1 * radius).at_step(step))
        poses = search(core, field, (False, True), _FINDS_A_PROBE)
        finds += [_Find(probe, pose.score, site, pose.matrix) for pose in poses]
        if finds and ((probe + 1) % _PROBES_A_ROUND == 0 or probe + 1 == len(sites)):
            matrix, agreeing = _consensus(finds, radius)
        if agreeing >= _ENOUGH_AGREEING:
            break
    return matrix


def _sites(he: Raster) -> tuple[list[Floats], float]:
    """The middles of the larger cores, each farthest from those before, and their radius."""
    coarse = he.at_step(max(_SITE_STEP_UM, he.step))
    solid = np.pad(coarse.inside, 1).astype(np.uint8)
    depth = cv2.distanceTransform(solid, cv2.DIST_L2, 5)[1:-1, 1:-1]
    deepest = (depth == maximum_filter(depth, 15)) & (depth > 4)
    if not deepest.any():
        return [], 0
    radius = float(np.quantile(depth[deepest], 0.75))
    points = replace(coarse, inside=deepest & (depth > 0.6 * radius)).points()
    radius = (radius + 1) * coarse.step
    sites = [points[np.hypot(*(points - points.mean(axis=0)).T).argmin()]]
    gaps = np.hypot(*(points - sites[0]).T)
    while gaps.max() > 1.5 * radius and len(sites) < _MOST_PROBES:
        sites.append(points[gaps.argmax()])
        gaps = np.minimum(gaps, np.hypot(*(points - sites[-1]).T))
    return sites, radius


def _consensus(finds: list[_Find], radius: float) -> tuple[Floats, int]:
    """The map with the best finds behind it, and how many those are."""
    sources, targets = np.array([(find.source, find.target) for find in finds]).swapaxes(0, 1)
    mirrored = np.array([np.linalg.det(find.matrix) < 0 for find in finds])
    # A find that is right stands out from the others of its probe, most of which are wrong.
    scores = np.array([find.score for find in finds]).clip(min=0)
    merits = (scores / (np.median(scores) + 1e-9)) ** 4
    guesses = [(find.matrix, find.source) for find in finds]
    for one, other in combinations(range(len(finds)), 2):
        if finds[one].probe != finds[other].probe and mirrored[one] == mirrored[other]:
            pair = [one, other]
            matrix = _through(sources[pair], targets[pair], mirrored[one])
            if abs(np.sqrt(abs(np.linalg.det(matrix))) - 1) < _MOST_STRETCH:
                guesses.append((matrix, sources[pair].mean(axis=0)))

    def backers(guess: tuple[Floats, Floats]) -> list[int]:
        matrix, middle = guess
        slack = 0.7 * radius + 0.05 * np.hypot(*(sources - middle).T)
        near = np.hypot(*(apply(matrix, sources) - targets).T) < slack
        agreeing = np.flatnonzero(near & (mirrored == (np.linalg.det(matrix) < 0))).tolist()
        # Each probe's best find comes first, and only that counts.
        return list({finds[n].probe: n for n in reversed(agreeing)}.values())

    best = max(guesses, key=lambda guess: merits[backers(guess)].sum())
    chosen = backers(best)
    if len(chosen) < 3 or np.linalg.svd(sources[chosen] - sources[chosen].mean(0))[1][1] < radius:
        return best[0], len(chosen)
    fit = fit_pairs(sources[chosen], targets[chosen], bending=False)
    return np.vstack([fit.transform.matrix, [0, 0, 1]]), len(chosen)


def _through(sources: Floats, targets: Floats, mirror: bool) -> Floats:
    """The similarity that takes two points to two others."""
    flip = np.array([-1 if mirror else 1, 1])
    factor = complex(*(targets[1] - targets[0])) / complex(*(sources[1] - sources[0]) * flip)
    linear = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]]) * flip
    return affine(linear, targets[0] - linear @ sources[0])
