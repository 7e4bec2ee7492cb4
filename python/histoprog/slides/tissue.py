"""Tell tissue from glass and from the slide's label, in an overview."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.masks import ON_GLASS, PixelClass

# Morphology in micrometres.

# Beyond this, measuring distances is quicker.
_MOST_DILATION_PX = 8


def _disc(radius_um: float, mpp: float) -> Pixels:
    reach = round(radius_um / mpp)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    return np.asarray(x**2 + y**2 <= reach * (reach + 1), np.uint8)


def grow(flags: Flags, radius_um: float, mpp: float) -> Flags:
    if not flags.any():
        return flags.copy()
    reach = round(radius_um / mpp)
    if reach > _MOST_DILATION_PX:
        return distance_to(flags) <= reach + 0.5
    return cv2.dilate(flags.astype(np.uint8), _disc(radius_um, mpp)) > 0


def shrink(flags: Flags, radius_um: float, mpp: float) -> Flags:
    return ~grow(~flags, radius_um, mpp)


def bridge(flags: Flags, radius_um: float, mpp: float) -> Flags:
    """Fill gaps narrower than twice the radius."""
    return shrink(grow(flags, radius_um, mpp), radius_um, mpp)


def trim(flags: Flags, radius_um: float, mpp: float) -> Flags:
    """Remove parts narrower than twice the radius."""
    return grow(shrink(flags, radius_um, mpp), radius_um, mpp)


def local_mean(values: Flags | Floats, where: Flags, window_um: float, mpp: float) -> Floats:
    """Over the flagged pixels alone; zero where the window holds none."""
    window = (round(window_um / mpp) | 1,) * 2
    weights = where.astype(np.float32)
    return np.asarray(cv2.blur(values * weights, window) / (cv2.blur(weights, window) + 1e-6))


def distance_to(flags: Flags) -> Floats:
    """In pixels; huge if nothing is flagged."""
    if not flags.any():
        return np.full(flags.shape, 1e9, np.float32)
    return np.asarray(cv2.distanceTransform((~flags).astype(np.uint8), cv2.DIST_L2, 5))


@dataclass(frozen=True)
class Blobs:
    """The connected parts of a picture. Each measure is an array with one value a blob."""

    flags: Flags
    members: Integers
    """The blob of each flagged pixel, in row-major order."""
    sizes: Integers
    mpp: float

    @classmethod
    def of(cls, flags: Flags, mpp: float) -> Self:
        members = np.empty(0, np.intp)
        if flags.any():
            _, labels = cv2.connectedComponents(flags.astype(np.uint8))
            members = np.subtract(labels[flags], 1, dtype=np.intp)
        return cls(flags, members, np.bincount(members), mpp)

    def mean(self, picture: Flags | Floats) -> Floats:
        if picture.dtype == bool:
            members = self.members[picture[self.flags].astype(bool, copy=False)]
            return np.bincount(members, minlength=len(self.sizes)) / self.sizes
        return self._mean(picture[self.flags])

    def select(self, chosen: Flags) -> Flags:
        picture = np.zeros_like(self.flags)
        if chosen.any():
            picture[self.flags] = chosen.take(self.members)
        return picture

    def area_mm2(self) -> Floats:
        return self.sizes * (self.mpp / 1000) ** 2

    def width_um(self) -> Floats:
        """The width of a band whose pixels lie as deep inside it, on average."""
        return (4 * self.mean(distance_to(~self.flags)) - 2) * self.mpp

    def length_um(self) -> Floats:
        """The length of a straight line whose pixels are as widely spread."""
        variance = np.zeros(len(self.sizes))
        for along in np.divmod(np.flatnonzero(self.flags), self.flags.shape[1]):
            variance += self._mean((along - self._mean(along)[self.members]) ** 2)
        return np.sqrt(12 * variance) * self.mpp

    def _mean(self, values: Flags | Floats | Integers) -> Floats:
        return np.bincount(self.members, values.astype(np.float64)) / self.sizes


def joined(core: Flags, others: Flags, mpp: float) -> Flags:
    """The core, with as much of the others as touches it."""
    marks = Blobs.of(core | others, mpp)
    return marks.select(np.asarray(marks.mean(core) > 0))


# Optical density, in which layers of stain and ink add up.

LEVELS = np.arange(256)
# What each stain absorbs of red, green and blue (Ruifrok and Johnston, 2001).
HAEMATOXYLIN, EOSIN, DAB = (0.650, 0.704, 0.286), (0.072, 0.990, 0.105), (0.268, 0.570, 0.776)


def optical_density(
    levels: Floats | Integers, white: float = 255, darkest: int = 1, log: np.ufunc = np.log
) -> Floats:
    """For a picture of bytes, it is quicker to look each up in that of `LEVELS`."""
    return np.asarray(0 - log(levels.clip(min=darkest) / white))


_USUAL_GLASS = (243.0, 243.0, 243.0)
_DARKEST_GLASS = 200
_MAX_GLASS_TINT = 20
_MAX_GLASS_PINK, _MAX_GLASS_BLUE = 6, 12
# Under a weak or warm lamp, glass is known by being even.
_DIM_GLASS, _DIMMEST_GLASS, _MAX_DIM_TINT, _MAX_UNEVENNESS = 210, 120, 36, 6
_MAX_GLASS_STEP, _MAX_BRIGHT_UNEVENNESS = 2, 1
# A white filling, after JPEG.
_NEARLY_WHITE = 250
_MIN_GLASS_SHARE = 0.02
_CELL_UM = 8
_TEXTURE_UM = 72


@dataclass(frozen=True)
class Density:
    """How much of each colour is absorbed: the natural log of glass over pixel."""

    red: Floats
    green: Floats
    blue: Floats
    mpp: float

    @classmethod
    def of(cls, rgb: Pixels, mpp: float) -> Self:
        tables = (optical_density(LEVELS, glass).clip(min=0) for glass in glass_colour(rgb))
        red, green, blue = (
            np.asarray(cv2.LUT(channel, table.astype(np.float32)), np.float32)
            for channel, table in zip(cv2.split(rgb), tables, strict=True)
        )
        return cls(red, green, blue, mpp)

    @cached_property
    def grey(self) -> Floats:
        """The part that all colours lose alike."""
        return np.minimum(np.minimum(self.red, self.green), self.blue)

    @cached_property
    def colour(self) -> Floats:
        """The part that the most absorbed colour loses on top of that."""
        return np.maximum(np.maximum(self.red, self.green), self.blue) - self.grey

    @cached_property
    def grain(self) -> Floats:
        """Detail the size of a cell. Ink lies above the plane of focus, and has none."""
        smooth = cv2.GaussianBlur(self.green, (0, 0), max(1, _CELL_UM / self.mpp))
        return np.asarray(np.abs(self.green - smooth))

    @cached_property
    def texture(self) -> Floats:
        """The grain around each pixel."""
        return np.asarray(cv2.blur(self.grain, (max(3, round(_TEXTURE_UM / self.mpp) | 1),) * 2))


def glass_colour(rgb: Pixels) -> Floats:
    """The scanner's white, from the nearly neutral pixels that are bright, or dim and even."""
    sample = np.ascontiguousarray(rgb[::3, ::3])
    red, green, blue = np.moveaxis(sample, 2, 0)
    darkest = np.minimum(np.minimum(red, green), blue)
    tint = np.maximum(np.maximum(red, green), blue) - darkest
    # Old mountant yellows, but a pink cast is faint stain.
    pink = np.minimum(red, blue) - darkest > _MAX_GLASS_PINK
    # Pure white is the filling of unscanned areas, and says nothing of the lamp.
    clear = ~pink & (darkest < 255)

    steps = np.abs(np.diff(green.astype(np.int16), axis=1, prepend=0)).astype(np.uint8)
    unevenness = cv2.blur(steps, (5, 5))
    even = clear & (unevenness < _MAX_UNEVENNESS)
    even &= (darkest >= _DIMMEST_GLASS) & (darkest < _NEARLY_WHITE) & (tint <= _MAX_DIM_TINT)
    if even.mean() >= _MIN_GLASS_SHARE:
        dim = np.median(sample[even], axis=0)
        # No tissue is brighter than its glass, as it would be than a shadow, ink or a grey filling.
        stained = pink | (blue.astype(np.int16) - red > _MAX_GLASS_BLUE)
        outshone = np.sum(stained & (red > 1.05 * dim[0])) > 0.1 * np.sum(stained)
        smooth = np.median(steps[even]) <= _MAX_GLASS_STEP
        if dim.min() < _DIM_GLASS and smooth and not outshone:
            return np.asarray(dim)

    bright = clear & (darkest >= _DARKEST_GLASS) & (tint <= _MAX_GLASS_TINT)
    # A pale counterstain is bright and neutral too, and may outweigh its glass, but has a grain.
    for glass in (bright & (unevenness <= _MAX_BRIGHT_UNEVENNESS), bright):
        if glass.mean() >= _MIN_GLASS_SHARE:
            return np.asarray(np.median(sample[glass], axis=0))

    # A field that is all tissue may still show a dim lamp through its clefts.
    top = np.quantile(darkest, 0.995)
    clefts = (green >= np.minimum(red, blue)) & (darkest >= 0.96 * top) & (tint <= _MAX_DIM_TINT)
    if _DIMMEST_GLASS <= top < _DIM_GLASS and clefts.mean() >= _MIN_GLASS_SHARE / 5:
        return np.asarray(np.median(sample[clefts], axis=0))
    return np.array(_USUAL_GLASS)


