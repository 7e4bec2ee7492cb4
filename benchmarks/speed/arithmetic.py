"""Each arithmetic of the converted encoders: its rate on one core, and its cosine to float32.

Give it OCELOT's folder. The 8-bit recipes were tuned on its odd-numbered pictures and some fields
of the others, so the tiles here are new crops of the even-numbered ones, at three scales. Each
scale is centred by itself. To emulate another CPU, cap the libraries' instructions:

    ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 ... --only float32
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from networks import centred_cosines
from slide_stages import converted_weights

from histoprog.encoders.converted import CONVERTED
from histoprog.encoders.encoder import Encoder
from histoprog.encoders.weights import copy_weights
from histoprog.formats.embeddings import EncoderSettings

# The folder, its own µm/px, and the tiles'.
SCALES = (("fields", 0.778, 1.8), ("fields", 0.778, 1.0), ("closeups", 0.1945, 0.5))
TIMED = 24


def crops(folder: Path, mpp: float, tile_mpp: float, count: int) -> np.ndarray:
    rng, side, tiles = np.random.default_rng(2), round(224 * tile_mpp / mpp), []
    for path in rng.permutation(sorted(folder.glob("*.jpg"))[1::2])[:count]:
        picture = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        y, x = rng.integers(len(picture) - side, size=2)
        tile = picture[y : y + side, x : x + side]
        tiles.append(cv2.resize(tile, (224, 224), interpolation=cv2.INTER_AREA))
    return np.stack(tiles)


def rate(encoder: Encoder, tiles: np.ndarray) -> str:
    encoder(tiles[:8])
    start = time.process_time()
    encoder(tiles)
    speed = len(tiles) / (time.process_time() - start)
    return f"{encoder.settings.encoder}, {encoder.runtime}, {encoder.precision}: {speed:.1f}/s"


def main(ocelot: Path, count: int = 200, only: str = "") -> None:
    torch.set_num_threads(1)
    sets = [crops(ocelot / name, *scale, count) for name, *scale in SCALES]
    for name in CONVERTED:
        with tempfile.TemporaryDirectory() as scratch:
            weights, plain = converted_weights(Path(scratch), name), Path(scratch, "plain")
            copy_weights(name, weights, plain)

            def encoder(precision: str, folder: Path, name: str = name) -> Encoder:
                return Encoder(EncoderSettings(encoder=name, precision=precision), folder)

            for precision in [only] if only else ["float32", "bfloat16"]:
                for folder in (plain, weights):
                    print(rate(encoder(precision, folder), sets[0][:TIMED]), flush=True)
            if only:
                continue
            exact, usual = encoder("float32", weights), encoder("auto", weights)
            print(rate(usual, sets[0][:TIMED]))
            cosines = np.concatenate([centred_cosines(usual(x), exact(x)) for x in sets])
            least, first, median = np.quantile(cosines, [0, 0.01, 0.5])
            print(
                f"  Of {len(cosines)} tiles, {np.mean(cosines >= 0.99):.1%} reach 0.99. "
                f"Median {median:.4f}, first percentile {first:.4f}, least {least:.4f}"
            )


if __name__ == "__main__":
    typer.run(main)
