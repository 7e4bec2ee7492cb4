"""What sets the relevant regions apart, in patients whom their network never saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from pathlib import Path

import numpy as np
from scipy.stats import false_discovery_control, mannwhitneyu, wilcoxon

from histoprog.atlas.composition import hard_counts
from histoprog.atlas.gallery import two_dimensions
from histoprog.cohort.endpoint import Endpoint, units_of
from histoprog.cohort.follow_up import Survival
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import FINAL, Specimen, trains
from histoprog.formats.files import write_records, write_table
from histoprog.formats.model import Arm
from histoprog.formats.regions import (
    Difference,
    FeatureTest,
    FeatureValues,
    HotAndCold,
    Labeller,
    MappedSlide,
    PhenotypeShare,
    RegionFit,
)
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries, View
from histoprog.models.description import EVERY_TILE, describe, pooled, present, top_rows
from histoprog.models.summaries import viewpoint
from histoprog.models.tuning import standardise
from histoprog.nuclei.vocabulary import wording
from histoprog.seeding import generator

_FEATURES_SHOWN = 3
_FEWEST_PER_OUTCOME = 3
_FEWEST_PAIRS = 6
_DIFFERENCES_SHOWN = 6
_FALSE_DISCOVERIES = 0.05
_FEWEST_AGREEING, _SMALLEST_CHANGE = 0.7, 0.1
"""With many patients, a difference that few show or that no eye could see is significant too."""


@dataclass(frozen=True)
class HeldOut:
    job: Analysis
    endpoint: Endpoint[Survival]
    arms: dict[str, Arm]
    summaries: TileSummaries
    regions: dict[str, RegionFit]
    atlas: Atlas | None
    features: list[str]
    """The names of the nuclear ones."""

    def view(self, arm: Arm) -> View:
        """Each specimen's summary from the network of the fold that held it out."""
        found: View = {}
        for fold, fit in self.regions.items():
            if seen := viewpoint(arm, self.atlas, fit):
                view = self.summaries[seen.name]
                own = (s.key for s in self.job.specimens if s.fold == fold and not trains(s, fold))
                found |= {key: view[key] for key in own if key in view}
        return found


def compare_regions(
    held_out: HeldOut, umap_tiles: int
) -> tuple[HotAndCold, list[FeatureTest], list[Difference]]:
    labeller = held_out.regions[FINAL].labeller
    views = {
        tiles: held_out.view(held_out.arms[f"nuclei-{tiles}"]) for tiles in ("hot", "cold", "all")
    }
    if labeller is None or not views["hot"]:
        return HotAndCold(), [], []
    cohorts = sorted({specimen.cohort for specimen in held_out.job.specimens})
    results = [
        each for cohort in cohorts for each in _by_outcome(held_out, cohort, views, labeller)
    ]
    differences = _differences(held_out, views["hot"], views["cold"])
    x, y, hot = _layout(held_out.job, umap_tiles, views["hot"], views["cold"])
    found = HotAndCold(
        differences=_clearest(differences),
        shown=[result for result in results if isinstance(result, FeatureValues)],
        umap_x=x,
        umap_y=y,
        umap_hot=hot,
        phenotypes=list(_phenotypes(held_out)),
    )
    return found, [result for result in results if isinstance(result, FeatureTest)], differences


def _differences(held_out: HeldOut, hot: View, cold: View) -> list[Difference]:
    """Pair each patient's hot tiles with their own cold ones, which share their stain."""
    job = held_out.job
    units = units_of(present(hot.keys() & cold.keys(), job.specimens))
    if len(units) < _FEWEST_PAIRS:
        return []
    x_hot, x_cold = (
        describe(held_out.arms[f"nuclei-{tiles}"], pooled(view, units), job.settings)
        for tiles, view in (("hot", hot), ("cold", cold))
    )
    gaps = (x_hot - x_cold).T
    p = [wilcoxon(gap, method="asymptotic").pvalue if gap.any() else 1 for gap in gaps]
    q, rows = false_discovery_control(p), []
    for column, (feature, gap) in enumerate(zip(held_out.features, gaps, strict=True)):
        words, higher, lower = wording(feature), np.sum(gap > 0), np.sum(gap < 0)
        row = Difference(
            feature=feature,
            measure=words.label,
            in_hot_tiles="" if higher == lower else words.more if higher > lower else words.less,
            median_hot=np.median(x_hot[:, column]),
            median_cold=np.median(x_cold[:, column]),
            patients=len(units),
            patients_agreeing=max(higher, lower),
            p=p[column],
            fdr_q=q[column],
        )
        rows.append(row)
    return rows


