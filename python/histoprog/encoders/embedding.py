"""Stream slides' tiles through an encoder, reading while it works."""

import mmap
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Thread, get_ident

import numpy as np
import torch

from histoprog.encoders.encoder import BATCH_TILES, Encoder
from histoprog.encoders.stain import REFERENCES, Normaliser, slide_normaliser
from histoprog.formats.arrays import Flags, Floats, Integers, Pixels
from histoprog.formats.embeddings import Block, Embeddings, EmbeddingsHeader, Origin
from histoprog.formats.masks import SlideStatus, Tiles, TilesHeader, corner_of
from histoprog.formats.pictures import Caption, Crop, pictured_rows, to_jpeg
from histoprog.slides.reader import Slide, read_tiles, reopen_tiled

# Read blocks of tiles for an encoder: in threads for a CPU, and in processes for a GPU.

_BLOCK_TILES = BATCH_TILES["cuda"]
_BLOCK_BYTES = _BLOCK_TILES * 512 * 512 * 3


@dataclass(frozen=True)
class TiledSlide:
    path: Path
    mpp: float | None
    header: TilesHeader

    def open(self) -> AbstractContextManager[Slide]:
        return reopen_tiled(self.path, self.mpp, self.header)

    @property
    def block_shape(self) -> tuple[int, int, int, int]:
        px = self.header.tiling.tile_px
        return min(_BLOCK_TILES, _BLOCK_BYTES // (3 * px * px)), px, px, 3


@dataclass(frozen=True)
class Request:
    slide: TiledSlide
    normalise: Normaliser
    rows: Integers
    """Of the slide's grid. The next two have an entry for each."""
    coords: Integers
    pictured: Flags


Readable = tuple[list[int], dict[int, bytes]]
"""The rows that were not corrupt, and a JPEG of each of those that is pictured."""


class ThreadReaders:
    """Each calling thread reads for itself, and keeps its last slide open."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[TiledSlide, Slide, ExitStack]] = {}

    def close(self) -> None:
        for _, _, resources in self._open.values():
            resources.close()

    @contextmanager
    def read(self, request: Request) -> Iterator[tuple[Pixels, Readable]]:
        pixels = np.empty(request.slide.block_shape, np.uint8)
        rows, jpegs = self.fill(request, pixels)
        yield pixels[: len(rows)], (rows, jpegs)

    def fill(self, request: Request, pixels: Pixels) -> Readable:
        slide, side, px = self._slide(request.slide), request.slide.header.side, pixels.shape[1]
        rows, jpegs = list[int](), {}
        for number, tile in read_tiles(slide, request.coords, side, px):
            row = int(request.rows[number])
            if request.pictured[number]:
                jpegs[row] = to_jpeg(tile)
            pixels[len(rows)] = request.normalise(tile)
            rows.append(row)
        return rows, jpegs

    def _slide(self, wanted: TiledSlide) -> Slide:
        thread = get_ident()
        if thread in self._open and self._open[thread][0] != wanted:
            self._open.pop(thread)[2].close()
        if thread not in self._open:
            resources = ExitStack()
            self._open[thread] = wanted, resources.enter_context(wanted.open()), resources
        return self._open[thread][1]


class ProcessReaders:
    """Threads cannot feed a GPU: beyond eight, they wait for the interpreter more than they read.

    Pixels come back through anonymous shared memory. torch's DataLoader would use /dev/shm, which
    is 64 MB in a container. Make this before starting other threads, because it forks.
    """

    def __init__(self, processes: int, blocks: int) -> None:
        self._memory = [mmap.mmap(-1, _BLOCK_BYTES) for _ in range(blocks)]
        self._free = SimpleQueue[int]()
        for number in range(blocks):
            self._free.put(number)
        fork = multiprocessing.get_context("fork")
        self._pool = ProcessPoolExecutor(processes, fork, _start_worker, (self._memory,))
        # The pool forks when it gets its first job.
        self._pool.submit(int).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @contextmanager
    def read(self, request: Request) -> Iterator[tuple[Pixels, Readable]]:
        """The pixels are overwritten once the context is left."""
        number = self._free.get()
        try:
            rows, jpegs = self._pool.submit(_fill_in_worker, request, number).result()
            yield _pixels_in(self._memory[number], request)[: len(rows)], (rows, jpegs)
        finally:
            self._free.put(number)


_worker_memory: list[mmap.mmap] = []
_worker_reader = ThreadReaders()


def _start_worker(memory: list[mmap.mmap]) -> None:
    _worker_memory.extend(memory)
    Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """A worker that outlived a killed task would hold its log open, and Nextflow would wait."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _fill_in_worker(request: Request, number: int) -> Readable:
    return _worker_reader.fill(request, _pixels_in(_worker_memory[number], request))


def _pixels_in(memory: mmap.mmap, request: Request) -> Pixels:
    return np.ndarray(request.slide.block_shape, np.uint8, memory)


# Embed a slide, a band of tiles at a time.

# One batch is at work on the GPU, one is queued behind it, and one is on its way.
_GPU_LANES = 3
_BAND_BLOCKS = 16


class Embedder:
    """Shared by the threads that take a slide each. All of its readers help with a large slide.

    On a CPU each batch runs on one thread, several batches at a time. That is faster than
    splitting a batch, and it gives the same numbers at any number of threads.
    """

    def __init__(self, encoder: Encoder, threads: int) -> None:
        self.encoder = encoder
        on_cpu = encoder.device == "cpu"
        # A process should find its next block waiting while its last one is embedded.
        lanes, blocks = (threads, threads) if on_cpu else (_GPU_LANES, threads + 2 * _GPU_LANES)
        self._readers = ThreadReaders() if on_cpu else ProcessReaders(threads, blocks)
        self._blocks = ThreadPoolExecutor(blocks)
        self._lanes = ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(1,))

    def close(self) -> None:
        self._blocks.shutdown(cancel_futures=True)
        self._lanes.shutdown()
        self._readers.close()

    def embed(
        self,
        key: str,
        path: Path,
        tiles: Tiles,
        status: SlideStatus,
        out: Path,
        rows: Sequence[int] | None = None,
    ) -> tuple[SlideStatus, list[Crop]]:
        """Write the embeddings of the grid, or of these rows of it, unless most are corrupt."""
        coords = tiles.coords if rows is None else tiles.coords[rows]
        slide, total = TiledSlide(path, status.mpp, tiles.header), len(coords)
        crops: list[Crop] = []
        blocks = self._embed_bands(key, slide, coords, self._normaliser(slide, tiles), crops)
        count = Embeddings.write(out, self._header(tiles, status.mpp, total), blocks).tiles
        dropped, unreadable = dict(status.dropped_tiles), total - count
        if unreadable:
            dropped["unreadable"] = dropped.get("unreadable", 0) + unreadable
        counts = {"tiles": count, "skipped_tiles": len(tiles.coords) - total}
        status = status.model_copy(update={**counts, "dropped_tiles": dropped})
        if unreadable <= count:
            return status, crops
        out.unlink()
        if status.status == "excluded":
            return status.model_copy(update={"tiles": 0}), []
        reason = f"{unreadable} of its {total} tiles are corrupt"
        return status.model_copy(update={"status": "unreadable", "reason": reason, "tiles": 0}), []

    def _embed_bands(
        self,
        key: str,
        slide: TiledSlide,
        coords: Integers,
        normalise: Normaliser,
        crops: list[Crop],
    ) -> Iterator[Block]:
        """Yield in the grid's order, and add to `crops`, which count among the readable tiles."""
        pictured, written = pictured_rows(key, len(coords)), 0
        requests = (
            [Request(slide, normalise, rows, coords[rows], pictured[rows]) for rows in band]
            for band in _bands(coords, slide.block_shape[0])
        )
        bands = deque(self._blocks.map(self._embed_block, band) for band in requests)
        while bands:
            features, found = zip(*bands.popleft(), strict=True)
            rows = np.array([row for readable, _ in found for row in readable], int)
            order = rows.argsort()
            jpegs = sorted(each for _, pictures in found for each in pictures.items())
            for row, jpeg in jpegs:
                crops.append(Crop(Caption(key=key, row=written + int((rows < row).sum())), jpeg))
            written += len(rows)
            yield np.concatenate(features)[order], coords[rows[order]]

    def _embed_block(self, request: Request) -> tuple[Floats, Readable]:
        encoder = self.encoder
        size, none = BATCH_TILES[encoder.device], np.empty((0, encoder.width), encoder.dtype)
        with self._readers.read(request) as (pixels, found):
            batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
            return np.concatenate([none, *self._lanes.map(encoder, batches)]), found

    def _normaliser(self, slide: TiledSlide, tiles: Tiles) -> Normaliser:
        if self.encoder.settings.stain == "none":
            return np.asarray
        with slide.open() as opened:
            return slide_normaliser(self.encoder.settings.stain, opened, tiles)

    def _header(self, tiles: Tiles, mpp: float | None, embedded: int) -> EmbeddingsHeader:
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
            runtime=encoder.runtime,
            tile_share=embedded / len(tiles.coords),
            slide_mpp=mpp,
            side=tiles.header.side,
            corner=corner_of(tiles.header.core),
        )


def _bands(coords: Integers, size: int) -> Iterator[list[Integers]]:
    """Cut the grid's rows into bands, and each band into blocks that lie side by side.

    A slide's stored tiles straddle ours, so a compact block decodes fewer of them than a line.
    """
    for start in range(0, len(coords), _BAND_BLOCKS * size):
        across = start + coords[start : start + _BAND_BLOCKS * size, 0].argsort(kind="stable")
        yield [np.sort(across[first : first + size]) for first in range(0, len(across), size)]
