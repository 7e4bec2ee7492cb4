"""The whole cohort's slides and clusters, counted."""

from histoprog.artefacts.files import Document, Record
from histoprog.artefacts.status import SlideStatus


class Tally(Document):
    statuses: dict[str, SlideStatus]
    unusable: list[str]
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
