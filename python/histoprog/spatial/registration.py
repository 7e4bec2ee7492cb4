"""Register a fluorescence or IHC section to its H&E, whole or core by core."""

import math
from collections.abc import Sequence

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.artefacts.registration import Fit
from histoprog.slides.levels import Box
from histoprog.slides.reader import Slide
from histoprog.spatial.alignment.array_pose import align_array, cut_core
from histoprog.spatial.alignment.matching import match
from histoprog.spatial.alignment.pairs import fit_pairs
from histoprog.spatial.alignment.rasters import Raster, apply
from histoprog.spatial.alignment.stains import section_maps, slide_maps
from histoprog.spatial.alignment.verdicts import Judge
from histoprog.spatial.landmarks import Landmarks
from histoprog.spatial.sections import Section

TOLERANCE_UM = 64.0
_CORE_REACH = 2
_LEAST_OF_A_CORE = 0.7


def register(
    slide: Slide,
    section: Section | None,
    landmarks: Landmarks | None = None,
    tolerance_um: float = TOLERANCE_UM,
) -> Fit:
    """Landmarks, if given, take the place of the images' own evidence."""
    judge = _judge(slide, section, landmarks, tolerance_um)
    he, box = slide_maps(slide), (0, 0, slide.width, slide.height)
    if landmarks is not None:
        return judge.of_landmarks(landmarks, he, box)
    assert judge.maps is not None
    return judge.of_images(match(he, judge.maps, (False, True), True, tolerance_um), box)


def register_cores(
    slide: Slide,
    section: Section | None,
    cores: Sequence[tuple[float, float, float]],
    landmarks: Landmarks | None = None,
    tolerance_um: float = TOLERANCE_UM,
) -> list[Fit]:
    """A fit for each core (x, y and radius in level-0 pixels), whichever others are given.

    A core with three landmarks of its own is fitted to those. For the others, landmarks say where
    to look in the section; without a section, they are all that there is.
    """
    judge = _judge(slide, section, landmarks, tolerance_um)
    he, pose = slide_maps(slide), None
    if section is not None and judge.maps is not None:
        pose = _pose(he, judge.maps, landmarks, slide.mpp, section.mpp)
    fits = []
    for x, y, radius in cores:
        middle, box = np.array([x, y]), _box(x, y, radius)
        core = cut_core(he, middle * slide.mpp, radius * slide.mpp)
        own = landmarks and landmarks.only(np.hypot(*(landmarks.he - middle).T) < 1.1 * radius)
        if own and own.suffice:
            fits.append(judge.of_landmarks(own, core, box))
        elif landmarks and judge.maps is None:
            fits.append(judge.of_landmarks(_one_a_core(landmarks, radius), core, box))
        elif pose is None or judge.maps is None:
            fits.append(judge.of_images(None, box))
        else:
            place = apply(pose, middle[None] * slide.mpp)
            near = judge.maps.around(place, _CORE_REACH * radius * slide.mpp)
            found = match(core, near, [np.linalg.det(pose) < 0], False, tolerance_um)
            fits.append(judge.of_images(found, box, _LEAST_OF_A_CORE))
    return fits


def _judge(
    slide: Slide, section: Section | None, landmarks: Landmarks | None, tolerance_um: float
) -> Judge:
    if section is None and landmarks is None:
        raise ValueError("Registration needs a section, or landmarks, or both.")
    return Judge(slide, section, section_maps(section) if section else None, tolerance_um)


def _pose(
    he: Raster, maps: Raster, landmarks: Landmarks | None, slide_mpp: float, section_mpp: float
) -> Floats | None:
    """Landmarks may be there only for a few difficult cores, and so be no guide to the rest."""
    if landmarks is not None and he.inside.any():
        sources = landmarks.he * slide_mpp
        narrowest = math.sqrt(np.linalg.eigvalsh(np.cov(sources.T, bias=True))[0])
        if narrowest > 0.3 * he.circle()[1]:
            fit = fit_pairs(sources, landmarks.section * section_mpp, bending=False)
            return np.vstack([fit.transform.matrix, [0, 0, 1]])
    return align_array(he, maps)


def _one_a_core(landmarks: Landmarks, radius: float) -> Landmarks:
    """Landmarks on one core move together, and would vouch for each other."""
    kept = np.zeros(len(landmarks.he), bool)
    for number, point in enumerate(landmarks.he):
        kept[number] = (np.hypot(*(landmarks.he[kept] - point).T) > 1.5 * radius).all()
    return landmarks.only(kept)


def _box(x: float, y: float, radius: float) -> Box:
    side = max(math.ceil(2 * radius), 1)
    return round(x - radius), round(y - radius), side, side
