"""A fitted model with the units of its table."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from jax import Array
from jaxtyping import Float, Shaped

from .._base.saved import saved_as
from .._fitting import Model, Posterior
from ._encoding import InputRows, RowWeights, Scaling, Targets
from ._settings import Settings

_Labels = np.ndarray | list[Hashable]

_AT_ONCE = 2**22  # entries of a table that are predicted in one call, to bound memory


def _rebuild_trained(model: Model, classes: _Labels | None, **fields: Any) -> "Trained":
    labels = None if classes is None else np.array(classes)
    given = fields["settings"].with_prices(fields["nu"], fields["ridge"])  # all, before format 4
    fields |= {"nu": given.nu, "ridge": given.ridge}
    trained = Trained(jax.device_get(model), classes=labels, **fields)
    inputs = np.zeros((1, len(trained.columns or trained.inputs.mean)))
    outputs = eqx.filter_eval_shape(model, trained.inputs.apply(inputs)).shape[1:]
    wanted = (
        np.shape(trained.outputs.mean)
        if trained.outputs
        else (0 if labels is None else len(labels),)
    )
    if outputs != wanted and (outputs, wanted) != ((1,), (2,)):
        raise ValueError("the model's outputs are not those of its table")
    return trained


def _saved_classes(trained: "Trained") -> _Labels | None:
    """An array of labels is saved with its type, but Python's objects would need a pickle."""
    classes = trained.classes
    return classes.tolist() if classes is not None and classes.dtype == object else classes


@saved_as(
    "Trained",
    *["model", "settings", "inputs", "outputs", "classes", "objective", "energy", "status"],
    *["evaluations", "nu", "ridge", "columns", "targets", "stationarity"],
    added={"stationarity": 3, "nu": 4, "ridge": 4},
    rebuild=_rebuild_trained,
    overrides={"classes": _saved_classes},
)
@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """A fitted model that takes a table in the table's units, and answers in the target's units.

    Its arrays are NumPy's, which keep float64 whatever JAX is set to.

    Attributes:
        model: The flow and the head, in standardised units.
        settings: The settings that it was trained with.
        inputs: The scaling of the inputs.
        outputs: The scaling of the targets, or None for classes.
        classes: The sorted labels, or None for regression.
        objective: As in `FitResult`, and so are `energy`, `status`, `evaluations` and
            `stationarity`.
        nu: The ν that it was trained with, whether given or chosen. `ridge` is the like.
        columns: The names of the input columns, or their positions or other labels, if known.
        targets: The names of the target columns, likewise.
        memory: The optimiser's state and its count of steps, after `train_on`. It is not saved.
    """

    model: Model
    settings: Settings
    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None
    objective: float
    energy: float
    status: str
    evaluations: int
    nu: float | None
    ridge: float | None
    columns: Sequence[Hashable] | None = None
    targets: Sequence[Hashable] | None = None
    stationarity: float | None = None
    memory: tuple[optax.OptState, int] | None = None

    def warp(self, x: InputRows) -> InputRows:
        """Where the flow takes the rows, in standardised units."""
        return self._at(self.model.flow or jnp.asarray, x)

    def scores(self, x: InputRows) -> Float[np.ndarray, "n ..."]:
        """A score for each class. Two classes have one score, which is positive for the second."""
        scores = self._at(self.model, x)
        if scores.shape[1] > 2:
            return scores
        return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def log_probabilities(self, x: InputRows) -> Float[np.ndarray, "n classes"]:
        """The logarithm of each class's probability."""
        if self.settings.loss != "log":
            raise ValueError(
                "Only the log loss gives probabilities, and this model has the "
                f"{self.settings.loss} loss. Train a classifier with the loss 'log'."
            )
        return scipy.special.log_softmax(self._at(self.model, x), axis=1)

    def predict(self, x: InputRows) -> Shaped[np.ndarray, "n ..."]:
        """The targets in their own units, or the labels."""
        if self.outputs is not None:
            return self._in_units(self._at(self.model, x))
        assert self.classes is not None
        scores = self.scores(x)
        return self.classes[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def quality(
        self, predicted: Targets, y: Targets, weights: RowWeights | None = None
    ) -> dict[str, float]:
        """The "accuracy" of predicted labels against y, or the "rmse" of predicted numbers."""
        if self.classes is not None:
            is_right = predicted.astype(str) == y.astype(str)
            return {"accuracy": float(np.average(is_right, weights=weights))}
        squares = (predicted - y.reshape(predicted.shape)).reshape(len(y), -1) ** 2
        return {"rmse": float(np.sqrt(np.average(squares.mean(axis=1), weights=weights)))}

    def std(self, x: InputRows) -> Float[np.ndarray, "n ..."]:
        """σ(x) of `Model.std`, in the units of each target."""
        scale = 1.0 if self.outputs is None else self.outputs.scale
        return np.multiply.outer(self._at(self.model.std, x), scale)

    def interval(self, x: InputRows, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends of `Posterior.interval`, in the units of each target."""
        posterior = self._posterior()
        ends = self._at(lambda z: jnp.stack(posterior.interval(z, coverage=coverage), 1), x)
        return self._in_units(ends[:, 0]), self._in_units(ends[:, 1])

    def sample(self, x: InputRows, count: int, seed: int) -> Float[np.ndarray, "n ... count"]:
        """The functions of `Posterior.sample` along a last axis, in the units of each target."""
        posterior = self._posterior()

        def draws(z: np.ndarray) -> Array:
            return posterior.sample(z, key=jax.random.key(seed), count=count).swapaxes(0, 1)

        return np.moveaxis(self._in_units(self._at(draws, x)), 1, -1)

    def _posterior(self) -> Posterior:
        if self.outputs is None or self.settings.loss != "ridge":
            raise ValueError("Intervals are for regression with the ridge loss. Train with that.")
        with jax.enable_x64(True):
            return Posterior(self.model, nu=self.nu)

    def _in_units(self, standardised: np.ndarray) -> np.ndarray:
        assert self.outputs is not None
        return standardised * self.outputs.scale + self.outputs.mean

    def _at(self, function: Callable[[np.ndarray], Array], x: InputRows) -> np.ndarray:
        """Apply a function of the model to the standardised rows, in padded pieces."""
        most = max(_padded_length(_AT_ONCE // x.shape[1]), 8192)
        if len(x) > most:
            pieces = np.split(x, range(most, len(x), most))
            return np.concatenate([self._at(function, piece) for piece in pieces])
        dtype = np.result_type(x.dtype, self.model.head.points.dtype)
        z = np.pad(
            self.inputs.apply(x.astype(dtype)),
            [(0, _padded_length(len(x)) - len(x)), (0, 0)],
            "edge",
        )
        with jax.enable_x64(True):
            return np.array(function(z))[: len(x)]


def _padded_length(rows: int) -> int:
    """Round up to a power of 2, or a multiple of 512, since each length is compiled anew."""
    if rows < 1024:
        return max(2 ** (rows - 1).bit_length(), 64)
    return 512 * math.ceil(rows / 512)
