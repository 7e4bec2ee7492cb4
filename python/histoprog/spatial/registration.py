"""Register a fluorescence or IHC section to its H&E, and accept it or say why not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from histoprog.formats.arrays import Floats
from histoprog.formats.cells import Fit, Transform
from histoprog.slides.levels import Box
from histoprog.slides.reader import Slide
from histoprog.spatial.landmarks import Landmarks
from histoprog.spatial.matching import (
    LEAST_EVIDENCE,
    Match,
    align_array,
    cut_core,
    fit_affine,
    fit_pairs,
    in_pixels,
    match,
    measure,
    upper_quartile,
)
from histoprog.spatial.rasters import Raster, apply, section_maps, slide_maps
from histoprog.spatial.sections import Section

# Accept a registration, or say why not.

_MOST_STRETCH = 1.3
_CHECK = "Check that it is this tissue's section and that both scales are right, or give landmarks."
_PIXELS = "Give x and y on the H&E, and if_x and if_y on the section, in level-0 pixels."


@dataclass(frozen=True)
class _Judge:
    slide: Slide
    section: Section | None
    maps: Raster | None
    """The section's."""
    tolerance_um: float

    def of_images(self, found: Match | None, box: Box, least_covered: float = 0) -> Fit:
        if found is None or self.section is None:
            return self._fit("image", box, f"No tissue was found to compare. {_CHECK}")
        reason = ""
        if found.error is None:
            reason = (
                "The section's tissue pattern matches the H&E's no better than unrelated tissue "
                f"could (evidence {found.evidence:.1f}, and {LEAST_EVIDENCE:g} is needed). {_CHECK}"
            )
        elif found.ambiguous:
            reason = "The section matches the H&E in more than one way. Give landmarks."
        elif found.covered < least_covered:
            reason = f"The section has only {found.covered:.0%} of this core."
        elif found.error > self.tolerance_um:
            reason = (
                f"{self._too_far(found.error)} Parts of the section are warped, or unlike the "
                "H&E. Give landmarks, or a section cut nearer to it."
            )
        elif found.torn:
            reason = (
                "One side of the tissue is torn, folded or missing in the section. If the figure "
                "shows that it is in place, give landmarks."
            )
        transform = in_pixels(found.transform, self.slide.mpp, self.section.mpp)
        return self._fit("image", box, reason, transform, found.error, found)

    def of_landmarks(self, landmarks: Landmarks, he: Raster, box: Box) -> Fit:
        if not landmarks.suffice:
            reason = (
                "Too few landmarks bear on this tissue. Mark three or more on it, off one line."
            )
            return self._fit("landmarks", box, reason)
        if not _on(landmarks.he, self.slide) or not _on(landmarks.section, self.section):
            return self._fit("landmarks", box, f"Some landmarks are outside the image. {_PIXELS}")
        fit = fit_pairs(landmarks.he, landmarks.section)
        stretches = np.linalg.svdvals(np.array(fit.transform.matrix)[:, :2])
        # Without a section, only the landmarks say how large its pixels are.
        mpp = self.section.mpp if self.section else self.slide.mpp / (stretches.mean() + 1e-9)
        stretches *= mpp / self.slide.mpp
        if stretches[0] > _MOST_STRETCH or stretches[1] < 1 / _MOST_STRETCH:
            reason = (
                f"By the landmarks the section is {stretches[0]:.2g} by {stretches[1]:.2g} times "
                f"the size of the H&E. Check both scales, and the pairs. {_PIXELS}"
            )
            return self._fit("landmarks", box, reason)
        found, tissue = None, he.points() / self.slide.mpp
        if self.section and self.maps is not None:
            in_um = in_pixels(fit.transform, 1 / self.slide.mpp, 1 / mpp)
            found = measure(he, self.maps, in_um)
            shared = he.inside & self.maps.onto(he, in_um.to_section).inside
            tissue = tissue[shared[he.inside]]
        # Nobody marks a point to better than a pixel, however well a few happen to agree.
        error = max(fit.error * mpp, self.slide.mpp, mpp) * _extrapolation(landmarks.he, tissue)
        reason = ""
        if not len(tissue):
            reason = f"The landmarks lay no tissue on the H&E's. {_PIXELS}"
        elif error > self.tolerance_um:
            x, y = landmarks.he[fit.misses.argmax()]
            reason = (
                f"{self._too_far(error)} Check the landmark at x={x:g}, y={y:g}, which fits "
                "worst, and spread more of them over the tissue."
            )
        return self._fit("landmarks", box, reason, fit.transform, error, found)

    def _too_far(self, error: float) -> str:
        return f"The fit is off by about {error:.0f} µm, and {self.tolerance_um:g} is allowed."

    def _fit(
        self,
        method: Literal["image", "landmarks"],
        box: Box,
        reason: str,
        transform: Transform | None = None,
        error: float | None = None,
        found: Match | None = None,
    ) -> Fit:
        return Fit(
            accepted=not reason,
            reason=reason,
            method=method,
            tolerance_um=self.tolerance_um,
            error_um=None if error is None else round(error, 1),
            similarity=round(found.similarity, 3) if found else None,
            evidence=round(found.evidence, 1) if found else None,
            covered=round(found.covered, 3) if found else None,
            box=box,
            transform=transform,
        )


def _on(points: Floats, image: Slide | Section | None) -> bool:
    return image is None or bool(((points >= -1) & (points <= (image.width, image.height))).all())


def _extrapolation(landmarks: Floats, tissue: Floats) -> float:
    """How many times less sure the fit is on the tissue than at a landmark that is left out."""
    if not len(tissue):
        return 1
    middle = landmarks.mean(axis=0)
    scatter = np.linalg.inv((landmarks - middle).T @ (landmarks - middle))
    leverage = 1 / len(landmarks) + ((tissue - middle) @ scatter * (tissue - middle)).sum(axis=1)
    return float(np.sqrt(max(upper_quartile(leverage), 1)))


# Register whole slides, or an array core by core.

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
) -> _Judge:
    if section is None and landmarks is None:
        raise ValueError("Registration needs a section, or landmarks, or both.")
    return _Judge(slide, section, section_maps(section) if section else None, tolerance_um)


def _pose(
    he: Raster, maps: Raster, landmarks: Landmarks | None, slide_mpp: float, section_mpp: float
) -> Floats | None:
    """Landmarks may be there only for a few difficult cores, and so be no guide to the rest."""
    if landmarks is not None and he.inside.any():
        sources = landmarks.he * slide_mpp
        narrowest = math.sqrt(np.linalg.eigvalsh(np.cov(sources.T, bias=True))[0])
        if narrowest > 0.3 * he.circle()[1]:
            return fit_affine(sources, landmarks.section * section_mpp)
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
