"""Find marker ink, coverslip edges, bubbles and folds."""

from collections.abc import Iterator

import cv2
import numpy as np

from histoprog.formats.arrays import Flags
from histoprog.slides.tissue import (
    FAT_CELL_UM,
    MIN_COLOUR,
    Blobs,
    Density,
    bridge,
    distance_to,
    find_stain,
    grow,
    joined,
    local_mean,
    shrink,
    trim,
)

_Box = tuple[slice, slice]

# Marker ink, known by colours that haematoxylin and eosin cannot mix.
#
# Each ink has a sure core, and a paler fringe that counts only where it adjoins the core.

_MIN_MARK_MM2 = 0.01
_FRINGE_UM = 150
_STREAK_GAP_UM = 100
_MIN_STROKE_UM, _MAX_TIP_UM = 2000, 1400
# Grain, as a share of the density.
_MAX_GRAIN, _MIN_CELLULAR = 0.07, 0.03
# Redness is the density in blue less that in red.
_MAX_BLOOD_REDNESS, _MAX_TISSUE_REDNESS = 1.15, 1.45
# Densities: in green, and in all colours.
_MAX_RED_TISSUE, _MAX_DAB_GREY = 1.7, 1.8


def find_green_or_blue_ink(density: Density) -> Flags:
    """Both stains absorb green more than red; these inks do the opposite."""
    red, green = density.red, density.green
    core = red > 1.1 * green + 0.15
    # Over eosin, blue ink only draws level in red, but it is far clearer in blue than nuclei are.
    core |= (red > 1.2) & (red > 0.9 * green) & (density.blue < 0.4 * red)
    return _with_fringe(core, (red > 0.85 * green) & find_stain(density), density.mpp)


def find_black_ink(density: Density) -> Flags:
    """Even packed nuclei let blue through, and blood red; black ink and shadows stop both.

    So does DAB over haematoxylin, but that has the grain of cells, and is wider than a line
    or has browner cells around it.
    """
    red, green, blue = density.red, density.green, density.blue
    grey, colour = density.grey, density.colour
    core = (grey > 1.1) & (colour < 0.7 * grey)
    core |= (grey > 0.35) & (colour < 0.25 * grey)
    if not _large(core, density.mpp).any():
        return np.zeros_like(core)
    fringe = (grey > 0.15) & (colour < 0.9 * grey)
    brown = (blue > green) & (blue > 1.2 * red + MIN_COLOUR) & (red > 0.4 * green)
    among_brown = local_mean(brown, fringe | brown, 3 * _FRINGE_UM, density.mpp) > 0.02
    cellular = (grey < _MAX_DAB_GREY) & (density.texture > _MIN_CELLULAR * green)
    dull = cellular & (colour > 0.1 * grey) & (colour < 0.5 * grey)
    sheet = trim(bridge(dull, 16, density.mpp), _FRINGE_UM, density.mpp)
    dab = cellular & (among_brown | grow(sheet, _FRINGE_UM, density.mpp))
    dab |= brown & (blue > 1.4 * red)
    core = _large(core & ~dab, density.mpp)
    # Dense tissue is greyish too, so over stain the fringe ends where it is no greyer than usual.
    stain = find_stain(density)
    apart = stain & (distance_to(core) > _FRINGE_UM / density.mpp)
    fringe &= ~stain | (grey > 1.5 * local_mean(grey, apart, 4 * _FRINGE_UM, density.mpp) + 0.1)
    return _with_fringe(core, fringe & ~dab, density.mpp)


