"""The table of arms: a choice of tiles, a way to describe them, and a model."""

from dataclasses import dataclass
from typing import Literal

from histoprog.artefacts.cohort import Task
from histoprog.artefacts.mil import Architecture
from histoprog.artefacts.relevance import Grid, Network

Choice = Literal["all", "hot", "cold", "random"]


@dataclass(frozen=True)
class Arm:
    summary: str
    tiles: Choice
    described_by: Literal["clusters", "embeddings", "nuclei", "distance"] | None
    cox: Literal["ridge", "lasso"] = "ridge"
    logistic: Literal["ridge", "lasso"] | None = None
    network: Network | None = None
    covariates: bool = False
    attention: Architecture | None = None
    """A network that takes the place of both regressions."""
    rival: str | None = None
    """The simpler arm that this one has to beat, and that therefore always runs beside it."""

    @property
    def tasks(self) -> tuple[Task, ...]:
        return ("survival", "subtype") if self.logistic or self.attention else ("survival",)

    @property
    def grid(self) -> Grid | None:
        if self.described_by is None:
            return None
        return "nuclei" if self.described_by == "nuclei" else "embeddings"

    @property
    def needs_atlas(self) -> bool:
        return self.described_by in ("clusters", "distance")

    @property
    def cheap_to_refit(self) -> bool:
        return not (self.network or self.attention) and self.cox == "ridge"

    def view(self, atlas: str | None, network: str | None) -> str:
        """Name its profiles by all that made them, given the digests of its atlas and network."""
        learned = [atlas if self.needs_atlas else None, network if self.network else None]
        return "-".join(filter(None, [self.described_by, self.tiles, *learned]))


ARMS = {
    "clusters": Arm("the mix of tissue patterns", "all", "clusters", "ridge", "lasso"),
    "mean": Arm("the mean tile embedding", "all", "embeddings", "ridge", "ridge"),
    "clinical": Arm("the clinical covariates", "all", None, "ridge", "lasso", covariates=True),
    "clusters-clinical": Arm(
        "the clinical covariates and the mix of tissue patterns",
        "all",
        "clusters",
        "ridge",
        "lasso",
        covariates=True,
        rival="clinical",
    ),
    "clam": Arm("CLAM's attention over the tiles", "all", "embeddings", attention="clam"),
    "transmil": Arm(
        "TransMIL's attention over the tiles", "all", "embeddings", attention="transmil"
    ),
    "dsmil": Arm("DSMIL's attention over the tiles", "all", "embeddings", attention="dsmil"),
    "nuclei-hot": Arm(
        "the nuclei of the most relevant regions",
        "hot",
        "nuclei",
        "lasso",
        network="adversarial",
        rival="nuclei-all",
    ),
    "nuclei-cold": Arm(
        "the nuclei of the least relevant regions", "cold", "nuclei", "lasso", network="adversarial"
    ),
    "nuclei-random": Arm("the nuclei of random tiles", "random", "nuclei", "lasso"),
    "nuclei-all": Arm("the nuclei of all tiles", "all", "nuclei", "lasso"),
    "nuclei-hot-plain": Arm(
        "the nuclei of the most relevant regions, found without adversarial steps",
        "hot",
        "nuclei",
        "lasso",
        network="plain",
        rival="nuclei-all",
    ),
    "mean-hot": Arm(
        "the mean embedding of the most relevant regions",
        "hot",
        "embeddings",
        "ridge",
        network="adversarial",
        rival="mean",
    ),
    "mean-cold": Arm(
        "the mean embedding of the least relevant regions",
        "cold",
        "embeddings",
        "ridge",
        network="adversarial",
    ),
    "clusters-hot": Arm(
        "the mix of tissue patterns in the relevant regions",
        "hot",
        "clusters",
        "ridge",
        network="adversarial",
        rival="clusters",
    ),
}
GROUPS = {
    "mil": [name for name, arm in ARMS.items() if arm.attention],
    "dover": [name for name, arm in ARMS.items() if arm.network or arm.grid == "nuclei"],
}
FAR_TILES = Arm("the tiles that lie far from the atlas", "all", "distance")
"""Profiled as an arm is, but never fitted."""


def primary_arm(names: list[str], task: Task) -> str | None:
    """The first arm that attempts the task."""
    return next((name for name in names if task in ARMS[name].tasks), None)
