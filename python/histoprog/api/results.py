"""A study's results folder, as DataFrames."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from histoprog.api.evaluation import Evaluation, read_result_table
from histoprog.api.model import Model, load_model
from histoprog.api.tiles import Atlas, File
from histoprog.errors import HistoprogError

if TYPE_CHECKING:
    from anndata import AnnData


def _table(name: str) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda results: results.table(name))


@dataclass
class Results:
    """What a study wrote. `read_results` opens it, and each table is read when it is first used.

    Attributes:
        folder: The study's `--outdir`.
        slides: What became of every input slide.
        predictions: The held-out and external scores of every arm.
        metrics: Each arm's C-index or AUC, with its interval and its p-value, and the rest.
        comparisons: Paired differences between arms.
        controls: What the number of tiles alone predicts.
        hazard_ratios: The score and the covariates, each adjusted for the others.
        calibration: Predicted against observed survival.
        decision_curves: The net benefit of treating by each arm.
        subgroups: The metrics within each of `--subgroups`.
        unscored: Whom an arm could not score, and why.
        compositions: Each patient's tiles in each cluster.
        clr: Their centred log-ratios.
        clusters: Each cluster's size and review.
        effects: Each cluster's hazard and odds ratios.
        sites: Each site's mix of clusters.
    """

    folder: Path

    slides = _table("slides")
    predictions = _table("predictions")
    metrics = _table("metrics")
    comparisons = _table("comparisons")
    controls = _table("controls")
    hazard_ratios = _table("hazard_ratios")
    calibration = _table("calibration")
    decision_curves = _table("decision_curves")
    subgroups = _table("subgroups")
    unscored = _table("unscored")
    compositions = _table("atlas/compositions")
    clr = _table("atlas/clr")
    clusters = _table("atlas/clusters")
    effects = _table("atlas/effects")
    sites = _table("atlas/sites")

    @property
    def tables(self) -> list[str]:
        """The names of all the tables that this study has, as `table` takes them."""
        folders = ("", "atlas", "regions", "cells", "paper", "encoder", "arrays")
        paths = (path for name in folders for path in sorted((self.folder / name).glob("*.csv")))
        return [path.relative_to(self.folder).as_posix().removesuffix(".csv") for path in paths]

    def table(self, name: str) -> pd.DataFrame:
        """Read any table by its path in the results, such as `regions/features`.

        Raises:
            HistoprogError: If the study has no such table.
        """
        path = self.folder / f"{name.removesuffix('.csv')}.csv"
        if not path.is_file():
            raise HistoprogError(f"This study has no {name}. It has {', '.join(self.tables)}.")
        return read_result_table(path)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The value of every parameter, as the study used it."""
        return dict(json.loads((self.folder / "pipeline_info/parameters.json").read_bytes()))

    @cached_property
    def model(self) -> Model:
        """The frozen model."""
        return load_model(self.folder / "model")

    @cached_property
    def atlas(self) -> Atlas:
        """The final clusters."""
        return Atlas.read(self.folder)

    def to_anndata(self) -> "AnnData":
        """Patients by clusters, for scanpy.

        `X` counts tiles, and the layers are `clr` and `soft_counts`. `obs` has each patient's
        `fold`, and a column `TASK_ARM` with their held-out score, where the score is a patient's.
        Under `--repeats`, both are those of the first.
        """
        from anndata import read_h5ad

        if not (path := self.folder / "atlas/compositions.h5ad").is_file():
            raise HistoprogError("This study made no clusters, so it has no compositions.")
        data = read_h5ad(path)
        if "predictions" in self.tables:
            rows = self.predictions.set_index("patient_id")
            rows = rows[rows["repeat"] == 1] if "repeat" in rows else rows
            data.obs["fold"] = pd.Categorical(
                rows.fold.groupby(level=0).first().reindex(data.obs_names)
            )
            for (task, arm), own in rows[rows.slide_id.isna()].groupby(["task", "arm"]):
                data.obs[f"{task}_{arm}"] = own.score
        return data

    def evaluate_arm(
        self,
        estimator: Any,
        features: str | pd.DataFrame = "mean",
        *,
        task: str | None = None,
        name: str | None = None,
        samplesheet: File | None = None,
        clinical: File | None = None,
        threads: int = 1,
    ) -> Evaluation:
        """Judge a model of your own on this study's folds, beside its primary arm.

        A fresh copy of the estimator is fitted in each fold, on the training patients alone. Put
        any scaling or selection of features inside it, as a scikit-learn `Pipeline`.

        Args:
            estimator: For survival, `fit(X, y)` gets scikit-survival's array of `event` and `time`,
                and `predict(X)` gives higher scores for higher risk. For subtype, `fit(X, y)` gets
                the labels, and `predict_proba(X)` gives their probabilities. For a number or an
                ordinal endpoint, give a regressor, whose `y` is the value or the level's number.
            features: `"mean"` for the mean embedding, `"composition"` for the log-ratios of each
                fold's own clusters, which are found again, or `"clusters"` for both. Or a
                DataFrame of your own, indexed by `patient_id`, or by `slide_id` for subtype.
            task: The endpoint's name. By default, the study's first.
            name: The arm's name in the tables. By default, that of the estimator's class.
            samplesheet: Results hold no outcomes, so they are read again from the study's
                `--input`. Give its path if it has moved.
            clinical: The same for `--clinical`.
            threads: The results do not depend on it.

        Returns:
            Your arm's rows of the evaluator's tables.
        """
        from histoprog.api.own_arm import evaluate_arm

        tables = self.input_tables(samplesheet, clinical)
        name = name or type(estimator).__name__
        with TemporaryDirectory() as scratch:
            return evaluate_arm(
                self, estimator, features, task, name, tables, Path(scratch), threads
            )

    def input_tables(
        self,
        samplesheet: File | None = None,
        clinical: File | None = None,
        options: tuple[str, str] = ("samplesheet=", "clinical="),
    ) -> tuple[Path, Path | None]:
        """Find the study's samplesheet and any clinical table, unless their paths are given.

        Raises:
            HistoprogError: If one has moved. It names that one of `options` as the remedy.
        """
        sheet = self._find("input", samplesheet, options[0])
        joined = (
            self._find("clinical", clinical, options[1]) if self.parameters["clinical"] else None
        )
        return sheet, joined

    def _find(self, name: str, given: File | None, option: str) -> Path:
        """Where the run saw it, or else as it was typed: from where the run began, or from here."""
        record, typed = self.folder / "pipeline_info/tables.json", self.parameters[name] or ""
        seen = json.loads(record.read_bytes())[name] if record.exists() else None
        start = self.folder.joinpath(*[".."] * len(Path(self.parameters["outdir"]).parts))
        places = [Path(given)] if given else [Path(seen or typed), start / typed, Path(typed)]
        if not (found := next(filter(Path.is_file, places), None)):
            raise HistoprogError(
                f"The table of the study in {self.folder} is not at {places[0]}. "
                f"Pass it as {option}PATH."
            )
        return found.absolute()


def read_results(folder: File) -> Results:
    """Open the folder that `histoprog run --outdir` wrote."""
    if not Path(folder, "slides.csv").is_file():
        raise HistoprogError(f"There is no study in {folder}: it has no slides.csv.")
    return Results(Path(folder).absolute())