# Tissue has colour, or the grain of cells: glass, shadows and bubbles are grey and smooth.

# Fixed, because a threshold chosen from the histogram splits a slide with no glass in two.
MIN_COLOUR = 0.04
_MIN_COLOUR_TO_GREY = 0.25
_MIN_GREY, _MIN_GREY_TEXTURE = 0.07, 0.015
_MIN_STAINED_SHARE = 0.05
_MIN_FAINT, _MIN_FAINT_TEXTURE, _MIN_FAINT_MM2, _MAX_EOSIN = 0.02, 0.004, 0.05, 0.08
# As shares of the density.
_MIN_FAINT_GRAIN, _MIN_NEUTRAL_GRAIN, _MIN_FAINT_TINT = 0.04, 0.1, 0.08
_GAP_RADIUS_UM = 24
_MIN_FRAGMENT_MM2 = 0.005
FAT_CELL_UM = 120
_MIN_MEMBRANE, _MIN_MEMBRANE_PINK = 0.02, 0.008
_MIN_WEB_MM2 = 0.004


def find_stain(density: Density) -> Flags:
    return (density.colour > MIN_COLOUR) & (density.colour > _MIN_COLOUR_TO_GREY * density.grey)


def find_tissue(density: Density, unmarked: Flags) -> Flags:
    """Join stained pixels across small lumens, clefts and fat cells, and leave out specks."""
    mpp = density.mpp
    stain = find_stain(density) & unmarked
    stain |= _find_grey_tissue(density, stain, unmarked)
    if not _has_eosin(density, stain):
        stain |= _find_faint_tissue(density, unmarked & ~stain)
    tissue = bridge(stain, _GAP_RADIUS_UM, mpp) | _find_fat(density, stain, unmarked)
    fragments = Blobs.of(tissue, mpp)
    return fragments.select(fragments.area_mm2() >= _MIN_FRAGMENT_MM2) & unmarked


