"""The table of arms: a choice of tiles, a way to describe them, and a model."""

from dataclasses import dataclass
from typing import Literal

from histoprog.artefacts.cohort import Task
from histoprog.artefacts.relevance import Grid, Network

Choice = Literal["all", "hot", "cold", "random"]


@dataclass(frozen=True)
class Arm:
    summary: str
    tiles: Choice
    described_by: Literal["clusters", "embeddings", "nuclei"]
    cox: Literal["ridge", "lasso"]
    logistic: Literal["ridge", "lasso"] | None = None
    network: Network | None = None
    all_tiles: str | None = None
    """The arm that a choice of tiles has to beat, and that therefore always runs beside it."""

    @property
    def tasks(self) -> tuple[Task, ...]:
        return ("survival", "subtype") if self.logistic else ("survival",)

    @property
    def grid(self) -> Grid:
        return "nuclei" if self.described_by == "nuclei" else "embeddings"

    @property
    def needs_atlas(self) -> bool:
        return self.described_by == "clusters"

    @property
    def cheap_to_refit(self) -> bool:
        return self.network is None and self.cox == "ridge"

    def view(self, atlas: str | None, network: str | None) -> str:
        """Name its profiles by all that made them, given the digests of its atlas and network."""
        learned = [atlas if self.needs_atlas else None, network if self.network else None]
        return "-".join([self.described_by, self.tiles, *filter(None, learned)])


ARMS = {
    "clusters": Arm("the mix of tissue patterns", "all", "clusters", "ridge", "lasso"),
    "mean": Arm("the mean tile embedding", "all", "embeddings", "ridge", "ridge"),
    "nuclei-hot": Arm(
        "the nuclei of the most relevant regions",
        "hot",
        "nuclei",
        "lasso",
        network="adversarial",
        all_tiles="nuclei-all",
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
        all_tiles="nuclei-all",
    ),
    "mean-hot": Arm(
        "the mean embedding of the most relevant regions",
        "hot",
        "embeddings",
        "ridge",
        network="adversarial",
        all_tiles="mean",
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
        all_tiles="clusters",
    ),
}
GROUPS = {"dover": [name for name, arm in ARMS.items() if arm.network or arm.grid == "nuclei"]}


def primary_arm(names: list[str], task: Task) -> str | None:
    """The first arm that attempts the task."""
    return next((name for name in names if task in ARMS[name].tasks), None)
