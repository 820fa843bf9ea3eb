"""The objective as the optimisers see it: evaluated on request, counted, and never NaN."""

import concurrent.futures
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .._base import checks
from .._base.types import Scalar
from .._flows import Metric
from . import _flat
from ._problem import Evaluation, FitProblem, compiled_evaluate
from ._recent import RecentlyCompiled

Callback = Callable[[int, float], object]
"""Is told the number of evaluations and the least objective, after each evaluation."""


class OutOfEvaluations(Exception):
    """The budget is spent."""


class Point(NamedTuple):
    """Parameters, and what is known there. Where the flow fails, the value is infinite."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    noise: float  # the round-off in the value
    end: Array | None = None  # where the flow takes its points


@RecentlyCompiled
def _with_gradient(x: ArrayLike, problem: FitProblem) -> tuple[Scalar, Scalar, Array, Array]:
    """J, its noise, the end points and the gradient."""

    def objective(x: Array) -> tuple[Scalar, tuple[Scalar, Array]]:
        found = _flat.at(problem, x).evaluate()
        return found.objective, (found.noise, found.end)

    (value, (noise, end)), gradient = jax.value_and_grad(objective, has_aux=True)(x)
    return value, noise, end, gradient


@jax.jit
def _precondition(metric: Metric, gradient: Array, like: PyTree[Array]) -> Array:
    return _flat.flatten(metric(_flat.unflatten(gradient, like)))


def on_host(x: Array) -> np.ndarray:
    """The whole array in float64. Each of several processes gets it, and takes the same steps."""
    return np.asarray(checks.concrete(x), float)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    # For long vectors BLAS starts threads, which then spin on the cores that XLA needs next.
    return float(np.vdot(a, b) if a.size < 8000 else np.sum(a * b))


class Objective:
    """A problem's objective on the host, with the record of its evaluations.

    Attributes:
        problem: The level that is being searched.
        history: The least value so far, after each evaluation.
        limit: The length of the history at which `OutOfEvaluations` is raised.
        failures: The number of evaluations that were not finite.
        best: The lowest point of this level.
    """

    def __init__(
        self, problem: FitProblem, callback: Callback | None, metric: Metric | None = None
    ) -> None:
        self.problem, self.dtype = problem, _flat.dtype_of(problem)
        self._metric, self._like = metric or problem.preconditioner(), problem.parameters()
        self.history: list[float] = []
        self.limit = 0
        self.failures = 0
        self.best: Point | None = None
        self._callback = callback
        self._compiling: list[concurrent.futures.Future[object]] = []

    def compile_ahead(self, problem: FitProblem) -> None:
        """Have `evaluate` compiled for this problem by another core, while the search starts."""
        lowered = compiled_evaluate.lower(problem)
        pool = concurrent.futures.ThreadPoolExecutor(1)
        self._compiling.append(pool.submit(lowered.compile))
        pool.shutdown(wait=False)

    def evaluate(self, problem: FitProblem, x: np.ndarray) -> Evaluation:
        """Any level of the problem at x, with no gradient and no record."""
        concurrent.futures.wait(self._compiling)
        return compiled_evaluate(_flat.at(problem, x))

    def search_with(self, problem: FitProblem) -> None:
        """Change the level. Values from before no longer compare."""
        self.problem, self.best = problem, None

    def __call__(self, x: np.ndarray) -> Point:
        if len(self.history) >= self.limit:
            raise OutOfEvaluations
        point = self.uncounted(x)
        self.failures += point.value == math.inf
        if self.best is None or point.value <= self.best.value:
            self.best = point
        self.history.append(self.best.value)
        if self._callback is not None:
            self._callback(len(self.history), self.best.value)
        return point

    def uncounted(self, x: np.ndarray) -> Point:
        with np.errstate(over="ignore"):
            rounded = x.astype(self.dtype)
        value, noise, end, on_device = _with_gradient(rounded, self.problem)
        gradient = on_host(on_device)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return Point(x, math.inf, np.zeros_like(x), 0.0)
        return Point(rounded.astype(float), float(value), gradient, float(noise), end)

    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        return on_host(_precondition(self._metric, np.asarray(gradient, self.dtype), self._like))

    def steepness(self, point: Point) -> float:
        """The gradient's squared length in the problem's metric."""
        return dot(point.gradient, self.precondition(point.gradient))