def _find_grey_tissue(density: Density, stain: Flags, unmarked: Flags) -> Flags:
    """Brown DAB and a blue counterstain mix to grey, but not throughout, as dirt does."""
    mpp = density.mpp
    grainy = unmarked & (density.grey > _MIN_GREY) & (density.texture > _MIN_GREY_TEXTURE)
    patches = Blobs.of(trim(bridge(grainy, mpp, mpp), FAT_CELL_UM / 2, mpp), mpp)
    return patches.select(patches.mean(stain) > _MIN_STAINED_SHARE) & unmarked


def _has_eosin(density: Density, stain: Flags) -> bool:
    """Beside a well stained H&E section, what is faint is dirt or mountant."""
    red, green, blue = (each[stain] for each in (density.red, density.green, density.blue))
    return bool(stain.any() and np.mean(green - np.maximum(red, blue)) > _MAX_EOSIN)


def _find_faint_tissue(density: Density, unstained: Flags) -> Flags:
    """A pale counterstain has hardly any colour. It is as dark as a shadow, but grainy."""
    mpp = density.mpp
    depth = np.asarray(cv2.blur(density.green, (3, 3)), np.float32)
    faint = unstained & (depth > _MIN_FAINT)
    faint &= density.texture > np.maximum(_MIN_FAINT_TEXTURE, _MIN_FAINT_GRAIN * depth)
    # Tissue's own outline is faint and grainy too, but narrow.
    wide = trim(bridge(faint, 2 * mpp, mpp), FAT_CELL_UM / 2, mpp)
    patches = Blobs.of(wide & unstained, mpp)
    red, green, blue = map(patches.mean, (density.red, density.green, density.blue))
    tinted = green - np.minimum(red, blue) > _MIN_FAINT_TINT * green
    cellular = (patches.mean(density.grain) > _MIN_NEUTRAL_GRAIN * green) & (green < _MIN_GREY)
    sure = (green > 1.5 * _MIN_FAINT) & (patches.area_mm2() > _MIN_FAINT_MM2)
    return patches.select(sure & (tinted | cellular))


