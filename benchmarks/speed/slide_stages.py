"""Run `qc`, `tile` and `embed` on a batch of slides, each as the command that Nextflow starts."""

import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import report_of

from histoprog.formats.embeddings import Embeddings, EncoderSettings, embeddings_in
from histoprog.formats.masks import QcSettings, SlideStatus
from histoprog.formats.settings import TileSettings
from histoprog.pipeline.digests import stage_digest
from histoprog.pipeline.stage import Job, Source
from histoprog.pipeline.stages import fetch_weights
from histoprog.pipeline.stages.embed import EmbedJob
from histoprog.pipeline.stages.qc import QcJob
from histoprog.pipeline.stages.tile import TileJob

# `histoprog` itself, ending in the line that `report_of` reads.
_PROGRAM = "import atexit, histoprog.__main__ as it; atexit.register(print, {}); it.main()"


@dataclass(frozen=True)
class Batch:
    folder: Path
    seconds: dict[str, float]
    """For each stage, from the start of its process to the end."""
    gigabytes: float

    @property
    def embeddings(self) -> list[Embeddings]:
        return [each for _, each in embeddings_in(self.folder / "features")]

    @property
    def tiles(self) -> int:
        return sum(each.tiles for each in self.embeddings)

    @property
    def tissue_cm2(self) -> float:
        statuses = map(SlideStatus.read, self.folder.glob("masks/*.json"))
        return sum(status.tissue_mm2 for status in statuses) / 100

    def bytes_in(self, *folders: str) -> int:
        return sum(
            path.stat().st_size for name in folders for path in self.folder.glob(f"{name}/*")
        )


def converted_weights(folder: Path, encoder: str) -> Path:
    """As a study on a CPU gets them, in a folder that has the encoder's name."""
    code, px = stage_digest("fetch-weights"), TileSettings().tile_px
    job = fetch_weights.FetchWeightsJob(encoder=encoder, tile_px=px, int8=True, code=code)
    fetch_weights.run(job, local=folder / "absent", out=folder)
    return (folder / "weights").rename(folder / encoder)


def run_batch(
    folder: Path, slides: list[Path], encoder: str, weights: Path, threads: int, **tiling: float
) -> Batch:
    """A batch of no slides measures the start-up: imports, and loading the encoder."""
    home, sources = Path(tempfile.mkdtemp(dir=folder)), []
    for number, slide in enumerate(slides, 1):
        (home / "slides" / str(number)).mkdir(parents=True)
        (home / "slides" / str(number) / slide.name).symlink_to(slide.absolute())
        sources.append(Source(key=f"slide{number}", path=slide.name, number=number))
    seconds, peaks = {}, []

    def run(stage: str, job: Job, **options: Path | int) -> None:
        (home / "job.json").write_text(job.model_dump_json())
        flags = [f"--{name}={value}" for name, value in options.items()]
        start = time.perf_counter()
        report = report_of([sys.executable, "-c", _PROGRAM, stage, home / "job.json", *flags], 1)
        seconds[stage] = time.perf_counter() - start
        peaks.append(report["gigabytes"])

    shared = {"slides": home / "slides", "threads": threads}
    job = QcJob(sources=sources, settings=QcSettings(), annotations={}, classes=[])
    run("qc", job, out=home, **shared)
    run("tile", TileJob(settings=TileSettings(**tiling)), masks=home / "masks", out=home / "tiled")
    job = EmbedJob(sources=sources, settings=EncoderSettings(encoder=encoder), device="cpu")
    tiled = {"tiles": home / "tiled/tiles", "tiled": home / "tiled/statuses"}
    run("embed", job, weights=weights, out=home, **tiled, **shared)
    return Batch(home, seconds, max(peaks))
