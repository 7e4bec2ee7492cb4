"""An H&E and its next section, with different cells from one density, and a planted map."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from histoprog.slides.levels import Level, Pyramid
from histoprog.spatial.sections import Section

HE_MPP, IF_MPP, FIELD_UM = 3.0, 2.0, 6.0
NUCLEI_PER_UM2 = 0.004


def smooth_noise(rng, side, sigma):
    noise = cv2.GaussianBlur(rng.standard_normal((side, side), np.float32), (0, 0), sigma)
    return (noise - noise.mean()) / noise.std()


def turn(degrees, mirror=False):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]]) * (-1 if mirror else 1, 1)


@dataclass
class Piece:
    """A round piece of tissue. Lengths are µm."""

    seed: int
    middle: np.ndarray
    radius: float = 350
    target: np.ndarray | None = None
    linear: np.ndarray = field(default_factory=lambda: np.eye(2))
    wave_um: float = 0
    wavelength_um: float = 700
    tear_um: float = 0
    contrast: float = 0.6
    holes: int = 3

    def to_section(self, points):
        x, y = (points - self.middle).T
        # Two shears in a row, so that the wave can be undone exactly.
        x = x + self._wave(y) + self._tear(y)
        return np.column_stack([x, y + self._wave(x)]) @ self.linear.T + self.target

    def from_section(self, points):
        x, y = ((points - self.target) @ np.linalg.inv(self.linear).T).T
        y = y - self._wave(x)
        return np.column_stack([x - self._wave(y) - self._tear(y), y]) + self.middle

    def _wave(self, along):
        return self.wave_um * np.sin(2 * np.pi * along / self.wavelength_um + self.seed)

    def _tear(self, down):
        """A third of the piece has slid sideways."""
        return self.tear_um * (down > 0.27 * self.radius)

    def marks(self):
        grid = (np.indices((15, 15)).reshape(2, -1).T / 7 - 1) * self.radius
        return self.middle + grid[np.hypot(*grid.T) < self.radius]

    def fields(self):
        """Where there is tissue, and how dense its nuclei are. The rim is darker."""
        rng, side = np.random.default_rng(self.seed), int(2 * self.radius / FIELD_UM) + 3
        y, x = (np.indices((side, side)) - side // 2) * FIELD_UM
        tissue = np.hypot(x, y) < self.radius
        for _ in range(self.holes):
            across, down = rng.uniform(-0.6, 0.6, 2) * self.radius
            tissue &= np.hypot(x - across, y - down) > rng.uniform(20, 45)
        patches = smooth_noise(rng, side, 25 / FIELD_UM)
        rim = 1 + 0.7 * (np.hypot(x, y) > self.radius - 50)
        return np.dstack([tissue, tissue * rim * np.exp(self.contrast * patches)]).astype("f4")


def _paint(pieces, side_um, mpp, seed, moved):
    side = int(side_um / mpp)
    canvas = np.zeros((side, side, 2), np.float32)
    for piece in pieces:
        middle, reach = (
            piece.target if moved else piece.middle,
            1.2 * piece.radius + piece.wave_um + piece.tear_um,
        )
        (left, top), (right, bottom) = (
            (np.add.outer([-reach, reach], middle) / mpp).clip(0, side).astype(int)
        )
        if right > left and bottom > top:
            grid = np.mgrid[top:bottom, left:right][::-1]
            points = (grid.reshape(2, -1).T + 0.5) * mpp
            points = piece.from_section(points) if moved else points
            fields = piece.fields()
            x, y = ((points - piece.middle) / FIELD_UM + len(fields) // 2).T.astype("f4")
            shape = grid.shape[1:]
            canvas[top:bottom, left:right] += cv2.remap(
                fields, x.reshape(shape), y.reshape(shape), 1
            )
    rng = np.random.default_rng(seed)
    cells = rng.random((side, side), np.float32) < canvas[..., 1] * NUCLEI_PER_UM2 * mpp**2
    nuclei = cv2.GaussianBlur(cells.astype("f4"), (0, 0), 2.5 / mpp) * 40 / mpp**2
    return canvas[..., 0], nuclei.clip(max=1.2), rng


def he_pixels(pieces, side_um):
    tissue, nuclei, _ = _paint(pieces, side_um, HE_MPP, [1, pieces[0].seed], moved=False)
    stain = np.multiply.outer(nuclei, [1.0, 1.1, 0.45]) + np.multiply.outer(
        tissue, [0.06, 0.4, 0.1]
    )
    return (243 * np.exp(-stain)).astype(np.uint8)


def if_pixels(pieces, side_um):
    """CD8, which has nothing to do with the H&E, and DAPI."""
    tissue, nuclei, rng = _paint(pieces, side_um, IF_MPP, [2, len(pieces)], moved=True)
    noise = 100 + 20 * rng.random((*tissue.shape, 2), np.float32)
    lit = cv2.resize(rng.random((40, 40), np.float32), tissue.shape[::-1]) > 0.7
    return noise + np.dstack([1500 * nuclei * lit + 60 * tissue, 3000 * nuclei + 30 * tissue])


def as_slide(pixels, mpp=HE_MPP):
    def crop(box):
        return pixels[box[1] : box[1] + box[3], box[0] : box[0] + box[2]].copy()

    return Pyramid([Level(pixels.shape[1], pixels.shape[0], crop)], mpp, (243, 243, 243))


def as_section(values, mpp=IF_MPP):
    def read(box, size):
        x, y, width, height = box
        shift = np.array([[1.0, 0, -x], [0, 1, -y]])
        part = cv2.warpAffine(values, shift, (width, height), flags=cv2.INTER_NEAREST)
        return cv2.resize(part, size, interpolation=cv2.INTER_AREA)

    return Section("if.tif", mpp, values.shape[1], values.shape[0], ["CD8", "DAPI"], True, read)


def pair(pieces, side_um, in_section=None):
    shown = pieces if in_section is None else in_section
    return as_slide(he_pixels(pieces, side_um)), as_section(if_pixels(shown, side_um))


def array(seed, count, degrees, mirror=False, stretch=1.0, **tissue):
    """A square grid, whose cores each shift by about 60 µm and turn by up to 40°; and its side."""
    rng, pitch = np.random.default_rng(seed), 1000
    side = pitch * (1.42 * (count - 1) + 1.3)
    whole, pieces = turn(degrees, mirror) * (stretch, 1), []
    for number, place in enumerate(np.indices((count, count)).reshape(2, -1).T):
        offset = (place - (count - 1) / 2) * pitch
        target = side / 2 + whole @ offset + rng.normal(0, 45, 2)
        linear, radius = whole @ turn(rng.uniform(-40, 40)), 300 + 50 * (seed % 3)
        pieces.append(
            Piece(1000 * seed + number, side / 2 + offset, radius, target, linear, **tissue)
        )
    return pieces, side


def cores_of(pieces):
    return [(*(piece.middle / HE_MPP), piece.radius / HE_MPP) for piece in pieces]


def misses(fit, piece):
    """In µm, at points all over the piece."""
    marks = piece.marks()
    found = fit.transform.to_he(piece.to_section(marks) / IF_MPP) * HE_MPP
    return np.hypot(*(found - marks).T)
