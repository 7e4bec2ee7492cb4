"""Fit a user's estimator in each fold of a finished study, as one more arm."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from histoprog.api.evaluation import Evaluation, judge, prediction_rows
from histoprog.cohort.endpoint import Unit
from histoprog.cohort.folds import fold_name
from histoprog.cohort.grid import some
from histoprog.cohort.sources import ColumnSettings
from histoprog.errors import HistoprogError
from histoprog.formats.arrays import Floats
from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import FINAL, Specimen, file_name_of
from histoprog.formats.model import EndpointModel, ModelCard
from histoprog.formats.predictions import Prediction
from histoprog.formats.settings import AtlasSettings, EvaluationSettings, TileSettings
from histoprog.formats.summaries import TileSummaries
from histoprog.formats.tma import Array
from histoprog.models.arms import ARMS
from histoprog.models.description import describe_units, modelled_clusters, present
from histoprog.models.endpoint import Fittable
from histoprog.pipeline.parameters import StudySettings
from histoprog.pipeline.runner import Runner
from histoprog.pipeline.study import Fold, Study, read_study

if TYPE_CHECKING:
    from histoprog.api.results import Results

_SHAPE_THE_STUDY = (ColumnSettings, StudySettings, TileSettings, AtlasSettings, EvaluationSettings)
_CHANGED, _REMEDY = "The samplesheet has changed since the study", "Give the tables that it ran on."
Describe = Callable[[Fold, list[Unit]], Any]
"""What an estimator is given of some patients or slides, in one fold."""


def evaluate_arm(
    results: "Results",
    estimator: Any,
    features: str | pd.DataFrame,
    task: str | None,
    name: str,
    tables: tuple[Path, Path | None],
    scratch: Path,
    threads: int,
) -> Evaluation:
    if name in {*results.predictions.arm}:
        raise HistoprogError(f'The study has an arm "{name}" already. Give yours another name.')
    arm = "mean" if isinstance(features, pd.DataFrame) else features
    runner = Runner(
        lambda arrays: _as_it_was(results, arm, tables, arrays), scratch, tables[0].parent, threads
    )
    study = runner.study
    endpoint = next((each for each in study.endpoints if task in (None, each.name)), None)
    if endpoint is None:
        raise HistoprogError(
            f'There is no task "{task}". Choose from {some(study.outcomes.tasks)}.'
        )
    theirs = results.predictions[results.predictions.task == endpoint.name]
    _check_folds(study, theirs)
    if isinstance(features, pd.DataFrame):
        specimens, describe = _from_table(study, endpoint, features)
    else:
        specimens, describe = _from_tiles(runner, features)
    own = _Arm(name, estimator, endpoint, describe, study, {})
    rows = [row for fold in study.folds for row in own.held_out(fold, specimens)]
    found = judge(study, [*prediction_rows(theirs, study), *rows], own.calibrations)
    headline = found.metrics[found.metrics.metric == endpoint.metric]
    both = headline.merge(results.metrics, on=["cohort", "split", "task", "arm", "metric"])
    if not np.allclose(both.value_x, both.value_y):
        raise HistoprogError(
            f"{_CHANGED}: its outcomes give the study's arms other results. {_REMEDY}"
        )
    kept = (
        table[table.arm == name].reset_index(drop=True) if len(table) else table
        for table in (found.metrics, found.comparisons, found.predictions, found.subgroups)
    )
    metrics, comparisons, predictions, subgroups = kept
    return Evaluation(metrics, comparisons, predictions, subgroups, found.notes)


@dataclass(frozen=True)
class _Arm:
    name: str
    estimator: Any
    endpoint: Fittable[Any]
    describe: Describe
    study: Study
    calibrations: dict[str, Any]

    def held_out(self, fold: Fold, specimens: list[Specimen]) -> Iterator[Prediction]:
        """A fresh copy of the estimator sees the fold's training patients, and no others."""
        endpoint, settings, keys = (
            self.endpoint,
            self.study.parameters,
            {s.key for s in fold.training},
        )
        own = {s.key for s in fold.specimens if s.fold == fold.name} - keys
        scored = endpoint.units(present(own, specimens))
        units, truth = endpoint.known(endpoint.units(present(keys, specimens)))
        if not (scored and units):
            return
        classes = truth.classes
        modelled = truth.covered_by(classes)
        x = self.describe(fold, [unit for unit, kept in zip(units, modelled, strict=True) if kept])
        fitted = clone(self.estimator, safe=False)
        fitted.fit(x, truth[modelled].target)
        calibration = endpoint.calibrate_estimates(
            _outputs(fitted, x, classes), truth[modelled], settings
        )
        self.calibrations[fold.name] = {self.name: {endpoint.name: calibration}}
        model = EndpointModel(classes=classes, calibration=calibration)
        outputs = _outputs(fitted, self.describe(fold, scored), classes)
        for unit, said in zip(scored, endpoint.interpret(model, outputs, settings), strict=True):
            yield Prediction(
                cohort=unit.specimens[0].cohort,
                split="held_out",
                task=endpoint.name,
                arm=self.name,
                fold=fold.name,
                patient_id=unit.patient_id,
                slide_id=unit.slide_id,
                **said,
            )


