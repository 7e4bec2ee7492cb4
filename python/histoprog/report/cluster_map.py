"""A slide with each tile in its cluster's colour."""

import numpy as np

from histoprog.artefacts.arrays import Pixels
from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.embeddings import Embeddings
from histoprog.artefacts.mask import MaskHeader
from histoprog.atlas.assignment import assign
from histoprog.report.palette import cluster_rgb
from histoprog.report.tile_map import paint_tiles

_LONG_SIDE_PX = 1000


def draw_cluster_map(
    overview: Pixels, slide: MaskHeader, embeddings: Embeddings, atlas: Atlas
) -> Pixels:
    clusters = np.concatenate([assign(atlas, block) for block in embeddings.blocks()]).tolist()
    colours = np.array(list(map(cluster_rgb, clusters)), np.uint8)
    return np.array(paint_tiles(overview, slide, embeddings, colours, _LONG_SIDE_PX, clusters))
