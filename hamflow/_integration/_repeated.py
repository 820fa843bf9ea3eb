"""Runs of any number of steps from one compilation, for measuring solvers."""

from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .._types import Scalar
from . import _steps
from ._diffeqsolve import DiffraxDriver
from ._driver import traced_once
from ._path import Status
from ._steps import Memory
from ._system import Frame, State, System


class Repeater:
    """Steps a system that does not change with time.

    Attributes:
        advance: `advance(y, memory, h, n)` takes n steps of size h, and returns y and the memory.
    """

    def __init__(self, system: System, solver: diffrax.AbstractSolver) -> None:
        self._system, self._solver, self._field = system, solver, traced_once(system)
        self.advance: Callable[[State, Memory, ArrayLike, ArrayLike], tuple[State, Memory]]
        self.advance = jax.jit(self._advance)

    def start(self, y: State) -> Memory:
        """The solver's memory before a first step from y."""
        zero = jnp.zeros((), y[0].dtype)
        return _steps.start(self._solver, self._field, zero, y, zero + 1)

    def evaluations(self, memory: Memory, steps: int) -> int | None:
        """The number of times that the field was evaluated since `start`, if that is known."""
        if memory is not None:
            return int(memory.evaluations)
        return steps * _steps.stages(self._solver) if _steps.can_step(self._solver) else None

    def _advance(self, y: State, memory: Memory, h: Scalar, n: Array) -> tuple[State, Memory]:
        def step(_: Array, state: tuple[State, Memory]) -> tuple[State, Memory]:
            return _steps.step(self._solver, self._field, jnp.zeros_like(h), state[0], h, state[1])

        if _steps.can_step(self._solver):
            return lax.fori_loop(0, n, step, (y, memory))
        driver = DiffraxDriver(self._solver, None, diffrax.ForwardMode(), n)
        states, outcome = driver.run(self._system, y, h * n, jnp.arange(2), Frame())
        ok = outcome.status == Status.OK
        return jax.tree.map(lambda x: jnp.where(ok, x[-1], jnp.nan), states), None
