"""All that the stages found. A study that stopped early lacks the later parts."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from histoprog.artefacts.atlas import Atlas, AtlasHeader, Umap
from histoprog.artefacts.cohort import DEVELOPMENT, Specimen, Task
from histoprog.artefacts.crops import Crop, read_crops
from histoprog.artefacts.evaluation import Effect, Effects, Evaluation, Metric
from histoprog.artefacts.files import Document
from histoprog.artefacts.jobs import ReportJob
from histoprog.artefacts.tally import Census, ClusterSize, Tally
from histoprog.atlas.gallery import most_typical
from histoprog.models.arms import primary_arm
from histoprog.report.region_findings import RegionFindings

Part = TypeVar("Part", bound=Document)


@dataclass(frozen=True)
class Findings:
    job: ReportJob
    tally: Tally
    overlays: dict[str, Path]
    atlas: AtlasHeader | None
    clusters: list[ClusterSize]
    umap: Umap | None
    gallery: dict[int, list[Crop]]
    maps: dict[str, Path]
    evaluation: Evaluation
    effects: list[Effect]
    regions: RegionFindings

    @classmethod
    def read(cls, job: ReportJob, parts: Path) -> Self:
        """Each part lies, under the name that its stage gave it, in a subfolder of `parts`."""

        def part(name: str, kind: type[Part]) -> Part | None:
            return next(map(kind.read, parts.glob(f"*/{name}")), None)

        census, effects = part("census.json", Census), part("effects.json", Effects)
        crops = (crop for path in parts.glob("*/gallery.h5") for crop in read_crops(path))
        return cls(
            job=job,
            tally=Tally.read(next(parts.glob("*/tally.json"))),
            overlays={path.stem: path for path in parts.glob("*/overlays/*.jpg")},
            atlas=next((Atlas.read(path).header for path in parts.glob("*/atlas.h5")), None),
            clusters=census.clusters if census else [],
            umap=part("umap.json", Umap),
            gallery=most_typical(crops, {s.key: s.patient_id for s in job.specimens}),
            maps={path.stem: path for path in parts.glob("*/cluster_maps/*.jpg")},
            evaluation=part("evaluation.json", Evaluation) or Evaluation(),
            effects=effects.rows if effects else [],
            regions=RegionFindings.read(job.specimens, parts),
        )

    def primary(self, task: Task) -> str:
        return primary_arm(self.job.arms, task) or ""

    @cached_property
    def cohorts(self) -> list[str]:
        names = {specimen.cohort for specimen in self.job.specimens}
        return sorted(names, key=lambda name: (name != DEVELOPMENT, name))

    @cached_property
    def usable(self) -> list[Specimen]:
        unusable = set(self.tally.unusable)
        return [specimen for specimen in self.job.specimens if specimen.key not in unusable]

    def metric(
        self, cohort: str, task: Task, arm: str, name: str, split: str = "held_out"
    ) -> Metric | None:
        wanted = (cohort, split, task, arm, name)
        rows = self.evaluation.metrics
        return next(
            (m for m in rows if (m.cohort, m.split, m.task, m.arm, m.metric) == wanted), None
        )

    def group_sizes(self, cohort: str, arm: str) -> dict[str, int]:
        curves = (c for c in self.evaluation.kaplan_meier if (c.cohort, c.arm) == (cohort, arm))
        return {curve.risk_group: curve.at_risk[0] for curve in curves}
