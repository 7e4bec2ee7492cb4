"""Stream slides' tiles through an encoder, reading while it works."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.artefacts.crops import Caption, Crop, to_jpeg
from histoprog.artefacts.embeddings import Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.artefacts.mask import corner_of
from histoprog.artefacts.status import SlideStatus
from histoprog.artefacts.tiles import Tiles
from histoprog.encoders.network import Encoder
from histoprog.encoders.pictured import pictured_rows
from histoprog.encoders.stain import REFERENCES, Normaliser, slide_normaliser
from histoprog.slides.reader import Slide, UnreadableRegionError, open_slide

_BATCH_TILES = {"cpu": 8, "cuda": 128}


@dataclass
class _Reading:
    key: str
    tiles: Tiles
    crops: list[Crop] = field(default_factory=list)
    unreadable: int = 0

    def batches(
        self, slide: Slide, size: int, normalise: Normaliser
    ) -> Iterator[tuple[Pixels, Integers]]:
        coords, side = self.tiles.coords, self.tiles.header.side
        px = self.tiles.header.tiling.tile_px
        pictured = pictured_rows(self.key, len(coords))
        for start in range(0, len(coords), size):
            pixels, kept = [], []
            for number, (x, y) in enumerate(coords[start : start + size].tolist(), start):
                try:
                    pixels.append(slide.read((x, y, side, side), (px, px)))
                except UnreadableRegionError:
                    self.unreadable += 1
                    continue
                kept.append(number)
                if pictured[number]:
                    caption = Caption(key=self.key, row=number - self.unreadable)
                    self.crops.append(Crop(caption, to_jpeg(pixels[-1])))
            if kept:
                yield np.stack(list(map(normalise, pixels))), coords[kept]


class Embedder:
    """Shared by the threads that read slides.

    On a CPU each batch runs on one thread, several batches at a time. That is faster than
    splitting a batch, and it gives the same numbers at any number of threads.
    """

    def __init__(self, encoder: Encoder, threads: int) -> None:
        self.encoder = encoder
        self.lanes = threads if encoder.device == "cpu" else 1
        self.pool = ThreadPoolExecutor(self.lanes, initializer=torch.set_num_threads, initargs=(1,))

    def embed(
        self, key: str, path: Path, tiles: Tiles, status: SlideStatus, out: Path
    ) -> tuple[SlideStatus, list[Crop]]:
        """Write the slide's embeddings to `out`, unless most of its tiles are corrupt."""
        reading = _Reading(key, tiles)
        with open_slide(path, status.mpp, icc=tiles.header.qc.icc, core=tiles.header.core) as slide:
            normalise = slide_normaliser(self.encoder.settings.stain, slide, tiles)
            batches = reading.batches(slide, _BATCH_TILES[self.encoder.device], normalise)
            count = Embeddings.write(out, self._header(tiles, slide), self._encode(batches)).tiles
        dropped = dict(status.dropped_tiles)
        if reading.unreadable:
            dropped["unreadable"] = dropped.get("unreadable", 0) + reading.unreadable
        status = status.model_copy(update={"tiles": count, "dropped_tiles": dropped})
        if reading.unreadable <= count:
            return status, reading.crops
        out.unlink()
        if status.status == "excluded":
            return status.model_copy(update={"tiles": 0}), []
        reason = f"{reading.unreadable} of its {len(tiles.coords)} tiles are corrupt"
        return status.model_copy(update={"status": "unreadable", "reason": reason, "tiles": 0}), []

    def _encode(self, batches: Iterator[tuple[Pixels, Integers]]) -> Iterator[Block]:
        running: deque[tuple[Future[Floats], Integers]] = deque()
        for pixels, coords in batches:
            running.append((self.pool.submit(self.encoder, pixels), coords))
            if len(running) > self.lanes:
                features, oldest = running.popleft()
                yield features.result(), oldest
        yield from ((features.result(), coords) for features, coords in running)

    def _header(self, tiles: Tiles, slide: Slide) -> EmbeddingsHeader:
        encoder, settings = self.encoder, self.encoder.settings
        origin = Origin(
            width=encoder.width,
            encoder=settings.encoder,
            weights_sha256=encoder.sha256,
            pooling=encoder.pooling,
            normalisation=encoder.row.normalisation,
            stain=None if settings.stain == "none" else settings.stain,
            stain_reference=REFERENCES.get(settings.stain),
            embedding_norm=None if settings.embedding_norm == "none" else settings.embedding_norm,
            tiling=tiles.header.tiling,
            qc=tiles.header.qc,
        )
        return EmbeddingsHeader(
            origin=origin,
            precision=encoder.precision,
            slide_mpp=slide.mpp,
            side=tiles.header.side,
            corner=corner_of(tiles.header.core),
        )
