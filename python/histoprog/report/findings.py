"""All that the stages found. A study that stopped early lacks the later parts."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from histoprog.atlas.gallery import typical
from histoprog.cohort.endpoint import Known
from histoprog.evaluation.scored import Scorable
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas, AtlasHeader, ClusterSize, ClusterSummary, Umap
from histoprog.formats.cells import CellComparison, PairedTest, SectionStatus, SectionStatuses
from histoprog.formats.cohort import DEVELOPMENT, Specimen, trains
from histoprog.formats.evaluation import (
    SIGNIFICANT,
    Comparison,
    Effect,
    Effects,
    Evaluation,
    Metric,
)
from histoprog.formats.files import Document
from histoprog.formats.masks import TileCounts
from histoprog.formats.model import EndpointModel
from histoprog.formats.pictures import Crop, read_crops
from histoprog.formats.predictions import Result
from histoprog.formats.pretraining import LossCurve
from histoprog.formats.qc_summary import QcSummary
from histoprog.formats.regions import HotAndCold, MappedSlide, MappedSlides, RegionFit
from histoprog.formats.study import Reported
from histoprog.formats.tma import Array
from histoprog.report.wording import Verdict, count, listed, short_p

if TYPE_CHECKING:
    from histoprog.report.figure import PlacedFigure

_SLIDES_SHOWN = 6
_FITS_SHOWN = 4
Part = TypeVar("Part", bound=Document)


@dataclass(frozen=True)
class ShownMap:
    specimen: Specimen
    picture: Path
    counts: MappedSlide
    extremes: list[Crop]
    """The hottest tile, and the coldest."""


@dataclass(frozen=True)
class RegionFindings:
    fits: list[RegionFit]
    held_out: dict[str, list[MappedSlide]]
    """By cohort, the slides whose network never saw their patient."""
    shown: list[ShownMap]
    hot_and_cold: HotAndCold

    @classmethod
    def read(cls, specimens: list[Specimen], parts: Path) -> Self:
        fits = map(RegionFit.read, parts.glob("*/regions/regions.json"))
        batches = (MappedSlides.read(path).rows for path in parts.glob("*/mapped.json"))
        counts = {row.key: row for rows in batches for row in rows}
        unseen = [s for s in specimens if s.key in counts and not trains(s, s.fold)]
        held_out: dict[str, list[MappedSlide]] = {}
        for specimen in unseen:
            held_out.setdefault(specimen.cohort, []).append(counts[specimen.key])
        # The largest show most, and size says nothing of how well a map came out.
        largest = sorted(unseen, key=lambda s: -counts[s.key].tiles)[:_SLIDES_SHOWN]
        crops: dict[str, list[Crop]] = {specimen.key: [] for specimen in largest}
        for crop in (crop for path in parts.glob("*/extremes.h5") for crop in read_crops(path)):
            crops.get(crop.caption.key, []).append(crop)
        shown = [
            ShownMap(s, next(parts.glob(f"*/maps/{s.key}.png")), counts[s.key], crops[s.key])
            for s in largest
        ]
        hot_and_cold = next(map(HotAndCold.read, parts.glob("*/hot_and_cold.json")), HotAndCold())
        return cls(sorted(fits, key=lambda fit: fit.fold), held_out, shown, hot_and_cold)


@dataclass(frozen=True)
class ShownArray:
    name: str
    array: Array
    overlay: Path

    @property
    def lost(self) -> int:
        return len(self.array.patients.keys() - {c.name for c in self.array.cores if c.present})


def read_arrays(job: Reported, parts: Path) -> list[ShownArray]:
    found = ((Array.read(path), path) for path in parts.glob("*/array/array.json"))
    shown = (ShownArray(job.arrays[it.key], it, at.with_name("overlay.jpg")) for it, at in found)
    return sorted(shown, key=lambda each: each.name)


@dataclass(frozen=True)
class SectionFindings:
    rows: list[tuple[Specimen, SectionStatus]]
    pictures: dict[str, Path]
    comparison: CellComparison | None

    @classmethod
    def read(cls, specimens: list[Specimen], parts: Path) -> Self:
        batches = map(SectionStatuses.read, parts.glob("*/sections.json"))
        sections = {row.key: row for batch in batches for row in batch.rows}
        return cls(
            [(each, sections[each.key]) for each in specimens if each.key in sections],
            {path.stem: path for path in parts.glob("*/registration/*.jpg")},
            next(map(CellComparison.read, parts.glob("*/cells.json")), None),
        )

    @property
    def failed(self) -> list[tuple[Specimen, SectionStatus]]:
        return [row for row in self.rows if row[1].status != "registered"]

    @property
    def errors_um(self) -> list[float]:
        return sorted(it.error_um or 0 for _, it in self.rows if it.status == "registered")

    @property
    def worst(self) -> list[tuple[Specimen, SectionStatus]]:
        """Of the fits that are used."""
        used = (r for r in self.rows if r[1].status == "registered" and r[1].key in self.pictures)
        return sorted(used, key=lambda row: -(row[1].error_um or 0))[:_FITS_SHOWN]

    def tests(self, cohort: str, *, by_subtype: bool = False) -> list[PairedTest]:
        tests = self.comparison.tests if self.comparison else []
        return [it for it in tests if it.cohort == cohort and bool(it.subtype) == by_subtype]

    def could_tell(self, cohort: str) -> bool:
        """Whether one measure that differs in every patient would be found."""
        tests = self.tests(cohort)
        return len(tests) / 2.0 ** (max(it.patients for it in tests) - 1) <= SIGNIFICANT

    def differences(self, cohort: str) -> list[PairedTest]:
        return sorted(
            (it for it in self.tests(cohort) if it.fdr_q <= SIGNIFICANT), key=lambda it: it.p
        )


@dataclass(frozen=True)
class Findings:
    job: Reported
    predicted: "list[Drawable[Any]]"
    parts: Path
    qc_summary: QcSummary
    overlays: dict[str, Path]
    atlas: AtlasHeader | None
    atlas_name: str | None
    artefact_tiles: dict[str, int]
    pretraining: LossCurve | None
    cluster_summary: ClusterSummary
    umap: Umap | None
    centroids: Floats
    crops: list[Crop]
    """The tiles that a gallery can show, in the clusters that the atlas gave them."""
    maps: dict[str, Path]
    heatmaps: dict[str, Path]
    evaluation: Evaluation
    effects: list[Effect]
    regions: RegionFindings
    arrays: list[ShownArray]
    sections: SectionFindings

    @classmethod
    def read(cls, job: Reported, endpoints: "list[Drawable[Any]]", parts: Path) -> Self:
        """Each part lies, under the name that its stage gave it, in a subfolder of `parts`."""

        def part(name: str, kind: type[Part]) -> Part | None:
            return next(map(kind.read, parts.glob(f"*/{name}")), None)

        def pictures(folder: str) -> dict[str, Path]:
            return {path.stem: path for path in parts.glob(f"*/{folder}/*.jpg")}

        crops = [crop for path in parts.glob("*/gallery.h5") for crop in read_crops(path)]
        dropped = map(TileCounts.read, parts.glob("*/artefacts.json"))
        atlas = next(map(Atlas.read, parts.glob("*/atlas.h5")), None)
        qc_summary = QcSummary.read(next(parts.glob("*/qc_summary.json")))
        kept = [each for each in job.specimens if qc_summary.statuses[each.key].status == "ok"]
        return cls(
            job=job,
            predicted=endpoints,
            parts=parts,
            qc_summary=qc_summary,
            overlays=pictures("overlays"),
            atlas=atlas.header if atlas else None,
            atlas_name=atlas.name if atlas else None,
            artefact_tiles={key: tiles for each in dropped for key, tiles in each.tiles.items()},
            pretraining=part("loss.json", LossCurve),
            cluster_summary=part("clusters.json", ClusterSummary) or ClusterSummary(clusters=[]),
            umap=part("umap.json", Umap),
            centroids=atlas.centroids if atlas else np.empty((0, 0)),
            crops=crops,
            maps=pictures("cluster_maps"),
            heatmaps=pictures("heatmaps"),
            evaluation=part("evaluation.json", Evaluation) or Evaluation(),
            effects=(part("effects.json", Effects) or Effects(rows=[])).rows,
            regions=RegionFindings.read(job.specimens, parts),
            arrays=read_arrays(job, parts),
            sections=SectionFindings.read(kept, parts),
        )

    @cached_property
    def endpoints(self) -> "list[Drawable[Any]]":
        """Those that anyone has a value of."""
        return [endpoint for endpoint in self.predicted if endpoint.values]

    @property
    def clusters(self) -> list[ClusterSize]:
        return self.cluster_summary.clusters

    @property
    def patterns(self) -> list[ClusterSize]:
        """The clusters that a reviewer's merges leave."""
        return [size for size in self.clusters if size.merged_into is None]

    @cached_property
    def patients(self) -> dict[str, str]:
        """By specimen key."""
        return {specimen.key: specimen.patient_id for specimen in self.job.specimens}

    @cached_property
    def merged_crops(self) -> list[Crop]:
        kept = ({"cluster": self.job.review.kept(c.caption.cluster or 0)} for c in self.crops)
        both = zip(self.crops, kept, strict=True)
        return [replace(crop, caption=crop.caption.model_copy(update=own)) for crop, own in both]

    @cached_property
    def gallery(self) -> dict[int, list[Crop]]:
        return typical(self.merged_crops, self.patients)

    @cached_property
    def shaped_the_atlas(self) -> int:
        """How many of the slides went into an atlas that was given."""
        known = set(self.atlas.fingerprints if self.atlas and self.job.given == "atlas" else ())
        return sum(bool(known.intersection(own)) for own in self.qc_summary.fingerprints.values())

    @cached_property
    def _metrics(self) -> dict[tuple[str, ...], Metric]:
        return {(m.cohort, m.split, m.task, m.arm, m.metric): m for m in self.evaluation.metrics}

    def gain(self, cohort: str, task: str, arm: str) -> Comparison | None:
        """The arm less its rival, whichever way round they were compared."""
        if arm not in self.job.arm_rows:
            return None
        pair = {arm, self.job.arm_rows[arm].rival}
        for row in self.evaluation.comparisons:
            if (row.cohort, row.task, {row.arm, row.reference}) == (cohort, task, pair):
                return row if row.arm == arm else row.reversed()
        return None

    @cached_property
    def evaluated(self) -> "dict[str, Drawable[Any]]":
        """The endpoints that have any metric, by name."""
        tasks = {metric.task for metric in self.evaluation.metrics}
        return {endpoint.name: endpoint for endpoint in self.endpoints if endpoint.name in tasks}

    @cached_property
    def cohorts(self) -> list[str]:
        names = {specimen.cohort for specimen in self.job.specimens}
        return sorted(names, key=lambda name: (name != DEVELOPMENT, name))

    @cached_property
    def usable(self) -> list[Specimen]:
        unusable = {*self.qc_summary.unusable, *self.only_artefacts}
        return [specimen for specimen in self.job.specimens if specimen.key not in unusable]

    @cached_property
    def only_artefacts(self) -> set[str]:
        statuses = self.qc_summary.statuses
        return {key for key, tiles in self.artefact_tiles.items() if tiles == statuses[key].tiles}

    def metric(
        self, cohort: str, task: str, arm: str, name: str, split: str = "held_out"
    ) -> Metric | None:
        return self._metrics.get((cohort, split, task, arm, name))

    def metrics_of(self, task: str, name: str) -> list[Metric]:
        """Of every cohort and arm, and for whatever follows the name after an equals sign."""
        own = (metric for metric in self.evaluation.metrics if metric.task == task)
        return [metric for metric in own if metric.metric.partition("=")[0] == name]

    def adjusted_arm(self, endpoint: "Drawable[Any]") -> str:
        """The one that says whether the image adds: the primary's own, or else the first."""
        arms, rows = self.job.arms, self.job.arm_rows
        names = (n for n in [f"{endpoint.primary(arms, rows)}-clinical", *arms] if n in rows)
        both = (name for name in names if rows[name].covariates and rows[name].grid)
        return next((name for name in both if endpoint.suits(rows[name])), "")

    def clinic_arms(self, endpoint: "Drawable[Any]") -> list[str]:
        """The image, the covariates and both, as far as they ran."""
        primary = endpoint.primary(self.job.arms, self.job.arm_rows)
        names = dict.fromkeys([primary, "clinical", self.adjusted_arm(endpoint)])
        return [name for name in names if name in self.job.arms]

    def corrected_p(self, headline: Metric) -> Metric | None:
        """For the number of endpoints, where the cohort was tested on several."""
        name = f"{headline.metric}_p_holm"
        return self.metric(headline.cohort, headline.task, headline.arm, name)

    def p(self, test: Metric | None) -> str:
        """Only a bound where no shuffle did as well as the truth, with or without correction."""
        if test is None or test.note:
            return "–"
        name = test.metric.removesuffix("_holm")
        raw = self.metric(test.cohort, test.task, test.arm, name, test.split) or test
        shuffled = name == f"{self.evaluated[test.task].metric}_p"
        shuffled |= (name, test.cohort) == ("logrank_p", DEVELOPMENT)
        floor = max(0.001, shuffled / (self.job.settings.permutations + 1))
        return short_p(test, floor * test.value / raw.value if raw.value else floor)

    def has_signal(self, headline: Metric) -> bool:
        subject = headline.cohort, headline.task, headline.arm
        test = self.corrected_p(headline) or self.metric(*subject, f"{headline.metric}_p")
        return bool(test and test.value <= SIGNIFICANT)

    def tested_by_fold(self, task: str) -> list[str]:
        """The cross-validated arms that were not refitted to shuffled outcomes."""
        refitted = {each.arm for each in self.evaluation.refits if each.task == task and each.p}
        name = f"{self.evaluated[task].metric}_p"
        arms = (arm for arm in self.job.arms if self.metric(DEVELOPMENT, task, arm, name))
        return [arm for arm in arms if arm not in refitted]

    @property
    def within_sites(self) -> list[Metric]:
        return [each for each in self.evaluation.metrics if each.metric.endswith("_within_site")]

    def confounders(self, endpoint: "Drawable[Any] | None" = None) -> str:
        """What a cluster's effect allows for, as the end of a sentence."""
        sites = {self.job.sites.get(s.patient_id) for s in self.usable if s.cohort == DEVELOPMENT}
        within = ["sites"] * (len(sites) > 1) + ["strata"] * bool(self.job.outcomes.strata)
        own = endpoint.columns if endpoint else []
        parts = {"within": within, "adjusted for": [c for c in self.job.covariates if c not in own]}
        return " and ".join(f"{how} {listed(names)}" for how, names in parts.items() if names)