def find_red_ink(density: Density) -> Flags:
    """Red ink absorbs blue nearly as much as green: eosin absorbs less, and saffron more.

    Blood and some eosin have the same hue, so touching ink proves nothing. Each pixel is ink if it
    is redder or smoother than any tissue, and the patches that remain are judged by themselves.
    """
    red, green, blue, mpp = density.red, density.green, density.blue, density.mpp
    # The densest ink leaves no green to measure.
    reddish = (blue > 0.6 * green) & ((blue < 1.15 * green) | (green > 2.2))
    reddish &= (red < 0.7 * green) & (green > 0.08)
    scarlet = reddish & (blue > 0.65 * green) & (red < 0.33 * green) & (green > 0.3)
    redness = np.asarray(cv2.blur(blue - red, (3, 3)), np.float32)
    smooth = density.texture < 0.02 * green
    sure = (redness > _MAX_TISSUE_REDNESS) | ((green > 2.2) & (blue > 1.7))
    sure |= smooth & (redness > _MAX_BLOOD_REDNESS)
    sure |= trim(scarlet & (density.texture < 0.004 * green), 48, mpp)
    ink = _large(scarlet & sure, mpp)
    ink |= _pale_red_ink(density, scarlet, ink)
    if not ink.any():
        return ink

    # A stroke runs on where it is darker than red tissue gets, or has no cells under it.
    covered = (
        (cv2.blur(green, (3, 3)) > _MAX_RED_TISSUE) & (red < 0.33 * green) & (blue > green / 2)
    )
    covered |= scarlet & (density.texture < 0.01 * green)
    # The edge of the tissue under it is neither.
    ink = joined(ink, bridge(ink | trim(covered, 24, mpp), 48, mpp) & (green > 0.3), mpp)

    stain = find_stain(density) & (distance_to(ink) > _FRINGE_UM / mpp)
    redder = redness > 1.3 * local_mean(redness, stain, 4 * _FRINGE_UM, mpp) + MIN_COLOUR
    return _with_fringe(ink, reddish & (redder | smooth), mpp)


def _pale_red_ink(density: Density, scarlet: Flags, dense: Flags) -> Flags:
    """Pick the patches that fade out of focus, and strokes if a red pen was surely used.

    Blood is featureless too, but ends sharply, and a vessel or a capsule is shaped like a stroke.
    """
    green, mpp = density.green, density.mpp
    # A drying pen leaves streaks, which are judged together.
    streaks = bridge(scarlet, _STREAK_GAP_UM / 2, mpp)
    patches = Blobs.of(streaks & ~grow(dense, _STREAK_GAP_UM / 2, mpp), mpp)
    outline = streaks & ~shrink(streaks, mpp, mpp)
    clear = green < 0.12

    def faces(space: Flags, reach_um: float) -> Flags:
        facing = outline & (distance_to(space) < reach_um / mpp)
        return patches.mean(facing) > 0.6 * patches.mean(outline)

    def fades(most: float) -> Flags:
        step = patches.mean(density.grain * outline)
        return step < most * patches.mean(outline) * patches.mean(green)

    # The reddest eosin reaches scarlet here and there, but not on average.
    likely = patches.mean(density.blue) > 0.68 * patches.mean(green)
    likely &= patches.area_mm2() >= _MIN_MARK_MM2
    if not likely.any():
        return np.zeros_like(scarlet)
    ink = likely & faces(clear, _FRINGE_UM) & fades(0.04)
    if dense.any() or ink.any():
        length = patches.length_um()
        stroke = likely & (length > 5 * patches.width_um())
        on_glass = faces(shrink(clear, FAT_CELL_UM / 2, mpp), FAT_CELL_UM / 2 + _FRINGE_UM)
        # A sheet of blood is full of holes, which make it seem narrow.
        sheet = trim(bridge(patches.flags, 2 * _STREAK_GAP_UM, mpp), _MAX_TIP_UM / 2, mpp)
        line = (length > _MIN_STROKE_UM) & (patches.mean(sheet) < 0.3)
        ink |= stroke & np.where(on_glass, fades(0.1), line)
    return scarlet & patches.select(ink)


_CLEFT_UM = 56
_MIN_VEIL, _MIN_TIP_UM, _SHORTEST_STROKE_UM = 0.55, 250, 1000
_MAX_GRAIN_CHANGE = 1.7


def find_pale_strokes(density: Density, unmarked: Flags) -> Flags:
    """Pale ink over tissue can have the colour of nuclei, of DAB or of blood.

    But it darkens even the clefts between cells, along a stroke, and the grain of the tissue
    beside it runs on beneath it. A band of another tissue has a grain of its own.
    """
    mpp, found = density.mpp, np.zeros_like(unmarked)
    cleft = np.ones((max(3, round(_CLEFT_UM / mpp) | 1),) * 2, np.uint8)
    for channel in (density.red, density.blue):
        veiled = cv2.morphologyEx((channel > _MIN_VEIL).view(np.uint8), cv2.MORPH_OPEN, cleft) > 0
        marks = Blobs.of(bridge(veiled & unmarked, _CLEFT_UM / 2, mpp), mpp)
        if not ((length := marks.length_um()) > _SHORTEST_STROKE_UM).any():
            continue
        width = marks.width_um()
        like_a_stroke = (width > 0.7 * _MIN_TIP_UM) & (width < _MAX_TIP_UM)
        like_a_stroke &= length > np.maximum(2.5 * width, _SHORTEST_STROKE_UM)
        for box, mark in _each(marks.select(like_a_stroke), round(2 * _FRINGE_UM / mpp)):
            if _is_under_ink(density, box, mark, unmarked[box]):
                found[box] |= mark
    return found


