"""A frozen model, applied to one patient at a time."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from histoprog.api.tiles import File
from histoprog.errors import HistoprogError
from histoprog.pipeline.given import read_given
from histoprog.pipeline.patient import predict_patient

_NOT_COLUMNS = {"survival", "incidence", "probabilities", "drivers", "breakdown"}


@dataclass(frozen=True)
class Model:
    """A study's frozen model. `load_model` opens one.

    Attributes:
        folder: Where it is stored.
        arms: The names of its arms, with the primary one first.
        covariates: The clinical values that some of its arms take.
        time_unit: The unit of its times, if the study knew it.
    """

    folder: Path
    arms: tuple[str, ...]
    covariates: tuple[str, ...]
    time_unit: str | None

    def predict(
        self,
        paths: File | Iterable[File],
        *,
        covariates: Mapping[str, str | float] | None = None,
        mpp: float | None = None,
        annotations: Iterable[File] = (),
        horizons: Iterable[float] = (),
        weights: File | None = None,
        texture_weights: File | None = None,
        device: str = "auto",
        threads: int = 1,
    ) -> pd.DataFrame:
        """Score one patient, exactly as `histoprog predict` does.

        Args:
            paths: All of the patient's slides, or their files of features.
            covariates: The patient's clinical values. Arms that need them are skipped without.
            mpp: The slides' µm/px, where the files lack it.
            annotations: For each slide, a file of the regions to keep.
            horizons: The times at which to give the chance of survival. By default, the study's.
            weights: The folder of the encoder's weights, if they cannot be downloaded.
            texture_weights: The same for resnet18-texture, which a model with regions needs.
            device: `auto`, `cpu` or `cuda`.
            threads: The scores do not depend on it.

        Returns:
            A row for each arm and task, and for each slide where the task is a slide's. The
            columns are those of `predictions.csv`, with `percentile` among the training patients
            and `survival@T` for each horizon, or `incidence@T` where events compete.

        Raises:
            HistoprogError: If the model declines, as it does when there is too little tissue.
        """
        files = [Path(paths)] if isinstance(paths, str | PathLike) else list(map(Path, paths))
        if missing := [str(path) for path in files if not path.is_file()]:
            raise HistoprogError(f"There is no file at {', '.join(missing)}.")
        if not files:
            raise HistoprogError("There is no slide to score. Give the patient's files.")
        chosen = {"device": device, "horizons": ",".join(f"{time:f}" for time in horizons)}
        chosen |= {"weights": str(weights)} if weights else {}
        chosen |= {"texture_weights": str(texture_weights)} if texture_weights else {}
        values = [f"{name}={value}" for name, value in (covariates or {}).items()]
        regions = list(map(Path, annotations))
        report = predict_patient(self.folder, files, regions, mpp, values, {**chosen}, threads)
        if report.declined:
            raise HistoprogError(f"No prediction is given. {' '.join(report.declined)}")
        for warning in report.warnings:
            warnings.warn(warning, stacklevel=2)
        return pd.DataFrame(
            result.model_dump(exclude=_NOT_COLUMNS)
            | {f"survival@{time}": chance for time, chance in result.survival.items()}
            | {f"incidence@{time}": chance for time, chance in result.incidence.items()}
            | {f"p_{label}": chance for label, chance in result.probabilities.items()}
            for result in report.results
        )


def load_model(folder: File) -> Model:
    """Open the `model/` folder of a study's results, or the results folder itself."""
    path = Path(folder).absolute()
    path = path / "model" if (path / "model/model.json").is_file() else path
    given = read_given({"model": str(path)}, path)
    if given.problems or not given.card:
        raise HistoprogError("\n".join(given.problems))
    return Model(path, tuple(given.arms), tuple(given.card.covariates), given.card.time_unit)
