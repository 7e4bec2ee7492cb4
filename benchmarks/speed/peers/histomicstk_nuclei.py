"""Segment and measure tiles by the steps and defaults of HistomicsTK's ComputeNucleiFeatures.

    python histomicstk_nuclei.py TILES.npy MASKS.npy

Its features of cytoplasm and of gradients are left out, since histoprog has none.
"""

import json
import sys
import time
import warnings

import histomicstk as htk
import numpy as np
from histomicstk.preprocessing import color_conversion, color_deconvolution, color_normalization

REFERENCE = [8.63234435, -0.11501964, 0.03868433], [0.57506023, 0.10403329, 0.01364062]
FOREGROUND, RADII, SMALLEST, SEARCH = 60, (6, 20), 80, 10
STAINS = np.array(
    [color_deconvolution.stain_color_map[s] for s in ("hematoxylin", "eosin", "null")]
)
FEWEST_FOR_A_GRAPH = 10


def segment(tile, colours):
    normal = color_normalization.reinhard(tile, *REFERENCE, *colours)
    stain = color_deconvolution.color_deconvolution(normal, STAINS.T).Stains[..., 0]
    mask = htk.segmentation.nuclear.detect_nuclei_kofahi(
        stain.astype(float), stain < FOREGROUND, *RADII, SMALLEST, SEARCH
    )
    return mask.astype(int), stain


def measure(mask, stain):
    if not mask.any():
        return
    table = htk.features.compute_nuclei_features(mask, stain, gradient_features_flag=False)
    if len(table) >= FEWEST_FOR_A_GRAPH:
        centres = table[["Identifier.CentroidX", "Identifier.CentroidY"]].to_numpy()
        htk.features.compute_global_cell_graph_features(centres)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tiles = np.load(sys.argv[1])
    # Once for all tiles, as it does for a slide.
    colours = color_conversion.lab_mean_std(np.concatenate(tiles))
    measure(*segment(tiles[0], colours))
    start = time.perf_counter()
    found = [segment(tile, colours) for tile in tiles]
    segmenting = time.perf_counter() - start
    for mask, stain in found:
        measure(mask, stain)
    seconds = time.perf_counter() - start
    np.save(sys.argv[2], [mask for mask, _ in found])
    print(json.dumps({"segmenting": segmenting, "all": seconds}))
