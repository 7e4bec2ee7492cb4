"""A slide with its tiles tinted by cluster or by attention."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.formats.arrays import Floats, Integers, Pixels
from histoprog.formats.cohort import ClusterReview
from histoprog.formats.embeddings import Embeddings
from histoprog.formats.masks import MaskHeader
from histoprog.formats.pictures import write_picture, write_tiles
from histoprog.report.palette import blue_to_red, cluster_rgb

_OPACITY = 150
_ROOM_FOR_A_LABEL_PX = 24


def paint_tiles(
    overview: Pixels,
    slide: MaskHeader,
    coords: Integers,
    side_px: int,
    colours: Pixels,
    long_side_px: int,
    labels: Sequence[object] = (),
) -> Image.Image:
    zoom = long_side_px / max(slide.slide_width, slide.slide_height)
    size = (max(1, round(slide.slide_width * zoom)), max(1, round(slide.slide_height * zoom)))
    picture = Image.fromarray(overview).resize(size)
    draw, side = ImageDraw.Draw(picture, "RGBA"), side_px * zoom
    font = ImageFont.load_default(max(12, min(side / 3, 36)))
    for row, ((x, y), colour) in enumerate(zip(coords * zoom, colours.tolist(), strict=True)):
        box = (round(x), round(y), round(x + max(side, 2)) - 1, round(y + max(side, 2)) - 1)
        draw.rectangle(box, (*colour, _OPACITY))
        if labels and side >= _ROOM_FOR_A_LABEL_PX:
            middle = (x + side / 2, y + side / 2)
            text = str(labels[row])
            draw.text(middle, text, "white", font, "mm", stroke_width=1, stroke_fill="black")
    return picture


# A slide's tiles by cluster: a picture, and GeoJSON for QuPath.

_LONG_SIDE_PX = 1000


def write_cluster_maps(
    stem: Path,
    overview: Pixels,
    slide: MaskHeader,
    tiles: Embeddings,
    clusters: Integers,
    review: ClusterReview,
) -> None:
    numbers = clusters.tolist()
    colours = np.array(list(map(cluster_rgb, numbers)), np.uint8)
    coords, side = tiles.coords(), tiles.header.side or 0
    picture = paint_tiles(overview, slide, coords, side, colours, _LONG_SIDE_PX, numbers)
    write_picture(stem.with_suffix(".jpg"), np.array(picture))
    # QuPath reads a colon as the start of a subclass.
    names = {cluster: review.title(cluster).replace(":", ",") for cluster in set(numbers)}
    write_tiles(
        stem.with_suffix(".geojson"),
        slide,
        coords,
        side,
        [names[cluster] for cluster in numbers],
        {name: cluster_rgb(cluster) for cluster, name in names.items()},
        {"cluster": clusters.astype(float)},
    )


def write_overview(path: Path, overview: Pixels) -> None:
    """The same slide untinted, for the pages to show where a tile lies."""
    picture = Image.fromarray(overview)
    picture.thumbnail((_LONG_SIDE_PX, _LONG_SIDE_PX))
    write_picture(path, np.array(picture), quality=80)


# A slide with each tile in the colour of its attention, once for each arm and task.

_PANEL_PX = 600
_TITLE_PX = 26
_KEY_PX = 44
_SATURATES_AT = 4


def times_the_mean(weights: Floats) -> Floats:
    """Of the slide, so that even attention looks even."""
    return np.asarray(weights / max(weights.mean(), 1e-30))


def attention_colours(times: Floats) -> Pixels:
    return blue_to_red(np.log(np.maximum(times, 1e-9)) / np.log(_SATURATES_AT))


def draw_attention(
    overview: Pixels, slide: MaskHeader, coords: Integers, side: int, attention: dict[str, Floats]
) -> Pixels:
    names = [tuple(name.split("/")) for name in attention]
    arms, tasks = (list(dict.fromkeys(parts)) for parts in zip(*names, strict=True))
    panels = [
        paint_tiles(overview, slide, coords, side, attention_colours(times), _PANEL_PX)
        for times in map(times_the_mean, attention.values())
    ]
    width, height = max(panels[0].width, 330) + 6, panels[0].height + _TITLE_PX
    page = Image.new("RGB", (width * len(arms), height * len(tasks) + _KEY_PX), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(17)
    for (arm, task), panel in zip(names, panels, strict=True):
        x, y = width * arms.index(arm), height * tasks.index(task)
        draw.text((x + 2, y + 4), f"{arm}, {task}", "black", font)
        page.paste(panel, (x, y + _TITLE_PX))
    scale = blue_to_red(np.tile(np.linspace(-1, 1, 320), (12, 1)))
    page.paste(Image.fromarray(scale), (4, page.height - _KEY_PX + 6))
    marks = {"ls": f"1/{_SATURATES_AT}", "ms": "the slide's mean", "rs": f"{_SATURATES_AT} times"}
    for x, (anchor, text) in zip((4, 164, 324), marks.items(), strict=True):
        draw.text((x, page.height - 7), text, "black", font, anchor)
    return np.array(page)
