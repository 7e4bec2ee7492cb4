"""How many micrometres a slide's pixel spans. Objective power never says."""

import math
from collections.abc import Mapping

from histoprog.slides.errors import NoScaleError

# Image editors stamp a print resolution on files: even 1200 dpi is 21 µm/px.
_FINEST_MPP, _COARSEST_MPP = 0.05, 20.0
_SQUARENESS = 0.05
_REMEDY = 'Give its µm/px in the samplesheet\'s "mpp" column.'


def recorded_mpp(properties: Mapping[str, str]) -> float:
    """The µm/px among a slide's OpenSlide properties, if a microscope could have made it."""
    if "openslide.mpp-x" not in properties:
        raise NoScaleError(f"The file records no scale. {_REMEDY}")
    across = float(properties["openslide.mpp-x"])
    down = float(properties.get("openslide.mpp-y", across))
    if not _FINEST_MPP <= across <= _COARSEST_MPP:
        raise NoScaleError(
            f"The file records no scale that a scanner could have, only {across:.4g} µm/px. "
            + _REMEDY
        )
    if not math.isclose(across, down, rel_tol=_SQUARENESS):
        raise NoScaleError(
            f"The file records no single scale, but {across:.4g} µm/px across and {down:.4g} down. "
            + _REMEDY
        )
    return across
