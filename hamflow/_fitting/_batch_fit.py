"""Fit by mini-batches: for some epochs over a whole table, or by one pass over part of a stream."""

import dataclasses
import functools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.recent import RecentlyCompiled
from .._base.spelling import option
from .._base.types import Points, Scalar
from .._flows import AbstractDeformation, AbstractFlow
from ..losses import AbstractLoss
from ._batch_problem import BatchParameters, BatchProblem, FullPass
from ._model import Model
from ._objective import Callback
from ._optax import plain
from ._result import FitResult, Status, in_words, stationarity_of_weights

BatchOptimizer: TypeAlias = str | optax.GradientTransformation | optax.MultiSteps | None

# The default length of a fit is counted in steps, since the rate's schedule needs many of them
# however few rows there are. A large table still gets several passes.
_DEFAULT_STEPS = 5000
_LEAST_EPOCHS = 15
_AT_ONCE = 2**20  # coordinates that the fitted flow moves in one call, to bound memory

_RATE = 0.25  # the most by which one step of Adam moves an output, in that output's unit
_WARM_UP = 50  # steps over which the rate rises, while Adam's moments are still poor estimates
_STREAM_DECAY = 500  # steps after which a stream's rate has fallen by √2

# A continuous flow is fitted with fixed steps, which are compared with an adaptive solve this many
# times in a fit. They are made finer if a batch's J has a relative error over `_LEVEL_ERROR`.
_ACCURACY_CHECKS = 16
_LEVEL_ERROR = 0.003

_ADAM = optax.scale_by_adam(eps=1e-30)  # with so small an eps, steps do not depend on J's scale
_BLEW_UP = (
    "The objective was not finite in the first pass over the rows. Standardise the points, or give "
    "an optax optimiser with a lower learning rate."
)


class _DescentState(NamedTuple):
    """The unknowns, the optimiser's state and the number of steps taken so far."""

    x: BatchParameters
    optimizer_state: optax.OptState
    steps: int


class BatchFit(NamedTuple):
    """The outcome of `fit_by_batches`: the fields of a `FitResult`, and a model without rows."""

    model: Model
    objective: float
    energy: float
    loss: float
    status: Status
    history: list[float]
    stationarity: float | None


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
) -> BatchFit:
    """Fit a flow and its head, or a head alone if `flow` is None, and warn as `fit` does.

    The options are those of `fit`. `most_epochs` bounds the default number of epochs.
    """
    descent = _Descent(optimizer, batch_size, rng)
    problem = BatchProblem.of(flow, points, loss, nu)
    if epochs is None:
        enough = max(math.ceil(_DEFAULT_STEPS / descent.steps_in(problem)), _LEAST_EPOCHS)
        epochs = min(enough, most_epochs)
    epochs = checks.count(option("epochs"), epochs)
    found = _take_epochs(problem, descent, epochs=epochs, tol=tol, callback=callback)
    if found.status != "converged":
        checks.warn(in_words(found.status, by_epochs=True))
    warn_of_folds(found.model.flow, points)
    return found


def as_result(found: BatchFit, points: Points) -> FitResult[AbstractFlow]:
    """Make the `FitResult` of a fit to these points, which costs a pass to move them."""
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
    """The unfitted model, which has the same parts and shapes as the result of a fit."""
    problem = BatchProblem.of(flow, points, loss, jnp.zeros(()))
    return problem.model(problem.start())


