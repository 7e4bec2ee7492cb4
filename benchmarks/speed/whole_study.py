"""A study of large slides through `histoprog run`, report included, beside a peer's extraction.

Three slides have 30,000 tiles of 0.5 µm/px each, and thirteen biopsies make up the numbers. The
viewer shows one biopsy, as it would show one slide in fifty of a real cohort. The peer is timed on
smaller slides of the same kind, without its start-up, and its rate is multiplied out.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import typer
from harness import Row, print_rows, timed
from made_slides import make_slide
from rivals import run_rival
from slide_stages import converted_weights

LARGE, BIOPSIES, TILE_MPP, ENCODER = 3, 13, 0.5, "resnet18"


def rows(folder: Path, threads: int, quick: bool = False) -> Iterator[Row]:
    width = 12_000 if quick else 106_000
    slides = [make_slide(folder, width, width * 4 // 5, seed) for seed in range(LARGE)]
    slides += [make_slide(folder, 3840, 3840, seed) for seed in range(BIOPSIES)]
    sheet = pd.DataFrame({"slide": slides, "time": range(1, len(slides) + 1), "event": 1})
    sheet.assign(patient_id=sheet.time).to_csv(folder / "sheet.csv", index=False)
    weights = converted_weights(folder, ENCODER)
    smaller = [make_slide(folder, 16_000, 12_800, seed) for seed in range(threads)]
    peer = run_rival("LazySlide", folder, smaller, weights, threads, TILE_MPP)

    options = f"--input sheet.csv --encoder {ENCODER} --tile_mpp {TILE_MPP} --show_slides"
    command = [sys.executable, "-m", "histoprog", "run", *options.split(), slides[-1].stem]
    with tempfile.TemporaryFile() as log:
        ours, _ = timed(lambda: subprocess.run(command, cwd=folder, stdout=log, check=True))
    table = pd.read_csv(folder / "results/slides.csv")
    tiles = table.tiles.sum() + table.get("skipped_tiles", pd.Series(0)).sum()
    theirs = tiles * peer.seconds / peer.tiles
    yield Row(
        f"A whole study of {tiles:,} tiles, of which {table.tiles.sum():,} are embedded",
        "LazySlide at its best, only extracting features",
        f"{ours:.0f} s",
        f"{theirs:.0f} s, at {peer.tiles / peer.seconds:.1f} tiles/s",
        theirs / ours,
        "3",
        theirs >= 3 * ours and (folder / "results/report.html").exists(),
    )


def main(threads: int = 2, quick: bool = False) -> None:
    print_rows(rows, threads, quick)


if __name__ == "__main__":
    typer.run(main)
