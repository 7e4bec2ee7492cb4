"""The whole cohort's slides and clusters, counted."""

from histoprog.artefacts.files import Document, Record
from histoprog.artefacts.status import SlideStatus


class NucleiCounts(Document):
    tiles: dict[str, int]
    """Those with enough nuclei, by specimen key."""


class Tally(Document):
    statuses: dict[str, SlideStatus]
    nuclei_tiles: dict[str, int]
    unusable: list[str]
    """Specimens with no tile on any grid that the study uses."""
    unembedded: list[str]
    problems: list[str]
    """Reasons why the study cannot go on."""


class ClusterSize(Record):
    cluster: int
    tiles: int
    patients: int
    largest_patient_share: float


class Census(Document):
    """The final atlas's clusters among the development patients."""

    clusters: list[ClusterSize]
