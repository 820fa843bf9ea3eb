"""Fits by mini-batches: of all the rows, or of a stream of them. This checks their options."""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .._base import checks
from .._base.spelling import option
from .._base.types import Points
from .._flows import AbstractFlow, AbstractKernelFlow
from ..losses import AbstractLoss
from . import _epochs
from ._batches import BatchProblem
from ._model import Model
from ._objective import Callback
from ._optax import plain
from ._result import FitResult, in_words

_STEPS = 5000  # that a fit takes by default
_LEAST_EPOCHS = 15
_AT_ONCE = 2**20  # coordinates that the fitted flow moves in one call

BatchOptimizer: TypeAlias = str | optax.GradientTransformation | optax.MultiSteps | None


def fit_by_batches(
    flow: AbstractFlow | None,
    points: Points,
    loss: AbstractLoss,
    *,
    nu: jax.Array,
    batch_size: int,
    epochs: int | None,
    most_epochs: int,
    optimizer: BatchOptimizer,
    tol: float,
    rng: np.random.Generator,
    callback: Callback | None,
) -> _epochs.Fitted:
    """Fit a flow, or None, and its head; warn as `fit` does. `most_epochs` bounds the default."""
    descent = _descent(optimizer, batch_size, rng)
    problem = BatchProblem.of(flow, points, loss, nu)
    if epochs is None:
        enough = max(math.ceil(_STEPS / descent.steps_in(problem)), _LEAST_EPOCHS)
        epochs = min(enough, most_epochs)
    epochs = checks.count(option("epochs"), epochs)
    found = _epochs.minimise(problem, descent, epochs=epochs, tol=tol, callback=callback)
    if found.status != "converged":
        checks.warn(in_words(found.status, by_epochs=True))
    warn_of_folds(found.model.flow, points)
    return found


def as_result(found: _epochs.Fitted, points: Points) -> FitResult[AbstractFlow]:
    """What `fit` returns, for these points."""
    flow, size = found.model.flow, max(_AT_ONCE // points[0].size, 1)
    assert flow is not None
    return FitResult(
        flow=flow,
        points=jnp.concatenate([flow(points[k : k + size]) for k in range(0, len(points), size)]),
        objective=found.objective,
        energy=found.energy,
        loss=found.loss,
        status=found.status,
        history=np.array(found.history),
        _stationarity=found.stationarity,
        _head=found.model.head,
    )


def model_at_start(flow: AbstractFlow | None, points: Points, loss: AbstractLoss) -> Model:
    """A model like the one that a fit by mini-batches will give."""
    problem = BatchProblem.of(flow, points, loss, jnp.zeros(()))
    return problem.model(problem.start())


class Streamed(NamedTuple):
    """What one pass over some rows leaves.

    Attributes:
        model: It holds no rows.
        objective: The mean of the pass's estimates of J.
        energy: E.
        memory: The optimiser's state and its count of steps, for the next pass.
    """

    model: Model
    objective: float
    energy: float
    memory: tuple[optax.OptState, int]


def one_pass(
    flow: AbstractFlow | None,
    head: jax.Array | np.ndarray | None,
    points: Points,
    loss: AbstractLoss,
    *,
    nu: jax.Array,
    batch_size: int,
    optimizer: BatchOptimizer,
    rng: np.random.Generator,
    memory: tuple[optax.OptState, int] | None,
) -> Streamed:
    """Go on from this flow, and from these weights of the head or else zero."""
    descent = _descent(optimizer, batch_size, rng)
    problem = BatchProblem.of(flow, points, loss, nu)
    x = problem.start(None if head is None else jnp.asarray(head, points.dtype))
    progress = descent.begin(x) if memory is None else _epochs.Progress(x, *memory)
    *coarser, level = _epochs.levels_of(problem)
    fine = (each for each in coarser if not _epochs.is_too_coarse(each, problem, x, batch_size))
    level = next(fine, level)
    progress, value = descent.epoch(level, progress, total=None)
    if not math.isfinite(value):
        raise descent.refuse(level, x)
    model = problem.model(progress.x)
    energy = float(model.flow.energy) if isinstance(model.flow, AbstractKernelFlow) else 0.0
    return Streamed(model, value, energy, progress[1:])


def warn_of_folds(flow: AbstractFlow | None, points: Points) -> None:
    """As after any fit, for a flow that has no points. A thousand stand for these."""
    if flow is not None:
        flow.with_points(points[:: math.ceil(len(points) / 1000)]).warn_after_fitting()


def _descent(
    optimizer: BatchOptimizer, batch_size: int, rng: np.random.Generator
) -> _epochs.Descent:
    if not isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps | None):
        raise ValueError(
            f"{option('batch_size')} does not go with the optimizer {optimizer!r}. Leave that "
            "out for Adam, or give an optax optimiser, which a saved model does not keep."
        )
    size = checks.count(option("batch_size"), batch_size)
    return _epochs.Descent(optimizer and plain(optimizer), size, rng)
