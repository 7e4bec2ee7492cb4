"""What became of one slide."""

from typing import Literal

from histoprog.artefacts.files import Document


class SlideStatus(Document):
    status: Literal["ok", "excluded", "unreadable"]
    reason: str = ""
    mpp: float | None = None
    tissue_mm2: float | None = None
    """All tissue, clean or not."""
    lost_shares: dict[str, float] = {}
    """The share of that tissue lost to each artefact, by the lower-case name of its Ground."""
    tiles: int = 0
    dropped_tiles: dict[str, int] = {}
    """Tiles on tissue that were dropped, by the same names."""
    fingerprint: str | None = None
    """Of the slide's content."""

    @property
    def could_be_kept(self) -> bool:
        """By QC, or against it by a reviewer."""
        return self.status != "unreadable" and bool(self.tissue_mm2)

    @property
    def usable(self) -> bool:
        return self.status == "ok" and self.tiles > 0
