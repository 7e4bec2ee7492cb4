"""Stream slides' tiles through an encoder, reading while it works."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from histoprog.artefacts.arrays import Floats, Integers, Pixels
from histoprog.artefacts.crops import Crop
from histoprog.artefacts.embeddings import Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.artefacts.mask import corner_of
from histoprog.artefacts.status import SlideStatus
from histoprog.artefacts.tiles import Tiles
from histoprog.encoders.network import Encoder
from histoprog.encoders.reading import Reading
from histoprog.encoders.stain import REFERENCES, slide_normaliser
from histoprog.slides.reader import Slide, open_slide

BATCH_TILES = {"cpu": 8, "cuda": 128}
# One batch is at work on the GPU, one is queued behind it, and one is on its way.
_GPU_LANES = 3
# What one thread reads of a slide: enough to outweigh opening it, and a whole number of batches.
_STRETCH_TILES = 1024


class Embedder:
    """Shared by the threads that take a slide each. More threads help to read a large slide.

    On a CPU each batch runs on one thread, several batches at a time. That is faster than
    splitting a batch, and it gives the same numbers at any number of threads.
    """

    def __init__(self, encoder: Encoder, threads: int) -> None:
        self.encoder = encoder
        self._lanes = threads if encoder.device == "cpu" else _GPU_LANES
        self._readers = ThreadPoolExecutor(threads)
        self._pool = ThreadPoolExecutor(
            self._lanes, initializer=torch.set_num_threads, initargs=(1,)
        )

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._pool.shutdown()

    def embed(
        self, key: str, path: Path, tiles: Tiles, status: SlideStatus, out: Path
    ) -> tuple[SlideStatus, list[Crop]]:
        """Write the slide's embeddings to `out`, unless most of its tiles are corrupt."""
        told, total = tiles.header, len(tiles.coords)
        opened = partial(open_slide, path, status.mpp, icc=told.qc.icc, core=told.core)

        def encode(slide: Slide, start: int) -> list[Block]:
            rows = range(start, min(start + _STRETCH_TILES, total))
            size = BATCH_TILES[self.encoder.device]
            return list(self._encode(reading.batches(slide, rows, size)))

        def open_and_encode(start: int) -> list[Block]:
            with opened() as slide:
                return encode(slide, start)

        with opened() as slide:
            normalise = slide_normaliser(self.encoder.settings.stain, slide, tiles)
            reading, header = Reading(key, tiles, normalise), self._header(tiles, slide)
            later = self._readers.map(open_and_encode, range(_STRETCH_TILES, total, _STRETCH_TILES))
            first = encode(slide, 0)
        count = Embeddings.write(out, header, chain(first, chain.from_iterable(later))).tiles
        dropped, unreadable = dict(status.dropped_tiles), total - count
        if unreadable:
            dropped["unreadable"] = dropped.get("unreadable", 0) + unreadable
        status = status.model_copy(update={"tiles": count, "dropped_tiles": dropped})
        if unreadable <= count:
            return status, reading.crops()
        out.unlink()
        if status.status == "excluded":
            return status.model_copy(update={"tiles": 0}), []
        reason = f"{unreadable} of its {total} tiles are corrupt"
        return status.model_copy(update={"status": "unreadable", "reason": reason, "tiles": 0}), []

    def _encode(self, batches: Iterator[tuple[Pixels, Integers]]) -> Iterator[Block]:
        running: deque[tuple[Future[Floats], Integers]] = deque()
        for pixels, coords in batches:
            running.append((self._pool.submit(self.encoder, pixels), coords))
            if len(running) > self._lanes:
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
