"""Check everything that the user gave, before any slide is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from histoprog.cohort.clinical import ClinicalReader
from histoprog.cohort.endpoint import units_of
from histoprog.cohort.folds import assign_folds, in_folds
from histoprog.cohort.follow_up import default_horizons, unknown_unit
from histoprog.cohort.rows import FILES, SheetRow, is_missing
from histoprog.cohort.selection import Selection
from histoprog.cohort.sheet import read_sheet
from histoprog.cohort.sources import ColumnSettings, Source, read_tables
from histoprog.cohort.splits import TRAIN
from histoprog.cohort.table import Table
from histoprog.endpoints import endpoints_of, outcomes_of
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.formats.cohort import (
    DEVELOPMENT,
    FINAL,
    ClinicalValues,
    Dropped,
    Outcomes,
    Specimen,
    file_name_of,
    key_of,
    trains,
)
from histoprog.formats.files import Record
from histoprog.formats.model import Columns
from histoprog.formats.qc_summary import QcSummary
from histoprog.formats.settings import EvaluationSettings, ModelSettings
from histoprog.formats.tma import Array
from histoprog.pipeline.batches import Batch, batches_of, split
from histoprog.pipeline.checks import (
    Clinical,
    Reviews,
    mismatches,
    read_clinical,
    read_reviews,
    warnings,
)
from histoprog.pipeline.default_encoder import default_encoder
from histoprog.pipeline.given import Given, read_given
from histoprog.pipeline.outcomes import (
    open_endpoints,
    seek_endpoints,
    wanted_columns,
    with_enough_permutations,
)
from histoprog.pipeline.parameters import Parameters
from histoprog.pipeline.tile_cap import settle_max_tiles
from histoprog.report.findings import Drawable

_FEWEST_TO_CROSS_VALIDATE = 10
_MOST_SLIDES = 50_000
"""With outcomes. Their statistics hold every pair of patients, in about 30 GB at this size."""
_FEWEST_PATIENTS_WITH_CORES = 20
_VECTORS_A_TASK = 500


class Mention(Record):
    """A file named in the sheet. Only Nextflow can tell whether it exists."""

    where: str
    path: str


@dataclass(frozen=True)
class Fold:
    id: str
    name: str
    """As the user knows it, which may be no safe name for a task."""
    specimens: list[Specimen]
    """Everyone, in the folds of its repeat."""

    @cached_property
    def training(self) -> list[Specimen]:
        return [specimen for specimen in self.specimens if trains(specimen, self.name)]


@dataclass
class Study:
    """All that a stage may need to know to plan its tasks."""

    given: Given
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    about_encoder: str = ""
    mentions: list[Mention] = field(default_factory=list)
    rows: dict[str, SheetRow] = field(default_factory=dict)
    specimens: list[Specimen] = field(default_factory=list)
    later_folds: list[dict[str, str]] = field(default_factory=list)
    """Each patient's, in every repeat but the first, whose folds the specimens carry."""
    outcomes: Outcomes = field(default_factory=Outcomes)
    clinical: Clinical = field(default_factory=lambda: Clinical({}, {}, {}, {}))
    lists: dict[str, list[str]] = field(default_factory=dict)
    dropped: Dropped = field(default_factory=Dropped)
    reviews: Reviews = field(default_factory=Reviews)
    time_unit: str | None = None
    unknown_unit: str | None = None
    columns: Columns = field(default_factory=dict)
    uncut: list[SheetRow] = field(default_factory=list)
    """The whole arrays whose cores are still to be found."""
    qc_summary: QcSummary | None = None
    """Known once the early stages have run."""
    may_score_training_slides: bool = False

    @property
    def parameters(self) -> Parameters:
        return self.given.parameters

    @property
    def development(self) -> list[Specimen]:
        return [specimen for specimen in self.specimens if specimen.cohort == DEVELOPMENT]

    @property
    def endpoints(self) -> list[Drawable[Any]]:
        """Those that the arms predict."""
        card = self.given.card
        return [each for each in endpoints_of(self.outcomes) if not card or each.name in card.kinds]

    @property
    def follow_up(self) -> Outcomes:
        """Only the first time to an event, which sets the horizons and teaches DOVER."""
        timed = [each for each in self.endpoints if isinstance(each, SurvivalEndpoint)]
        return outcomes_of(timed[:1], self.outcomes.strata)

    @property
    def labels(self) -> dict[str, str]:
        return {row.slide_id: row.label for row in self.rows.values() if row.label}

    @property
    def horizons(self) -> list[float]:
        if self.unknown_unit:
            return []
        if self.given.card and not self.parameters.horizons:
            return self.given.card.horizons
        patients = units_of(self.development)
        timed = (default_horizons(each.known(patients)[1]) for each in endpoints_of(self.follow_up))
        return self.parameters.chosen_horizons or next(timed, [])

    # What the study needs.

    @property
    def learns(self) -> bool:
        return self.given.card is None

    @property
    def has_models(self) -> bool:
        return self.parameters.until is None and bool(self.outcomes.endpoints)

    @property
    def has_embeddings(self) -> bool:
        used = any(a.grid == "embeddings" and not a.takes_vectors for a in self.given.arms.values())
        used |= self.has_regions and self.parameters.region_model == "encoder"
        reviewed = self.reviews.clusters.atlas is not None
        wanted = self.parameters.until != "qc" and (not self.has_models or used or reviewed)
        return wanted and any(row.has_tiles for row in self.rows.values())

    @property
    def has_atlas(self) -> bool:
        wanted = self.has_embeddings and self.parameters.until != "features"
        return wanted and (self.learns or self.given.has_atlas)

    @property
    def has_regions(self) -> bool:
        return self.has_models and any(arm.network for arm in self.given.arms.values())

    @property
    def has_texture(self) -> bool:
        return self.has_regions and self.parameters.region_model == "texture"

    # How the work is shared out.

    @cached_property
    def batches(self) -> list[Batch]:
        parameters = self.parameters
        # Only a copy can be published, and features are all that this run is for.
        copied = parameters.feature_files == "copy" or parameters.until == "features"
        tiled = {key: row for key, row in self.rows.items() if row.has_tiles}
        return list(batches_of(self.specimens, tiled, parameters.batch_slides, copied=copied))

    @cached_property
    def vector_files(self) -> dict[str, dict[str, str]]:
        """In batches of their own, by key, so that adding them reruns nothing of the tiles."""
        paths = {key: row.vector for key, row in self.rows.items() if row.vector}
        batches = split(list(paths), _VECTORS_A_TASK)
        return {f"vectors{bits}": {key: paths[key] for key in keys} for bits, keys in batches}

    @property
    def slide_batches(self) -> list[Batch]:
        """Those that have slides, and no features from elsewhere."""
        return [batch for batch in self.batches if batch.holds == "slide"]

    @property
    def folds(self) -> list[Fold]:
        """The final model is one more fold. One with no usable slide to learn from is dropped."""
        repeats = [self.specimens, *(in_folds(self.specimens, each) for each in self.later_folds)]
        folds = [
            Fold(f"fold{number}" + f"-repeat{repeat}" * (repeat > 1), name, specimens)
            for repeat, specimens in enumerate(repeats if self.has_models else (), 1)
            for number, name in enumerate(sorted({s.fold for s in specimens} - {FINAL}), 1)
        ]
        folds.append(Fold(FINAL, FINAL, self.specimens))
        return [fold for fold in folds if self.admitted_keys(fold.training or self.specimens)]

    @property
    def array_files(self) -> dict[str, list[str]]:
        return {
            key_of(row.slide_id): list(filter(None, [row.slide, row.tma_map, row.tma_cores]))
            for row in self.uncut
        }

    @property
    def file_names(self) -> dict[str, str]:
        names = [each.slide_id for each in self.uncut or self.specimens]
        return {key_of(name): file_name_of(name) for name in names}

    # Who takes part in what.

    def admitted_keys(self, specimens: list[Specimen]) -> list[str]:
        unusable = set(self.qc_summary.unusable if self.qc_summary else ())
        return [specimen.key for specimen in specimens if specimen.key not in unusable]

    def cohort(self, specimens: list[Specimen]) -> dict[str, Any]:
        """The fields of a `Cohort`. Whom QC leaves out elsewhere does not change them."""
        left_out = {s.key for s in specimens}.difference(self.admitted_keys(specimens))
        return {"specimens": specimens, "left_out": sorted(left_out)}

    def training(self, fold: Fold) -> dict[str, Any]:
        """The fields of a `Training`, less those that only a regression uses."""
        return self.cohort(fold.training) | {
            "outcomes": self.outcomes.of(fold.training),
            "settings": self.parameters.only(ModelSettings),
        }

    @property
    def design(self) -> dict[str, Any]:
        """The fields of a `Design`."""
        return self.cohort(self.specimens) | {
            "outcomes": self.outcomes,
            "settings": self.parameters.only(EvaluationSettings),
            "covariates": self.clinical.covariates,
            "sites": self.clinical.sites,
            "arms": self.parameters.arm_names,
            "arm_rows": self.given.arms,
            "subgroups": self.clinical.subgroups,
            "horizons": self.horizons,
            "time_unit": self.time_unit,
            "labels": self.labels,
            "references": self.clinical.references,
        }

    def covariates_of(self, specimens: list[Specimen]) -> ClinicalValues:
        return self.clinical.covariates_of({specimen.patient_id for specimen in specimens})

    def sites_of(self, specimens: list[Specimen]) -> dict[str, str]:
        sites = self.clinical.sites
        return {s.patient_id: sites[s.patient_id] for s in specimens if s.patient_id in sites}

    @cached_property
    def teachers(self) -> dict[str, str]:
        """The kind of each specimen that regions are learned from, by key.

        They are the cores and the annotated slides, unless too few patients have one.
        """
        rows = {key: row for key, row in self.rows.items() if row.cohort == DEVELOPMENT}
        kinds = {
            key: "annotated" if row.annotation and row.kind == "wsi" else row.kind
            for key, row in rows.items()
        }
        chosen = {key: kind for key, kind in kinds.items() if kind != "wsi"}
        enough = len({rows[key].patient_id for key in chosen}) >= _FEWEST_PATIENTS_WITH_CORES
        return chosen if enough else kinds

    @cached_property
    def shown(self) -> list[str]:
        """The viewer's slides. Unless named, the cohorts that the verdict judges take turns.

        Each gives those of its first batches, which a new slide leaves alone.
        """
        if named := self.parameters.show_slides:
            return list(map(key_of, named.split(",")))
        chosen: dict[str, list[str]] = {}
        most, batches = self.parameters.show_count, [b for b in self.batches if b.has_slides]
        for batch in batches:
            for cohort in {specimen.cohort for specimen in batch.specimens}:
                if len(keys := chosen.setdefault(cohort, [])) < most:
                    keys += [s.key for s in batch.specimens if s.cohort == cohort][:most]
        judged = [c for c in sorted(chosen) if c != DEVELOPMENT or self.parameters.folds] or chosen
        turns = zip_longest(*(chosen[cohort] for cohort in judged))
        # Some are spare, since QC has yet to say which can be used.
        return [key for turn in turns for key in turn if key][: most + min(most, 5)]