def _is_under_ink(density: Density, box: _Box, mark: Flags, unmarked: Flags) -> bool:
    mpp, channels = density.mpp, (density.red, density.green, density.blue)
    inside = shrink(mark, _CLEFT_UM, mpp)
    beside = grow(mark, 2 * _FRINGE_UM, mpp) & ~grow(mark, _CLEFT_UM, mpp) & unmarked
    if not (inside.any() and beside.any()):
        return False
    red, green, blue = (each[box][inside].mean() - each[box][beside].mean() for each in channels)
    # More of either stain would add most in green, and less in blue than red ink does.
    dark_ink = red > max(_MIN_VEIL, 0.85 * green)
    red_ink = blue > max(_MIN_VEIL, 0.65 * green) and 0 < red < 0.3 * green
    change = density.grain[box][inside].mean() / (density.grain[box][beside].mean() + 1e-6)
    return bool((dark_ink or red_ink) and 1 / _MAX_GRAIN_CHANGE < change < _MAX_GRAIN_CHANGE)


def _each(flags: Flags, margin: int) -> Iterator[tuple[_Box, Flags]]:
    """Each blob, in a box with a margin of so many pixels."""
    if not flags.any():
        return
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(flags.view(np.uint8))
    for number, (x, y, width, height, _) in enumerate(boxes[1:].tolist(), 1):
        rows = slice(max(0, y - margin), y + height + margin)
        columns = slice(max(0, x - margin), x + width + margin)
        yield (rows, columns), numbers[rows, columns] == number


def find_smears(density: Density, stained: Flags, ink: Flags) -> Flags:
    """Pick the featureless fragments that line a mark, where inks mix to the colour of tissue."""
    if not ink.any():
        return ink
    fragments = Blobs.of(stained, density.mpp)
    lining = fragments.mean(distance_to(ink) < _FRINGE_UM / density.mpp) > 0.7
    featureless = fragments.mean(density.grain) < _MAX_GRAIN * fragments.mean(density.green)
    return fragments.select(lining & featureless)


def _large(flags: Flags, mpp: float) -> Flags:
    marks = Blobs.of(flags, mpp)
    return marks.select(marks.area_mm2() >= _MIN_MARK_MM2)


def _with_fringe(core: Flags, fringe: Flags, mpp: float) -> Flags:
    core = _large(core, mpp)
    if not core.any():
        return core
    return joined(core, fringe & (distance_to(core) <= _FRINGE_UM / mpp), mpp)


# The edge of a coverslip, or a crack in it: a dark line, told from black pen by its shape.

_SHORTEST_EDGE_UM = 500
_MAX_HAIRLINE_UM = 150
_WIDEST_EDGE_UM = 450


def find_edges(dark: Flags, mpp: float) -> Flags:
    """Pick the dark lines that are finer than a pen's tip, or narrow and cross the whole scan."""
    lines = Blobs.of(dark, mpp)
    width, length = lines.width_um(), lines.length_um()
    borders = np.zeros(len(width))
    for side in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        border = np.zeros_like(dark)
        border[side] = True
        borders += lines.mean(border) > 0
    narrow = width < np.where(borders >= 2, _WIDEST_EDGE_UM, _MAX_HAIRLINE_UM)
    return lines.select(narrow & (length > _SHORTEST_EDGE_UM) & (length > 4 * width))


_WIDEST_BUBBLE_UM, _RIM_UM = 5000, 100
_MIN_RIM_STEP, _MIN_RIM_SHARE, _MIN_OVALNESS = 0.35, 0.85, 0.93


