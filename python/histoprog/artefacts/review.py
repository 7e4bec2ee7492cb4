"""What a pathologist said of the slides and of the clusters."""

from typing import Literal

from histoprog.artefacts.files import Record

Decision = Literal["keep", "exclude"]


class ClusterReview(Record):
    atlas: str | None = None
    """The name of the atlas that was reviewed; None without a review."""
    names: dict[int, str] = {}
    artefacts: list[int] = []

    def title(self, cluster: int) -> str:
        return f"Cluster {cluster}" + (f": {self.names[cluster]}" if cluster in self.names else "")