def read_study(
    asked: dict[str, JsonValue],
    sheet_path: Path | None,
    clinical_path: Path | None,
    frozen: Path | None = None,
    arrays: Iterable[Array] = (),
    *,
    learning: bool = True,
    earlier_encoders: Sequence[str] = (),
) -> Study:
    """`frozen` holds the files of `--model` or `--atlas`, and the review tables."""
    given = read_given(asked, frozen)
    study, parameters = Study(given, list(given.problems)), given.parameters
    if sheet_path is None:
        study.problems.append("--input is missing. Give the samplesheet; --help lists the rest.")
    tables = read_tables(
        Source(sheet_path, parameters.input),
        Source(clinical_path, parameters.clinical),
        parameters.only(ColumnSettings),
        wanted_columns(given),
    )
    endpoints = seek_endpoints(given, tables) if tables.sheet else []
    study.problems += tables.problems
    selection = Selection(tables, parameters.where, parameters.holdout)
    if tables.sheet is None:
        return study
    if selection.where.problems and not tables.sheet.lines:
        study.problems += selection.problems
        return study
    cut = {array.key: array for array in arrays}
    sheet = read_sheet(
        tables,
        lambda slide_id: cut.get(key_of(slide_id)),
        selection,
        learning=learning and parameters.model is None,
    )
    study.mentions, study.lists, study.uncut = _mentions(tables.sheet), sheet.lists, sheet.uncut
    study.dropped = selection.dropped
    if sheet.uncut:
        study.problems += sheet.problems
        return study
    implied = _arms_for_vectors(asked, given, sheet.rows)
    settled = any(asked.get(name) for name in ("encoder", "weights", "pretrain", "model", "atlas"))
    if not settled and any(row.is_embedded_here for row in sheet.rows):
        implied["encoder"], study.about_encoder = default_encoder(
            parameters.device, earlier_encoders
        )
    if implied:
        given.parameters = parameters = read_given(asked | implied, frozen).parameters
    reader = ClinicalReader(tables.both, sheet.rows)
    study.clinical = read_clinical(reader, given)
    reading = open_endpoints(endpoints, reader, given)
    study.time_unit = reading.time_unit
    if given.card and SurvivalEndpoint.kind in given.card.kinds.values() and reading.has_follow_up:
        study.unknown_unit = unknown_unit(given.card, study.time_unit)
    if study.unknown_unit and parameters.horizon:
        study.unknown_unit += " Until then, follow-up is not ended at the model's --horizon."
        # It is in the model's unit, so it cannot end this cohort's follow-up.
        given.parameters = parameters = parameters.model_copy(update={"horizon": None})
    endpoints = reading.values(given, whole=not (tables.problems or sheet.problems))
    study.problems += dict.fromkeys(sheet.problems + reader.problems)
    study.columns = {each.name: each.users_columns(tables) for each in endpoints if each.values}
    endpoints = [e for e in endpoints if e.values or (given.card and e.name in given.card.kinds)]
    study.outcomes = outcomes_of(endpoints, study.clinical.strata)
    study.rows = {key_of(row.slide_id): row for row in sheet.rows}
    study.specimens = [
        Specimen(
            key=key, slide_id=row.slide_id, patient_id=str(row.patient_id), cohort=str(row.cohort)
        )
        for key, row in study.rows.items()
    ]
    if study.has_models and len(study.specimens) > _MOST_SLIDES:
        study.problems.append(
            f"The study has {len(study.specimens):,} slides, and the limit is {_MOST_SLIDES:,}. "
            "Choose some with --where, or pass --until features."
        )
        return study
    study.notes += [*sheet.notes, *dict.fromkeys(reader.notes)]
    study.notes += warnings(given, sheet.rows, endpoints)
    if given.card and any(each.name != each.usual_name for each in endpoints if each.values):
        # The results then say which outcomes they were judged on, without the model.
        named = ",".join(f"{each.name}:{each.kind.split()[0]}" for each in endpoints if each.values)
        parameters = parameters.model_copy(update={"endpoints": named})
    given.parameters = with_enough_permutations(parameters, len(study.endpoints))
    _settle_site_arm(study)
    study.about_encoder = study.about_encoder if study.has_embeddings else ""
    folds, *study.later_folds = _folds(study) or [{}]
    study.specimens = in_folds(study.specimens, folds)
    if not study.problems:
        study.reviews = read_reviews(given, frozen, {row.slide_id for row in sheet.rows})
        study.problems += [*mismatches(given, sheet.rows, study.outcomes), *study.reviews.problems]
        settle_max_tiles(study)
    return study


