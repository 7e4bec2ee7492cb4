"""What became of all of a cohort's slides."""

from histoprog.formats.embeddings import Origin
from histoprog.formats.files import Document
from histoprog.formats.masks import SlideStatus


class VectorChecks(Document):
    """Of a batch's slide-level vectors, by key. Only those that could be read have an origin."""

    statuses: dict[str, SlideStatus]
    origins: dict[str, Origin]


class QcSummary(Document):
    statuses: dict[str, SlideStatus]
    nuclei_tiles: dict[str, int]
    unusable: list[str]
    """Specimens with no tile on any grid that the study uses."""
    unembedded: list[str]
    origin: Origin | None
    fingerprints: dict[str, list[str]]
    """Of each usable specimen's slide and embeddings."""
    problems: list[str]
    """Reasons why the study cannot go on."""
    doubts: list[tuple[str, str]] = []
    """What the verdict must say of the tiles and embeddings: each a headline and its evidence."""

    def tiles_of(self, keys: list[str]) -> int:
        """On the grid of the embeddings, or on that of the nuclei if nothing was embedded."""
        if self.origin or not self.nuclei_tiles:
            return sum(self.statuses[key].tiles for key in keys)
        return sum(self.nuclei_tiles.get(key, 0) for key in keys)
