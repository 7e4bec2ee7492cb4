"""The pathologist's two tables, checked against the study."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath

from histoprog.artefacts.atlas import Atlas
from histoprog.artefacts.review import ClusterReview, Decision
from histoprog.cohort.reviews import (
    CLUSTER_ANCHORS,
    QC_ANCHORS,
    read_cluster_review,
    read_decisions,
)
from histoprog.cohort.table import Table, TableError, read_table
from histoprog.planning.batches import key_of
from histoprog.planning.given import Given


@dataclass
class Reviews:
    decisions: dict[str, Decision] = field(default_factory=dict)
    """By specimen key."""
    clusters: ClusterReview = field(default_factory=ClusterReview)
    problems: list[str] = field(default_factory=list)


def read_reviews(given: Given, folder: Path | None, slides: set[str]) -> Reviews:
    """`folder` holds each table under the name of its parameter."""
    found, parameters = Reviews(clusters=given.review), given.parameters

    def table(name: str, anchors: tuple[str, ...]) -> Table | None:
        written = getattr(parameters, name)
        try:
            if written and folder and (folder / name).is_file():
                return read_table(folder / name, PurePath(written).name, anchors)
            found.problems += (
                [f"--{name} is {written}, but there is no such file."] if written else []
            )
        except TableError as error:
            found.problems.append(str(error))
        return None

    if decided := table("qc_review", QC_ANCHORS):
        decisions = read_decisions(decided, slides, found.problems)
        found.decisions = {key_of(slide): decisions[slide] for slide in sorted(decisions)}
    if named := table("cluster_review", CLUSTER_ANCHORS):
        found.clusters = read_cluster_review(named, found.problems)
        if given.card:
            found.problems.append("A --model keeps its own review. Leave out --cluster_review.")
        elif folder and given.has_atlas and not found.problems:
            found.problems += Atlas.read(folder / "atlas.h5").misfits(found.clusters)
    return found
