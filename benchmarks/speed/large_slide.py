"""A slide of 100,000 × 80,000 px through QC, tiling and embedding, beside a tenth of its area.

Tiles are of 0.5 µm/px, so that all the tissue is read at full resolution. A ViT of one narrow block
stands in for the encoder, whose time would be linear by itself, and would hide the rest.
"""

from collections.abc import Iterator
from pathlib import Path

import typer
from harness import Row, print_rows
from made_slides import make_slide
from networks import write_random_vit
from slide_stages import Batch, run_batch

MOST_TIMES, MOST_GIGABYTES = 11, 2


def rows(folder: Path, threads: int, quick: bool = False) -> Iterator[Row]:
    sizes = {"depth": 1, "embed_dim": 32, "num_heads": 1, "patch_size": 32}
    weights = write_random_vit(folder / "narrow", **sizes)
    width, height = (25_000, 20_000) if quick else (100_000, 80_000)

    def run(share: float) -> Batch:
        size = round(width * share**0.5), round(height * share**0.5)
        slides = [make_slide(folder, *size)] if share else []
        batch = run_batch(folder, slides, "local", weights, threads, tile_mpp=0.5)
        for slide in slides:
            slide.unlink()
        return batch

    whole, tenth, empty = run(1), run(0.1), run(0)

    def seconds(batch: Batch, *stages: str) -> float:
        return sum(batch.seconds[each] - empty.seconds[each] for each in stages or batch.seconds)

    ratio = seconds(whole) / seconds(tenth)
    yield Row(
        f"A slide of {width:,} × {height:,} px: QC, tiling, reading and writing at 0.5 µm/px",
        "One with a tenth of the area",
        *(f"{seconds(each):.1f} s, {each.gigabytes:.2f} GB" for each in (whole, tenth)),
        ratio,
        f"Linear (at most {MOST_TIMES}), under {MOST_GIGABYTES} GB",
        ratio <= MOST_TIMES and whole.gigabytes < MOST_GIGABYTES,
        f"{whole.tiles:,} tiles against {tenth.tiles:,}",
    )
    yield Row(
        "Of that, QC and tiling, on one core",
        "One with a tenth of the area",
        *(
            f"{seconds(each, 'qc', 'tile'):.1f} s for {each.tissue_cm2:.2f} cm² of tissue"
            for each in (whole, tenth)
        ),
        seconds(whole, "qc", "tile") / seconds(tenth, "qc", "tile"),
        agreement="Masks, overviews and crops take "
        + " and ".join(
            f"{each.bytes_in('masks', 'tiled/*', 'crops') / 1e6:.1f} MB" for each in (whole, tenth)
        ),
    )


def main(threads: int = 2, quick: bool = False) -> None:
    print_rows(rows, threads, quick)


if __name__ == "__main__":
    typer.run(main)
