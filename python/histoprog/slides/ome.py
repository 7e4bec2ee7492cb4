"""What an OME-TIFF's XML says of one of its images."""

import re
from dataclasses import dataclass

from defusedxml import ElementTree

from histoprog.slides.scale import MICROMETRES

_PLAIN_CHANNEL = re.compile(r"|r|g|b|red|green|blue|(c|ch|channel)?[\W\d_]*", re.I)


@dataclass(frozen=True)
class OmeImage:
    spacing: tuple[float, float] | None = None
    may_be_rgb: bool = True
    """No channel is named for a dye."""


def describe_ome(xml: str | None, width: int, height: int) -> OmeImage:
    for pixels in ElementTree.fromstring(xml or "<OME/>").iterfind("{*}Image/{*}Pixels"):
        if (pixels.get("SizeX"), pixels.get("SizeY")) == (str(width), str(height)):
            across, down = (
                float(pixels.get(f"PhysicalSize{axis}", 0))
                * MICROMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            dyed = any(
                channel.get("Fluor") or not _PLAIN_CHANNEL.fullmatch(channel.get("Name", ""))
                for channel in pixels.iterfind("{*}Channel")
            )
            return OmeImage((across, down or across) if across else None, not dyed)
    return OmeImage()
