"""Runs of any number of steps from one compilation, for measuring solvers."""

from collections.abc import Callable

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._base.types import Scalar
from ...solvers import seeing_pairs
from .._lowering import as_one_call
from .._path import Status
from .._systems import Frame, Observation, State, System
from . import _steps
from ._base import InitialValueProblem, jitted_field
from ._diffeqsolve import DiffeqsolveDriver
from ._steps import Memory


class _Delayed(System):
    """A system whose time is 0 at the time `start` of another."""

    system: System
    start: Scalar | float

    def field(self, t: Scalar, y: State) -> State:
        return self.system.field(self.start + t, y)

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        return self.system.observe(self.start + t, q, p)


class Repeater:
    """Takes equal steps of one solver on one system, and compiles only once for any number.

    The number of steps is traced, so `advance` has forward-mode derivatives but no reverse mode.

    Attributes:
        advance: `advance(y, memory, h, n, t=0.0)` takes n steps of size h from the state y, at the
            time t after the system's start. It returns the new state and the new memory.
    """

    def __init__(self, system: System, solver: diffrax.AbstractSolver) -> None:
        self._system, self._solver, self._field = system, solver, jitted_field(system)
        self.advance: Callable[..., tuple[State, Memory]]
        self.advance = jax.jit(self._advance)

    def start(self, y: State) -> Memory:
        """Return the solver's memory before a first step from y."""
        zero = jnp.zeros((), y[0].dtype)
        return _steps.start(self._solver, self._field, zero, y, zero + 1)

    def evaluations(self, memory: Memory, steps: int) -> int | None:
        """Return how often the field was evaluated since `start`, or None if that is unknown."""
        count = _steps.evaluations(self._solver, memory, steps)
        return None if count is None else int(count)

    def _advance(
        self, y: State, memory: Memory, h: Scalar, n: Array, t: Scalar | float = 0.0
    ) -> tuple[State, Memory]:
        def step(k: Array, state: tuple[State, Memory]) -> tuple[State, Memory]:
            return _steps.step(self._solver, self._field, t + k * h, state[0], h, state[1])

        if _steps.can_step(self._solver):
            is_small = self._system.is_users_own
            return as_one_call(lambda: lax.fori_loop(0, n, step, (y, memory)), is_small=is_small)
        driver = DiffeqsolveDriver(seeing_pairs(self._solver), "forward", n, None, None)  # type: ignore[arg-type]
        problem = InitialValueProblem(_Delayed(self._system, t), y, h * n, jnp.arange(2), Frame())
        states, outcome, *_ = driver.run(problem)
        ok = outcome.status == Status.OK
        return jax.tree.map(lambda x: jnp.where(ok, x[-1], jnp.nan), states), None
