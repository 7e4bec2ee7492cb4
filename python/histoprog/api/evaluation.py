"""Judge any predictions with the evaluator that judges a study's arms."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from histoprog.api.tiles import File, as_parameters
from histoprog.cohort.folds import fold_name
from histoprog.cohort.grid import GridError, cleaned, find_header, some, stream_columns, text_grids
from histoprog.cohort.rows import is_missing
from histoprog.cohort.table import TableError, read_table
from histoprog.cohort.values import marks_of, parse_number
from histoprog.errors import HistoprogError
from histoprog.evaluation import study as evaluator
from histoprog.formats.cohort import DEVELOPMENT, EXTERNAL, FINAL
from histoprog.formats.files import unguarded
from histoprog.formats.model import Arm
from histoprog.formats.predictions import Prediction, Predictions
from histoprog.formats.study import Design
from histoprog.models.arms import ARMS
from histoprog.pipeline.study import Study, read_study

_TEXT = ("patient_id", "slide_id", "fold", "cohort", "task", "arm", "site", "subgroup", "name")
_PREDICTED = ("slide_id", "fold", "cohort", "task", "arm", "score", "repeat", "risk_group")
_UNFOLDED = {"folds": 0, "repeats": 1}
_ANY_ARM = Arm("a model of your own", "all", "embeddings", logistic="ridge")


@dataclass(frozen=True)
class Evaluation:
    """The evaluator's tables, with the columns of the files of the same names.

    Attributes:
        metrics: Each arm's C-index or AUC, with its interval and its p-value, and the rest.
        comparisons: Paired differences from the primary arm.
        predictions: The rows that were judged.
        subgroups: The metrics within each of `subgroups`, if any were asked for.
        notes: What could not be judged, and why.
    """

    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    predictions: pd.DataFrame = field(repr=False)
    subgroups: pd.DataFrame = field(repr=False)
    notes: list[str]


def evaluate(
    predictions: pd.DataFrame | File, outcomes: pd.DataFrame | File, **parameters: Any
) -> Evaluation:
    """Judge held-out predictions, from histoprog or from any other tool.

    Nothing is fitted again here, so cross-validated p-values come from testing the folds apart, as
    those of the attention arms do. There are no metrics at horizons, which need the models.

    Args:
        predictions: A table like `predictions.csv`. For survival, `patient_id` and `score` are
            enough, with higher scores for higher risk. For a number, `score` is the prediction,
            and for an ordinal endpoint the number of the predicted level. For classes, give
            `slide_id` and a column `p_CLASS` for each. Give `task` for several endpoints, and
            `arm` for several models, the primary one first. Give `fold` if they are
            cross-validated, since scores are compared only within a fold.
            Give `repeat`, from 1, if the cross-validation was repeated.
        outcomes: A samplesheet, or a clinical table with `patient_id` and the outcomes.
        **parameters: Any of `histoprog run`'s, such as `endpoints`, `strata` or `horizon`.

    Raises:
        HistoprogError: If either table cannot be used. It lists every mistake.
    """
    if isinstance(predictions, str | PathLike):
        predictions = _read_predictions(Path(predictions))
    predictions = _with_columns(predictions)
    if "patient_id" not in predictions:
        raise HistoprogError('The predictions have no column "patient_id". Add it.')
    with TemporaryDirectory() as name:
        sheet, clinical = _as_tables(outcomes, predictions, Path(name))
        names = {"input": "the predictions", "clinical": "the outcomes"}
        names = names if clinical else {"input": "the outcomes"}
        asked = as_parameters(parameters) | names | _UNFOLDED
        study = read_study(asked, sheet, clinical, learning=False)
    if study.problems or not study.endpoints:
        raise HistoprogError("\n".join(study.problems) or "The outcomes hold no endpoint.")
    rows = list(prediction_rows(predictions, study))
    found = judge(study, rows)
    found.notes.extend(_unjudged(study, rows))
    if found.metrics.empty:
        raise HistoprogError(
            "Nothing can be judged. Scores are compared only within a fold, so a fold needs "
            "patients whose outcomes differ, and each label needs its column p_CLASS."
        )
    return found


def _unjudged(study: Study, rows: list[Prediction]) -> Iterator[str]:
    for endpoint in study.endpoints:
        own = (row for row in rows if row.task == endpoint.name)
        if lacking := {key for key in map(endpoint.key, own) if key not in endpoint.values}:
            note = f"No {endpoint.name} is known of {len(lacking)}: {some(sorted(lacking))}."
            warnings.warn(f"{note} They are not judged.", stacklevel=3)
            yield note


def judge(study: Study, rows: list[Prediction], calibrations: Mapping[str, Any] = {}) -> Evaluation:
    """`calibrations` are by fold, as `Predictions` holds them."""
    arms = {row.arm: ARMS.get(row.arm, _ANY_ARM) for row in rows}
    design = Design(**study.design | {"arms": list(arms), "arm_rows": arms})
    folds = [
        Predictions(
            fold=fold,
            rows=[row for row in rows if row.fold == fold],
            unfitted={},
            calibrations=calibrations.get(fold, {}),
        )
        for fold in sorted({row.fold for row in rows})
    ]
    found, judged = evaluator.evaluate(design, study.endpoints, folds, [])
    with TemporaryDirectory() as name:
        evaluator.write_tables(Path(name), judged, found, study.endpoints, study.specimens)
        tables = {path.stem: read_result_table(path) for path in Path(name).iterdir()}
    return Evaluation(
        tables["metrics"],
        tables["comparisons"],
        tables["predictions"],
        tables.get("subgroups", pd.DataFrame()),
        found.notes,
    )


def _read_predictions(path: Path) -> pd.DataFrame:
    """As any other table is read, but of any length, and with the spelling of its classes."""
    try:
        found = (find_header(grid, ("patient_id",), _PREDICTED) for grid in text_grids(path))
        header = max(filter(None, found), key=lambda header: header.merit, default=None)
        if header is None or len(header.columns) < 2:
            raise GridError(' needs a column "patient_id", and "score" or one "p_CLASS" for each.')
        titles = zip(header.columns, header.grid.top[header.number], strict=True)
        names = [f"p_{title[2:]}" if name.startswith("p_") else name for name, title in titles]
        rows = dict(stream_columns(path, header.grid, header.number, list(range(len(names)))))
    except GridError as error:
        raise HistoprogError(f"{path.name}{error}") from None
    columns: dict[str, list[object]] = {}
    for place, name in enumerate(names):
        if name and name in columns:
            raise HistoprogError(f'{path.name} has two columns named "{name}". Keep one.')
        texts = {number: cleaned(cells[place]) for number, cells in rows.items()}
        columns[name] = [text or None for text in texts.values()]
        if name in ("score", "repeat") or name.startswith("p_"):
            columns[name] = list(_numbers(texts, header.grid.delimiter, path.name, name))
    return pd.DataFrame(columns).dropna(how="all")


def _numbers(texts: dict[int, str], delimiter: str, file: str, column: str) -> Iterator[float]:
    marks = marks_of(texts.values(), delimiter)
    for row, text in texts.items():
        try:
            yield np.nan if is_missing(column, text) else parse_number(text, marks)
        except ValueError as error:
            raise HistoprogError(f'{file}, row {row}: "{column}" {error}') from None


def read_result_table(path: Path) -> pd.DataFrame:
    """IDs stay text, and lose the quote that kept a spreadsheet from running them."""
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(_TEXT, str),
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
    )
    for name in table.select_dtypes(object):
        table[name] = table[name].map(_unquoted).astype(object)
    return table.rename(columns=_unquoted)


def _unquoted(cell: object) -> object:
    return unguarded(cell) if isinstance(cell, str) else cell


def prediction_rows(table: pd.DataFrame, study: Study) -> Iterator[Prediction]:
    endpoints, seen = {endpoint.name: endpoint for endpoint in study.endpoints}, set()
    has_classes = {name: endpoint.by_class for name, endpoint in endpoints.items()}
    cohort = DEVELOPMENT if "fold" in table else EXTERNAL
    for number, cells in zip(table.index, table.to_dict("records"), strict=True):
        known = {str(name): cell for name, cell in cells.items() if pd.notna(cell)}
        chances = {name[2:]: cell for name, cell in known.items() if name.startswith("p_")}
        alike = [name for name in endpoints if has_classes[name] == bool(chances)]
        usual = next(iter(alike or (endpoints if "score" in known else ())), None)
        task, where = known.get("task", usual), f"The predictions' row {number}"
        if task not in endpoints:
            wanted = f'"{task}"' if task else "such scores"
            raise HistoprogError(
                f"{where} needs outcomes for {wanted}, and there are none. "
                'Name any but the usual ones, as in endpoints="pfi,grade:ordinal".'
            )
        numbers = list(chances.values()) if has_classes[task] else [known.get("score")]
        if not (numbers and all(isinstance(n, int | float) and np.isfinite(n) for n in numbers)):
            column = "p_CLASS" if has_classes[task] else "score"
            raise HistoprogError(f'{where} has no number in "{column}". Give one, or drop the row.')
        if "fold" in table and "fold" not in known:
            raise HistoprogError(f'{where} has no "fold". Give one, or final for an external row.')
        if known.get("risk_group", "low") not in ("low", "high"):
            raise HistoprogError(f'{where} has a "risk_group" that is neither low nor high.')
        if str(known.get("split")).lower() in ("train", "training"):
            raise HistoprogError(f"{where} is a training patient's. Give held-out scores only.")
        if (repeat := known.get("repeat", 1)) not in range(1, len(table) + 1):
            raise HistoprogError(f'{where} has {repeat} in "repeat". Number them from 1.')
        row = Prediction(
            cohort=str(known.get("cohort", cohort)),
            split="held_out",
            task=task,
            arm=str(known.get("arm", "model")),
            fold=fold_name(str(known.get("fold", FINAL)), int(repeat)),
            patient_id=str(cells["patient_id"]),
            slide_id=str(known.get("slide_id", cells["patient_id"]))
            if endpoints[task].by_slide
            else None,
            score=known.get("score"),
            risk_group=known.get("risk_group"),
            probabilities=chances,
        )
        if (name := (row.task, (row.arm, repeat), row.patient_id, row.slide_id)) in seen:
            raise HistoprogError(f"{where} scores {row.patient_id} again. Give one in each repeat.")
        seen.add(name)
        yield row
    if not any(endpoints[task].values.keys() & {p, s} for task, _, p, s in seen):
        scored = some(sorted({patient for _, _, patient, _ in seen}), 3) or "there are none"
        raise HistoprogError(f"None of the predictions has an outcome ({scored}). Check the IDs.")


def _with_columns(table: pd.DataFrame) -> pd.DataFrame:
    """An ID may be the index. Whole numbers stay whole beside a missing one."""
    named = [name for name in table.index.names if name and name not in table]
    whole = table.reset_index(named or None, drop=not named).reset_index(drop=True)
    return whole.convert_dtypes(convert_string=False, convert_boolean=False)


def _as_tables(
    outcomes: pd.DataFrame | File, predictions: pd.DataFrame, folder: Path
) -> tuple[Path, Path | None]:
    """Return a samplesheet and perhaps a clinical table. No file that they name is opened."""
    given = folder / "outcomes.csv"
    if isinstance(outcomes, pd.DataFrame):
        table = _with_columns(outcomes)
        if "slide_id" in table and "slide" not in table and "features" not in table:
            table = table.assign(features=[f"{number}.npy" for number in range(len(table))])
        table.to_csv(given, index=False)
    else:
        given = Path(outcomes)
    if not given.is_file():
        raise HistoprogError(f"There is no file of outcomes at {given}.")
    with suppress(TableError):
        read_table(given, given.name, anchors=("slide", "features"))
        return given, None
    slides = predictions.reindex(columns=["patient_id", "slide_id"]).astype(object)
    slides["slide_id"] = slides.slide_id.where(slides.slide_id.notna(), slides.patient_id)
    slides = slides.drop_duplicates()
    slides["features"] = [f"{number}.npy" for number in range(len(slides))]
    slides.to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv", given
