"""Draw stained tissue, and save it as a pyramid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np
import tifffile
from scipy import fft

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.files import atomically

# Draw in micrometres on a square that wraps at its edges, so that it tiles without seams.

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


# Turn amounts of haematoxylin and eosin into colour, by the Beer–Lambert law.

GLASS = (244, 243, 245)
_ABSORBANCE = np.array([[0.74, 0.92, 0.40], [0.11, 0.80, 0.34]])


@dataclass(frozen=True)
class Staining:
    absorbance: Floats = field(default_factory=_ABSORBANCE.copy)
    """The red, green and blue optical density of haematoxylin, then of eosin."""

    @classmethod
    def vary(
        cls, rng: np.random.Generator, strength_sd: float = 0.06, hue_sd: float = 0.025
    ) -> Self:
        """The standard stain, a little off in strength and hue."""
        strength, hue = rng.lognormal(0, strength_sd, (2, 1)), rng.lognormal(0, hue_sd, (2, 3))
        return cls(_ABSORBANCE * strength * hue)

    def colour(self, stains: Pixels) -> Pixels:
        """Map (haematoxylin, eosin), in hundredths, to RGB."""
        # Looking up every possible pair is far cheaper than an exponential for each pixel.
        pairs = np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(-1, 2)
        palette = np.zeros((len(pairs), 4), np.uint8)
        palette[:, :3] = np.rint(GLASS * np.exp(-(pairs / 100) @ self.absorbance))
        padded = palette.view(np.uint32)[:, 0][np.ascontiguousarray(stains).view(np.uint16)]
        return np.asarray(cv2.cvtColor(padded.view(np.uint8), cv2.COLOR_RGBA2RGB))


# Write pixels as a slide, the way that an Aperio scanner does.


def slide_file(slide_id: str) -> str:
    return f"slides/{slide_id}.svs"


def write_pyramid(
    path: Path,
    pixels: Pixels,
    mpp: float | None,
    downsamples: Sequence[float] = (1, 4),
    *,
    tile_px: int = 240,
    quality: int = 85,
    colour: Literal["ycbcr", "rgb"] = "ycbcr",
) -> None:
    """Write RGB `pixels` as tiled JPEG, labelled 20x at any `mpp`. None leaves out the scale."""
    height, width = pixels.shape[:2]
    description = f"Aperio Image Library (simulated)\n{width}x{height} JPEG/RGB|AppMag = 20"
    if mpp is not None:
        description += f"|MPP = {mpp}"
    with atomically(path) as draft, tifffile.TiffWriter(draft) as tiff:
        for downsample in downsamples:
            tiff.write(
                _shrink(pixels, downsample),
                tile=(tile_px, tile_px),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": quality, "outcolorspace": colour},
                subsampling=(2, 2) if colour == "ycbcr" else (1, 1),
                description=description,
                metadata=None,
            )


def _shrink(pixels: Pixels, downsample: float) -> Pixels:
    if downsample == 1:
        return pixels
    height, width = pixels.shape[:2]
    size = max(1, int(width / downsample)), max(1, int(height / downsample))
    # Scanners drop the odd pixels at the far edges rather than stretch the level over them.
    whole = pixels[: round(size[1] * downsample), : round(size[0] * downsample)]
    return np.asarray(cv2.resize(whole, size, interpolation=cv2.INTER_AREA))
