"""Who is in the study, what happened to them, and what a pathologist said of their slides."""

import hashlib
import re
from typing import Any, Literal, Self
from urllib.parse import quote

import numpy as np

from histoprog.formats.arrays import Integers
from histoprog.formats.files import Record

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


class Dropped(Record):
    """What `--where` took out of the samplesheet."""

    slides: int = 0
    patients: int = 0
    """Those left with no slide."""
    without_value: int = 0
    """Of the slides."""


def key_of(slide_id: str) -> str:
    return hashlib.sha256(slide_id.encode()).hexdigest()[:16]


def file_name_of(slide_id: str) -> str:
    """Return the ID itself, wherever a file can be called that."""
    name = re.sub(r"[/\\\x00-\x1f]", lambda found: quote(found[0], safe=""), slide_id)
    if name == slide_id and len(name.encode()) <= 250:
        return name
    return f"{name.encode()[:200].decode(errors='ignore')}-{key_of(slide_id)}"


def unfolded(specimens: list[Specimen]) -> list[Specimen]:
    """Folds follow the outcomes, so leave them out of jobs that a new outcome should not rerun."""
    return [specimen.model_copy(update={"fold": FINAL}) for specimen in specimens]


def trains(specimen: Specimen, fold: str) -> bool:
    """Whether the fold learns from the specimen. The final fold learns from all development."""
    return specimen.cohort == DEVELOPMENT and (fold == FINAL or specimen.fold != fold)


class Observed(Record):
    """The values of one endpoint."""

    kind: str
    by_slide: bool
    columns: list[str] = []
    """Those that it was read from, which none of its models may take as covariates."""
    values: dict[str, Any]
    """By slide ID, or else by patient ID. One that is not known is absent."""

    def of(self, specimens: list[Specimen]) -> Self:
        names = (s.slide_id if self.by_slide else s.patient_id for s in specimens)
        values = {name: self.values[name] for name in names if name in self.values}
        return self.model_copy(update={"values": values})


class Outcomes(Record):
    endpoints: dict[str, Observed] = {}
    """By name, which results call the task."""
    strata: dict[str, str] = {}
    """By patient ID."""

    def __getitem__(self, task: str) -> dict[str, Any]:
        return self.endpoints[task].values if task in self.endpoints else {}

    @property
    def tasks(self) -> list[str]:
        """Those that anyone has a value of."""
        return [task for task in self.endpoints if self[task]]

    def of(self, specimens: list[Specimen], *, stratified: bool = False) -> Self:
        endpoints = {task: observed.of(specimens) for task, observed in self.endpoints.items()}
        return type(self)(endpoints=endpoints, strata=self.strata if stratified else {})


Decision = Literal["keep", "exclude"]


class Remark(Record):
    """What a reviewer recorded of a slide, besides any decision."""

    reason: str = ""
    seen: bool = False


class ClusterReview(Record):
    atlas: str | None = None
    """The name of the atlas that was reviewed; None without a review."""
    names: dict[int, str] = {}
    artefacts: list[int] = []
    merges: dict[int, int] = {}
    """Each cluster that is described as a part of another, with that other. No score changes."""

    def kept(self, cluster: int) -> int:
        return self.merges.get(cluster, cluster)

    def merged(self, clusters: Integers) -> Integers:
        return np.array(list(map(self.kept, clusters.tolist())), int)

    def title(self, cluster: int) -> str:
        return f"Cluster {cluster}" + (f": {self.names[cluster]}" if cluster in self.names else "")
