"""States between steps, each by a shortened step, which keeps a solver's order and constraint.

Times and lengths are fractions of the interval.
"""

from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from .._base.types import Scalar
from ..solvers import Since, VariableSteps
from . import _steps
from ._events import Bracket
from ._system import Field, State


class Starts(NamedTuple):
    """Steps that are to be taken again, shortened. Unused entries have the time −1."""

    time: Array
    y: State
    bracket: Bracket | None = None

    @classmethod
    def blank(cls, count: int, y: State, bracket: Bracket | None = None) -> "Starts":
        one = cls(jnp.full((), -1, y[0].dtype), y, bracket)
        return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype) - 1, one)

    def noted(self, index: Array, is_due: Array, start: "Starts") -> "Starts":
        count = self.time.shape[0]
        index, is_due = jnp.minimum(index, count - 1), is_due & (index < count)
        return jax.tree.map(lambda x, all_: all_.at[index].set(x, pred=is_due), start, self)


class Stepper(NamedTuple):
    """Single steps of any solver."""

    solver: diffrax.AbstractSolver
    field: Field
    length: Scalar  # of the interval

    def term(self, time: Scalar) -> Since:
        return Since(self.field, time * self.length, self.length)

    def memory(self, y: State, h: Scalar) -> PyTree:
        """What the solver keeps between steps, before a first one of this length."""
        zero = jnp.zeros_like(h)
        if (pair := _steps.Pair.of(self.solver)) is not None:
            return pair.start(self.field, zero, y)
        return self.solver.init(self.term(zero), zero, h, y, None)

    def attempt(
        self, time: Scalar, y: State, h: Scalar, memory: PyTree
    ) -> tuple[State, PyTree, PyTree, Array]:
        """The next state, its error if there is an estimate, the memory, and if it diverged."""
        if (pair := _steps.Pair.of(self.solver)) is not None:
            found = pair.step(self.field, time * self.length, y, h * self.length, memory)
            return *found, jnp.array(False)
        y, error, _, memory, result = self.solver.step(
            self.term(time), jnp.zeros_like(h), h, y, None, memory, False
        )
        has_diverged = jnp.asarray(result == diffrax.RESULTS.nonlinear_divergence)
        return _unless_failed(result, y), error, memory, has_diverged

    def shortened(self, time: Scalar, y: State, h: Scalar) -> State:
        solver = self.solver.solver if isinstance(self.solver, VariableSteps) else self.solver
        if _steps.can_step(solver):
            return _steps.fresh_step(solver, self.field, time * self.length, y, h * self.length)
        given = self.term(time), jnp.zeros_like(h), h, y, None
        y, _, _, _, result = solver.step(*given, solver.init(*given), False)
        return _unless_failed(result, y)

    def finish(self, saves: Starts, times: Array) -> State:
        """The states at these times. Of several in one step, only the first has an entry."""
        latest = lax.cummax(jnp.where(saves.time >= 0, jnp.arange(len(times)), 0))

        def reach(inputs: tuple[Array, Scalar]) -> State:
            start = jax.tree.map(lambda x: x[inputs[0]], saves)
            return self.shortened(start.time, start.y, inputs[1] - start.time)

        return lax.map(jax.checkpoint(reach, prevent_cse=False), (latest, times))


def _unless_failed(result: diffrax.RESULTS, y: State) -> State:
    """The state, or NaN if the step to it failed."""
    return jax.tree.map(lambda x: jnp.where(result == diffrax.RESULTS.successful, x, jnp.nan), y)
