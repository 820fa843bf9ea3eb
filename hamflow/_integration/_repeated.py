"""Runs of any number of steps from one compilation, for measuring solvers."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax

from .._hamiltonians import AbstractHamiltonian, State
from . import _diffeqsolve, _steps


class Repeater:
    """`advance(y, memory, h, n)` takes n steps of size h, and returns y and the memory again."""

    def __init__(self, H: AbstractHamiltonian, solver: diffrax.AbstractSolver) -> None:
        self._solver = solver
        self._field = jax.jit(lambda y: H._field(y))
        self.advance: Callable[..., tuple[State, Any]] = jax.jit(self._advance)

    def start(self, y: State) -> Any:
        return _steps.start(self._solver, self._field, y, jnp.ones((), y[0].dtype))

    def evaluations(self, memory: Any, steps: int) -> int | None:
        """Of the field, in all steps since `start`, if they can be counted."""
        if memory is not None:
            return int(memory.evaluations)
        return steps * _steps.stages(self._solver) if _steps.can_step(self._solver) else None

    def _advance(self, y: State, memory: Any, h: Array, n: Array) -> tuple[State, Any]:
        solver, field = self._solver, self._field
        if _steps.can_step(solver):
            return lax.fori_loop(
                0,
                n,
                lambda _, state: _steps.step(solver, field, state[0], h, state[1]),
                (y, memory),
            )
        states, outcome = _diffeqsolve.equal_steps(
            solver,
            field,
            y,
            h * n,
            jnp.arange(2),
            steps=n,
            adjoint=diffrax.ForwardMode(),
            report=None,
        )
        return jax.tree.map(lambda x: jnp.where(outcome.status == 0, x[-1], jnp.nan), states), None