def _arms_for_vectors(
    asked: dict[str, JsonValue], given: Given, rows: list[SheetRow]
) -> dict[str, JsonValue]:
    """Unless the arms are named, vectors bring theirs: after those of any tiles, or alone."""
    if asked.get("arms") or given.parameters.model or not any(row.vector for row in rows):
        return {}
    if any(row.has_tiles for row in rows):
        return {"arms": f"{given.parameters.arms},vector"}
    return {"arms": "vector,vector-clinical" if given.parameters.covariates else "vector"}


def _settle_site_arm(study: Study) -> None:
    """It runs by itself where sites differ. A frozen model goes without it if none is named."""
    given = study.given
    arms, others = given.parameters.arm_names, [n for n, a in given.arms.items() if not a.site]
    if study.clinical.sites:
        if study.learns and len(set(study.sites_of(study.development).values())) > 1:
            arms = list(dict.fromkeys([*arms, "site"]))
    elif any(arm.site for arm in given.arms.values()):
        if study.learns or not others:
            study.problems.append('The arm site needs a column "site". Add it, or drop the arm.')
        arms = others or arms
    given.parameters = given.parameters.model_copy(update={"arms": ",".join(arms)})


def _mentions(table: Table) -> list[Mention]:
    """Taken from the lines, so that a row with another mistake still has its file looked for."""
    mentions = []
    for line in table.lines:
        named = {
            c: path for c, path in line.cells.items() if c in FILES and not is_missing(c, path)
        }
        mentions += [
            Mention(where=f'{line.where}: "{column}"', path=path) for column, path in named.items()
        ]
    return mentions


