"""Peak memory of `histoprog atlas` at the paper's size: 250,000 simulated tiles × 128, k = 250."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from sklearn.metrics import homogeneity_score

from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.cohort import Specimen
from histoprog.artefacts.embeddings import Origin
from histoprog.artefacts.jobs import AtlasJob
from histoprog.artefacts.samples import SamplesHeader, write_samples
from histoprog.artefacts.settings import AtlasSettings, SampleSettings
from histoprog.atlas.assignment import assign

WIDTH, PATTERNS, TILES_EACH = 128, 50, 250
MOST_GB = 6


def main(patients: int = 1000, threads: int = 2):
    rng = np.random.default_rng(0)
    centres = 0.6 * rng.normal(size=(PATTERNS, WIDTH))
    planted = rng.integers(PATTERNS, size=(patients, TILES_EACH))
    # Noise of full rank is the hard case for memory: few neighbours are mutual, so edges are many.
    tiles = (centres[planted] + rng.normal(size=(*planted.shape, WIDTH))).astype(np.float32)
    keys = [f"P{number}" for number in range(patients)]
    with tempfile.TemporaryDirectory() as scratch:
        samples, out = Path(scratch, "samples"), Path(scratch, "atlas.h5")
        header = SamplesHeader(
            fingerprints={key: key for key in keys},
            settings=SampleSettings(),
            origins=dict.fromkeys(keys, Origin(width=WIDTH)),
            tiles=dict.fromkeys(keys, TILES_EACH),
        )
        write_samples(samples / "1.h5", header, zip(keys, tiles, strict=True))
        specimens = [Specimen(key=key, slide_id=key, patient_id=key) for key in keys]
        job = AtlasJob(specimens=specimens, fold="final", settings=AtlasSettings())
        command = ["atlas", "-", "--samples", samples, "--out", out, "--threads", str(threads)]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "histoprog", *command],
            input=job.model_dump_json().encode(),
            check=True,
        )
        seconds, atlas = time.perf_counter() - start, Atlas.read(out)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    purity = homogeneity_score(planted.ravel(), assign(atlas, tiles.reshape(-1, WIDTH)))
    print(f"Peak memory {peak:.2f} GB; {seconds:.0f} s, {usage.ru_utime:.0f} s of CPU")
    print(f"Homogeneity of the clusters against {PATTERNS} planted patterns: {purity:.3f}")
    raise typer.Exit(int(peak >= MOST_GB))


if __name__ == "__main__":
    typer.run(main)
