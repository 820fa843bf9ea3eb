"""`ScanDriver`: equal steps in a `lax.scan`, and the reversible gradient of those steps."""

import math
from collections.abc import Callable
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from ...solvers import AbstractGeometricSolver
from .._lowering import as_one_call
from .._path import Outcome, Status
from .._systems import Field, State
from . import _steps
from ._base import Driver, Fractions, InitialValueProblem, Trajectory, jitted_field

# Reverse mode keeps every stage while they fit in this memory, and beyond it recomputes more and
# more. The manual's section on the memory of a shot lists the cases.
_STAGE_BYTES = 2**28


class SavedSteps(NamedTuple):
    """Where the saved times lie among equal steps.

    Attributes:
        marks: The numbers of steps after which the scan keeps the state, increasing from 0.
        mark_of: For each saved time, the index of the last mark up to it. It is None if the saved
            times are exactly the marks.
        rest: How far beyond its mark each saved time lies, in steps.
    """

    marks: np.ndarray | Array
    mark_of: np.ndarray | Array | None = None
    rest: np.ndarray | Array | None = None

    @classmethod
    def locate(cls, fractions: Fractions, steps: int, *, is_constrained: bool) -> "SavedSteps":
        """Place the saved times, given as fractions of the interval, among the steps."""
        position = np.asarray(checks.concrete(fractions), float) * steps
        on_grid = np.abs(position - np.round(position)) <= 4 * np.finfo(float).eps * steps
        before = np.where(on_grid, np.round(position), np.floor(position)).astype(np.int32)
        # Under a constraint, a step of length 0 has no constraint force, and so the wrong
        # derivative in time. A traced time on the grid is then reached from the step before.
        if is_constrained and checks.is_traced(fractions):
            before[1:-1] -= on_grid[1:-1]
            on_grid[1:-1] = False
        marks, mark_of = np.unique(before, return_inverse=True)
        rest = np.where(on_grid, 0, position - before)
        if checks.is_traced(fractions):  # this adds zero, but carries the derivative in the times
            rest = rest + steps * (fractions - lax.stop_gradient(fractions))
        elif on_grid.all() and len(marks) == len(before):
            return cls(marks)
        return cls(marks, mark_of.astype(np.int32), rest)


@final
class ScanDriver(Driver):
    """Takes equal steps of a solver for which `can_step` holds.

    JAX differentiates the steps themselves, in either mode. With the adjoint "reversible", reverse
    mode instead retraces the steps backward, in memory that does not grow with their number.
    """

    saves: SavedSteps

    def run(self, problem: InitialValueProblem) -> Trajectory:
        return as_one_call(lambda: self._run(problem), is_small=problem.system.is_users_own)

    def _run(self, problem: InitialValueProblem) -> Trajectory:
        field, y0, h = jitted_field(problem.system), problem.y0, problem.duration / self.steps
        if self.adjoint == "reversible":
            inputs = self.solver, eqx.filter_closure_convert(field, h, y0), y0, h
            kept, (good, count) = _march_reversibly(inputs, checks.without_gradient(self))
        else:
            kept, (good, count) = _march(self, self.solver, field, y0, h)
        is_implicit = isinstance(self.solver, AbstractGeometricSolver)
        failure = Status.DIVERGED if is_implicit else Status.BLEW_UP
        status = jnp.where(good == self.steps, int(Status.OK), int(failure))
        outcome = Outcome(status, good / self.steps, jnp.minimum(good + 1, self.steps), None, count)
        return Trajectory(self._saved_states(field, kept, h), outcome, problem.fractions)

    def _saved_states(self, field: Field, kept: State, h: Scalar) -> State:
        """Reach each saved time by a shortened step from its mark, at the solver's own order."""
        marks, mark_of, rest = self.saves
        if mark_of is None:
            return kept

        def finish(inputs: tuple[Array, State, Array]) -> State:
            mark, y, share = inputs
            t = h * mark.astype(h.dtype)
            return _steps.fresh_step(self.solver, field, t, y, h * share.astype(h.dtype))

        return lax.map(finish, (*jax.tree.map(lambda x: x[mark_of], (marks, kept)), rest))


