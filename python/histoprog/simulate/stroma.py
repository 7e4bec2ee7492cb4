"""Three stromas of one mean colour that differ only in texture, and nuclei that show a grade."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from histoprog.artefacts.arrays import Floats, Pixels
from histoprog.simulate.canvas import Canvas, smooth_noise

MPP = 0.5
NUCLEUS_SPACING_UM = 18
_REPEAT_UM = 512
_REPEAT_PX = round(_REPEAT_UM / MPP)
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
    return _cut(_stroma(texture), side, rng)


def draw_nuclei(canvas: Canvas, centres: Floats, grade: float) -> None:
    """A higher grade, in standard deviations, has larger, longer and more varied nuclei."""
    radius, elongation = 3.6 * np.exp(0.11 * grade), 1.16 * np.exp(0.03 * grade)
    radii = radius * elongation, radius / elongation
    canvas.ovals(centres, radii, stain=(105, 38), variation=0.14 * np.exp(0.15 * grade))


def mottle(stains: Pixels, rng: np.random.Generator) -> Pixels:
    """Soften the drawn edges as a lens does, and add the grain of chromatin and protein."""
    soft = cv2.GaussianBlur(stains, (3, 3), 0)
    return np.asarray(cv2.multiply(soft, _cut(_granules(), len(stains), rng), scale=1 / 128))


@cache
def _stroma(texture: str) -> Pixels:
    draw, contrast = TEXTURES[texture]
    canvas = Canvas(_REPEAT_UM, _REPEAT_PX, np.random.default_rng(list(TEXTURES).index(texture)))
    draw(canvas)
    drawn = canvas.stains[..., 1]
    eosin = _EOSIN + contrast * (drawn - drawn.mean()) / drawn.std()
    return np.dstack([np.full_like(eosin, _HAEMATOXYLIN), eosin]).clip(0, 255).astype(np.uint8)


@cache
def _granules() -> Pixels:
    """A factor for each stain, where 128 is one."""
    noise = smooth_noise(np.random.default_rng(0), _REPEAT_PX, 0.5 / MPP)
    return np.dstack([128 * (1 + 0.09 * noise)] * 2).clip(0, 255).astype(np.uint8)


def _cut(square: Pixels, side: int, rng: np.random.Generator) -> Pixels:
    turned = cv2.transpose(square) if rng.random() < 0.5 else square
    flipped = cv2.flip(turned, int(rng.integers(-1, 2))) if rng.random() < 0.75 else turned
    x, y = rng.integers(len(square), size=2).tolist()
    beyond = max(0, side - len(square))
    repeated = cv2.copyMakeBorder(flipped, y, beyond, x, beyond, cv2.BORDER_WRAP)
    return np.asarray(repeated[:side, :side])
