"""Equal steps in a `lax.scan`, which has every mode of differentiation and little overhead."""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple, final

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base import checks
from .._base.types import Scalar
from ..solvers import AbstractGeometricSolver
from . import _steps
from ._driver import Driver, Fractions, traced_once
from ._path import Outcome, Status
from ._system import Field, Frame, State, System

_MEMORY = 2**28  # bytes of stages that reverse mode may keep before it recomputes some instead


class Saves(NamedTuple):
    """Where the saved times lie among the steps.

    Attributes:
        marks: The numbers of steps after which to keep the state, increasing from 0.
        mark_of: For each saved time, the last mark up to it; None if they are the same.
        rest: How far beyond that mark each saved time is, in steps.
    """

    marks: np.ndarray | Array
    mark_of: np.ndarray | Array | None = None
    rest: np.ndarray | Array | None = None

    @classmethod
    def locate(cls, fractions: Fractions, steps: int, *, is_constrained: bool) -> "Saves":
        """Under a constraint, a step of length 0 lacks its force and so its derivative in time."""
        position = np.asarray(checks.concrete(fractions), float) * steps
        on_grid = np.abs(position - np.round(position)) <= 4 * np.finfo(float).eps * steps
        before = np.where(on_grid, np.round(position), np.floor(position)).astype(np.int32)
        if is_constrained and checks.is_traced(fractions):
            before[1:-1] -= on_grid[1:-1]
            on_grid[1:-1] = False
        marks, mark_of = np.unique(before, return_inverse=True)
        rest = np.where(on_grid, 0, position - before)
        if checks.is_traced(fractions):  # which adds nothing but their derivative
            rest = rest + steps * (fractions - lax.stop_gradient(fractions))
        elif on_grid.all() and len(marks) == len(before):
            return cls(marks)
        return cls(marks, mark_of.astype(np.int32), rest)


class AbstractScanDriver(Driver):
    """Equal steps of a solver that `_steps` can take, outside `diffeqsolve`."""

    steps: int
    saves: Saves

    @abc.abstractmethod
    def march(self, field: Field, y0: State, h: Scalar) -> tuple[State, Array]:
        """The states at the marks, and the number of steps that succeeded."""

    def run(
        self, system: System, y0: State, t1: Scalar, fractions: Fractions, frame: Frame
    ) -> tuple[State, Outcome]:
        field, h = traced_once(system), t1 / self.steps
        kept, good = self.march(field, y0, h)
        is_implicit = isinstance(self.solver, AbstractGeometricSolver)
        failure = Status.DIVERGED if is_implicit else Status.BLEW_UP
        status = jnp.where(good == self.steps, int(Status.OK), int(failure))
        outcome = Outcome(status, good / self.steps, jnp.minimum(good + 1, self.steps))
        return self._between_marks(field, kept, h), outcome

    def _between_marks(self, field: Field, kept: State, h: Scalar) -> State:
        """The saved states, each a shortened step from its mark, and so at the solver's order."""
        marks, mark_of, rest = self.saves
        if mark_of is None:
            return kept

        def finish(inputs: tuple[Array, State, Array]) -> State:
            mark, y, share = inputs
            t = h * mark.astype(h.dtype)
            return _steps.fresh_step(self.solver, field, t, y, h * share.astype(h.dtype))

        return lax.map(finish, (*jax.tree.map(lambda x: x[mark_of], (marks, kept)), rest))


@final
class ScanDriver(AbstractScanDriver):
    """JAX differentiates the steps themselves, and keeps as many of them as memory allows."""

    def march(self, field: Field, y0: State, h: Scalar) -> tuple[State, Array]:
        return march(self, self.solver, field, y0, h)


class _March(NamedTuple):
    y: State
    memory: _steps.Memory
    good: Array  # steps that ended in a finite state
    taken: Array
    slot: Array
    kept: State | None


_Body = Callable[[_March, None], tuple[_March, State | None]]


def march(
    driver: AbstractScanDriver, solver: diffrax.AbstractSolver, field: Field, y0: State, h: Scalar
) -> tuple[State, Array]:
    """The states at the marks, and the number of steps that succeeded."""
    steps, marks = driver.steps, driver.saves.marks
    keeps_all = len(marks) == steps + 1
    keeps_some = not keeps_all and len(marks) > 2

    def advance(state: _March) -> _March:
        t = h * state.taken.astype(h.dtype)
        y, memory = _steps.step(solver, field, t, state.y, h, state.memory)
        taken, slot, kept = state.taken + 1, state.slot, state.kept
        if driver.report is not None:
            jax.debug.callback(driver.report, taken / steps)
        if keeps_some:  # a slot is overwritten until its mark comes
            kept = jax.tree.map(lambda all_, x: all_.at[slot].set(x), kept, y)
            slot += taken == marks[slot]
        return _March(y, memory, state.good + _steps.finite(y), taken, slot, kept)

    def body(state: _March, _: None) -> tuple[_March, State | None]:
        state = advance(state)
        return state, state.y if keeps_all else None

    zero = jnp.zeros((), jnp.int32)
    slots = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(marks), *x.shape)), y0)
    memory = _steps.start(solver, field, jnp.zeros_like(h), y0, h)
    first = _March(y0, memory, zero, zero, zero + 1, slots if keeps_some else None)
    size = sum(x.nbytes for x in jax.tree.leaves(y0))
    if size * steps > 2 * _MEMORY:
        last, states = _scan_in_stretches(body, first, steps)
    elif 2 * size * _steps.stages(solver) * steps > _MEMORY:  # keep the steps, but not their stages
        policy = jax.checkpoint_policies.save_only_these_names("alpha")  # small, and dear
        step = jax.checkpoint(body, prevent_cse=False, policy=policy)
        last, states = lax.scan(step, first, length=steps)
    else:
        last, states = lax.scan(body, first, length=steps)
    if last.kept is not None:
        return last.kept, last.good
    if not keeps_all:
        states = jax.tree.map(lambda x: x[None], last.y)
    return jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), y0, states), last.good


def _scan_in_stretches(body: _Body, first: _March, steps: int) -> tuple[_March, State | None]:
    """`lax.scan`, whose reverse mode keeps about 2√steps states and runs the steps again."""
    length = math.isqrt(steps)
    body = jax.checkpoint(body, prevent_cse=False)
    stretch = jax.checkpoint(lambda x, _: lax.scan(body, x, length=length), prevent_cse=False)
    state, outputs = lax.scan(stretch, first, length=steps // length)
    outputs = jax.tree.map(lambda x: x.reshape(x.shape[0] * length, *x.shape[2:]), outputs)
    if steps % length:
        state, rest = lax.scan(body, state, length=steps % length)
        outputs = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), outputs, rest)
    return state, outputs
