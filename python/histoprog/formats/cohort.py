"""Who is in the study, what happened to them, and what a pathologist said of their slides."""

import hashlib
import re
from collections.abc import Iterable
from typing import Literal, Self
from urllib.parse import quote

from histoprog.formats.files import Record

# Who is in the study, kept apart from what happened to them.

Task = Literal["survival", "subtype"]
DEVELOPMENT = "development"
EXTERNAL = "external"
FINAL = "final"
ClinicalValues = dict[str, dict[str, float | str]]
"""Clinical values by column, and then by patient ID. A missing value is absent."""


class Specimen(Record):
    key: str
    """Safe in any file name, and a function of `slide_id` alone."""
    slide_id: str
    patient_id: str
    cohort: str = DEVELOPMENT
    fold: str = FINAL
    """The fold whose model scores this specimen."""


def key_of(slide_id: str) -> str:
    return hashlib.sha256(slide_id.encode()).hexdigest()[:16]


def file_name_of(slide_id: str) -> str:
    """Return the ID itself, wherever a file can be called that."""
    name = re.sub(r"[/\\\x00-\x1f]", lambda found: quote(found[0], safe=""), slide_id)
    if name == slide_id and len(name.encode()) <= 250:
        return name
    return f"{name.encode()[:200].decode(errors='ignore')}-{key_of(slide_id)}"


class FollowUp(Record):
    time: float
    event: bool


class Outcomes(Record):
    survival: dict[str, FollowUp] = {}
    """By patient ID."""
    subtype: dict[str, str] = {}
    """By slide ID."""
    strata: dict[str, str] = {}
    """By patient ID. Survival is only ever compared within a stratum."""

    @property
    def tasks(self) -> list[Task]:
        known: dict[Task, bool] = {"survival": bool(self.survival), "subtype": bool(self.subtype)}
        return [task for task in known if known[task]]

    def until(self, horizon: float) -> Self:
        """End everyone's follow-up at the horizon."""
        ended = FollowUp(time=horizon, event=False)
        survival = {p: f if f.time <= horizon else ended for p, f in self.survival.items()}
        return self.model_copy(update={"survival": survival})

    def of(self, specimens: Iterable[Specimen], *, stratified: bool = False) -> Self:
        chosen = list(specimens)
        return type(self)(
            strata=self.strata if stratified else {},
            survival={
                s.patient_id: self.survival[s.patient_id]
                for s in chosen
                if s.patient_id in self.survival
            },
            subtype={
                s.slide_id: self.subtype[s.slide_id] for s in chosen if s.slide_id in self.subtype
            },
        )


def unfolded(specimens: list[Specimen]) -> list[Specimen]:
    """Folds follow the outcomes, so leave them out of jobs that a new outcome should not rerun."""
    return [specimen.model_copy(update={"fold": FINAL}) for specimen in specimens]


def trains(specimen: Specimen, fold: str) -> bool:
    """Whether the fold learns from the specimen. The final fold learns from all development."""
    return specimen.cohort == DEVELOPMENT and (fold == FINAL or specimen.fold != fold)


# What a pathologist said of the slides and of the clusters.

Decision = Literal["keep", "exclude"]


class ClusterReview(Record):
    atlas: str | None = None
    """The name of the atlas that was reviewed; None without a review."""
    names: dict[int, str] = {}
    artefacts: list[int] = []

    def title(self, cluster: int) -> str:
        return f"Cluster {cluster}" + (f": {self.names[cluster]}" if cluster in self.names else "")
