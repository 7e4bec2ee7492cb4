"""A slide with each tile in its cluster's colour."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.embeddings import Embeddings
from histoprog.artefacts.mask import MaskHeader
from histoprog.atlas.assignment import assign
from histoprog.report.palette import cluster_rgb

_LONG_SIDE_PX = 1000
_OPACITY = 150
_ROOM_FOR_A_NUMBER_PX = 24


def draw_cluster_map(
    overview: Pixels, slide: MaskHeader, embeddings: Embeddings, atlas: Atlas
) -> Pixels:
    zoom = _LONG_SIDE_PX / max(slide.slide_width, slide.slide_height)
    size = (max(1, round(slide.slide_width * zoom)), max(1, round(slide.slide_height * zoom)))
    picture = Image.fromarray(overview).resize(size)
    draw, side = ImageDraw.Draw(picture, "RGBA"), (embeddings.header.side or 0) * zoom
    font = ImageFont.load_default(max(12, min(side / 3, 36)))
    clusters = np.concatenate([assign(atlas, block) for block in embeddings.blocks()])
    for (x, y), cluster in zip(embeddings.coords() * zoom, clusters.tolist(), strict=True):
        box = (round(x), round(y), round(x + max(side, 2)) - 1, round(y + max(side, 2)) - 1)
        draw.rectangle(box, (*cluster_rgb(cluster), _OPACITY))
        if side >= _ROOM_FOR_A_NUMBER_PX:
            middle = (x + side / 2, y + side / 2)
            draw.text(
                middle, str(cluster), "white", font, "mm", stroke_width=1, stroke_fill="black"
            )
    return np.array(picture)
