"""What slides' files are called, their scale, and what can be wrong with them."""

import math
from collections.abc import Sequence

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
MIRAX_SUFFIX = ".mrxs"
DICOM_SUFFIXES = (".dcm", ".dicom")
HAMAMATSU_INDEX_SUFFIXES = (".vms", ".vmu")
SLIDE_SUFFIXES = (
    *(".svs", ".ndpi", ".scn", ".bif", ".czi", ".svslide", ".avs"),
    MIRAX_SUFFIX,
    *DICOM_SUFFIXES,
    *HAMAMATSU_INDEX_SUFFIXES,
    *TIFF_SUFFIXES,
    *PICTURE_SUFFIXES,
)
"""In lower case."""


# How many micrometres a slide's pixel spans. Objective power never says.

# Image editors stamp a print resolution on files: even 1200 dpi is 21 µm/px.
_FINEST_MPP, _COARSEST_MPP = 0.05, 20.0
_SQUARENESS = 0.05
_REMEDY = 'Give its µm/px in the samplesheet\'s "mpp" column.'

MICROMETRES = {
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "in": 25_400.0,
    "inch": 25_400.0,
    **dict.fromkeys(("µm", "\N{GREEK SMALL LETTER MU}m", "um", "micron", "\\u00B5m"), 1.0),
}
"""In each unit, as TIFF, OME and ImageJ spell them."""


def spacing_of(resolution: Sequence[float], unit: str) -> tuple[float, float] | None:
    """The µm/px across and down, from pixels per unit."""
    across, down = map(float, resolution)
    if unit not in MICROMETRES or not (across > 0 and down > 0):
        return None
    return MICROMETRES[unit] / across, MICROMETRES[unit] / down


def recorded_mpp(spacing: tuple[float, float] | None) -> float:
    """The µm/px that a file records, if a microscope could have made it."""
    if spacing is None:
        raise NoScaleError(f"The file records no scale. {_REMEDY}")
    across, down = spacing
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


# What can be wrong with a slide, as opposed to the machine that reads it.


class UnreadableSlideError(Exception):
    """The file is no slide, or is damaged throughout. The message is for users."""


class UnsuitableSlideError(Exception):
    """The file is sound, but cannot join a study. The message is for users."""


class NoScaleError(UnsuitableSlideError):
    """The slide's µm/px is unknown."""


class TooLargeError(UnsuitableSlideError):
    """The image is past one of the limits on size."""


class NotBrightfieldError(UnsuitableSlideError):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The image is not brightfield RGB: {evidence}. Give a colour scan of an H&E section."
        )


class UnreadableRegionError(Exception):
    """Part of the region is corrupt. The slide can still be read elsewhere."""
