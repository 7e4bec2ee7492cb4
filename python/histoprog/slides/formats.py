"""The formats that need converting, a slide's scale, and what can be wrong with a slide."""

import errno
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

BFCONVERT = (
    "Convert it with Bio-Formats: "
    "`bfconvert -noflat -bigtiff -tilex 512 -tiley 512 -compression JPEG SLIDE new.ome.tif`."
)
_FROM_PHILIPS = (
    "Export it from Philips's viewer as a TIFF, or convert it with isyntax2raw and raw2ometiff."
)
_FROM_THE_VIEWER = "Export it from the scanner's software as SVS or as a pyramidal TIFF."
TO_CONVERT = {
    suffix: f"histoprog does not read {name}. {remedy}"
    for suffix, name, remedy in (
        (".vsi", "Olympus VSI", BFCONVERT),
        (".nd2", "Nikon ND2", BFCONVERT),
        (".lif", "Leica LIF", BFCONVERT),
        (".isyntax", "Philips iSyntax", _FROM_PHILIPS),
        (".i2syntax", "Philips iSyntax", _FROM_PHILIPS),
        (".kfb", "KFBIO's format", _FROM_THE_VIEWER),
        (".sdpc", "Sqray's format", _FROM_THE_VIEWER),
    )
}
"""By suffix. A .vsi file is itself a TIFF, but of thumbnails and the slide's label."""


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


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
    """The µm/px across that a file records, if a microscope could have made it."""
    if spacing is None:
        raise NoScaleError(f"The file records no scale. {_REMEDY}")
    for mpp in spacing:
        if not _FINEST_MPP <= mpp <= _COARSEST_MPP:
            raise NoScaleError(
                f"The file records no scale that a scanner could have, only {mpp:.4g} µm/px. "
                + _REMEDY
            )
    return spacing[0]


def stretch_of(spacing: tuple[float, float] | None) -> float:
    """A pixel's height over its width. One if it is nearly square, or has no credible scale."""
    if spacing is None or not all(_FINEST_MPP <= mpp <= _COARSEST_MPP for mpp in spacing):
        return 1
    return 1 if math.isclose(*spacing, rel_tol=_SQUARENESS) else spacing[1] / spacing[0]


class GlassCentre(NamedTuple):
    """The middle of the glass slide in level-0 pixels, and the nanometres that one spans."""

    x: float
    y: float
    nm_across: float
    nm_down: float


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


class CodecError(UnsuitableSlideError):
    def __init__(self, codec: str, kind: str) -> None:
        super().__init__(
            f"The {kind}'s compression is {codec}, which histoprog cannot decode. {BFCONVERT}"
        )


class UnreadableRegionError(Exception):
    """Part of the region is corrupt. The slide can still be read elsewhere."""


_SYSTEM_FAULTS = (errno.EIO, errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE)
_MEMORY_FAULTS = ("insufficient memory", "out of memory", "not enough memory")


@dataclass
class Storage:
    """Libraries in C have one kind of error for a bad slide, a bad disk and a lack of memory."""

    path: Path
    _is_sound: bool = False

    def raise_if_at_fault(self, error: Exception) -> None:
        message = str(error).replace(str(self.path), "").lower()
        if any(fault in message for fault in _MEMORY_FAULTS):
            raise MemoryError(str(error)) from error
        for code in _SYSTEM_FAULTS:
            if os.strerror(code).lower() in message:
                raise OSError(code, os.strerror(code), str(self.path)) from error
        if not self._is_sound:
            # They often drop the cause altogether. Reading the file once brings that back.
            with self.path.open("rb") as file:
                while file.read(2**20):
                    pass
            self._is_sound = True
