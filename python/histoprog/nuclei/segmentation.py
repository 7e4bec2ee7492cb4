"""Find nuclei as dark patches of haematoxylin, parted at their waists."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.files import atomically
from histoprog.slides.tissue import LEVELS, optical_density

# An H&E picture as decadic optical density, in which stains add up.

# Below this level, noise and compression decide a pixel's density.
_DARKEST = 16
_DENSITY = optical_density(LEVELS, darkest=_DARKEST, log=np.log10).astype(np.float32)
# Red is absorbed mostly by haematoxylin. Eosin takes about a quarter as much of it as of blue, so
# this cancels eosin, and leaves pure haematoxylin its red density.
_UNMIXING = np.array([[1, 0, -0.25]]) / 0.89
_GLASS_DENSITY = 0.06
_PINKEST_ONE_IN = 20
_EOSIN_CANCELLED = 0.8
"""Even the pinkest pixels hold some haematoxylin."""
_BLUEST_EOSIN = 0.6
"""A picture that is all bluer has no pure eosin."""
_SOFTNESS_UM, _SOFTNESS_OF_COLOUR_UM = 0.45, 0.8
_LUMA = np.array([[0.3, 0.59, 0.11]])
_WEAK_STAIN, _USUAL_STAIN, _STRONG_STAIN = 0.15, 0.45, 0.6
_LEAST_TISSUE = 0.05


def density_of(rgb: Pixels) -> Floats:
    return np.asarray(cv2.LUT(rgb, _DENSITY))


def haematoxylin(density: Floats) -> Floats:
    return np.asarray(cv2.transform(density, _UNMIXING))


def _eosin_hue(density: Floats) -> float:
    """Red density as a share of green, in the picture's pinkest pixels."""
    sample = density[::8, ::8][_is_stained(density[::8, ::8])]
    hues = np.sort(sample[:, 0] / sample[:, 1])
    hue = float(hues[len(hues) // _PINKEST_ONE_IN]) if len(hues) else 0
    return min(max(hue, 1e-3), _BLUEST_EOSIN)


def _strength(density: Floats) -> float:
    """The upper quartile of the tissue's green density. Dust on glass must not be magnified."""
    if (stained := _is_stained(density[::4, ::4])).mean() < _LEAST_TISSUE:
        return _STRONG_STAIN
    return max(float(np.quantile(density[::4, ::4, 1][stained], 0.75)), _WEAK_STAIN)


def own_haematoxylin(density: Floats, mpp: float) -> Floats:
    """Cancel this picture's hue of eosin and strength of stain, which follow the laboratory.

    Edges come from brightness, because a scanner's compression smears colour.
    """

    def soft(picture: cv2.typing.MatLike, um: float = _SOFTNESS_OF_COLOUR_UM) -> Floats:
        return np.asarray(cv2.GaussianBlur(picture, (0, 0), um / mpp), np.float32)

    share = _EOSIN_CANCELLED * _eosin_hue(density)
    unmixing = np.array([[1, -share, 0]]) / (1 - share) * _USUAL_STAIN / _strength(density)
    grey = cv2.transform(density, _LUMA) + np.float32(_GLASS_DENSITY / 3)
    return soft(grey * soft(cv2.transform(density, unmixing)) / soft(grey), _SOFTNESS_UM)


def _is_stained(density: Floats) -> Flags:
    """Both stains absorb green."""
    return density[..., 1] > _GLASS_DENSITY


def _is_purple(colour: Floats, pinkest: float) -> Flags:
    """Whether these densities could be a nucleus's, and not those of eosin, ink or dirt."""
    red, green, blue = colour
    return np.asarray((green > 1.15 * blue) & (green > 0.75 * red) & (green < pinkest * red))


# Threshold the haematoxylin, part the patches, and keep the plausible ones.

_COARSEST_MPP = 0.5
"""Coarser pictures are enlarged, since chromatin and the gaps between nuclei are this fine."""


@dataclass(frozen=True)
class Threshold:
    """What is dark enough. Stored models rest on these rows, so neither may change."""

    stain: Callable[[Floats, float], Floats]
    faintest: float
    """The least haematoxylin in a nucleus. Otsu's method alone finds nuclei in anything."""
    otsu_share: float
    local_share: float
    local_um: float
    pinkest: float
    """A nucleus's most green density, as a multiple of its red, where the eosin is pinker still."""


FIXED = Threshold(lambda density, _: haematoxylin(density), 0.12, 0.62, 0.25, 7, 3)
ADAPTIVE = Threshold(own_haematoxylin, 0.08, 0.4, 0.58, 10, 4.5)

_GRAIN_UM = 0.5
_THREAD_UM = 1
_LARGEST_HOLE_UM2 = 45

# Where a patch is parted.
_DARKNESS_UM = 3
"""How much deeper inside a nucleus a pixel counts for being twice as dark as the threshold."""
_DARKNESS_CAP = 2.5
_RELIEF_BLUR_UM = 0.8
_SHALLOWEST_WAIST = 0.89

# Which parts are nuclei.
_SMALLEST_UM2, _LARGEST_UM2 = 8, 400
_RIM_UM = 1
_LESS_PINK_THAN_EOSIN = 0.7
_MIN_CONTRAST = 0.2
"""The step in haematoxylin from a nucleus's rim to its inside, as a share of the Otsu level."""
_MIN_SALIENCE_UM = 1.75
"""Contrast × √area: the smaller a patch, the more it must stand out."""

_STEPS_PER_DENSITY = 200


def segment_nuclei(rgb: Pixels, mpp: float) -> Integers:
    """An instance mask of the picture's size: 0 is background, and nuclei count from 1."""
    if mpp <= _COARSEST_MPP:
        return segment_density(density_of(rgb), mpp)[0]
    fine, _ = segment_density(density_of(rescale(rgb, mpp, _COARSEST_MPP)), _COARSEST_MPP)
    size = rgb.shape[1::-1]
    mask = np.asarray(cv2.resize(fine, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
    return keep_labels(mask, np.bincount(mask.ravel()) > 0)


def segment_density(
    density: Floats, mpp: float, threshold: Threshold = ADAPTIVE
) -> tuple[Integers, Floats]:
    """The mask, and the haematoxylin that it was found in."""
    unmixed = threshold.stain(density, mpp)
    # Closing joins the grains of open chromatin into one patch.
    stain = np.asarray(
        cv2.morphologyEx(unmixed, cv2.MORPH_CLOSE, _disc(_GRAIN_UM / mpp)), np.float32
    )
    level = max(threshold.faintest, _otsu_level(stain, density))
    darkness = stain / _local_level(stain, level, mpp, threshold)
    patches = _tidy(darkness > 1, mpp)
    candidates = split_hills(_relief(patches, darkness, mpp), patches, _SHALLOWEST_WAIST)
    pinkest = np.clip(_LESS_PINK_THAN_EOSIN / _eosin_hue(density), FIXED.pinkest, threshold.pinkest)
    plausible = _plausible(candidates, density, stain / level, mpp, pinkest)
    return keep_labels(candidates, plausible), unmixed


def rescale(rgb: Pixels, mpp: float, new_mpp: float) -> Pixels:
    height, width = (max(1, round(side * mpp / new_mpp)) for side in rgb.shape[:2])
    method = cv2.INTER_AREA if mpp < new_mpp else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, (width, height), interpolation=method))


def keep_labels(mask: Integers, kept: Flags) -> Integers:
    """Clear the labels that are not `kept`, and number the others from 1."""
    kept = np.append(False, kept[1:])
    return np.asarray((kept.cumsum(dtype=np.int32) * kept).take(mask))


def _otsu_level(stain: Floats, density: Floats) -> float:
    """Glass is left out, or the split would fall between it and the tissue."""
    sample = stain[::2, ::2][_is_stained(density[::2, ::2])]
    if not sample.size:
        return 0
    steps = (sample * _STEPS_PER_DENSITY).clip(0, 255).astype(np.uint8)
    dark = steps > cv2.threshold(steps, 0, 1, cv2.THRESH_OTSU)[0]
    # Any level in a gap between the two classes splits them alike, and OpenCV gives the lowest.
    means = [part.mean() for part in (sample[dark], sample[~dark]) if part.size]
    return float(np.mean(means))


def _local_level(stain: Floats, level: float, mpp: float, threshold: Threshold) -> Floats:
    """The picture's level, raised in dark surroundings and lowered in pale ones."""
    window = (2 * round(threshold.local_um / 2 / mpp) + 1,) * 2
    local = cv2.blur(cv2.blur(stain, window), window)
    mixed = threshold.otsu_share * level + threshold.local_share * local
    return np.asarray(np.maximum(mixed, threshold.faintest))


def _tidy(dark: Flags, mpp: float) -> Flags:
    """Fill the pale centres of vesicular nuclei, and cut off threads."""
    patches = dark.astype(np.uint8)
    cv2.drawContours(patches, small_holes(patches, _LARGEST_HOLE_UM2 / mpp**2), -1, 1, cv2.FILLED)
    return np.asarray(cv2.morphologyEx(patches, cv2.MORPH_OPEN, _disc(_THREAD_UM / mpp)) > 0)


def small_holes(patches: Pixels, largest_px: float) -> list[cv2.typing.MatLike]:
    borders, _ = cv2.findContours(patches, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # Holes are traced in the opposite sense to outer borders, and so have positive areas.
    return [border for border in borders if 0 < cv2.contourArea(border, oriented=True) < largest_px]


def _relief(patches: Flags, darkness: Floats, mpp: float) -> Floats:
    """High deep inside a patch and where it is dark, so that waists and pale seams are passes."""
    depth = cv2.distanceTransform(patches.view(np.uint8), cv2.DIST_L2, 5) * np.float32(mpp)
    relief = depth + _DARKNESS_UM * (darkness.clip(1, _DARKNESS_CAP) - 1)
    return np.asarray(cv2.GaussianBlur(relief, (0, 0), _RELIEF_BLUR_UM / mpp))


def _plausible(
    candidates: Integers, density: Floats, stain: Floats, mpp: float, pinkest: float
) -> Flags:
    """For each label, whether it has a nucleus's size, edge and colour."""
    labels = int(candidates.max()) + 1
    grown = cv2.dilate(candidates.astype(np.float32), _square(_RIM_UM / mpp))
    inside, rim = np.flatnonzero(candidates > 0), np.flatnonzero((grown > 0) & (candidates == 0))
    owners, neighbours = candidates.take(inside).astype(np.intp), grown.take(rim).astype(np.intp)
    sizes, rim_sizes = (np.bincount(pixels, minlength=labels) for pixels in (owners, neighbours))
    areas = sizes * mpp**2
    contrast = np.bincount(owners, stain.take(inside), labels) / sizes.clip(min=1)
    contrast = contrast - np.bincount(neighbours, stain.take(rim), labels) / rim_sizes.clip(min=1)

    plausible = (areas > _SMALLEST_UM2) & (areas < _LARGEST_UM2) & (rim_sizes > 0)
    plausible &= (contrast > _MIN_CONTRAST) & (contrast * np.sqrt(areas) > _MIN_SALIENCE_UM)
    # A grey picture has no colour to judge by.
    if not np.array_equal(density[..., 0], density[..., 1]):
        colours = density.reshape(-1, 3).take(inside, axis=0).T
        totals = np.array([np.bincount(owners, colour, labels) for colour in colours], float)
        plausible &= _is_purple(totals, pinkest)
    return np.asarray(plausible)


@cache
def _disc(radius: float) -> Pixels:
    reach = round(radius)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    return np.asarray(x**2 + y**2 <= reach * (reach + 0.5), np.uint8)


def _square(radius: float) -> Pixels:
    return np.ones((2 * max(1, round(radius)) + 1,) * 2, np.uint8)


# The watershed that parts touching nuclei.


def split_hills(height: Floats, land: Flags, shallowest_pass: float) -> Integers:
    """Number the hills of `land` from 1, with gaps.

    Each pixel belongs to the peak that it reaches by steepest ascent. A peak joins a higher one
    if the pass between them keeps more than `shallowest_pass` of its height.
    """
    # With a rim of sea, every piece of land has eight neighbours.
    ashore = np.pad(land, 1)
    row = ashore.shape[1]
    places = np.flatnonzero(ashore)
    heights = np.append(height[land], np.float32(-np.inf))
    sea = len(places)
    index = np.full(ashore.size, sea, np.int32)
    index[places] = np.arange(sea)

    steps = (1, row, row + 1, row - 1)
    ahead, behind = ([index[places + sign * step] for step in steps] for sign in (1, -1))
    peaks = _follow(_uphill(heights, ahead + behind))
    peaks = _join(peaks, heights, ahead[:2], shallowest_pass)

    hills = np.zeros(land.shape, np.int32)
    hills[land] = np.cumsum(peaks == np.arange(sea + 1))[peaks[:-1]]
    return hills


def _uphill(heights: Floats, neighbours: Sequence[Integers]) -> Integers:
    """Each pixel's highest neighbour, or itself at a peak."""
    # One integer holds a height above a position, so that a plain maximum finds both and plateaus
    # drain one way. Positive floats order as their bits do.
    ranks = heights.view(np.int32).astype(np.int64) << 32 | np.arange(len(heights))
    best = ranks.copy()
    for neighbour in neighbours:
        np.maximum(best[:-1], ranks.take(neighbour), out=best[:-1])
    return best & 0xFFFFFFFF


def _follow(pointers: Integers) -> Integers:
    """Where each chain of pointers ends."""
    while not np.array_equal(further := pointers[pointers], pointers):
        pointers = further
    return pointers


def _join(
    peaks: Integers, heights: Floats, neighbours: Sequence[Integers], shallowest_pass: float
) -> Integers:
    sea = len(peaks) - 1
    crossings = []
    for neighbour in neighbours:
        (here,) = np.nonzero((peaks.take(neighbour) != peaks[:-1]) & (neighbour != sea))
        crossings.append([here, neighbour[here]])
    sides = np.concatenate(crossings, axis=1)
    passes, pairs = heights[sides].min(axis=0), peaks[sides]
    (shallow,) = np.nonzero(passes > shallowest_pass * heights[pairs].min(axis=0))
    shallow = shallow[np.argsort(-passes[shallow], kind="stable")]

    parents = np.arange(len(peaks))

    def summit(peak: int) -> int:
        while parents[peak] != peak:
            peak = parents[peak]
        return peak

    # Highest first, so that a foothill between two hills joins one without uniting them.
    for first, second, level in zip(*pairs[:, shallow].tolist(), passes[shallow], strict=True):
        lower, higher = sorted((summit(first), summit(second)), key=heights.item)
        if level > shallowest_pass * heights[lower]:
            parents[lower] = higher
    return _follow(parents)[peaks]


# The files of `histoprog segment`: any picture in, and a 16-bit mask out.

_MOST_NUCLEI = 2**16 - 1
_MOST_PIXELS = 64_000_000
"""Segmentation holds the whole field in memory, at up to 100 bytes a pixel."""
_MASK_SUFFIXES = (".png", ".tif", ".tiff")


class ImageError(ValueError):
    """A picture that cannot be read, or a mask that cannot be written."""


def read_field(path: Path, mpp: float) -> Pixels:
    """The picture as RGB, with anything transparent as glass."""
    too_large = ImageError(f"{path} is too large to segment at once. Cut it into smaller fields.")
    try:
        # Pillow warns of odd tags and of size, and then either reads the pixels or raises.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height * max(1, mpp / _COARSEST_MPP) ** 2 > _MOST_PIXELS:
                raise too_large
            if image.mode in ("I", "F"):
                raise ImageError(f"{path} has 32-bit or signed pixels. Save it as 8-bit RGB.")
            return _on_glass(image)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{path} is not an image. Give a PNG, JPEG or TIFF file.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise ImageError(f"{path} cannot be read: {_cause(error)}.") from error


def check_mask_name(path: Path) -> None:
    if path.suffix.lower() not in _MASK_SUFFIXES:
        raise ImageError(f"{path} cannot hold a 16-bit mask. End its name in .png or .tif.")


def write_mask(path: Path, mask: Integers) -> None:
    if mask.max() > _MOST_NUCLEI:
        raise ImageError(
            f"The image has {mask.max():,} nuclei, but a 16-bit mask holds {_MOST_NUCLEI:,}. "
            "Cut it into smaller fields."
        )
    try:
        with atomically(path) as draft:
            Image.fromarray(mask.astype(np.uint16)).save(draft)
    except OSError as error:
        raise ImageError(f"{path} cannot be written: {_cause(error)}.") from error


def _on_glass(image: Image.Image) -> Pixels:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    glass = Image.new("RGBA", image.size, "white")
    return np.array(Image.alpha_composite(glass, image.convert("RGBA")).convert("RGB"))


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
