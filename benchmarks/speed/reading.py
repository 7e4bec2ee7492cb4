"""Read tiles from a JPEG pyramid on one core, beside OpenSlide and fastslide."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer
from harness import HERE, Row, peer, print_rows, report_of
from made_slides import MPP, make_slide

TARGET = 6
MOST_DIFFERENCE = 3
"""In grey levels out of 255, on the worst tile. Pillow resizes bicubically, and we by area."""
PEERS = {"openslide": "OpenSlide and Pillow, per tile", "fastslide": "fastslide with its cache"}


def rows(folder: Path, threads: int, quick: bool = False) -> Iterator[Row]:
    """Rates are for each second of CPU, so `threads` plays no part."""
    # A scan's width is seldom a multiple of 4. Its second level is then 4.0005 times smaller,
    # and OpenSlide interpolates every tile, which is slow and also blurs.
    for work, tile_mpp, side, interpolated in (
        ("Reading tiles at 0.5 µm/px", 0.5, 9600, False),
        ("Reading tiles at 1.8 µm/px", 1.8, 19_203, True),
        ("The same, where levels are exact quarters", 1.8, 19_200, False),
    ):
        side = side // 3 + 3 * interpolated if quick else side
        slide = make_slide(folder, side, side, full=True)
        ours, our_pixels = _read(sys.executable, "histoprog", slide, tile_mpp)
        for name, beside in PEERS.items():
            theirs, their_pixels = _read(peer(name), name, slide, tile_mpp)
            worst = np.abs(our_pixels - their_pixels).mean(axis=(1, 2, 3)).max()
            blurred = interpolated and name == "openslide"
            agreement = f"The worst tile differs by {worst:.1f} of 255 levels"
            agreement += ", as OpenSlide interpolates" if blurred else ""
            met = bool(ours / theirs >= TARGET and (blurred or worst <= MOST_DIFFERENCE))
            target = (f"{TARGET}", met) if name == "openslide" else ("", None)
            rates = (f"{rate:.0f} tiles/s" for rate in (ours, theirs))
            yield Row(work, beside, *rates, ours / theirs, *target, agreement)


def _read(python: str | Path, name: str, slide: Path, tile_mpp: float) -> tuple[float, np.ndarray]:
    side, out = round(224 * tile_mpp / MPP), slide.with_suffix(".npy")
    report = report_of([python, HERE / "peers" / "read_tiles.py", name, slide, str(side), out], 1)
    return report["rate"], np.load(out).astype(np.int16)


def main(quick: bool = False) -> None:
    print_rows(rows, 1, quick)


if __name__ == "__main__":
    typer.run(main)
