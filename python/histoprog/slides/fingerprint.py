"""Know a slide again by its content, whatever it is now called."""

import hashlib
from pathlib import Path

from histoprog.artefacts.mask import Disc
from histoprog.slides.parts import pixel_files

_CHUNKS, _CHUNK_BYTES = 64, 2**16


def fingerprint(path: Path) -> str:
    """A SHA-256, in hexadecimal, that reads at most 4 MiB of each of the slide's files."""
    digests = sorted(_sample(file) for file in pixel_files(path) or [path])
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