class Drawable(Scorable[Known]):
    """What the report, and that of one patient, need of an endpoint."""

    measure: ClassVar[str] = "C-index"
    """The name of `metric` in a sentence."""
    of_a_pair: ClassVar[str] = " with unlike values, the model picks the higher"
    """What `metric` counts, after "Shown two patients" and before "71% of the time"."""
    caption: ClassVar[str] = "The model never saw these patients."
    """Of its first figure."""
    output: ClassVar[str] = "a predicted value"
    regression: ClassVar[str]
    """The name of the model that `fit` makes, as in "Cox regression"."""
    network_loss: ClassVar[str] = ""
    """The name of `loss`, if the methods should give it."""
    template: ClassVar[str] = ""
    """The start of its section, if a table of the concordance and its figures will not do."""
    subgroup_headings: ClassVar[dict[str, str]] = {}
    """Of those of `subgroup_metrics` that the page shows."""

    @abstractmethod
    def figures(self, findings: Findings) -> "Iterable[PlacedFigure]":
        """Without a template, the page shows those whose slot is the endpoint's name."""

    def effect_name(self, label: str | None) -> str:
        return "Ratio"

    def direction(self, label: str | None, *, up: bool) -> str:
        """What a ratio above or below 1 means, in a word or two."""
        return "Higher" if up else "Lower"

    def scale(self, label: str | None) -> str:
        """What the terms of a linear score add up to."""
        return "score"

    def call(self, result: Result) -> str:
        """One patient's result, in a word or two."""
        chances = result.probabilities
        return max(chances, key=chances.__getitem__, default=f"{result.score or 0:.3g}")

    def size(self, slides: list[Specimen]) -> str:
        """How many of these have a value."""
        known, _ = self.known(self.units(slides))
        return count(len({unit.patient_id for unit in known}), "patient")

    def counts(self, slides: list[Specimen]) -> Iterable[tuple[str, int]]:
        """Rows of the cohort's flow, given one cohort's usable slides."""
        whose = "Slides" if self.by_slide else "–"
        yield f"{whose} with {self.name}", len(self.known(self.units(slides))[0])

    def characteristics(self, slides: list[Specimen], job: Reported) -> Iterable[tuple[str, str]]:
        """Rows of table 1, given the same."""
        return ()

    def methods(self, findings: Findings) -> str:
        return f"Discrimination of {self.name} is the {self.measure}."

    def qualified(self, verdict: Verdict, headline: Metric, findings: Findings) -> Verdict:
        """The verdict on one cohort, with whatever else bears on it."""
        return verdict

    def doubts(self, headline: Metric, findings: Findings) -> Iterable[Verdict]:
        """Given after that verdict."""
        return ()

    def explained(self, result: Result, model: EndpointModel, horizons: list[float]) -> Result:
        """One patient's result, with what else the model can say of it."""
        return result

    def in_words(self, result: Result, time_unit: str | None) -> str:
        return f"{self.title} by {result.arm}: {result.score:.3g}."