def _outputs(fitted: Any, x: Any, classes: list[str]) -> Floats:
    method = "predict_proba" if classes else "predict"
    if not hasattr(fitted, method):
        raise HistoprogError(f"This task needs an estimator with `{method}`, and yours has none.")
    outputs = np.asarray(getattr(fitted, method)(x), float).reshape(len(x), -1)
    if outputs.shape[1] != max(1, len(classes)) or not np.isfinite(outputs).all():
        each = "a probability of each class" if classes else "one finite score"
        raise HistoprogError(f"Your estimator's `{method}` must give {each} for each row.")
    order = np.argsort(np.array(getattr(fitted, "classes_", classes), str)) if classes else [0]
    return outputs[:, order]


def _as_it_was(
    results: "Results", arm: str, tables: tuple[Path, Path | None], arrays: list[Array]
) -> Study:
    """The study with the same folds, but of only the slides that it used, as their embeddings."""
    if arm not in (known := [n for n, a in ARMS.items() if _is_plain(n)]):
        raise HistoprogError(f'features is "{arm}". Give a DataFrame, or one of {some(known)}.')
    stored, model = results.parameters, results.folder / "model"
    if stored["model"] or not (model / "model.json").is_file():
        raise HistoprogError(f"The study in {results.folder} fitted no model, so it has no folds.")
    names = {name for kind in _SHAPE_THE_STUDY for name in kind.model_fields}
    asked = {name: stored[name] for name in names & stored.keys()} | {"arms": arm}
    asked |= {"input": str(tables[0]), "clinical": tables[1] and str(tables[1])}
    asked |= {"atlas": str(model)} if stored["atlas"] else {}
    study = read_study(asked, *tables, model if stored["atlas"] else None, arrays)
    slides = results.slides
    used = set(slides.slide_id[(slides.status == "ok") & (slides.tiles > 0)])
    study.specimens = [specimen for specimen in study.specimens if specimen.slide_id in used]
    study.rows = {specimen.key: study.rows[specimen.key] for specimen in study.specimens}
    for key, row in study.rows.items():
        published = results.folder.absolute() / "features" / f"{file_name_of(row.slide_id)}.h5"
        features = str(published) if published.exists() or not row.features else row.features
        study.rows[key] = row.model_copy(update={"slide": None, "features": features})
    study.reviews.decisions = dict.fromkeys(study.rows, "keep")
    study.reviews.clusters = ModelCard.read(model / "model.json").review
    return study


def _is_plain(arm: str) -> bool:
    row = ARMS[arm]
    return row.grid == "embeddings" and row.tiles == "all" and not (row.attention or row.covariates)


def _check_folds(study: Study, predictions: pd.DataFrame) -> None:
    folds = {(s.patient_id, s.fold) for fold in study.folds for s in fold.specimens}
    known = predictions[predictions.patient_id.isin({patient for patient, _ in folds})]
    names = map(fold_name, known.fold, known.get("repeat", [1] * len(known)))
    if moved := sorted({p for p, _ in set(zip(known.patient_id, names, strict=True)) - folds}):
        raise HistoprogError(f"{_CHANGED}: {some(moved)} would be in other folds. {_REMEDY}")


def _from_table(
    study: Study, endpoint: Fittable[Any], table: pd.DataFrame
) -> tuple[list[Specimen], Describe]:
    table = table.set_axis(table.index.astype(str))
    if not table.index.is_unique:
        raise HistoprogError("The index of your features has an ID twice. Give each one row.")

    def row_of(each: Specimen | Unit) -> str:
        return endpoint.key(each) if endpoint.key(each) in table.index else each.patient_id

    known = [specimen for specimen in study.specimens if row_of(specimen) in table.index]
    if lacking := sorted(
        {endpoint.key(s) for s in study.specimens if row_of(s) not in table.index}
    ):
        said = f"The index of your features lacks {some(lacking)}"
        if not known:
            raise HistoprogError(f"{said}. Index them by patient_id.")
        warnings.warn(f"{said}, who are left out of your arm.", stacklevel=4)
    return known, lambda _, units: table.loc[list(map(row_of, units))]


def _from_tiles(runner: Runner, name: str) -> tuple[list[Specimen], Describe]:
    """Each fold's atlas is made again from its training patients, as the study made it."""
    study, arm = runner.study, ARMS[name]
    paths = [runner.beside / str(row.features) for row in study.rows.values()]
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise HistoprogError(f"The study's embeddings are missing: {some(missing, 3)}.")
    artefacts = study.reviews.clusters.artefacts
    if not (arm.needs_atlas or artefacts):
        runner.done.add("atlas")
    summaries = TileSummaries(runner.gather("summarise-tiles/summary.h5"))
    atlases = {fold: Atlas.read(path).digest for fold, path in runner.made["atlas/atlas.h5"]}

    # A fold is described twice in a row, and an arm without an atlas has one view in all.
    read = lru_cache(maxsize=1)(summaries.__getitem__)

    def describe(fold: Fold, units: list[Unit]) -> Floats:
        view = read(arm.view(atlases.get(fold.id), None))
        flagged = artefacts if fold.name == FINAL or study.given.has_atlas else []
        clusters = modelled_clusters(view, fold.training, flagged) if arm.needs_atlas else []
        return describe_units(arm, view, units, study.parameters, clusters)

    return present(read(arm.view(atlases.get(FINAL), None)), study.specimens), describe
