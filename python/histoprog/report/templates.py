"""The pages' templates, and pictures to go inside them, so that a page needs no other file."""

import base64
import io
import math
import re
from pathlib import Path
from urllib.parse import quote

import jinja2
from PIL import Image

from histoprog.formats.cohort import file_name_of
from histoprog.report import wording
from histoprog.report.palette import cluster_colour


def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "picture": picture,
        "colour": cluster_colour,
        "big": "{:,}".format,
        "plain": "{:g}".format,
        "log": math.log,
        "p": wording.short_p,
        "file": in_a_link,
    }
    templates.globals["wording"] = wording
    return templates


def in_a_link(slide_id: str) -> str:
    return quote(file_name_of(slide_id), safe="")


def picture(source: Path | bytes, longest_px: int) -> str:
    content = source if isinstance(source, bytes) else source.read_bytes()
    with Image.open(io.BytesIO(content)) as image:
        if image.format == "JPEG" and max(image.size) <= longest_px:
            return data_url("jpeg", content)
        image.thumbnail((longest_px, longest_px), reducing_gap=1)
        image.save(smaller := io.BytesIO(), "JPEG", quality=80)
    return data_url("jpeg", smaller.getvalue())


def drawing(svg: bytes) -> str:
    """Matplotlib embeds tiles as PNG, which is ten times the size of the JPEG that they were."""

    def lighter(found: re.Match[bytes]) -> bytes:
        with Image.open(io.BytesIO(base64.b64decode(found[1]))) as image:
            image.convert("RGB").save(tiles := io.BytesIO(), "JPEG", quality=90)
        return data_url("jpeg", tiles.getvalue()).encode()

    marked = rb'data:image/png;base64,([^"]+)(?="[^>]* id="tiles)'
    return data_url("svg+xml", re.sub(marked, lighter, svg))


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
