"""What the arms need of an endpoint: a regression, a loss, and the meaning of a score."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histoprog.cohort.endpoint import Endpoint, Known
from histoprog.formats.arrays import Flags, Floats, Integers
from histoprog.formats.model import Arm, EndpointModel, Linear
from histoprog.formats.settings import ModelSettings

if TYPE_CHECKING:
    from torch import Tensor


class BagLabels(NamedTuple):
    """Each has a row for every bag of tiles."""

    values: NDArray[Any]
    """What `loss` and `prior` are given."""
    group: Integers
    """The logit that CLAM's most attended tiles should speak for."""
    strata: NDArray[Any]
    """What the bags that stop the training are balanced on."""


class Fittable(Endpoint[Known]):
    """A model's outputs have a row for each unit: one score, or each class's probability."""

    teaches_regions: ClassVar[bool] = False
    """Whether DOVER learns from it. No other is tried by the arms that choose their tiles."""

    def suits(self, arm: Arm) -> bool:
        itself = arm.site and "site" in self.columns
        return not itself and (self.teaches_regions or bool(arm.logistic or arm.attention))

    def primary(self, arms: list[str], rows: dict[str, Arm]) -> str:
        """The first arm that attempts it, if any does. The site is only ever so by request."""
        asked = (name for name in arms if name == arms[0] or not rows[name].site)
        return next((name for name in asked if self.suits(rows[name])), "")

    # The regression arms. `fit` and `bag_labels` may raise `TooLittleDataError`.

    @abstractmethod
    def fit(
        self, arm: Arm, x: Floats, truth: Known, seed: int, free: int, embedding: int
    ) -> Linear:
        """The columns are as `standardise` takes them. The covariates are not penalised."""

    def linear_outputs(self, sums: Floats) -> Floats:
        return sums

    def weights(self, linear: Linear, outputs: Floats) -> Floats:
        """Those that explain one unit's outputs."""
        return np.array(linear.weights[0])

    # The attention arms.

    @abstractmethod
    def bag_labels(self, truth: Known) -> BagLabels: ...

    @abstractmethod
    def prior(self, values: "Tensor", classes: list[str]) -> "Tensor":
        """The logits of a network that ignores the tiles."""

    @abstractmethod
    def loss(self, logits: "Tensor", values: "Tensor") -> "Tensor":
        """Of each bag."""

    def network_outputs(self, logits: "Tensor") -> "Tensor":
        return logits

    # Either kind of arm.

    def calibrate(
        self,
        outputs: Iterable[Floats],
        truth: Known,
        settings: ModelSettings,
        unseen: Flags | None = None,
    ) -> dict[str, Any]:
        """What to keep of the training outputs.

        A network makes them only as they are read, and was not fitted on the `unseen` rows.
        """
        return {}

    def calibrate_estimates(
        self, outputs: Floats, truth: Known, settings: ModelSettings
    ) -> dict[str, Any]:
        """The same for another library's estimator, which was fitted to `truth.target`."""
        return self.calibrate(outputs, truth, settings)

    def interpret(
        self, model: EndpointModel, outputs: Floats, settings: ModelSettings
    ) -> Iterator[dict[str, Any]]:
        """What each row of outputs says, as fields of a `Prediction`."""
        return ({"score": score} for score in outputs[:, 0].tolist())
