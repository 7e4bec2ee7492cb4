"""Does a short Barlow Twins run tell simulated patterns apart under stain shifts?

    python benchmarks/barlow_twins.py [SEED ...]

It trains on four simulated slides. Then each fresh tile of a known pattern, under a
strongly shifted stain, takes the pattern of its nearest neighbour among tiles in the standard one.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from histoprog.cli.encoders import train_encoder
from histoprog.encoders.barlow_twins import Learner
from histoprog.encoders.encoder import Encoder
from histoprog.formats.embeddings import EncoderSettings
from histoprog.formats.pretraining import LossCurve
from histoprog.formats.settings import TileSettings
from histoprog.simulate.canvas import Staining, write_pyramid
from histoprog.simulate.tissue import PATTERNS, cut

BACKBONE, PX, MPP, EPOCHS = "timm:resnet10t", 32, 3.6, 15
SLIDES, SLIDE_MPP, PIECE_PX, PROBES = 4, 1.8, 384, 60


def write_slides(folder, rng):
    for number in range(SLIDES):
        pieces = [cut(pattern, (PIECE_PX, PIECE_PX), SLIDE_MPP, rng) for pattern in PATTERNS]
        tissue = Staining.vary(rng).colour(np.hstack(pieces))
        write_pyramid(folder / f"{number}.svs", tissue, SLIDE_MPP)
    return sorted(folder.glob("*.svs"))


def probes(rng, shifted):
    tiles = []
    for pattern in PATTERNS:
        for _ in range(PROBES):
            shift = rng.lognormal(0, 0.35, (2, 1)) * rng.lognormal(0, 0.15, (2, 3))
            staining = Staining(Staining().absorbance * (shift if shifted else 1))
            large = staining.colour(cut(pattern, (2 * PX, 2 * PX), SLIDE_MPP, rng))
            tiles.append(large.reshape(PX, 2, PX, 2, 3).mean(axis=(1, 3)).round().astype(np.uint8))
    return np.stack(tiles)


def accuracy(folder, known, asked):
    encoder = Encoder(EncoderSettings(encoder="local", precision="float32"), folder)
    nearest = torch.cdist(*(torch.from_numpy(encoder(each)) for each in (asked, known))).argmin(1)
    return np.mean(nearest.numpy() // PROBES == np.arange(len(asked)) // PROBES)


def compare(seed, work):
    rng = np.random.default_rng(seed)
    settings = {"epochs": EPOCHS, "tile_mpp": MPP, "tile_px": PX, "seed": seed}
    train_encoder(write_slides(work, rng), work / "trained", BACKBONE, **settings)
    torch.manual_seed(seed)
    Learner(BACKBONE, TileSettings(tile_mpp=MPP, tile_px=PX)).write_encoder(work / "untrained")
    known, asked = probes(rng, shifted=False), probes(rng, shifted=True)
    before, after = (
        accuracy(work / name, known, asked) for name in ("untrained", "trained/weights")
    )
    curve = LossCurve.read(work / "trained/loss.json")
    print(
        f"seed {seed}: {curve.tiles} tiles in {curve.precision}, "
        f"loss {curve.epochs[0].loss:.1f} to {curve.epochs[-1].loss:.1f}; "
        f"accuracy {before:.2f} untrained and {after:.2f} trained"
    )
    return after > before


if __name__ == "__main__":
    better = []
    for seed in map(int, sys.argv[1:] or [0]):
        with tempfile.TemporaryDirectory() as work:
            better.append(compare(seed, Path(work)))
    sys.exit(not all(better))
