"""Pictures inside a page, so that it needs no other file."""

import base64
import io
from pathlib import Path

from PIL import Image


def picture(source: Path | bytes, longest_px: int) -> str:
    smaller = io.BytesIO()
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        image.thumbnail((longest_px, longest_px))
        image.save(smaller, "JPEG", quality=80)
    return data_url("jpeg", smaller.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
