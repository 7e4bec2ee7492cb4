"""What a multichannel TIFF calls its channels."""

from collections.abc import Sequence

from defusedxml import ElementTree
from tifffile import TiffFile, TiffPage


def channel_names(tiff: TiffFile, pages: Sequence[TiffPage], numbers: Sequence[int]) -> list[str]:
    """`numbers` are the pages' places in their series. A channel with no name gets its number."""
    count = len(pages) * pages[0].samplesperpixel
    names: list[str] = []
    if tiff.ome_metadata:
        names = _from_ome(tiff.ome_metadata, pages[0])
    elif tiff.is_qpi:
        names = [_from_akoya(page.description) for page in pages]
    elif labels := (tiff.imagej_metadata or {}).get("Labels"):
        labels = [labels] if isinstance(labels, str) else labels
        # A label's later lines are notes.
        names = [labels[number].partition("\n")[0] for number in numbers if number < len(labels)]
    if len(names) != count:
        names = [""] * count
    return [name.strip() or str(number) for number, name in enumerate(names, 1)]


def _from_ome(xml: str, page: TiffPage) -> list[str]:
    size = str(page.imagewidth), str(page.imagelength)
    for pixels in ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels"):
        if (pixels.get("SizeX"), pixels.get("SizeY")) == size:
            channels = pixels.iterfind("{*}Channel")
            return [channel.get("Name") or channel.get("Fluor", "") for channel in channels]
    return []


def _from_akoya(description: str) -> str:
    """QPTIFF and inForm. The name is a dye's, unless the page also gives the marker."""
    if not description.lstrip().startswith("<"):
        return ""
    page = ElementTree.fromstring(description)
    name, marker = (page.findtext(tag, "").strip() for tag in ("Name", "Biomarker"))
    return name if marker in ("", "None", "--") else marker
