"""The files that make up a slide, the slides under a folder, and their fingerprints."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from openslide import OpenSlide

from histoprog.formats.masks import Disc
from histoprog.formats.suffixes import (
    DICOM_SUFFIXES,
    HAMAMATSU_INDEX_SUFFIXES,
    MIRAX_SUFFIX,
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_SUFFIXES,
)
from histoprog.slides.dicom import level_files, series_of
from histoprog.slides.formats import TO_CONVERT
from histoprog.slides.reader import PICTURE_FORMATS

# The files that hold one slide's pixels.

_INDEX_BYTES = 2**20


def _pixel_files(path: Path) -> list[Path]:
    """For most formats, the file itself. Empty if the slide's other files are missing."""
    if path.suffix.lower() == MIRAX_SUFFIX:
        return sorted(path.with_suffix("").glob("*.[dD][aA][tT]"))
    if path.suffix.lower() in HAMAMATSU_INDEX_SUFFIXES:
        return _files_in_index(path, "ImageFile")
    return level_files(path) or [path]


def _files_in_index(index: Path, key: str = "") -> list[Path]:
    """The files beside a Hamamatsu index that it names, under keys that start with `key`."""
    with index.open(encoding="utf-8", errors="replace") as file:
        names = re.findall(rf"^{key}[^=\n]*=(.+)$", file.read(_INDEX_BYTES), re.MULTILINE)
    wanted = {name.strip() for name in names}
    return sorted(other for other in index.parent.iterdir() if other.name in wanted)


# List the slides under a folder, each once, and account for every other file.

_EXPORTED_BESIDE_A_SLIDE = re.compile(r"(?:(.*)[\W_])?(label|macro|thumb|thumbnail)", re.IGNORECASE)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass
class Listing:
    """Each in order of path. Hidden files, and the parts of a listed slide, are in none."""

    slides: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    """Pictures that are named as a slide's label or thumbnail."""
    repeats: list[Path] = field(default_factory=list)
    """Links to a file that is listed under another name."""
    others: list[Path] = field(default_factory=list)


def list_folder(folder: Path) -> Listing:
    """Links are followed, and a DICOM series is named by its largest file."""
    listing, seen = Listing(), set()
    for paths in _walk(folder):
        slides, others = _sort_out(paths)
        labels = {path for path in slides if _is_a_label(path, slides)}
        for path in sorted([*slides, *others], key=Path.is_symlink):
            own = listing.labels if path in labels else listing.slides
            own = listing.others if path in others else own
            (listing.repeats if (real := os.path.realpath(path)) in seen else own).append(path)
            seen.add(real)
    return Listing(**{name: sorted(paths) for name, paths in vars(listing).items()})


def _walk(folder: Path) -> Iterator[list[Path]]:
    walked = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        real = os.path.realpath(parent)
        if real in walked:
            folders.clear()
            continue
        walked.add(real)
        if "Slidedat.ini" in files:
            # The pixels of an MRXS slide that has lost its .mrxs file.
            folders.clear()
            files[:] = ["Slidedat.ini"]
        paths = [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
        mirax = {path.stem for path in paths if path.suffix.lower() == MIRAX_SUFFIX}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in mirax)
        yield paths


def _sort_out(paths: list[Path]) -> tuple[list[Path], set[Path]]:
    """One folder's slides, and its files that are no part of any."""
    indices = [path for path in paths if path.suffix.lower() in HAMAMATSU_INDEX_SUFFIXES]
    parts = {part for index in indices for part in _files_in_index(index)}
    slides, others = [], set()
    series: dict[str, dict[Path, bool]] = {}
    for path in (path for path in paths if path not in parts):
        if path.suffix.lower() in SLIDE_SUFFIXES and path.suffix.lower() not in DICOM_SUFFIXES:
            slides.append(path)
        elif dicom := series_of(path):
            series.setdefault(dicom[0], {})[path] = dicom[1]
        elif _holds_a_slide(path):
            slides.append(path)
        else:
            others.add(path)
    for files in series.values():
        if levels := [path for path in files if files[path]]:
            slides.append(max(levels, key=lambda path: path.stat().st_size))
        else:
            others.update(files)
    return slides, others


def _holds_a_slide(path: Path) -> bool:
    """A reader is chosen by what a file holds, whatever it is called."""
    if not path.is_file() or path.suffix.lower() in TO_CONVERT:
        return False
    with path.open("rb") as file:
        start = file.read(4)
    if start in _TIFF_STARTS or start[:3] in PICTURE_FORMATS:
        return True
    return OpenSlide.detect_format(os.fsencode(path)) not in (None, "dicom")


def _is_a_label(path: Path, slides: list[Path]) -> bool:
    """With no slide of that name beside it, `P1_macro.tif` may well be a macrometastasis."""
    named = _EXPORTED_BESIDE_A_SLIDE.fullmatch(path.stem)
    if not named or path.suffix.lower() not in PICTURE_SUFFIXES + TIFF_SUFFIXES:
        return False
    return not named[1] or any(named[1] in (slide.stem, slide.name) for slide in slides)


def _raise(error: OSError) -> None:
    raise error


# Know a slide again by its content, whatever it is now called.

_CHUNKS, _CHUNK_BYTES = 64, 2**16


def fingerprint(path: Path) -> str:
    """A SHA-256, in hexadecimal, that reads at most 4 MiB of each of the slide's files."""
    digests = sorted(_sample(file) for file in _pixel_files(path) or [path])
    return hashlib.sha256(b"".join(digests)).hexdigest()


def core_fingerprint(of_scan: str, core: Disc | None) -> str:
    """An array's cores differ by their places."""
    return hashlib.sha256(f"{of_scan} {core.x} {core.y}".encode()).hexdigest() if core else of_scan


def _sample(path: Path) -> bytes:
    """Digest the file's size and evenly spaced chunks, which cover the whole of a small file."""
    size = path.stat().st_size
    digest = hashlib.sha256(size.to_bytes(8))
    last = max(size, _CHUNKS * _CHUNK_BYTES) - _CHUNK_BYTES
    with path.open("rb") as file:
        for chunk in range(_CHUNKS):
            file.seek(chunk * last // (_CHUNKS - 1))
            digest.update(file.read(_CHUNK_BYTES))
    return digest.digest()