def _find_fat(density: Density, stain: Flags, unmarked: Flags) -> Flags:
    """Fat is a web of membranes, more than one cell wide, with no solid tissue in it.

    A lumen or a gap is either too wide for one cell, or has solid tissue on both sides.
    """
    mpp, green = density.mpp, density.green
    faint = (green > _MIN_MEMBRANE) & (green > density.red + _MIN_MEMBRANE_PINK)
    faint &= density.grain > _MIN_MEMBRANE / 4
    strands = Blobs.of(stain | (faint & unmarked), mpp)
    web = bridge(strands.select(strands.area_mm2() > _MIN_WEB_MM2), 0.7 * FAT_CELL_UM, mpp)
    solid = trim(stain, _GAP_RADIUS_UM, mpp)
    fat = trim(web & ~solid, FAT_CELL_UM, mpp)
    return web & grow(fat, FAT_CELL_UM / 2, mpp)


# The slide's own label, where a scan takes it in. Coloured paper and ink can pass for stain.

_MIN_LABEL_MM2 = 0.25
_MIN_SQUARENESS = 0.9
# In optical density.
_MAX_PAPER_GRAIN, _MAX_PAPER_SPREAD, _MIN_WRITING = 0.013, 0.035, 0.25
_MAX_STROKE_UM = 900
# As shares of the density.
_MAX_INK_GRAIN, _MIN_OUTLINE_GRAIN = 0.04, 0.12
_LETTER_GAP_UM, _MARGIN_UM = 1200, 100
# The length of one stroke and of all in a word, as multiples of their width.
_MIN_STROKE, _MIN_WORD = 4, 25
_MIN_LETTERS = 3.5


def find_label(density: Density, tissue: Flags, ink: Flags) -> Flags:
    """Pick what was taken for tissue, but is paper or writing. `ink` is what was not."""
    depth = density.grey + density.colour
    return _find_paper(density, depth, tissue, ink) | _find_writing(density, depth, tissue)