def find_bubbles(density: Density) -> Flags:
    """Fill each oval whose rim is a dark hairline that runs over tissue.

    The inked or overstained margin of a round section has only glass outside it.
    """
    mpp, grey = density.mpp, density.grey
    square = np.ones((max(3, round(_RIM_UM / mpp) | 1),) * 2, np.uint8)
    lines = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, square) > _MIN_RIM_STEP
    lines &= density.colour < grey
    found = np.zeros_like(lines)
    closed = bridge(lines, mpp, mpp)
    outlines, _ = cv2.findContours(closed.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    for outline in outlines:
        area = cv2.contourArea(outline)
        if (
            not _MIN_TIP_UM < mpp * np.sqrt(4 * area / np.pi) < _WIDEST_BUBBLE_UM
            or len(outline) < 20
        ):
            continue
        (x, y), axes, angle = cv2.fitEllipse(outline)
        if not _MIN_OVALNESS < area / (np.pi / 4 * axes[0] * axes[1] + 1e-6) < 1 / _MIN_OVALNESS:
            continue
        reach = max(axes) / 2 + 2 * _RIM_UM / mpp
        top, left = (max(0, round(at - reach)) for at in (y, x))
        box = np.s_[top : round(y + reach), left : round(x + reach)]
        drawn = np.zeros(lines[box].shape, np.uint8)
        oval = cv2.ellipse(drawn, ((x - left, y - top), axes, angle), (1,), cv2.FILLED) > 0
        rim, within = oval & ~shrink(oval, mpp, mpp), shrink(oval, _RIM_UM / 2, mpp)
        outside = grow(oval, 2 * _RIM_UM, mpp) & ~grow(oval, _RIM_UM, mpp)
        if not (rim.any() and within.any() and outside.any()):
            continue
        ringed = grow(lines[box], mpp, mpp)[rim].mean() > _MIN_RIM_SHARE
        on_tissue = (density.colour[box][outside] > MIN_COLOUR).mean() > 0.25
        if ringed and on_tissue and lines[box][within].mean() < 0.1:
            found[box] |= oval
    return found


# A fold is a long, narrow ridge where the same tissue lies two or three layers deep.

_MIN_LAYERS = 1.7
_MAX_ORDINARY = 1.4
_MIN_DENSITY = 1.0
_MAX_HUE_SHIFT = 1.5
_WIDEST_FOLD_UM = 300
_SHORTEST_FOLD_UM = 400
_MIN_ELONGATION = 5
_MAX_WINDING = 1.6
_SURROUNDINGS_UM = 600
_SMOOTHING_UM, _FLANK_UM = 12, 100


def find_folds(density: Density, tissue: Flags) -> Flags:
    mpp = density.mpp
    # A fold is dark throughout, whereas a chain of glands or nuclei is dark in spots.
    green = np.asarray(cv2.GaussianBlur(density.green, (0, 0), _SMOOTHING_UM / mpp), np.float32)
    square = np.ones((round(_WIDEST_FOLD_UM / mpp) | 1,) * 2, np.uint8)
    without_ridges = cv2.morphologyEx(green, cv2.MORPH_OPEN, square)
    # A ridge would raise its own baseline, so the darkest tissue is left out of it.
    ordinary = tissue & (green < _MAX_ORDINARY * local_mean(green, tissue, _SURROUNDINGS_UM, mpp))
    single_layer = np.maximum(without_ridges, local_mean(green, ordinary, _SURROUNDINGS_UM, mpp))
    thick = tissue & (green > _MIN_DENSITY) & (green > _MIN_LAYERS * single_layer)

    ridges = Blobs.of(thick, mpp)
    length, width = ridges.length_um(), ridges.width_um()
    long = (length > _SHORTEST_FOLD_UM) & (length > _MIN_ELONGATION * width)
    # Keratin and epithelium wind and branch, so they cover more than a plain band would.
    band = 1e6 * ridges.area_mm2() < _MAX_WINDING * length * width
    if not (long & band).any():
        return np.zeros_like(tissue)

    # More layers deepen all colours alike, whereas a band of nuclei is bluer than its neighbours.
    beside = tissue & ~thick
    by_red, by_green = (
        ridges.mean(channel)
        / (ridges.mean(local_mean(channel, beside, _SURROUNDINGS_UM, mpp)) + 0.01)
        for channel in (density.red, density.green)
    )
    same_hue = (by_red < _MAX_HUE_SHIFT * by_green) & (by_green < _MAX_HUE_SHIFT * by_red)
    sure = ridges.select(long & band & same_hue)
    if not sure.any():
        return sure
    flanks = tissue & (green > _MAX_ORDINARY * single_layer) & grow(sure, _FLANK_UM, mpp)
    return grow(joined(sure, flanks, mpp), _SMOOTHING_UM, mpp) & tissue