class StreamPass(NamedTuple):
    """The outcome of `one_pass`.

    Attributes:
        model: The model so far, which holds no rows.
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
) -> StreamPass:
    """Take one epoch over these rows, going on from the flow and from the weights `head`.

    In the first pass, `head` and `memory` are None.
    """
    descent = _Descent(optimizer, batch_size, rng)
    problem = BatchProblem.of(flow, points, loss, nu)
    x = problem.start(None if head is None else jnp.asarray(head, points.dtype))
    progress = descent.begin(x) if memory is None else _DescentState(x, *memory)
    *coarser, level = _levels(problem)
    fine = (each for each in coarser if not _is_too_coarse(each, problem, x, batch_size))
    level = next(fine, level)
    progress, value = descent.epoch(level, progress, total=None)
    if not math.isfinite(value):
        raise descent.blow_up_error(level, x)
    model = problem.model(progress.x)
    energy = float(model.flow.energy) if isinstance(model.flow, AbstractDeformation) else 0.0
    return StreamPass(model, value, energy, progress[1:])


def warn_of_folds(flow: AbstractFlow | None, points: Points) -> None:
    """Warn if a flow that has no points of its own folds space at a sample of these points."""
    if flow is not None:
        flow.with_points(points[:: math.ceil(len(points) / 1000)]).warn_after_fitting()


class _Descent:
    """Takes steps of the user's optimiser, or of Adam at a rate that suits each array."""

    def __init__(
        self, optimizer: BatchOptimizer, batch_size: int, rng: np.random.Generator
    ) -> None:
        if not isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps | None):
            raise ValueError(
                f"{option('batch_size')} does not go with the optimizer {optimizer!r}. Leave that "
                "out for Adam, or give an optax optimiser, which a saved model does not keep."
            )
        self.optimizer = optimizer and plain(optimizer)
        self.batch_size, self.rng = checks.count(option("batch_size"), batch_size), rng

    def begin(self, x: BatchParameters) -> _DescentState:
        return _DescentState(x, (self.optimizer or _ADAM).init(x), 0)

    def steps_in(self, problem: BatchProblem) -> int:
        return math.ceil(len(problem.points) / self.batch_size)

    def batches(self, problem: BatchProblem, order: np.ndarray) -> np.ndarray:
        """Split row indices into equal batches. The first rows are repeated to fill the last."""
        steps = self.steps_in(problem)
        return np.resize(order.astype(np.int32), (steps, math.ceil(len(order) / steps)))

    def epoch(
        self, problem: BatchProblem, progress: _DescentState, total: int | None
    ) -> tuple[_DescentState, float]:
        """Take one pass in a random order. Also return the mean estimate of J, NaN on a blow-up.

        After its warm-up, the rate falls to zero along a cosine over `total` steps. A stream has no
        total, and its rate falls like 1/√steps.
        """
        rows = self.batches(problem, self.rng.permutation(len(problem.points)))
        step = progress.steps + 1 + np.arange(len(rows))
        if total is None:
            rates = np.minimum(step / _WARM_UP, 1) / np.sqrt(1 + step / _STREAM_DECAY)
        else:
            warmth = np.minimum(step / min(_WARM_UP, total / 10), 1)
            rates = warmth * np.cos(np.pi / 2 * (step - 1) / total) ** 2
        rates = (_RATE * rates).astype(problem.points.dtype)
        x, state, value = _epoch(problem, self.optimizer, *progress[:2], rows, rates)
        return _DescentState(x, state, int(step[-1])), float(value)

    def blow_up_error(self, problem: BatchProblem, x: BatchParameters) -> SolveError:
        """The error for a first pass that blew up. If a point left a kernel's box, raise that."""
        _full_pass(problem, x, self)
        return SolveError(_BLEW_UP)


@RecentlyCompiled
def _epoch(
    problem: BatchProblem,
    optimizer: optax.GradientTransformation | None,
    x: BatchParameters,
    state: optax.OptState,
    rows: Array,
    rates: Array,
) -> tuple[BatchParameters, optax.OptState, Scalar]:
    sizes = problem.step_sizes(x) if optimizer is None else None

    def step(carry: tuple[BatchParameters, optax.OptState], inputs: tuple[Array, Scalar]) -> tuple:
        (x, state), (rows, rate) = carry, inputs
        estimate = functools.partial(problem.estimate, rows=rows)
        value, gradient = jax.value_and_grad(estimate)(x)
        if optimizer is None:
            change, state = _ADAM.update(gradient, state)
            change = jax.tree.map(lambda size, each: -rate * size * each, sizes, change)
        else:
            change, state = optax.with_extra_args_support(optimizer).update(
                gradient, state, x, value=value, grad=gradient, value_fn=estimate
            )
        return (optax.apply_updates(x, change), state), value

    values: Array
    (x, state), values = lax.scan(step, (x, state), (rows, rates))
    is_finite = jnp.isfinite(optax.tree.norm(x))
    return x, state, jnp.where(is_finite, jnp.mean(values), jnp.nan)


_estimate = RecentlyCompiled(BatchProblem.estimate)
_compiled_full_pass = RecentlyCompiled(BatchProblem.full_pass)


