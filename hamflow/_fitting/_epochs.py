"""Minimise a `BatchProblem` by passes over its rows, in a new order each time."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .. import kernels
from .._base.errors import SolveError
from .._base.types import Scalar
from ._batches import BatchProblem, Unknowns, Whole
from ._model import Model
from ._objective import Callback
from ._recent import RecentlyCompiled
from ._result import Status, stationarity_of_weights

_RATE = 0.25  # of an output's unit: the most by which one step of Adam moves it
_WARM_UP = 50  # steps
_SLOWING = 500  # steps, after which the rate of a stream has fallen by √2
_CHECKS = 16  # of a continuous flow's steps, in one fit
_ROUGH = 0.003  # error in a batch's objective that those steps may have

_ADAM = optax.scale_by_adam(eps=1e-30)  # whose steps then have no unit of the objective's
_BLEW_UP = (
    "The objective was not finite in the first pass over the rows. Standardise the points, or give "
    "an optax optimiser with a lower learning rate."
)


class Progress(NamedTuple):
    """Where the passes so far have got to."""

    x: Unknowns
    optimizer_state: optax.OptState
    steps: int


class Fitted(NamedTuple):
    """The parts of a `FitResult`, with a model that holds no rows."""

    model: Model
    objective: float
    energy: float
    loss: float
    status: Status
    history: list[float]
    stationarity: float | None


class Descent:
    """Steps of the user's optimiser, or else of Adam at a rate that suits each array of weights."""

    def __init__(
        self,
        optimizer: optax.GradientTransformation | None,
        batch_size: int,
        rng: np.random.Generator,
    ) -> None:
        self.optimizer, self.batch_size, self.rng = optimizer, batch_size, rng

    def begin(self, x: Unknowns) -> Progress:
        return Progress(x, (self.optimizer or _ADAM).init(x), 0)

    def steps_in(self, problem: BatchProblem) -> int:
        return math.ceil(len(problem.points) / self.batch_size)

    def batches(self, problem: BatchProblem, order: np.ndarray) -> np.ndarray:
        """The rows of each step, in equal batches. The first rows come again to fill the last."""
        steps = self.steps_in(problem)
        return np.resize(order.astype(np.int32), (steps, math.ceil(len(order) / steps)))

    def epoch(
        self, problem: BatchProblem, progress: Progress, total: int | None
    ) -> tuple[Progress, float]:
        """One pass, and the mean of its estimates of J, which is NaN if it has blown up.

        The rate falls to zero over a `total` of steps, or for a stream like 1/√steps.
        """
        rows = self.batches(problem, self.rng.permutation(len(problem.points)))
        step = progress.steps + 1 + np.arange(len(rows))
        if total is None:
            rates = np.minimum(step / _WARM_UP, 1) / np.sqrt(1 + step / _SLOWING)
        else:
            warmth = np.minimum(step / min(_WARM_UP, total / 10), 1)
            rates = warmth * np.cos(np.pi / 2 * (step - 1) / total) ** 2
        rates = (_RATE * rates).astype(problem.points.dtype)
        x, state, value = _epoch(problem, self.optimizer, *progress[:2], rows, rates)
        return Progress(x, state, int(step[-1])), float(value)

    def refuse(self, problem: BatchProblem, x: Unknowns) -> SolveError:
        """The error for a first pass that blew up. One for a kernel's box is raised instead."""
        _whole_of(problem, x, self)
        return SolveError(_BLEW_UP)


@RecentlyCompiled
def _epoch(
    problem: BatchProblem,
    optimizer: optax.GradientTransformation | None,
    x: Unknowns,
    state: optax.OptState,
    rows: Array,
    rates: Array,
) -> tuple[Unknowns, optax.OptState, Scalar]:
    sizes = problem.step_sizes(x) if optimizer is None else None

    def step(carry: tuple[Unknowns, optax.OptState], inputs: tuple[Array, Scalar]) -> tuple:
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
_whole = RecentlyCompiled(BatchProblem.whole)


