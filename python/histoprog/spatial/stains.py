"""The channels in which cells are measured, and how a user's name for one is matched."""

import re

import numpy as np

from histoprog.artefacts.arrays import Floats
from histoprog.spatial.cells import CellsError

IHC_STAINS = ["haematoxylin", "DAB", "both"]
"""In optical density. A nuclear DAB stain hides haematoxylin, and then nuclei are in the sum."""

# Ruifrok and Johnston's absorption of red, green and blue by haematoxylin and by DAB.
_ABSORPTION = np.array([[0.650, 0.704, 0.286], [0.268, 0.570, 0.776]])
_UNMIXING = (np.linalg.pinv(_ABSORPTION) @ [[1, 0, 1], [0, 1, 1]]).astype(np.float32)
_NUCLEAR = re.compile(r"dapi|hoechst|ha?ematoxylin|draq|syto|\bdna|^blue$", re.IGNORECASE)


def unmix(rgb: Floats) -> Floats:
    """8-bit colours as the densities of `IHC_STAINS`."""
    return np.asarray(-np.log10(rgb.clip(min=1) / 255) @ _UNMIXING)


def find_channel(channels: list[str], wanted: str) -> int:
    """By its name, by whole words of it (CD8 is "CD8 (Opal 520)", not "CD80") or by its number."""
    words = re.compile(rf"(?<![^\s(\[_,:/]){re.escape(wanted)}(?![^\s()\]_,:/])", re.IGNORECASE)
    found = (
        [n for n, name in enumerate(channels) if name.casefold() == wanted.casefold()]
        or [n for n in range(len(channels)) if wanted == str(n + 1)]
        or [n for n, name in enumerate(channels) if words.search(name)]
    )
    if len(found) != 1:
        raise CellsError(
            f'The image has {len(found) or "no"} channels called "{wanted}". {_listed(channels)} '
            "Give one's name or number: --markers NAME@CHANNEL=THRESHOLD for a marker, or "
            "--nuclear_channel CHANNEL for the nuclei."
        )
    return found[0]


def nuclear_channel(channels: list[str], wanted: str | None, otherwise: int | None = None) -> int:
    if wanted:
        return find_channel(channels, wanted)
    # Cyclic staining repeats the nuclear stain, and its first round has lost no cells.
    for number, name in enumerate(channels):
        if _NUCLEAR.search(name):
            return number
    if otherwise is not None:
        return otherwise
    raise CellsError(
        f"The image has no channel called DAPI or Hoechst. {_listed(channels)} "
        "Give the name or number of the nuclei's with --nuclear_channel."
    )


def _listed(channels: list[str]) -> str:
    return "It has " + ", ".join(f'{n} "{name}"' for n, name in enumerate(channels, 1)) + "."