class _ForwardCarry(NamedTuple):
    y: State
    memory: _steps.Memory
    good: Array  # the number of steps that ended in a finite state
    taken: Array  # the number of steps so far
    slot: Array  # the index of the next mark
    kept: State | None  # the states at the marks, unless all or only the ends are wanted


_Counts = tuple[Array, Array | None]  # the steps that ended finite, and the field's evaluations
_Body = Callable[[_ForwardCarry, None], tuple[_ForwardCarry, State | None]]


def _march(
    driver: ScanDriver, solver: diffrax.AbstractSolver, field: Field, y0: State, h: Scalar
) -> tuple[State, _Counts]:
    """Take all the steps, and return the states at the marks.

    The solver is passed apart from the driver, so that the reversible gradient can reach its
    arrays.
    """
    steps, marks = driver.steps, driver.saves.marks
    keeps_all = len(marks) == steps + 1
    keeps_some = not keeps_all and len(marks) > 2

    def body(state: _ForwardCarry, _: None) -> tuple[_ForwardCarry, State | None]:
        t = h * state.taken.astype(h.dtype)
        y, memory = _steps.step(solver, field, t, state.y, h, state.memory)
        taken, slot, kept = state.taken + 1, state.slot, state.kept
        if driver.report is not None:
            jax.debug.callback(driver.report, taken / steps)
        if keeps_some:  # a slot is overwritten until its mark comes
            kept = jax.tree.map(lambda stack, x: stack.at[slot].set(x), kept, y)
            slot += taken == marks[slot]
        good = state.good + _steps.is_finite(y)
        return _ForwardCarry(y, memory, good, taken, slot, kept), y if keeps_all else None

    zero = jnp.zeros((), jnp.int32)
    slots = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(marks), *x.shape)), y0)
    memory = _steps.start(solver, field, jnp.zeros_like(h), y0, h)
    first = _ForwardCarry(y0, memory, zero, zero, zero + 1, slots if keeps_some else None)
    size = sum(x.nbytes for x in jax.tree.leaves(y0))
    if size * steps > 2 * _STAGE_BYTES:
        last, states = _scan_in_stretches(body, first, steps)
    elif 2 * size * _steps.stages(solver) * steps > _STAGE_BYTES:
        # Keep the steps but not their stages, apart from α, which is small and costly.
        policy = jax.checkpoint_policies.save_only_these_names("alpha")
        step = jax.checkpoint(body, prevent_cse=False, policy=policy)
        last, states = lax.scan(step, first, length=steps)
    else:
        last, states = lax.scan(body, first, length=steps)
    counts = last.good, _steps.evaluations(solver, last.memory, last.taken)
    if last.kept is not None:
        return last.kept, counts
    if not keeps_all:
        states = jax.tree.map(lambda x: x[None], last.y)
    return jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), y0, states), counts


def _scan_in_stretches(
    body: _Body, first: _ForwardCarry, steps: int
) -> tuple[_ForwardCarry, State | None]:
    """Scan so that reverse mode keeps about 2√steps states, and runs the steps again."""
    length = math.isqrt(steps)
    body = jax.checkpoint(body, prevent_cse=False)
    stretch = jax.checkpoint(lambda x, _: lax.scan(body, x, length=length), prevent_cse=False)
    state, outputs = lax.scan(stretch, first, length=steps // length)
    outputs = jax.tree.map(lambda x: x.reshape(x.shape[0] * length, *x.shape[2:]), outputs)
    if steps % length:
        state, rest = lax.scan(body, state, length=steps % length)
        outputs = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), outputs, rest)
    return state, outputs


_Inputs = tuple[diffrax.AbstractSolver, Field, State, Scalar]  # the solver, the field, y0 and h


@eqx.filter_custom_vjp
def _march_reversibly(inputs: _Inputs, driver: ScanDriver) -> tuple[State, _Counts]:
    """`_march`, with a gradient that retraces a symmetric solver's steps and stores none."""
    return _march(driver, *inputs)


