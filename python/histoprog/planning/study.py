"""Check everything that the user gave, before any slide is read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from histoprog.artefacts.cohort import DEVELOPMENT, FINAL, Outcomes, Specimen
from histoprog.artefacts.plan import Mention, Request
from histoprog.cohort.folds import assign_folds
from histoprog.cohort.rows import SheetRow, is_missing
from histoprog.cohort.sheet import CLINICAL_ANCHORS, SHEET_ANCHORS, read_sheet, some
from histoprog.cohort.table import Table, TableError, read_table
from histoprog.models.arms import ARMS, GROUPS, primary_arm
from histoprog.planning.batches import key_of
from histoprog.planning.digests import PACKAGE, source_digests
from histoprog.planning.parameters import Parameters, read_parameters

_FEWEST_TO_CROSS_VALIDATE = 10
_WIDEST_IN_A_CORE_UM = 200


@dataclass
class Study:
    parameters: Parameters
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    rows: dict[str, SheetRow] = field(default_factory=dict)
    specimens: list[Specimen] = field(default_factory=list)
    outcomes: Outcomes = field(default_factory=Outcomes)


def read_study(request: Request, sheet_path: Path | None, clinical_path: Path | None) -> Study:
    study = Study(*read_parameters(request.parameters))
    if request.source != source_digests():
        study.problems.append(
            f"The installed histoprog ({PACKAGE}) is not the version of this pipeline. "
            "Run `make setup` in the pipeline's folder, or start it with `histoprog run`."
        )
    parameters = study.parameters
    if sheet_path is None:
        study.problems.append("--input is missing. Give the samplesheet; --help lists the rest.")
    table = _table(study, sheet_path, parameters.input, SHEET_ANCHORS)
    clinical = _table(study, clinical_path, parameters.clinical, CLINICAL_ANCHORS)
    if table is None:
        return study
    sheet = read_sheet(table, clinical, parameters.event_value)
    study.problems += sheet.problems
    study.notes += sheet.notes
    study.mentions = _mentions(table)
    horizon = parameters.horizon
    study.outcomes = sheet.outcomes.until(horizon) if horizon else sheet.outcomes
    study.rows = {key_of(row.slide_id): row for row in sheet.rows}
    study.specimens = [
        Specimen(
            key=key, slide_id=row.slide_id, patient_id=str(row.patient_id), cohort=str(row.cohort)
        )
        for key, row in study.rows.items()
    ]
    folds = _folds(study)
    study.specimens = [
        s.model_copy(update={"fold": folds.get(s.patient_id, FINAL)}) for s in study.specimens
    ]
    _check_outcomes(study)
    study.problems += _arm_problems(study)
    return study


def _table(
    study: Study, path: Path | None, given: str | None, anchors: tuple[str, ...]
) -> Table | None:
    try:
        return read_table(path, PurePath(given or path).name, anchors) if path else None
    except TableError as error:
        study.problems.append(str(error))
        return None


def _mentions(table: Table) -> list[Mention]:
    """Taken from the lines, so that a row with another mistake still has its file looked for."""
    mentions = []
    for line in table.lines:
        for column in ("features", "slide"):
            if not is_missing(column, path := line.cells.get(column, "")):
                mentions.append(Mention(where=f'{line.where}: "{column}"', path=path))
                break
    return mentions


def _folds(study: Study) -> dict[str, str]:
    development = [s for s in study.specimens if s.cohort == DEVELOPMENT]
    outcomes, parameters = study.outcomes.of(development), study.parameters
    if not parameters.folds or not outcomes.tasks:
        return {}
    rows = [study.rows[specimen.key] for specimen in development]
    if given := {str(row.patient_id): row.fold for row in rows if row.fold}:
        study.problems += [
            f'{row.where}: "fold" is empty. Give every development patient a fold, or none.'
            for row in rows
            if not row.fold
        ]
        if not 2 <= len(set(given.values())) <= 20:
            study.problems.append('The "fold" column must name 2 to 20 folds. Correct or empty it.')
        return given
    patients = len({specimen.patient_id for specimen in development})
    if patients < _FEWEST_TO_CROSS_VALIDATE:
        study.notes.append(f"Too few development patients to cross-validate: {patients}.")
        return {}
    return assign_folds(development, outcomes, parameters.folds, parameters.seed)


def _arm_problems(study: Study) -> Iterator[str]:
    parameters, rows = study.parameters, study.rows.values()
    names = [name for name in parameters.arm_names if name in GROUPS["dover"]]
    if not names or study.problems:
        return
    if not study.outcomes.survival:
        yield f'--arms has {names[0]}, which needs "time" and "event". Add them, or drop the arm.'
    if imported := [row for row in rows if row.features]:
        yield (
            f'{imported[0].where}: "features" is given, but {names[0]} reads the slides '
            'themselves. Give only "slide" in every row, or drop the arm.'
        )
    embedded = [name for name in names if ARMS[name].grid == "embeddings"]
    if (
        embedded
        and parameters.tile_um > _WIDEST_IN_A_CORE_UM
        and any(r.kind == "core" for r in rows)
    ):
        yield (
            f"Tiles of {parameters.tile_um:.0f} µm are too few in a core for {embedded[0]} to "
            "tell hot from cold. Pass a smaller --tile_mpp, such as 0.5."
        )


def _check_outcomes(study: Study) -> None:
    outcomes, positive = study.outcomes, study.parameters.positive_label
    labels = sorted(set(outcomes.subtype.values()))
    if positive is not None and positive not in labels and not study.problems:
        study.problems.append(
            f'--positive_label is {positive}, but "label" holds {some(labels) or "nothing"}. '
            "Give one of the labels."
        )
    if outcomes.subtype and not primary_arm(study.parameters.arm_names, "subtype"):
        study.notes.append("The labels are not used, since no arm in --arms predicts subtype.")
    lacking = {
        "survival": {s.patient_id for s in study.specimens} - set(outcomes.survival),
        "subtype": {s.slide_id for s in study.specimens} - set(outcomes.subtype),
    }
    who = {"survival": "Patients without a time and an event", "subtype": "Slides without a label"}
    study.notes += [
        f"{who[task]} ({len(lacking[task])}) are scored, but neither trained on nor evaluated: "
        f"{some(sorted(lacking[task]))}."
        for task in outcomes.tasks
        if lacking[task]
    ]
