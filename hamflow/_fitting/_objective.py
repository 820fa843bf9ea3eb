"""The objective as the optimisers see it: evaluated on request, counted, and never NaN."""

import concurrent.futures
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .._base import checks
from .._base.progress import add_detail
from .._flows import Metric
from ._problem import (
    Evaluation,
    FitProblem,
    Sloped,
    dtype_of,
    flatten,
    unflatten,
    with_flat_parameters,
)

Callback = Callable[[int, float], object]
"""Called after each evaluation, with the number of evaluations and the least objective."""


HostMetric = Callable[[np.ndarray], np.ndarray]
"""A preconditioner g ↦ M⁻¹g for flat gradients on the host."""


class OutOfEvaluations(Exception):
    """Raised through the optimiser when the budget of evaluations is spent."""


class SearchPoint(NamedTuple):
    """Flat parameters x, with J and its gradient there. Where the flow fails, J is infinite."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    noise: float  # the round-off in the value
    end: Array | np.ndarray | None = None  # where the flow takes its points

    @property
    def has_failed(self) -> bool:
        return self.value == math.inf

    @property
    def is_round_off(self) -> bool:
        """Whether the value is zero, to well within its round-off."""
        return 8 * abs(self.value) <= self.noise


@jax.jit
def _precondition(metric: Metric, gradient: Array, like: PyTree[Array]) -> Array:
    return flatten(metric(unflatten(gradient, like)))


_precondition_each = jax.jit(jax.vmap(_precondition, (None, 0, None)))


def _on_the_host(problem: FitProblem, given: HostMetric | None) -> tuple[HostMetric, HostMetric]:
    """The preconditioner for one gradient, and for each of a batch."""
    if given is not None:
        return given, lambda gradients: np.array(list(map(given, gradients)))
    metric, like, dtype = problem.preconditioner(), problem.parameters(), dtype_of(problem)
    one, each = (
        lambda gradient, solve=solve: on_host(solve(metric, np.asarray(gradient, dtype), like))
        for solve in (_precondition, _precondition_each)
    )
    return one, each


def on_host(x: Array | np.ndarray) -> np.ndarray:
    """The whole array in float64, even if it is sharded.

    Each process of a distributed fit gets the same numbers, and so takes the same steps.
    """
    is_whole = not isinstance(x, Array) or x.is_fully_addressable
    return np.asarray(x if is_whole else checks.concrete(x), float)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    # For long vectors BLAS starts threads, which then spin on the cores that XLA needs next.
    return float(np.vdot(a, b) if a.size < 8000 else np.einsum("i,i", a.ravel(), b.ravel()))


class Objective:
    """A problem's objective as a function on the host, which records its evaluations.

    Args:
        problem: The problem to minimise.
        callback: Called after each counted evaluation.
        metric: A preconditioner to use in the place of the problem's own.

    Attributes:
        problem: The level that is being searched.
        history: The least value on the level so far, after each evaluation.
        limit: The length of the history at which `OutOfEvaluations` is raised.
        failures: The number of evaluations that were not finite.
        best: The lowest point on the present level.
        tol: The relative change of J at which the search ends.
        precondition: The preconditioner.
        curvatures: What the optimiser has learnt of the Hessian, which holds for all the levels.
    """

    def __init__(
        self, problem: FitProblem, callback: Callback | None, metric: HostMetric | None = None
    ) -> None:
        self.problem, self.dtype = problem, dtype_of(problem)
        self.precondition, self._precondition_each = _on_the_host(problem, metric)
        self.tol = 0.0
        self.history: list[float] = []
        self.limit = 0
        self.failures = 0
        self.curvatures: list[tuple[np.ndarray, np.ndarray, float]] = []
        self.best: SearchPoint | None = None
        self._callback = callback
        self._evaluate: Callable[[np.ndarray], Sloped]  # which `search_with` sets
        self._compiling: list[concurrent.futures.Future[object]] = []

    def compile_ahead(self, problem: FitProblem) -> None:
        """Compile `evaluate` for this problem in a thread, while the search gets under way."""
        self._compiling += filter(None, [problem.compile_ahead()])

    def evaluate(self, problem: FitProblem, x: np.ndarray) -> Evaluation:
        """Evaluate any version of the problem at x, without a gradient and without counting it."""
        concurrent.futures.wait(self._compiling)
        return with_flat_parameters(problem, x).measured()

    def search_with(self, problem: FitProblem) -> None:
        """Move to another level, and forget the best point, whose value no longer compares."""
        self.problem, self.best, self._evaluate = problem, None, problem.evaluator()

    def __call__(self, x: np.ndarray) -> SearchPoint:
        if len(self.history) >= self.limit:
            raise OutOfEvaluations
        point = self.uncounted(x)
        self.failures += point.has_failed
        if self.best is None or point.value <= self.best.value:
            self.best = point
        self.history.append(self.best.value)
        add_detail(f"{len(self.history)} evaluations")
        if self._callback is not None:
            self._callback(len(self.history), self.best.value)
        return point

    def uncounted(self, x: np.ndarray) -> SearchPoint:
        """J and its gradient at x, outside the budget and the history."""
        with np.errstate(over="ignore"):
            rounded = x.astype(self.dtype)
        value, noise, end, on_device = self._evaluate(rounded)
        gradient = on_host(on_device)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return SearchPoint(x, math.inf, np.zeros_like(x), 0.0)
        return SearchPoint(rounded.astype(float), float(value), gradient, float(noise), end)

    def preconditioner_matrix(self) -> np.ndarray:
        """The matrix M⁻¹ of the preconditioner, for flat parameters."""
        like = flatten(self.problem.parameters())
        axes = np.eye(like.size).reshape(like.size, *like.shape)
        return self._precondition_each(axes).reshape(like.size, like.size)

    def steepness(self, point: SearchPoint) -> float:
        """gᵀM⁻¹g: the squared length of the gradient g, measured with the preconditioner M⁻¹."""
        return dot(point.gradient, self.precondition(point.gradient))