def _folds(study: Study) -> list[dict[str, str]]:
    """Each patient's, in each repeat."""
    development = study.development
    outcomes, parameters = study.outcomes.of(development), study.parameters
    if not parameters.folds or not outcomes.tasks:
        return []
    rows = [study.rows[specimen.key] for specimen in development]
    if parameters.fold_by == "site" and any(row.fold for row in rows):
        study.problems.append('--fold_by is site, but there is a "fold" column. Use one.')
    if parameters.repeats > 1 and any(row.fold for row in rows):
        study.problems.append('--repeats deals new folds, but there is a "fold" column. Use one.')
    if any(row.fold == TRAIN for row in rows):
        return []
    if given := {str(row.patient_id): row.fold for row in rows if row.fold}:
        study.problems += [
            f'{row.where}: "fold" is empty. Give every development patient a fold, or none.'
            for row in rows
            if not row.fold
        ]
        if not 2 <= len(set(given.values())) <= 20:
            study.problems.append('The "fold" column must name 2 to 20 folds. Correct or empty it.')
        return [given]
    patients = len({specimen.patient_id for specimen in development})
    if patients < _FEWEST_TO_CROSS_VALIDATE:
        study.notes.append(f"Too few development patients to cross-validate: {patients}.")
        return []
    sites = study.clinical.sites if parameters.fold_by == "site" else {}
    if parameters.fold_by == "site" and not study.problems:
        known = len({sites.get(specimen.patient_id) for specimen in development})
        if known < 2:
            study.problems.append(
                "--fold_by is site, but that needs two development sites or more."
            )
        elif known <= parameters.folds and parameters.repeats > 1:
            study.problems.append(
                f"Each of the {known} sites is a fold, so all --repeats would be alike. "
                "Leave it out, or give fewer --folds."
            )
        elif known < parameters.folds:
            study.notes.append(f"There are only {known} sites, and so {known} folds.")
    return [
        assign_folds(
            development, endpoints_of(outcomes), parameters.folds, parameters.seed, sites, repeat
        )
        for repeat in range(1, parameters.repeats + 1)
    ]