@_march_reversibly.def_fwd
def _march_forward(
    perturbed: PyTree[bool], inputs: _Inputs, driver: ScanDriver
) -> tuple[tuple[State, _Counts], State]:
    kept, counts = _march(driver, *inputs)
    return (kept, counts), kept


class _BackwardCarry(NamedTuple):
    y: State
    memory: _steps.Memory
    in_y: State  # the gradient with respect to y
    in_parameters: PyTree  # the gradient with respect to the solver, the field and h
    taken: Array
    slot: Array  # the index of the next mark on the way back
    gap: Scalar  # the largest relative gap so far between retraced and stored states


@_march_reversibly.def_bwd
def _march_backward(
    kept: State,
    cotangents: tuple[State, None],
    perturbed: PyTree[bool],
    inputs: _Inputs,
    driver: ScanDriver,
) -> _Inputs:
    """Step back by −h from the end, and pull the gradient back through each step on the way."""
    solver, field, _, h = inputs
    steps, marks = driver.steps, driver.saves.marks
    moving, fixed = eqx.partition((solver, field, h), (*perturbed[:2], perturbed[3]))
    in_kept = jax.tree.map(lambda x, c: jnp.zeros_like(x) if c is None else c, kept, cotangents[0])

    def step_back(state: _BackwardCarry, _: None) -> tuple[_BackwardCarry, None]:
        y, memory, in_y, in_parameters, taken, slot, gap = state

        def forward(y: State, parameters: PyTree) -> State:
            solver, field, h = eqx.combine(parameters, fixed)
            return _steps.fresh_step(solver, field, h * (taken - 1).astype(h.dtype), y, h)

        y, memory = _steps.step(solver, field, h * taken.astype(h.dtype), y, -h, memory)
        in_y, more = jax.vjp(forward, y, moving)[1](in_y)
        at_mark = taken - 1 == marks[slot]
        # At a mark the true state is known: measure how far the way back has strayed from it.
        gap = jnp.where(at_mark, jnp.maximum(gap, _relative_gap(y, kept, slot, sizes)), gap)
        y = jax.tree.map(lambda x, stack: jnp.where(at_mark, stack[slot], x), y, kept)
        in_y = jax.tree.map(lambda c, stack: c + jnp.where(at_mark, stack[slot], 0), in_y, in_kept)
        in_parameters = jax.tree.map(jnp.add, in_parameters, more)
        return _BackwardCarry(y, memory, in_y, in_parameters, taken - 1, slot - at_mark, gap), None

    sizes = jax.tree.map(lambda x: jnp.max(jnp.abs(x), initial=0), kept)
    end, in_end = jax.tree.map(lambda x: x[-1], (kept, in_kept))
    first = _BackwardCarry(
        end,
        _steps.start(solver, field, steps * h, end, -h),
        in_end,
        jax.tree.map(jnp.zeros_like, moving),
        jnp.int32(steps),
        jnp.int32(len(marks) - 2),
        jnp.zeros((), h.dtype),
    )
    _, _, in_y0, (*in_rule, in_h), _, _, gap = lax.scan(step_back, first, length=steps)[0]
    # Chaos amplifies round-off on the way back. The gradient is refused once the retraced states
    # keep under 40% of their digits.
    retraced = gap <= float(jnp.finfo(h.dtype).eps) ** 0.4
    return jax.tree.map(lambda c: checks.nan_unless(retraced, c), (*in_rule, in_y0, in_h))


def _relative_gap(y: State, kept: State, slot: Array, sizes: State) -> Array:
    """Return the largest difference of y from the kept state, relative to each part's size."""

    def leaf(x: Array, stack: Array, size: Array) -> Array:
        return jnp.max(jnp.abs(x - stack[slot]), initial=0) / jnp.where(size > 0, size, 1)

    return jnp.max(jnp.array(jax.tree.leaves(jax.tree.map(leaf, y, kept, sizes))))
