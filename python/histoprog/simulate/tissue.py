"""The textures of simulated tissue."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from histoprog.formats.arrays import Floats, Pixels
from histoprog.simulate.canvas import Canvas, Staining, heading, smooth_noise

# Five H&E-like tissue patterns. Lengths are micrometres; stains are (haematoxylin, eosin).

_REPEAT_UM = 768
_COARSEST_DRAWING_MPP = 0.5
_CLEFT = (2, 9)


def _solid_tumour(canvas: Canvas) -> None:
    canvas.fill((14, 30))
    cells = canvas.pack(spacing=17, jitter=0.4)
    canvas.ovals(cells, radii=(9.5, 7.5), stain=(30, 52))
    canvas.fibres(per_mm2=60, length=160, width=4, stain=(12, 75))
    canvas.ovals(cells, radii=(5.2, 4), stain=(105, 38), variation=0.22)
    canvas.ovals(cells + 0.8, radii=(1.3, 1.1), stain=(170, 55))


def _glands(canvas: Canvas) -> None:
    canvas.fill((10, 42))
    canvas.fibres(per_mm2=2500, length=50, width=1.5, stain=(12, 75))
    canvas.ovals(canvas.scatter(per_mm2=1200), radii=(4, 1.8), stain=(125, 35))
    centres = canvas.pack(spacing=96, jitter=0.13)
    turn = np.linspace(0, 2 * np.pi, 26, endpoint=False)
    sizes = canvas.rng.uniform(22, 35, (len(centres), 1))
    tilts = canvas.rng.uniform(0, np.pi, (len(centres), 1))
    reach = sizes * (1 + 0.16 * np.cos(2 * (turn - tilts)))
    outwards = np.tile(turn, len(centres))

    def ring(share: float) -> Floats:
        spokes = share * reach[..., None] * heading(turn)
        return np.asarray(centres[:, None] + spokes).reshape(-1, 2)

    canvas.ovals(ring(0.3), radii=(14, 14), stain=_CLEFT)
    canvas.ovals(ring(0.95), radii=(12, 5), stain=(32, 55), angles=outwards, variation=0.08)
    canvas.ovals(ring(1.1), radii=(4.5, 2.5), stain=(135, 38), angles=outwards)


def _spindle_cells(canvas: Canvas) -> None:
    canvas.fill((24, 48))
    canvas.fibres(per_mm2=2500, length=60, width=3, stain=(30, 68))
    canvas.fibres(per_mm2=900, length=50, width=1.2, stain=_CLEFT)
    cells = canvas.scatter(per_mm2=4200)
    canvas.ovals(cells, radii=(9, 2), stain=(125, 38), angles=canvas.grain(cells))


def _stroma(canvas: Canvas) -> None:
    canvas.fill((7, 46))
    canvas.fibres(per_mm2=1300, length=110, width=4, stain=(10, 72))
    canvas.fibres(per_mm2=900, length=80, width=1.5, stain=_CLEFT)
    canvas.fibres(per_mm2=1200, length=90, width=1.2, stain=(13, 92))
    cells = canvas.scatter(per_mm2=450)
    canvas.ovals(cells, radii=(5.5, 1.7), stain=(130, 40), angles=canvas.grain(cells))


def _lymphocytes(canvas: Canvas) -> None:
    canvas.fill((14, 34))
    canvas.fibres(per_mm2=500, length=60, width=1.5, stain=(12, 70))
    canvas.ovals(canvas.scatter(per_mm2=1500), radii=(3.5, 2.5), stain=_CLEFT)
    canvas.ovals(canvas.pack(spacing=9, jitter=0.5), radii=(2.8, 2.5), stain=(150, 38))


PATTERNS: dict[str, Callable[[Canvas], None]] = {
    "solid tumour": _solid_tumour,
    "glands": _glands,
    "spindle cells": _spindle_cells,
    "stroma": _stroma,
    "lymphocytes": _lymphocytes,
}


@cache
def _texture(pattern: str, mpp: float) -> Pixels:
    """The stain amounts of a square of the pattern, which repeats without seams."""
    rng = np.random.default_rng(list(PATTERNS).index(pattern))
    side = round(_REPEAT_UM / mpp)
    canvas = Canvas(_REPEAT_UM, round(_REPEAT_UM / min(mpp, _COARSEST_DRAWING_MPP)), rng)
    PATTERNS[pattern](canvas)
    drawn = cv2.resize(canvas.stains, (side, side), interpolation=cv2.INTER_AREA)
    granules, thickness = smooth_noise(rng, side, 0.5 / mpp), smooth_noise(rng, side, 30 / mpp)
    mottled = drawn * (1 + 0.11 * granules + 0.06 * thickness)[..., None]
    stains: Pixels = mottled.clip(0, 255).astype(np.uint8)
    stains.flags.writeable = False
    return stains


def cut(pattern: str, size: tuple[int, int], mpp: float, rng: np.random.Generator) -> Pixels:
    """The stain amounts of a (width, height) piece of the pattern, shifted and turned at random."""
    return _cut(_texture(pattern, mpp), size, rng)


def _cut(square: Pixels, size: tuple[int, int], rng: np.random.Generator) -> Pixels:
    if rng.random() < 0.5:
        square = np.asarray(cv2.transpose(square))
    flipped = cv2.flip(square, int(rng.integers(-1, 2))) if rng.random() < 0.75 else square
    x, y = rng.integers(len(square), size=2).tolist()
    below, right = (max(0, extent - len(square)) for extent in (size[1], size[0]))
    repeated = cv2.copyMakeBorder(flipped, y, below, x, right, cv2.BORDER_WRAP)
    return np.asarray(repeated[: size[1], : size[0]])


def render(pattern: str, size: tuple[int, int], mpp: float = 1.0, seed: int = 0) -> Pixels:
    """An RGB picture of one pattern, of the given (width, height), in the standard stain."""
    return Staining().colour(cut(pattern, size, mpp, np.random.default_rng(seed)))


def assorted_tiles(count: int, px: int) -> Pixels:
    """Each shows two patterns and perhaps glass, in its own stain and at its own scale."""
    rng, patterns, tiles = np.random.default_rng(0), list(PATTERNS), []
    for number in range(count):
        size = (round(rng.uniform(100, 700)),) * 2
        relief = cv2.resize(rng.random((5, 5)), size, interpolation=cv2.INTER_CUBIC)
        pair = patterns[number % len(patterns)], str(rng.choice(patterns))
        shores = np.quantile(relief, [rng.choice([0, 0, 0.15, 0.4]), rng.uniform(0.5, 1)])
        stains = np.zeros((*size, 2), np.uint8)
        for pattern, shore in zip(pair, shores, strict=True):
            stains = np.where(relief[..., None] >= shore, cut(pattern, size, 1.0, rng), stains)
        tile = Staining.vary(rng, strength_sd=0.4, hue_sd=0.15).colour(stains)
        tiles.append(cv2.resize(tile, (px, px), interpolation=cv2.INTER_AREA))
    return np.asarray(tiles, np.uint8)


# Three stromas of one mean colour that differ only in texture, and nuclei that show a grade.

MPP = 0.5
NUCLEUS_SPACING_UM = 18
_FIBRES_REPEAT_UM = 512
_REPEAT_PX = round(_FIBRES_REPEAT_UM / MPP)
_HAEMATOXYLIN, _EOSIN = 10, 52


def _fibrous(canvas: Canvas) -> None:
    canvas.fill((0, 50))
    canvas.fibres(per_mm2=1800, length=90, width=3, stain=(0, 80))
    canvas.fibres(per_mm2=1600, length=70, width=2, stain=(0, 22))


def _granular(canvas: Canvas) -> None:
    canvas.fill((0, 50))
    canvas.ovals(canvas.scatter(per_mm2=20_000), radii=(1.8, 1.4), stain=(0, 70))
    canvas.ovals(canvas.scatter(per_mm2=20_000), radii=(1.8, 1.4), stain=(0, 34))


def _foamy(canvas: Canvas) -> None:
    canvas.fill((0, 75))
    canvas.ovals(canvas.pack(spacing=16, jitter=0.25), radii=(6, 5), stain=(0, 18))


TEXTURES: dict[str, tuple[Callable[[Canvas], None], float]] = {
    "fibrous": (_fibrous, 18),
    "granular": (_granular, 9),
    "foamy": (_foamy, 22),
}
"""How each is drawn, and its contrast: the deviation of its eosin."""


def stroma(texture: str, side: int, rng: np.random.Generator) -> Pixels:
    """The stain amounts of a square of stroma, shifted and turned at random."""
    return _cut(_fibre_texture(texture), (side, side), rng)


def draw_nuclei(canvas: Canvas, centres: Floats, grade: float) -> None:
    """A higher grade, in standard deviations, has larger, longer and more varied nuclei."""
    radius, elongation = 3.6 * np.exp(0.11 * grade), 1.16 * np.exp(0.03 * grade)
    radii = radius * elongation, radius / elongation
    canvas.ovals(centres, radii, stain=(105, 38), variation=0.14 * np.exp(0.15 * grade))


def mottle(stains: Pixels, rng: np.random.Generator) -> Pixels:
    """Soften the drawn edges as a lens does, and add the grain of chromatin and protein."""
    soft = cv2.GaussianBlur(stains, (3, 3), 0)
    return np.asarray(cv2.multiply(soft, _cut(_granules(), (len(stains),) * 2, rng), scale=1 / 128))


@cache
def _fibre_texture(texture: str) -> Pixels:
    draw, contrast = TEXTURES[texture]
    canvas = Canvas(
        _FIBRES_REPEAT_UM, _REPEAT_PX, np.random.default_rng(list(TEXTURES).index(texture))
    )
    draw(canvas)
    drawn = canvas.stains[..., 1]
    eosin = _EOSIN + contrast * (drawn - drawn.mean()) / drawn.std()
    return np.dstack([np.full_like(eosin, _HAEMATOXYLIN), eosin]).clip(0, 255).astype(np.uint8)


@cache
def _granules() -> Pixels:
    """A factor for each stain, where 128 is one."""
    noise = smooth_noise(np.random.default_rng(0), _REPEAT_PX, 0.5 / MPP)
    return np.dstack([128 * (1 + 0.09 * noise)] * 2).clip(0, 255).astype(np.uint8)
