"""The objective as the optimisers see it: evaluated on request, counted, and never NaN."""

import concurrent.futures
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _checks
from .._flows import AbstractFlow
from .._flows._base import Metric
from ..losses import AbstractLoss


class OutOfEvaluations(Exception):
    """The budget is spent."""


class Point(NamedTuple):
    """Parameters, and what is known there. Where the flow fails, the value is infinite."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    noise: float  # the round-off in the value
    end: Array | None = None  # where the flow takes its points


class Parts(NamedTuple):
    objective: Array
    energy: Array
    loss: Array
    noise: Array
    end: Array


def parts(flow: AbstractFlow, loss: AbstractLoss, nu: Array) -> Parts:
    end, energy = flow._run()
    price, misfit = jnp.sum(nu * energy) / 2 + flow._penalty(), loss._value(end)
    noise = 16 * jnp.finfo(end.dtype).eps * (price + jnp.abs(misfit) + loss._cancelled(end))
    return Parts(price + misfit, jnp.sum(energy), misfit, noise, end)


_compiled_parts = eqx.filter_jit(parts)


@eqx.filter_jit
def _evaluate(x: Any, flow: AbstractFlow, loss: AbstractLoss, nu: Array) -> Any:
    def value(x: Array) -> tuple[Array, tuple[Array, Array]]:
        found = parts(flow._with(x), loss, nu)
        return found.objective, (found.noise, found.end)

    return jax.value_and_grad(value, has_aux=True)(x)


@jax.jit
def _precondition(metric: Metric, gradient: Any) -> Array:
    return metric(gradient)


def on_host(x: Array) -> np.ndarray:
    """The whole array in float64. Each of several processes gets it, and takes the same steps."""
    return np.asarray(_checks.concrete(x), float)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    # For long vectors BLAS starts threads, which then spin on the cores that XLA needs next.
    return float(np.vdot(a, b) if a.size < 8000 else np.sum(a * b))


class Objective:
    """J = ν E/2 + loss, with the record of its evaluations."""

    def __init__(
        self,
        flow: AbstractFlow,
        loss: AbstractLoss,
        nu: Array,
        callback: Callable[[int, float], object] | None,
    ) -> None:
        self.flow, self.loss, self.nu = flow, loss, nu
        self.dtype = flow._parameters().dtype
        self.metric = flow._metric(nu)
        self.history: list[float] = []
        self.limit = 0
        self.failures = 0
        self.best: Point | None = None
        self._callback = callback
        self._compiling: list[concurrent.futures.Future[object]] = []

    def compile_ahead(self, flow: AbstractFlow) -> None:
        """Have `parts_of` this flow compiled by another core, while this one starts the search."""
        lowered = _compiled_parts.lower(flow, self.loss, self.nu)  # type: ignore[attr-defined]
        pool = concurrent.futures.ThreadPoolExecutor(1)
        self._compiling.append(pool.submit(lowered.compile))
        pool.shutdown(wait=False)

    def parts_of(self, flow: AbstractFlow, x: np.ndarray) -> Parts:
        concurrent.futures.wait(self._compiling)
        return _compiled_parts(flow._with(jnp.asarray(x, self.dtype)), self.loss, self.nu)

    def search_with(self, flow: AbstractFlow) -> None:
        """Change the discretisation. Values from before no longer compare."""
        self.flow, self.best = flow, None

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
        (value, (noise, end)), gradient = _evaluate(rounded, self.flow, self.loss, self.nu)
        gradient = on_host(gradient)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            return Point(x, math.inf, np.zeros_like(x), 0.0)
        return Point(rounded.astype(float), float(value), gradient, float(noise), end)

    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        return on_host(_precondition(self.metric, np.asarray(gradient, self.dtype)))

    def steepness(self, point: Point) -> float:
        """The gradient's squared length in the flow's metric."""
        return dot(point.gradient, self.precondition(point.gradient))