def _find_paper(density: Density, depth: Floats, tissue: Flags, ink: Flags) -> Flags:
    """Rectangles of one even colour, with something darker on them."""
    paper = np.zeros(tissue.shape, np.uint8)
    # Ink that touches the paper may be its writing, or the rim of the slide.
    for sheet in (tissue, tissue | ink):
        outlines, _ = cv2.findContours(
            sheet.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        for outline in outlines:
            area = cv2.contourArea(outline)
            if area * density.mpp**2 < 1e6 * _MIN_LABEL_MM2 or area > 0.9 * tissue.size:
                continue
            if area < _MIN_SQUARENESS * np.prod(cv2.minAreaRect(outline)[1]):
                continue
            x, y, width, height = cv2.boundingRect(outline)
            box, inside = np.s_[y : y + height, x : x + width], np.zeros((height, width), np.uint8)
            cv2.drawContours(inside, [outline], 0, 1, cv2.FILLED, offset=(-x, -y))
            if _is_written_on(depth[box], density.grain[box], inside > 0, density.mpp):
                paper[box] |= inside
    return paper > 0


def _is_written_on(depth: Floats, grain: Floats, inside: Flags, mpp: float) -> bool:
    """Pale or blurred tissue is smooth too, but shades into its darker parts."""
    paper = float(np.quantile(depth[inside], 0.25))
    writing = inside & (depth > paper + _MIN_WRITING)
    bare = inside & ~grow(writing, 2 * mpp, mpp)
    if bare.sum() < 0.2 * inside.sum() or np.median(grain[bare]) > _MAX_PAPER_GRAIN:
        return False
    letters = Blobs.of(writing, mpp)
    if np.sum(_slenderness(letters), where=letters.sizes > 20) < _MIN_WORD:
        return False
    # Past a density of one, the differences are the JPEG's.
    usual, darkest = (np.quantile(depth[writing], [0.5, 0.9]) - paper).clip(max=1)
    if usual < 0.65 * darkest:
        return False
    beside = bare & grow(writing, 5 * mpp, mpp)
    low, high = np.quantile(depth[beside], [0.25, 0.75]) if beside.any() else (0, np.inf)
    return bool(high - low < _MAX_PAPER_SPREAD * (1 + paper) and low > MIN_COLOUR)


def _slenderness(letters: Blobs) -> Floats:
    """The length of all of a mark's strokes, as a multiple of their width."""
    return 1e6 * letters.area_mm2() / letters.width_um() ** 2


def _find_writing(density: Density, depth: Floats, tissue: Flags) -> Flags:
    """Groups of narrow strokes with no cells in them. Blurred tissue has a softer outline."""
    mpp, grain = density.mpp, density.grain
    marks = Blobs.of(depth > _MIN_WRITING, mpp)
    inner = shrink(marks.flags, 2 * mpp, mpp)
    mean_depth = marks.mean(depth)

    def relative(values: Floats, part: Flags) -> Floats:
        """One for a mark that has no such part."""
        return (marks.mean(values * part) + 1e-9) / (marks.mean(part) * mean_depth + 1e-9)

    inside = relative(grain, inner)
    if not (marks.select(inside < _MAX_INK_GRAIN) & tissue).any():
        return np.zeros_like(tissue)
    outline = marks.flags & ~shrink(marks.flags, mpp, mpp)
    steepest = np.asarray(cv2.dilate(grain, np.ones((5, 5), np.uint8)), np.float32)
    sharp = relative(steepest, outline) > _MIN_OUTLINE_GRAIN
    plain = inside < np.where(sharp, _MAX_INK_GRAIN, _MAX_INK_GRAIN / 4)
    plain &= mean_depth > 2 * _MIN_WRITING

    letters = Blobs.of(marks.select(plain), mpp)
    width = letters.width_um()
    narrow = width < _MAX_STROKE_UM
    length = _slenderness(letters) * narrow
    words = Blobs.of(grow(letters.select(narrow), _LETTER_GAP_UM / 2, mpp), mpp)

    def total(of_letters: Flags | Floats) -> Floats:
        spread = np.zeros(tissue.shape, np.float32)
        spread[letters.flags] = (of_letters / letters.sizes)[letters.members]
        return words.mean(spread) * words.sizes

    # Joined letters and the squares of a code make one mark that winds.
    windings = (length * width / (letters.length_um() + mpp)).clip(min=1)
    # Drops of blood are as plain, but round, and needles of scar nearly so, but straight.
    stroke = (length > _MIN_STROKE) & ((windings > 1.3) | (inside[plain] < _MAX_INK_GRAIN / 2))
    written = (total(windings * stroke) > _MIN_LETTERS) & (total(length * stroke) > _MIN_WORD)
    writing = grow(words.select(written) & letters.flags, _MARGIN_UM, mpp)
    fragments = Blobs.of(tissue, mpp)
    # Tissue that touches a pen's line makes one mark with it, and is plain on average.
    cellular = fragments.mean(grain * inner) > _MAX_INK_GRAIN * fragments.mean(depth * inner)
    return fragments.select((fragments.mean(writing) > 0.6) & ~cellular)


# Keep a slide's label out of pictures, by showing only what lies near tissue.

NEAR_UM = 200
_MIN_SHOWN_MM2 = 0.02


def among(labels: cv2.typing.MatLike, *classes: PixelClass) -> Flags:
    return np.asarray(cv2.LUT(labels, np.isin(LEVELS, classes).view(np.uint8)) > 0)


def near_tissue(labels: Pixels, mpp: float) -> Flags:
    """Tissue, kept or lost, with a margin. A speck on its own may be part of a letter."""
    pieces = Blobs.of(~among(labels, PixelClass.GLASS, *ON_GLASS.values()), mpp)
    area = pieces.area_mm2()
    return grow(pieces.select(area >= min(_MIN_SHOWN_MM2, area.max(initial=0))), NEAR_UM, mpp)


def blank(picture: Pixels, shown: Flags) -> Pixels:
    """Paint the rest as glass. `shown` spans the picture, at any size."""
    size = picture.shape[1::-1]
    kept = cv2.resize(shown.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    glass = np.tile(glass_colour(picture).astype(np.uint8), (1, size[0], 1)).repeat(size[1], 0)
    return np.asarray(cv2.copyTo(picture, kept, glass))