def _whole_of(problem: BatchProblem, x: Unknowns, descent: Descent) -> Whole:
    rows = descent.batches(problem, np.arange(len(problem.points)))
    counts = np.arange(rows.size).reshape(rows.shape) < len(problem.points)
    return kernels.within_domains("The fit takes points outside", _whole, problem, x, rows, counts)


def levels_of(problem: BatchProblem) -> list[BatchProblem]:
    """With ever more fixed steps, for a continuous flow."""
    if problem.flow is None:
        return [problem]
    return [problem.with_flow(level.approximation) for level in problem.flow.levels()]


def is_too_coarse(level: BatchProblem, problem: BatchProblem, x: Unknowns, size: int) -> bool:
    """Whether the fixed steps miss the true flow's objective on one batch."""
    if level.flow is problem.flow:
        return False
    rows = np.linspace(0, len(problem.points) - 1, min(size, len(problem.points))).astype(np.int32)
    rough, true = (float(_estimate(each, x, rows)) for each in (level, problem))
    return not abs(rough - true) <= _ROUGH * abs(true)


def minimise(
    problem: BatchProblem, descent: Descent, *, epochs: int, tol: float, callback: Callback | None
) -> Fitted:
    """Take all the epochs, and then judge the result by the gradient on all the rows."""
    level, *finer = levels_of(problem)
    progress, total = descent.begin(problem.start()), epochs * descent.steps_in(problem)
    history: list[float] = []
    status: Status | None = None
    try:
        while len(history) < epochs:
            following, value = descent.epoch(level, progress, total)
            if not math.isfinite(value):
                if not history:
                    raise descent.refuse(level, progress.x)
                status = "stalled"
                break
            progress = following
            history.append(value)
            if callback is not None:
                callback(len(history), value)
            is_due = finer and len(history) % math.ceil(epochs / _CHECKS) == 0
            if is_due and is_too_coarse(level, problem, progress.x, descent.batch_size):
                level, *finer = finer
    except KeyboardInterrupt:
        if not history:
            raise
        status = "interrupted"
    return _judged(problem, level, progress.x, descent, tol, history, status)


def _judged(
    problem: BatchProblem,
    level: BatchProblem,
    x: Unknowns,
    descent: Descent,
    tol: float,
    history: list[float],
    status: Status | None,
) -> Fitted:
    def steepness(gradient: Unknowns) -> tuple[float, float]:
        """Its squared length in the metric of the penalties: the flow's part, and the head's."""
        in_head = float(jnp.sum(gradient.head**2) / (2 * problem.head.loss.ridge))
        if problem.flow is None:
            return 0.0, in_head
        flow = problem.flow.with_parameters(x.flow).starting_from(problem.points[:1])
        change = flow.metric(problem.nu)(gradient.flow)
        return float(optax.tree.vdot(gradient.flow, change)), in_head

    at_rest = sum(steepness(_whole_of(level, problem.at_rest(), descent).gradient))
    found = _whole_of(problem, x, descent)
    objective, cost = float(found.objective), float(found.cost)
    if not math.isfinite(objective):
        raise SolveError(
            "The fitted weights make the flow blow up. Use a larger nu, or an optax optimiser with "
            "a lower learning rate."
        )
    in_flow, in_head = steepness(found.gradient)
    if status is None and is_too_coarse(level, problem, x, descent.batch_size):
        status = "inaccurate"
    # J settles in any case, as the rate falls to zero. What is left to gain is judged instead by
    # the curvature of the penalties, which for a convex loss is the least that J has.
    gain = (in_flow + in_head) / 2
    has_converged = gain <= min(tol**0.5 * abs(objective), tol * at_rest / 2)
    return Fitted(
        model=problem.model(x),
        objective=objective,
        energy=float(found.energy),
        loss=objective - cost,
        status=status or ("converged" if has_converged else "max_evaluations"),
        history=history,
        stationarity=stationarity_of_weights(in_flow, cost) if np.all(problem.nu > 0) else None,
    )
