"""A picture of an array, with each core's name and patient."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.artefacts.arrays import Pixels
from histoprog.tma.dearraying import Dearrayed
from histoprog.tma.view import View

RADIUS_PX, LONGEST_SIDE_PX, MIN_WIDTH_PX, FOOTER_PX = 36, 4000, 760, 56
FOUND, ABSENT, AGAINST, INK = (0, 114, 178), (150, 150, 150), (215, 25, 0), (20, 20, 20)
_LEGEND = {"core": FOUND, "no core, or left out": ABSENT, "contradicts the map": AGAINST}


def draw_array(view: View, result: Dearrayed) -> Pixels:
    radius = max(float(np.median([core.radius for core in result.cores])), 1)
    zoom = min(RADIUS_PX / radius, LONGEST_SIDE_PX / max(view.size))
    width, height = (max(1, round(side * zoom)) for side in view.size)
    page = Image.new("RGB", (max(width, MIN_WIDTH_PX), height + FOOTER_PX), "white")
    page.paste(Image.fromarray(view.picture).resize((width, height), Image.Resampling.BICUBIC))
    draw = ImageDraw.Draw(page)

    def write(x: float, y: float, text: str, colour: tuple[int, int, int]) -> None:
        size = min(14, 14 * 2.1 * RADIUS_PX / max(font.getlength(text), 1))
        shrunk = ImageFont.load_default(max(8, int(size)))
        draw.text((x, y), text, colour, shrunk, "mm", stroke_width=2, stroke_fill="white")

    font = ImageFont.load_default(14)
    assert isinstance(font, ImageFont.FreeTypeFont)
    for core in result.cores:
        x, y, r = core.x * zoom, core.y * zoom, min(core.radius * zoom, width)
        if not (0 <= x <= width and 0 <= y <= height and r > 0):
            continue
        wrong = core.name in result.against
        colour = AGAINST if wrong else FOUND if core.present else ABSENT
        draw.circle((x, y), r, outline=colour, width=6 if wrong else 2 if core.present else 1)
        label = result.labels.get(core.name, "")
        write(x, y - 8 * bool(label), core.name, colour)
        write(x, y + 8, label, INK if core.present else ABSENT)

    draw.rectangle((0, height, page.width, page.height), "white")
    x = 18.0
    for text, colour in _LEGEND.items():
        draw.circle((x, height + 16), 7, outline=colour, width=2)
        draw.text((x + 13, height + 16), text, INK, font, "lm")
        x += 40 + font.getlength(text)
    if result.problems:
        text = "NOT ACCEPTED. This is what cores.csv would mean if it were given back unchanged."
        draw.text((10, height + 40), text, AGAINST, font, "lm")
    return np.array(page)
