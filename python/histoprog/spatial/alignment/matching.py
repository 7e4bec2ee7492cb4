"""Register two maps by their images alone, from coarse to fine, and measure the result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.registration import Transform
from histoprog.spatial.alignment.blocks import is_torn, match_blocks
from histoprog.spatial.alignment.pairs import PAIRS_TO_BEND, as_transform, fit_pairs, upper_quartile
from histoprog.spatial.alignment.patterns import likeness, pattern
from histoprog.spatial.alignment.rasters import Raster, apply
from histoprog.spatial.alignment.searching import Pose, climb, distinct, search
from histoprog.spatial.alignment.stains import STEP_UM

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
    return refine(he, section, best.matrix, step, tolerance, ambiguous)


def refine(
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
    moved, transform = moving.onto(fixed, matrix), as_transform(matrix)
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
        if len(shifts) < PAIRS_TO_BEND or (error or 0) < finest:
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
