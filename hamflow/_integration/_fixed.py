"""Equal steps in a `lax.scan`, which has every mode of differentiation and little overhead."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._hamiltonians import State
from ..solvers._base import AbstractGeometricSolver
from . import _steps
from ._path import Outcome, Status
from ._steps import Field

Report = Callable[[Array], None]
"""Is told, on the host, which fraction of the interval is done."""

_MEMORY = 2**28  # bytes of stages that reverse mode may keep before it recomputes some instead


class Saves(NamedTuple):
    """Where the saved times lie among the steps."""

    marks: Any  # the numbers of steps after which to keep the state, increasing from 0
    mark_of: Any = None  # for each saved time, the last mark up to it; None if they are the same
    rest: Any = None  # and how far beyond that mark it is, in steps

    @classmethod
    def locate(cls, fractions: np.ndarray, steps: int) -> "Saves":
        position = fractions * steps
        on_grid = np.abs(position - np.round(position)) <= 4 * np.finfo(float).eps * steps
        before = np.where(on_grid, np.round(position), np.floor(position)).astype(np.int32)
        marks, mark_of = np.unique(before, return_inverse=True)
        if on_grid.all() and len(marks) == len(before):
            return cls(marks)
        return cls(marks, mark_of.astype(np.int32), np.where(on_grid, 0, position - before))


class _March(NamedTuple):
    y: State
    memory: Any
    good: Array  # steps that ended in a finite state
    taken: Array
    slot: Array
    kept: State | None


def march(
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    h: Array,
    marks: Array,
    *,
    steps: int,
    report: Report | None,
) -> tuple[State, Array]:
    """The states at the marks, and the number of steps that succeeded."""
    keeps_all = len(marks) == steps + 1
    keeps_some = not keeps_all and len(marks) > 2

    def advance(state: _March) -> _March:
        y, memory = _steps.step(solver, field, state.y, h, state.memory)
        taken, slot, kept = state.taken + 1, state.slot, state.kept
        if report is not None:
            jax.debug.callback(report, taken / steps)
        if keeps_some:  # a slot is overwritten until its mark comes
            kept = jax.tree.map(lambda all_, x: all_.at[slot].set(x), kept, y)
            slot += taken == marks[slot]
        return _March(y, memory, state.good + _steps.finite(y), taken, slot, kept)

    def body(state: _March, _: None) -> tuple[_March, State | None]:
        state = advance(state)
        return state, state.y if keeps_all else None

    zero = jnp.zeros((), jnp.int32)
    slots = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(marks), *x.shape)), y0)
    memory = _steps.start(solver, field, y0, h)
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
    if keeps_some:
        return last.kept, last.good  # type: ignore[return-value]
    if not keeps_all:
        states = jax.tree.map(lambda x: x[None], last.y)
    return jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), y0, states), last.good


def _scan_in_stretches(body: Callable[..., Any], first: Any, steps: int) -> tuple[Any, Any]:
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


def between_marks(
    solver: diffrax.AbstractSolver, field: Field, kept: State, h: Array, saves: Saves
) -> State:
    """The states at the saved times, each a shortened step from its mark, at the solver's order."""
    if saves.mark_of is None:
        return kept

    def finish(inputs: tuple[State, Array]) -> State:
        return _steps.fresh_step(solver, field, inputs[0], h * inputs[1].astype(h.dtype))

    return lax.map(finish, (jax.tree.map(lambda x: x[saves.mark_of], kept), saves.rest))


def outcome(solver: diffrax.AbstractSolver, good: Array, steps: int) -> Outcome:
    failure = Status.DIVERGED if isinstance(solver, AbstractGeometricSolver) else Status.BLEW_UP
    status = jnp.where(good == steps, int(Status.OK), int(failure))
    return Outcome(status, good / steps, jnp.minimum(good + 1, steps))
