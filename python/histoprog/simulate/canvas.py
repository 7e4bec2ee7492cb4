"""Draw in micrometres on a square that wraps at its edges, so that it tiles without seams."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import fft

from histoprog.artefacts.arrays import Floats, Integers

_SUBPIXEL_BITS = 4


def smooth_noise(rng: np.random.Generator, side: int, sigma: float) -> Floats:
    """A square of wrapping noise with unit deviation, smoothed over `sigma` pixels."""
    frequencies = fft.fftfreq(side)[:, None] ** 2 + fft.rfftfreq(side) ** 2
    gain = np.exp(-2 * (np.pi * sigma) ** 2 * frequencies).astype(np.float32)
    gain[0, 0] = 0
    white = rng.standard_normal((side, side), dtype=np.float32)
    noise: Floats = fft.irfft2(fft.rfft2(white) * gain, s=(side, side))
    noise /= noise.std()
    return noise


class Canvas:
    """Each pixel holds (haematoxylin, eosin), where 100 is an optical density of one."""

    def __init__(self, side_um: float, side_px: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.side_um = side_um
        self.stains = np.zeros((side_px, side_px, 2), np.uint8)
        self._px_per_um = side_px / side_um
        self._grain = 0.7 * smooth_noise(rng, 256, 256 * 55 / side_um)

    def fill(self, stain: tuple[float, float]) -> None:
        self.stains[:] = stain

    def scatter(self, per_mm2: float) -> Floats:
        """Independent random places."""
        count = round(per_mm2 * (self.side_um / 1000) ** 2)
        return self.rng.uniform(0, self.side_um, (count, 2))

    def pack(self, spacing: float, jitter: float) -> Floats:
        """Places that keep their distance, as packed cells do."""
        count = 2 * round(self.side_um / spacing / 2)
        rows, columns = np.mgrid[:count, :count]
        lattice = np.stack([columns + rows % 2 / 2, rows], axis=-1).reshape(-1, 2)
        shaken = lattice + self.rng.uniform(-jitter, jitter, lattice.shape)
        return np.asarray(shaken * self.side_um / count)

    def grain(self, places: Floats) -> Floats:
        """The direction, in radians, that fibres and long cells follow at each place."""
        side = len(self._grain)
        cells = (places * side / self.side_um).astype(int) % side
        return np.asarray(self._grain[cells[:, 1], cells[:, 0]])

    def ovals(
        self,
        centres: Floats,
        radii: tuple[float, float],
        stain: tuple[float, float],
        angles: Floats | None = None,
        variation: float = 0.15,
    ) -> None:
        """Draw an ellipse at each centre, each a little different in size and shade."""
        count = len(centres)
        if angles is None:
            angles = self.rng.uniform(0, np.pi, count)
        turn = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        outline = radii[0] * np.cos(turn) + 1j * radii[1] * np.sin(turn)
        poses = self.rng.lognormal(0, variation, count) * np.exp(1j * angles)
        offsets = poses[:, None] * outline
        outlines = centres[:, None] + np.stack([offsets.real, offsets.imag], axis=-1)
        for points, shade in self._placed(outlines, stain):
            cv2.fillConvexPoly(self.stains, points, shade, cv2.LINE_8, _SUBPIXEL_BITS)

    def fibres(
        self, per_mm2: float, length: float, width: float, stain: tuple[float, float]
    ) -> None:
        """Draw wavy lines along the grain."""
        steps = 16
        path = [self.scatter(per_mm2)]
        phases = self.rng.uniform(0, 2 * np.pi, len(path[0]))
        for step in range(steps):
            angles = self.grain(path[-1]) + 0.4 * np.sin(phases + step)
            path.append(path[-1] + length / steps * heading(angles))
        thickness = max(1, round(width * self._px_per_um))
        for points, shade in self._placed(np.stack(path, axis=1), stain):
            cv2.polylines(
                self.stains, [points], False, shade, thickness, cv2.LINE_8, _SUBPIXEL_BITS
            )

    def _placed(
        self, shapes: Floats, stain: tuple[float, float]
    ) -> Iterator[tuple[Integers, list[float]]]:
        """Yield each shape in fixed-point pixels, and again for each edge that it crosses."""
        shades = (self.rng.lognormal(0, 0.16, (len(shapes), 1)) * stain).tolist()
        for wrap in np.ndindex(3, 3):
            moved = shapes + (np.array(wrap) - 1) * self.side_um
            visible = ((moved.max(axis=1) >= 0) & (moved.min(axis=1) <= self.side_um)).all(axis=1)
            points = (moved * self._px_per_um * 2**_SUBPIXEL_BITS).astype(np.int32)
            for index in np.flatnonzero(visible):
                yield points[index], shades[index]


def heading(angles: Floats) -> Floats:
    """The unit (x, y) vector of each angle."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)
