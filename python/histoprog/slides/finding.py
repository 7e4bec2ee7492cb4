"""List the slides under a folder, each once."""

import os
import re
from pathlib import Path

from histoprog.slides.dicom import describe
from histoprog.slides.formats import (
    DICOM_SUFFIXES,
    HAMAMATSU_INDEX_SUFFIXES,
    MIRAX_SUFFIX,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_SUFFIXES,
)
from histoprog.slides.parts import files_in_index

_EXPORTED_BESIDE_A_SLIDE = re.compile(r"(.*[\W_])?(label|macro|thumb|thumbnail)", re.IGNORECASE)


def find_slides(folder: Path) -> list[Path]:
    """In order of path. Links are followed, and a DICOM series is named by its largest file."""
    slides: dict[str, Path] = {}
    walked = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        real = os.path.realpath(parent)
        if real in walked or "Slidedat.ini" in files:
            folders.clear()
            continue
        walked.add(real)
        paths = [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
        mirax = {path.stem for path in paths if path.suffix.lower() == MIRAX_SUFFIX}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in mirax)
        for path in _by_name(paths) + _one_for_each_series(paths):
            slides.setdefault(os.path.realpath(path), path)
    return sorted(slides.values())


def _by_name(paths: list[Path]) -> list[Path]:
    indices = [path for path in paths if path.suffix.lower() in HAMAMATSU_INDEX_SUFFIXES]
    parts = {part for index in indices for part in files_in_index(index)}
    return [path for path in paths if _has_a_slides_name(path) and path not in parts]


def _has_a_slides_name(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES + TIFF_SUFFIXES:
        return not _EXPORTED_BESIDE_A_SLIDE.fullmatch(path.stem)
    return suffix in SLIDE_SUFFIXES and suffix not in DICOM_SUFFIXES


def _one_for_each_series(paths: list[Path]) -> list[Path]:
    """DICOM files often have no suffix, so they are known by their content."""
    levels: dict[str, list[Path]] = {}
    for path in paths:
        if not _has_a_slides_name(path) and (found := describe(path)) and found[1]:
            levels.setdefault(found[0], []).append(path)
    return [max(files, key=lambda path: path.stat().st_size) for files in levels.values()]


def _raise(error: OSError) -> None:
    raise error
