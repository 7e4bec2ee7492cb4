"""Names for specimens, and batches that stay put when the cohort grows."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

_LONGEST_NAME = 200


def key_of(slide_id: str) -> str:
    return hashlib.sha256(slide_id.encode()).hexdigest()[:16]


def file_name_of(slide_id: str) -> str:
    """Return the ID itself, wherever a file can be called that."""
    name = re.sub(r"[/\\\x00-\x1f]", lambda found: quote(found[0], safe=""), slide_id)
    if name == slide_id and len(name.encode()) <= 250:
        return name
    return f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}-{key_of(slide_id)}"


def staging(paths: list[str], files: Mapping[str, str | None]) -> dict[str, int]:
    """Add each file to `paths`, once, and return the numbers that they are staged under."""
    paths += dict.fromkeys(path for path in files.values() if path and path not in paths)
    return {name: paths.index(path) + 1 for name, path in files.items() if path}


def split(keys: list[str], most: int, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Halve on successive bits of the keys, so that a new slide changes only its own batch."""
    if len(keys) > most:
        for bit in "01":
            half = [key for key in keys if f"{int(key, 16):064b}"[len(prefix)] == bit]
            yield from split(half, most, prefix + bit)
    elif keys:
        yield prefix, sorted(keys)