def _clearest(differences: list[Difference]) -> list[Difference]:
    by_aspect: dict[str, Difference] = {}
    for each in sorted(differences, key=lambda each: (-each.patients_agreeing, each.p)):
        usual = each.patients_agreeing >= _FEWEST_AGREEING * each.patients
        visible = not isclose(each.median_hot, each.median_cold, rel_tol=_SMALLEST_CHANGE)
        if each.in_hot_tiles and usual and visible and each.fdr_q < _FALSE_DISCOVERIES:
            by_aspect.setdefault(wording(each.feature).aspect, each)
    return list(by_aspect.values())[:_DIFFERENCES_SHOWN]


def _by_outcome(
    held_out: HeldOut, cohort: str, views: dict[str, View], labeller: Labeller
) -> Iterator[FeatureTest | FeatureValues]:
    """Test each patient's mean, since a patient's tiles are not independent."""
    job, features, shown = held_out.job, held_out.features, list[int]()
    members = [specimen for specimen in job.specimens if specimen.cohort == cohort]
    for tiles, view in views.items():
        units, outcome = held_out.endpoint.known(units_of(present(view, members)))
        survived = outcome.time >= labeller.split_time
        died = outcome.event & ~survived
        if min(died.sum(), survived.sum()) < _FEWEST_PER_OUTCOME:
            continue
        x = describe(held_out.arms[f"nuclei-{tiles}"], pooled(view, units), job.settings)
        p = np.nan_to_num(mannwhitneyu(x[died], x[survived], method="asymptotic").pvalue, nan=1)
        # The features shown were chosen by outcome, so q allows for all that could have been.
        q, shown = false_discovery_control(p), shown or p.argsort()[:_FEATURES_SHOWN].tolist()
        for column, feature in enumerate(features):
            yield FeatureTest(
                cohort=cohort,
                tiles=tiles,
                feature=feature,
                median_early_event=np.median(x[died, column]),
                median_survived=np.median(x[survived, column]),
                n_early_event=died.sum(),
                n_survived=survived.sum(),
                p=p[column],
                fdr_q=q[column],
            )
        for column in shown:
            yield FeatureValues(
                cohort=cohort,
                tiles=tiles,
                feature=features[column],
                measure=wording(features[column]).label,
                early_event=x[died, column].tolist(),
                survived=x[survived, column].tolist(),
                fdr_q=q[column],
            )


def _layout(
    job: Analysis, most: int, hot: View, cold: View
) -> tuple[list[float], list[float], list[bool]]:
    sides = [pooled(view, units_of(present(view, job.specimens))) for view in (hot, cold)]
    rows = [np.concatenate([top_rows(summary) for summary in side]) for side in sides]
    is_hot = np.repeat([True, False], [len(side) for side in rows])
    # Another word here would draw other tiles for the same seed.
    kept = generator(job.settings.seed, "contrast").permutation(len(is_hot))[:most]
    x, y = two_dimensions(standardise(np.concatenate(rows))[0][kept], job.settings.seed)
    return x, y, is_hot[kept][: len(x)].tolist()


def _phenotypes(held_out: HeldOut) -> Iterator[PhenotypeShare]:
    hot, every = held_out.view(held_out.arms["clusters-hot"]), held_out.view(EVERY_TILE)
    if hot:
        counts = (np.sum([hard_counts(v[key].total) for key in hot], axis=0) for v in (every, hot))
        for cluster, (tiles, relevant) in enumerate(zip(*counts, strict=True)):
            yield PhenotypeShare(cluster=cluster, tiles=int(tiles), relevant_tiles=int(relevant))


# The CSV files about relevant regions.

_COLUMNS = ["slide_id", "patient_id", "cohort", "fold", "tiles", "unfamiliar_tiles"]
_COLUMNS += ["relevant_tiles", "no_relevant_tile"]


def write_tables(
    out: Path,
    specimens: list[Specimen],
    slides: list[MappedSlide],
    tests: list[FeatureTest],
    differences: list[Difference],
    phenotypes: list[PhenotypeShare],
) -> None:
    counts = {s.key: dict(s) | {"no_relevant_tile": not s.relevant_tiles} for s in slides}
    rows = (
        dict(specimen) | counts[specimen.key] for specimen in specimens if specimen.key in counts
    )
    write_table(out / "slides.csv", _COLUMNS, rows)
    write_records(out / "features.csv", FeatureTest, tests)
    write_records(out / "hot_and_cold.csv", Difference, differences)
    if phenotypes:
        write_records(out / "phenotypes.csv", PhenotypeShare, phenotypes)
