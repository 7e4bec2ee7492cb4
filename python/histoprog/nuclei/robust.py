"""A few nuclear features that a pathologist would name, and that hardly move with the stain.

Each is a size, a count or a ratio of densities, and none rests on the finest detail of an outline
or of chromatin, which follows the scanner. Stored models rest on them, so none may change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.nuclei.population import Points, Population

_NEIGHBOURS = 3
_SOFTNESS_UM, _MARGIN_UM, _CYTOPLASM_UM = 1, 1, 3
_LEAST = 1e-3
_SPREAD_OF_A_PIXEL = 1 / 6


@dataclass(frozen=True)
class Field:
    """A tile's whole nuclei, and what lies between them."""

    nuclei: Population
    mask: Integers
    """Of every nucleus, cut or whole."""
    density: Floats

    @cached_property
    def _pixels(self) -> tuple[Integers, Integers, Integers]:
        """The places of the whole nuclei's pixels, whose each is, and how many each has."""
        places = np.flatnonzero(self.nuclei.mask)
        owners = self.nuclei.mask.take(places).astype(np.intp) - 1
        return places, owners, np.bincount(owners)

    def _means(self, values: Floats | Integers) -> Floats:
        return np.asarray(np.bincount(self._pixels[1], values) / self._pixels[2])

    @cached_property
    def areas(self) -> Floats:
        return np.asarray(self._pixels[2] * self.nuclei.mpp**2)

    @cached_property
    def _moments(self) -> tuple[Points, Points, Floats]:
        """From pixels, which takes a fraction of the time that tracing outlines does."""
        y, x = np.divmod(self._pixels[0], self.mask.shape[1])
        centres = self._means(x) + 1j * self._means(y)
        offsets = x + 1j * y - centres[self._pixels[1]]
        axes = self._means((squares := offsets**2).real) + 1j * self._means(squares.imag)
        return centres, axes, self._means(np.abs(squares)) + _SPREAD_OF_A_PIXEL

    @property
    def axes(self) -> Points:
        """Each points at twice its nucleus's angle, and is the longer the longer the nucleus."""
        return self._moments[1] / self.areas

    @cached_property
    def elongations(self) -> Floats:
        _, axes, spread = self._moments
        return np.asarray(np.sqrt((spread + np.abs(axes)) / (spread - np.abs(axes))))

    @cached_property
    def neighbours(self) -> tuple[Floats, Integers]:
        """The distances to each nucleus's nearest, and which they are."""
        centres = (self._moments[0] * self.nuclei.mpp).view(float).reshape(-1, 2)
        distances, nearest = KDTree(centres).query(centres, _NEIGHBOURS + 1)
        return distances[:, 1:].clip(min=_LEAST), nearest[:, 1:]

    @cached_property
    def darkness(self) -> Floats:
        """Each nucleus's mean haematoxylin."""
        return self._means(self.nuclei.stain.take(self._pixels[0])).clip(min=_LEAST)

    @cached_property
    def green(self) -> Floats:
        """The density that both stains add to."""
        green = np.ascontiguousarray(self.density[..., 1])
        return np.asarray(cv2.GaussianBlur(green, (0, 0), _SOFTNESS_UM / self.nuclei.mpp)) + _LEAST

    @cached_property
    def outside(self) -> Flags:
        """Clear of the nuclei's blur, or where they leave no such place, the palest."""
        clear = ~self._within(_MARGIN_UM)
        return clear if clear.any() else np.asarray(self.green == self.green.min())

    @cached_property
    def ring(self) -> Flags:
        ring = self._within(_CYTOPLASM_UM) & self.outside
        return ring if ring.any() else self.outside

    @cached_property
    def cytoplasm(self) -> Floats:
        return self.green[self.ring]

    @cached_property
    def background(self) -> Floats:
        """A sample of it, in order of density."""
        return np.sort(self.green[self.outside][::7])

    @property
    def full_stain(self) -> float:
        """The density of well-stained cytoplasm or stroma."""
        return float(self.background[len(self.background) * 4 // 5])

    def _within(self, reach_um: float) -> Flags:
        square = np.ones((2 * round(reach_um / self.nuclei.mpp) + 1,) * 2, np.uint8)
        return np.asarray(cv2.dilate((self.mask > 0).view(np.uint8), square) > 0)


def _variation(values: Floats) -> float:
    return float(values.std() / values.mean())


def _local_alignment(field: Field) -> float:
    angles = np.angle(field.axes)
    return float(np.cos(angles[:, None] - angles[field.neighbours[1]]).mean())


def _per_mm2(field: Field) -> float:
    return float(1e6 * field.nuclei.count / (field.mask.size * field.nuclei.mpp**2))


def _bare_um(field: Field) -> float:
    bare = cv2.distanceTransform((field.mask == 0).view(np.uint8), cv2.DIST_L2, 3)
    return float(bare.mean() * field.nuclei.mpp)


def _basophilia(field: Field) -> float:
    return float(field.nuclei.stain[field.ring].mean() / field.darkness.mean())


class Trait(NamedTuple):
    """A feature, with the words for tissue that has more of it and less."""

    label: str
    more: str
    less: str
    measure: Callable[[Field], float | np.floating]


# The part before the dot names what is described, of which a summary mentions each once.
# fmt: off
TRAITS = {
    "size.median": Trait(
        "Median nuclear area, µm²", "larger nuclei", "smaller nuclei",
        lambda f: np.median(f.areas),
    ),
    "size.largest": Trait(
        "90th percentile of nuclear area, µm²", "more very large nuclei", "fewer very large nuclei",
        lambda f: np.percentile(f.areas, 90),
    ),
    "pleomorphism.size": Trait(
        "SD of log nuclear area", "more variation in nuclear size", "more uniform nuclear size",
        lambda f: np.log(f.areas).std(),
    ),
    "pleomorphism.shape": Trait(
        "SD of log elongation", "more variation in nuclear shape", "more uniform nuclear shape",
        lambda f: np.log(f.elongations).std(),
    ),
    "pleomorphism.staining": Trait(
        "SD of log nuclear darkness", "a mix of dark and pale nuclei", "more evenly stained nuclei",
        lambda f: np.log(f.darkness).std(),
    ),
    "shape.elongation": Trait(
        "Nuclear length ÷ width", "more elongated nuclei", "rounder nuclei",
        lambda f: np.exp(np.log(f.elongations).mean()),
    ),
    "shape.round_share": Trait(
        "Share of nuclei under 1.3 times as long as wide", "more round nuclei",
        "fewer round nuclei", lambda f: np.mean(f.elongations < 1.3),
    ),
    "shape.spindle_share": Trait(
        "Share of nuclei over 2.2 times as long as wide", "more spindled nuclei",
        "fewer spindled nuclei", lambda f: np.mean(f.elongations > 2.2),
    ),
    "small_cells.share": Trait(
        "Share of round nuclei under 35 µm²", "more small round nuclei",
        "fewer small round nuclei",
        lambda f: np.mean((f.elongations < 1.4) & (f.areas < 35)),
    ),
    "crowding.density": Trait(
        "Nuclei per mm²", "higher cellularity", "lower cellularity", _per_mm2
    ),
    "crowding.cover": Trait(
        "Share of the area that nuclei cover", "more crowded nuclei", "sparser nuclei",
        lambda f: np.mean(f.mask > 0),
    ),
    "crowding.closeness": Trait(
        "Nuclear width ÷ distance to the nearest", "more tightly packed nuclei",
        "more widely spaced nuclei",
        lambda f: np.median(np.sqrt(f.areas) / f.neighbours[0][:, 0]),
    ),
    "crowding.bare": Trait(
        "Mean distance to a nucleus, µm", "wider areas without nuclei",
        "fewer areas without nuclei", _bare_um,
    ),
    "spacing.variation": Trait(
        "SD of log distance to the three nearest", "more clumped nuclei",
        "more evenly spaced nuclei", lambda f: np.log(f.neighbours[0].mean(axis=1)).std(),
    ),
    "orientation.local": Trait(
        "Alignment of neighbouring nuclei, −1 to 1", "more parallel nuclei",
        "more haphazardly oriented nuclei", _local_alignment,
    ),
    "orientation.whole": Trait(
        "Alignment across the tile, 0 to 1", "more streaming of nuclei in one direction",
        "less streaming of nuclei",
        lambda f: np.abs(f.axes.sum()) / max(np.abs(f.axes).sum(), _LEAST),
    ),
    "cytoplasm.basophilia": Trait(
        "Haematoxylin around nuclei ÷ within", "more basophilic cytoplasm",
        "nuclei that stand out more from their cytoplasm", _basophilia,
    ),
    "cytoplasm.clear_share": Trait(
        "Share of cytoplasm that is under half as stained", "more clear cytoplasm",
        "less clear cytoplasm", lambda f: np.mean(f.cytoplasm < f.full_stain / 2),
    ),
    "cytoplasm.variation": Trait(
        "Variation of stain around nuclei", "more uneven or vacuolated cytoplasm",
        "more uniform cytoplasm", lambda f: _variation(f.cytoplasm),
    ),
    "spaces.share": Trait(
        "Share of the background that is nearly unstained", "more empty spaces",
        "more solid tissue", lambda f: np.mean(f.background < f.full_stain / 4),
    ),
}
# fmt: on


def describe_field(field: Field) -> Floats:
    return np.array([trait.measure(field) for trait in TRAITS.values()], np.float32)
