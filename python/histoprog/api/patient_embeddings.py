"""Each patient's mean embedding in a finished study, read again from its features."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from histoprog.api.results import Results
from histoprog.cohort.rows import SheetRow
from histoprog.encoders.imported import BadFeaturesError, import_features
from histoprog.encoders.vectors import read_vector
from histoprog.formats.arrays import Floats
from histoprog.formats.cohort import file_name_of
from histoprog.formats.embeddings import Embeddings
from histoprog.pipeline.study import Study
from histoprog.progress import progress


def mean_embeddings(
    results: Results, study: Study, beside: Path, patients: Collection[str]
) -> dict[str, Floats]:
    """Slides count alike. `beside` is the samplesheet's folder. Whoever has no file is absent."""
    used = set(results.slides.slide_id[results.slides.status == "ok"])
    tiled = any(row.has_tiles for row in study.rows.values())
    rows = [r for r in study.rows.values() if r.slide_id in used and r.patient_id in patients]
    rows = [row for row in rows if row.has_tiles == tiled]
    slides = defaultdict(list)
    with TemporaryDirectory() as scratch:
        for row in progress(rows, f"Reading the embeddings of {results.folder.name}"):
            if (mean := _mean(results, row, beside, Path(scratch, "copy.h5"))) is not None:
                slides[str(row.patient_id)].append(mean)
    return {patient: np.mean(own, axis=0) for patient, own in slides.items()}


def _mean(results: Results, row: SheetRow, beside: Path, copy: Path) -> Floats | None:
    path = results.folder / "features" / f"{file_name_of(row.slide_id)}.h5"
    if row.vector and not row.has_tiles:
        with suppress(BadFeaturesError, FileNotFoundError):
            return read_vector(beside / row.vector)[0]
    if not path.is_file():
        source, path = beside / str(row.features), copy
        if not (source.is_file() and import_features(source, None, copy, row.slide_id).usable):
            return None
    tiles = Embeddings.read(path)
    total = sum(block.sum(axis=0, dtype=np.float64) for block in tiles.blocks())
    return np.asarray(total / tiles.tiles) if tiles.tiles else None
