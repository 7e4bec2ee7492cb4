"""The files that hold a slide's pixels."""

import re
from pathlib import Path

from histoprog.slides.dicom import series_levels
from histoprog.slides.formats import HAMAMATSU_INDEX_SUFFIXES, MIRAX_SUFFIX

_INDEX_BYTES = 2**20


def pixel_files(path: Path) -> list[Path]:
    """For most formats, the file itself. Empty if the slide's other files are missing."""
    if path.suffix.lower() == MIRAX_SUFFIX:
        return sorted(path.with_suffix("").glob("*.[dD][aA][tT]"))
    if path.suffix.lower() in HAMAMATSU_INDEX_SUFFIXES:
        return files_in_index(path, "ImageFile")
    return series_levels(path) or [path]


def files_in_index(index: Path, key: str = "") -> list[Path]:
    """The files beside a Hamamatsu index that it names, under keys that start with `key`."""
    with index.open(encoding="utf-8", errors="replace") as file:
        names = re.findall(rf"^{key}[^=\n]*=(.+)$", file.read(_INDEX_BYTES), re.MULTILINE)
    wanted = {name.strip() for name in names}
    return sorted(other for other in index.parent.iterdir() if other.name in wanted)
