"""Register two sections by pairs of points, by their images, or as whole arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import cv2
import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial.distance import cdist

from histoprog.formats.arrays import Floats
from histoprog.formats.cells import Bend, Transform
from histoprog.spatial.rasters import STEP_UM, Raster, affine, apply
from histoprog.spatial.searching import (
    Pose,
    climb,
    distinct,
    is_torn,
    likeness,
    match_blocks,
    pattern,
    search,
)

# Fit a map to pairs of points, and say how far it misses each pair that it has not seen.

_PAIRS_TO_BEND = 12
_PAIRS_TO_STRETCH = 5
# Of a bend: its reach as a share of the points' spread, and its variance over that of the noise.
_REACHES, _VARIANCES = (0.5, 1.5), (3, 30, 300)
_GAIN_TO_BEND = 0.85
_GRID = 64


@dataclass(frozen=True)
class PairFit:
    transform: Transform
    misses: Floats
    """When each pair is left out, in the units of the targets."""

    @property
    def error(self) -> float:
        return upper_quartile(self.misses)


def upper_quartile(distances: Floats) -> float:
    """Of a few distances, the largest or next to it."""
    return float(np.quantile(distances, 0.75, method="higher"))


def _as_transform(matrix: Floats, bend: Bend | None = None) -> Transform:
    return Transform(matrix=matrix[:2].tolist(), bend=bend)


def fit_pairs(sources: Floats, targets: Floats, bending: bool = True) -> PairFit:
    """A similarity, an affine map or a smooth bend, as the left-out pairs prefer. Needs three."""
    flat = [_similarity(sources, targets, mirror) for mirror in (False, True)]
    if len(sources) >= _PAIRS_TO_STRETCH:
        flat.append(_fit_bend(sources, targets, 1, 0))
    best = min(flat, key=lambda fit: fit.error)
    if not bending or len(sources) < _PAIRS_TO_BEND:
        return best
    bent = (_fit_bend(sources, targets, *shape) for shape in product(_REACHES, _VARIANCES))
    bend = min(bent, key=lambda fit: fit.error)
    return bend if bend.error < _GAIN_TO_BEND * best.error else best


def fit_affine(sources: Floats, targets: Floats) -> Floats:
    return np.vstack([fit_pairs(sources, targets, bending=False).transform.matrix, [0, 0, 1]])


def _similarity(sources: Floats, targets: Floats, mirror: bool) -> PairFit:
    flip = np.array([-1 if mirror else 1, 1])
    source_middle, target_middle = sources.mean(axis=0), targets.mean(axis=0)
    u, v = ((sources - source_middle) * flip) @ [1, 1j], (targets - target_middle) @ [1, 1j]
    spread = np.vdot(u, u).real + 1e-9
    factor = np.vdot(u, v) / spread
    leverage = 1 / len(u) + np.abs(u) ** 2 / spread
    matrix = _turned(factor, flip, source_middle, target_middle)
    return PairFit(_as_transform(matrix), np.abs(v - factor * u) / (1 - leverage).clip(min=1e-9))


def _turned(factor: complex, flip: Floats, source: Floats, target: Floats) -> Floats:
    """The similarity that flips, turns and scales by `factor`, and takes `source` to `target`."""
    linear = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]]) * flip
    return affine(linear, target - linear @ source)


def _fit_bend(sources: Floats, targets: Floats, reach: float, variance: float) -> PairFit:
    """An affine map plus a Matérn process, in which a pair weighs less the more it is missed."""
    count, middle = len(sources), sources.mean(axis=0)
    spread = float(np.sqrt(sources.var(axis=0).sum())) + 1e-9

    def kernel(points: Floats) -> Floats:
        distance = cdist(points, sources) * np.sqrt(3) / (reach * spread)
        return np.asarray(variance * (1 + distance) * np.exp(-distance))

    design = np.column_stack([(sources - middle) / spread, np.ones(count)])
    system = np.block([[kernel(sources), design], [design.T, -1e-9 * np.eye(3)]])
    noise = np.ones(count)
    for _ in range(5 if count >= _PAIRS_TO_BEND else 1):
        inverse = np.linalg.inv(system + np.diag([*noise, 0, 0, 0]))
        solution = inverse[:, :count] @ targets
        # Rippa's rule gives the left-out misses without fitting again.
        misses = np.hypot(*solution[:count].T) / inverse.diagonal()[:count].clip(min=1e-12)
        noise = 1 + (misses / (2.5 * np.median(misses) + 1e-9)).clip(max=30) ** 4
    linear = solution[count:-1].T / spread
    matrix = affine(linear, solution[-1] - linear @ middle)
    if not variance:
        return PairFit(_as_transform(matrix), misses)
    side = 1.3 * float(np.ptp(sources, axis=0).max())
    corner = (sources.min(axis=0) + sources.max(axis=0) - side) / 2
    spacing = side / (_GRID - 1)
    nodes = corner + spacing * np.indices((_GRID, _GRID))[::-1].reshape(2, -1).T
    across, down = (kernel(nodes) @ solution[:count]).T.reshape(2, _GRID, _GRID).round(2).tolist()
    bend = Bend(left=corner[0], top=corner[1], spacing=spacing, across=across, down=down)
    return PairFit(_as_transform(matrix, bend), misses)


def in_pixels(transform: Transform, slide_mpp: float, section_mpp: float) -> Transform:
    """From a transform between micrometres."""
    matrix = np.array(transform.matrix) * (slide_mpp, slide_mpp, 1) / section_mpp
    if (bend := transform.bend) is not None:
        across, down = (np.array([bend.across, bend.down]) / section_mpp).round(2).tolist()
        left, top, spacing = np.array([bend.left, bend.top, bend.spacing]) / slide_mpp
        bend = Bend(left=left, top=top, spacing=spacing, across=across, down=down)
    return _as_transform(matrix, bend)


# Register two maps by their images alone, from coarse to fine, and measure the result.

LEAST_EVIDENCE = 6.0
_SIZES = (1, 2, 4)
# The radius of the smaller tissue, in the pixels of the search and of the last step.
_SEARCH_PX, _FINEST_PX = 32, 600
_WIDEST_SEARCH_PX = 1000
_REACH_UM = 160
_RIVAL = 0.85


@dataclass(frozen=True)
class Match:
    transform: Transform
    """Between micrometres."""
    similarity: float
    evidence: float
    covered: float
    error: float | None = None
    ambiguous: bool = False
    torn: bool = False


def match(
    he: Raster, section: Raster, mirrors: Sequence[bool], outline: bool, tolerance: float
) -> Match | None:
    """The `outline` may suggest a pose, but is never evidence for it."""
    if not (he.inside.any() and section.inside.any()):
        return None
    he, section = (maps.around(maps.points(), 20 * maps.step) for maps in (he, section))
    (middle, radius), other = he.circle(), section.circle()[1]
    smaller, larger = sorted((radius, other))
    finest = _finest_step(he, section, smaller)
    step = max(2 * finest, smaller / _SEARCH_PX, 2 * larger / _WIDEST_SEARCH_PX)
    matrices = []
    for edge in (False, True) if outline else (False,):
        fixed, moving = (pattern(maps.at_step(step), outline=edge) for maps in (he, section))
        # The smaller is turned, since it needs fewer angles.
        if radius <= 1.5 * other:
            found = [pose.matrix for pose in search(fixed, moving, mirrors, 3)]
        else:
            found = [np.linalg.inv(pose.matrix) for pose in search(moving, fixed, mirrors, 3)]
        matrices += [climb(fixed, moving, matrix) for matrix in found]
    if outline or step > 3 * finest:
        step = max(step / 2, 2 * finest)
        fixed, moving = (pattern(maps.at_step(step)) for maps in (he, section))
        matrices = [climb(fixed, moving, matrix) for matrix in matrices]
    area = min(he.area, section.area)
    poses = [Pose(likeness(fixed, moving.onto(fixed, m), area).evidence, m) for m in matrices]
    if not poses:
        return None
    best, *rivals = distinct(poses, middle, radius, max(tolerance, 3 * step), 2)
    ambiguous = any(rival.score > _RIVAL * best.score for rival in rivals)
    return _refine(he, section, best.matrix, step, tolerance, ambiguous)


def _refine(
    he: Raster, section: Raster, matrix: Floats, step: float, tolerance: float, ambiguous: bool
) -> Match:
    """Improve a map that is right to about `step`, and estimate its error."""
    whole, area = he.area, min(he.area, section.area)
    he = he.around(apply(np.linalg.inv(matrix), _corners(section)), 0)
    section = section.around(apply(matrix, _corners(he)), 4 * step)
    finest = _finest_step(he, section, max(he.inside.shape) * he.step / 2)
    while step > 3 * finest:
        step = max(step / 2, 2 * finest)
        matrix = climb(pattern(he.at_step(step)), pattern(section.at_step(step)), matrix)
    fixed, moving = (pattern(maps.at_step(finest), _SIZES) for maps in (he, section))
    moved, transform = moving.onto(fixed, matrix), _as_transform(matrix)
    alike, error = likeness(fixed, moved, area), None
    # Measured before any bend, which could make a likeness where there is none.
    evidence = alike.evidence
    reach = max(_REACH_UM, 2.5 * tolerance)
    wide = max(reach, 0.03 * max(he.inside.shape) * he.step)
    for within in (wide, reach, reach) if evidence >= LEAST_EVIDENCE else ():
        middles, shifts = match_blocks(fixed, moved, alike, within)
        if transform.bend is None:
            # The fit has taken up the freedom of about two blocks.
            error = upper_quartile(np.hypot(*shifts.T)) / (1 - 2 / max(len(shifts), 4)) ** 0.5
        if len(shifts) < _PAIRS_TO_BEND or (error or 0) < finest:
            break
        bent = fit_pairs(middles, transform.to_section(middles + shifts))
        if transform.bend is None and bent.transform.bend is None:
            if within == reach:
                break
            continue
        transform, error = bent.transform, bent.error
        moved = moving.onto(fixed, transform.to_section)
        alike = likeness(fixed, moved, area)
    covered = min(int((fixed.inside & moved.inside).sum()) * finest**2 / whole, 1)
    expected = fixed.inside & moved.inside
    if area > 0.9 * whole:
        # The section has tissue enough for all of the H&E's, so a gap means that some has moved.
        field = Raster(moving.planes[:1], np.ones_like(moving.inside), moving.corner, moving.step)
        expected = fixed.inside & field.onto(fixed, transform.to_section).inside
    torn = error is not None and is_torn(fixed, moved, alike, expected, tolerance)
    return Match(transform, alike.similarity, evidence, covered, error, ambiguous, torn)


def measure(he: Raster, section: Raster, transform: Transform) -> Match:
    """How alike a given map makes them."""
    moved = section.onto(he, transform.to_section)
    step = _finest_step(he, section, max(he.inside.shape) * he.step / 2)
    fixed, moving = (pattern(maps.at_step(step), _SIZES) for maps in (he, moved))
    alike = likeness(fixed, moving, min(he.area, section.area))
    covered = int((he.inside & moved.inside).sum()) / max(int(he.inside.sum()), 1)
    return Match(transform, alike.similarity, alike.evidence, covered)


def _finest_step(he: Raster, section: Raster, radius: float) -> float:
    return max(he.step, section.step, STEP_UM, radius / _FINEST_PX)


def _corners(maps: Raster) -> Floats:
    height, width = maps.inside.shape
    sides = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    return np.asarray(maps.corner + maps.step * sides)


# Lay a whole tissue microarray on its section, well enough to say where each core went.
#
# A grid matches itself in many ways, so it is not used. A few cores are each sought all over the
# section by their inner pattern, and the places that they find must agree.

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
    return fit_affine(sources[chosen], targets[chosen]), len(chosen)


def _through(sources: Floats, targets: Floats, mirror: bool) -> Floats:
    """The similarity that takes two points to two others."""
    flip = np.array([-1 if mirror else 1, 1])
    factor = complex(*(targets[1] - targets[0])) / complex(*(sources[1] - sources[0]) * flip)
    return _turned(factor, flip, sources[0], targets[0])