def _full_pass(problem: BatchProblem, x: BatchParameters, descent: _Descent) -> FullPass:
    rows = descent.batches(problem, np.arange(len(problem.points)))
    counts = np.arange(rows.size).reshape(rows.shape) < len(problem.points)
    return kernels.within_domains(
        "The fit takes points outside", _compiled_full_pass, problem, x, rows, counts
    )


def _levels(problem: BatchProblem) -> list[BatchProblem]:
    """The problem with ever more fixed steps if its flow is continuous, or else as it is."""
    if problem.flow is None:
        return [problem]
    return [
        dataclasses.replace(problem, flow=level.approximation) for level in problem.flow.levels()
    ]


def _is_too_coarse(
    level: BatchProblem, problem: BatchProblem, x: BatchParameters, size: int
) -> bool:
    """Whether the level's fixed steps miss the true flow's objective, on a batch of this size."""
    if level.flow is problem.flow:
        return False
    rows = np.linspace(0, len(problem.points) - 1, min(size, len(problem.points))).astype(np.int32)
    rough, true = (float(_estimate(each, x, rows)) for each in (level, problem))
    return not abs(rough - true) <= _LEVEL_ERROR * abs(true)


def _take_epochs(
    problem: BatchProblem, descent: _Descent, *, epochs: int, tol: float, callback: Callback | None
) -> BatchFit:
    """Take all the epochs, with finer steps as they become needed, and then judge the result."""
    level, *finer = _levels(problem)
    progress, total = descent.begin(problem.start()), epochs * descent.steps_in(problem)
    history: list[float] = []
    status: Status | None = None
    try:
        while len(history) < epochs:
            following, value = descent.epoch(level, progress, total)
            if not math.isfinite(value):
                if not history:
                    raise descent.blow_up_error(level, progress.x)
                status = "stalled"
                break
            progress = following
            history.append(value)
            if callback is not None:
                callback(len(history), value)
            is_due = finer and len(history) % math.ceil(epochs / _ACCURACY_CHECKS) == 0
            if is_due and _is_too_coarse(level, problem, progress.x, descent.batch_size):
                level, *finer = finer
    except KeyboardInterrupt:
        if not history:
            raise
        status = "interrupted"
    return _judge(problem, level, progress.x, descent, tol, history, status)


def _judge(
    problem: BatchProblem,
    level: BatchProblem,
    x: BatchParameters,
    descent: _Descent,
    tol: float,
    history: list[float],
    status: Status | None,
) -> BatchFit:
    """Find J and its gradient on all the rows; and the status, unless it is known already."""

    def steepness(gradient: BatchParameters) -> tuple[float, float]:
        """gᵀM⁻¹g for the Hessian M of the penalties: the flow's part, and the head's part."""
        in_head = float(jnp.sum(gradient.head**2) / (2 * problem.head.loss.ridge))
        if problem.flow is None:
            return 0.0, in_head
        flow = problem.flow.with_parameters(x.flow).starting_from(problem.points[:1])
        change = flow.metric(problem.nu)(gradient.flow)
        return float(optax.tree.vdot(gradient.flow, change)), in_head

    at_rest = sum(steepness(_full_pass(level, problem.at_rest(), descent).gradient))
    found = _full_pass(problem, x, descent)
    objective, cost = float(found.objective), float(found.cost)
    if not math.isfinite(objective):
        raise SolveError(
            "The fitted weights make the flow blow up. Use a larger nu, or an optax optimiser with "
            "a lower learning rate."
        )
    in_flow, in_head = steepness(found.gradient)
    if status is None and _is_too_coarse(level, problem, x, descent.batch_size):
        status = "inaccurate"
    # J settles in any case, as the rate falls to zero. What is left to gain is judged instead by
    # the curvature of the penalties, which for a convex loss is the least that J has.
    gain = (in_flow + in_head) / 2
    has_converged = gain <= min(tol**0.5 * abs(objective), tol * at_rest / 2)
    return BatchFit(
        model=problem.model(x),
        objective=objective,
        energy=float(found.energy),
        loss=objective - cost,
        status=status or ("converged" if has_converged else "max_evaluations"),
        history=history,
        stationarity=stationarity_of_weights(in_flow, cost) if np.all(problem.nu > 0) else None,
    )
