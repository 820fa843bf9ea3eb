"""What a fit returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Generic, Literal, TypeVar

import jax
import numpy as np
from jax import Array

from .._base.spelling import option
from .._base.types import Points
from .._flows import AbstractFlow, GeodesicFlow
from ..losses import AbstractLoss, Head, head_of
from ._model import Model

Flow = TypeVar("Flow", bound=AbstractFlow)
Status = Literal["converged", "max_evaluations", "stalled", "inaccurate", "interrupted"]

_MESSAGES: dict[Status, str] = {
    "converged": "The fit converged.",
    "max_evaluations": "The fit had not converged when its evaluations ran out. Raise "
    "{max_evaluations}, or loosen {tol}.",
    "stalled": "The fit has not converged, but no step lowers the objective. The loss may have a "
    "corner or the flow be about to blow up; try a larger nu, a wider kernel, or float64.",
    "inaccurate": "The fit has not converged to a geodesic: an accurate shot of its momenta gives "
    "another objective. Take more steps, or use a larger nu or a wider kernel.",
    "interrupted": "The fit was interrupted, and holds the best point so far.",
}
_OUT_OF_EPOCHS = (
    "The fit had not converged when its epochs ran out. Raise {epochs}, loosen {tol}, or go on "
    "from it without {batch_size}."
)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FitResult(Generic[Flow]):
    """The outcome of `fit`.

    Attributes:
        flow: The fitted flow.
        points: The end points: where the fitted flow takes its points.
        objective: J = ν·energy/2 + loss, plus the ridge terms of a chain's maps.
        energy: The flow's energy E = ∫‖v‖² dt.
        loss: The loss at `points`.
        status: Why the search ended: "converged", "max_evaluations", "stalled", "inaccurate" or
            "interrupted". `message` explains it.
        history: The least objective so far, after each evaluation. It can rise where the search
            moves to finer steps or to another start. With mini-batches it holds each epoch's mean.
    """

    flow: Flow = dataclasses.field(repr=False)
    points: Points = dataclasses.field(repr=False)
    objective: float
    energy: float
    loss: float
    status: Status
    history: np.ndarray = dataclasses.field(repr=False)
    _loss: AbstractLoss | None = dataclasses.field(default=None, repr=False)
    _objective_at_rest: float = dataclasses.field(default=np.nan, repr=False)
    _stationarity: Callable[[], float | None] | float | None = dataclasses.field(
        default=None, repr=False
    )
    _head: Head | None = dataclasses.field(default=None, repr=False)  # from mini-batches
    _remark: str = dataclasses.field(default="", repr=False)

    @functools.cached_property
    def stationarity(self) -> float | None:
        """How far the flow is from obeying the Hamiltonian system of a minimum: 0 is on it, 1 far.

        For a `GeodesicFlow` it is |ν p(1) + ∂loss/∂q(1)| / |ν p(1)|. A flow of weights has momenta
        that meet this condition by construction. Its stationarity is ‖α − α(p)‖ / ‖α‖, where α
        holds its weights and α(p) the weights that the momenta generate.

        It is None if the control points differ from the points, if ν = 0, or if nothing moves.
        """
        return self._stationarity() if callable(self._stationarity) else self._stationarity

    @functools.cached_property
    def model(self) -> Model:
        """The predictor f∘φ: the fitted flow φ, followed by the head f that the loss has fitted."""
        head = self._head if self._loss is None else head_of(self._loss, self.points)
        if head is None:
            raise ValueError(
                "Only a loss with one head gives a model: Ridge, OptimalRecovery, Hinge or "
                "CrossEntropy. The deformation is result.flow."
            )
        return Model(self.flow, head)

    @property
    def converged(self) -> bool:
        """Whether the status is "converged"."""
        return self.status == "converged"

    @property
    def evaluations(self) -> int:
        """The number of evaluations of the objective and its gradient, over all starts."""
        return len(self.history)

    @property
    def message(self) -> str:
        """The status in words, with the remedy if the fit has not converged."""
        return f"{in_words(self.status, by_epochs=self._head is not None)} {self._remark}".strip()


def in_words(status: Status, *, by_epochs: bool) -> str:
    """Explain a status, with its remedy. `by_epochs` says that the fit took mini-batches."""
    names = "max_evaluations", "tol", "epochs", "batch_size"
    text = _OUT_OF_EPOCHS if by_epochs and status == "max_evaluations" else _MESSAGES[status]
    return text.format(**{name: option(name) for name in names})


def stationarity_of_weights(steepness: float, cost: float) -> float | None:
    """‖∇J‖ / ‖∇(ν E/2)‖ in the flow's metric, from steepness = ‖∇J‖² and cost = ν E/2."""
    return max(steepness / (2 * cost), 0) ** 0.5 if cost > 0 else None


def objective_at_rest(result: FitResult[Flow]) -> float:
    """The objective of the flow that moves nothing, against which the fit's gain can be judged."""
    return result._objective_at_rest


Result = TypeVar("Result", bound=FitResult[GeodesicFlow])


def times(array: Array, factor: float) -> Array:
    """The product, by way of NumPy, since JAX would compile it for every size."""
    return array if factor == 1 else jax.device_put(np.asarray(array) * factor)


def rescaled(result: Result, flow: GeodesicFlow, length: float, loss: float) -> Result:
    """Convert the result of a fit in scaled units back to the units of the data.

    `length` and `loss` are the fit's units of length and of the loss, and `flow` is the fitted
    flow, already converted.
    """
    return dataclasses.replace(
        result,
        flow=flow,
        points=times(result.points, length),
        objective=result.objective * loss,
        energy=result.energy * length**2,
        loss=result.loss * loss,
        history=result.history * loss,
        _loss=None,
        _objective_at_rest=result._objective_at_rest * loss,
    )
