"""`DiffeqsolveDriver`, and a guard for the continuous adjoint, which only it can run."""

from collections.abc import Callable
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from .._path import Outcome, Status
from .._systems import Field, State
from . import _control, _steps
from ._base import Driver, Fractions, InitialValueProblem, Trajectory, jitted_field

_Slope = Callable[[Scalar, PyTree, PyTree], PyTree]
"""A field of (t, y, args), as diffrax takes it."""


@final
class DiffeqsolveDriver(Driver):
    """Takes equal or adaptive steps by `diffrax.diffeqsolve`, with any solver and any adjoint.

    With forward mode and equal steps, `steps` may be a traced array.
    """

    def run(self, problem: InitialValueProblem) -> Trajectory:
        field, duration = jitted_field(problem.system), problem.duration
        if self.tolerances is not None:
            scaled = _control.rescale(problem, field)
            controller = _control.error_controller(self, problem, scaled)
            stepping = _Stepping(self.solver, controller, 1.0, _control.FIRST_STEP)
            states, outcome = _solve(self, stepping, scaled.field, scaled.y0, problem.fractions)
            states = jax.tree.map(jnp.multiply, states, scaled.units)
            return Trajectory(states, outcome, problem.fractions)

        # Equal steps keep the unit of time, on which Tao's method depends. The interval is a
        # constant, and the derivative in the duration comes from a factor of 1 on the field.
        span = lax.stop_gradient(jnp.where(duration == 0, 1, duration))

        def stretched(t: Scalar, y: State) -> State:
            return jax.tree.map(lambda k: k * (duration / span), field(t * (duration / span), y))

        solver = _control.with_root_tolerances(self.solver, duration.dtype, may_reject=False)
        stepping = _Stepping(solver, _control.EqualStepController(), span, span / self.steps)
        states, outcome = _solve(self, stepping, stretched, problem.y0, problem.fractions)
        return Trajectory(states, outcome, problem.fractions)


class _Stepping(NamedTuple):
    """How `diffeqsolve` is to cover the times from 0 to `span`."""

    solver: diffrax.AbstractSolver
    controller: diffrax.AbstractStepSizeController
    span: Scalar | float
    first_step: Scalar | float


def _solve(
    driver: DiffeqsolveDriver, stepping: _Stepping, field: Field, y0: State, fractions: Fractions
) -> tuple[State, Outcome]:
    """Call `diffeqsolve`, and return the saved states with the outcome of the run."""
    dtype, solver, adjoint = y0[0].dtype, stepping.solver, driver.adjoint
    max_steps = driver.steps if isinstance(driver.steps, int) else None
    if isinstance(adjoint, str):
        if adjoint == "forward":
            adjoint = diffrax.ForwardMode()
        else:
            adjoint = diffrax.RecursiveCheckpointAdjoint(_control.checkpoint_count(y0, max_steps))
        solver = _control.with_forward_mode(solver)
    span = jnp.asarray(stepping.span, dtype)
    between = span * fractions[1:-1].astype(dtype) if len(fractions) > 2 else None

    def solve(slope: _Slope, y0: PyTree, args: PyTree, between: Array | None) -> diffrax.Solution:
        def vector_field(t: ArrayLike, y: PyTree, args: PyTree) -> PyTree:
            if driver.report is not None:
                jax.debug.callback(driver.report, t / span)
            return slope(jnp.asarray(t, dtype), y, args)

        return diffrax.diffeqsolve(
            diffrax.ODETerm(vector_field),
            solver,
            jnp.zeros((), dtype),
            span,
            jnp.asarray(stepping.first_step, dtype),
            y0,
            args,
            saveat=diffrax.SaveAt(ts=between, t1=True),
            stepsize_controller=stepping.controller,
            adjoint=adjoint,
            max_steps=max_steps,
            throw=False,
        )

    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        ys, solution = _solve_with_clock(solve, field, y0, between, span)
    else:
        solution = solve(lambda t, y, _: field(t, y), y0, None, between)
        assert solution.ys is not None
        ys = solution.ys
    ts = jnp.asarray(solution.ts)
    done = solution.result == diffrax.RESULTS.successful
    reached = lax.stop_gradient(jnp.max(jnp.where(jnp.isfinite(ts), ts / span, 0)))
    # At equal steps diffrax reports success on a state of NaN, so the states are checked too.
    status = jnp.select(
        [
            done & _steps.is_finite(ys),
            solution.result == diffrax.RESULTS.max_steps_reached,
            solution.result == diffrax.RESULTS.nonlinear_divergence,
        ],
        [int(Status.OK), int(Status.OUT_OF_STEPS), int(Status.DIVERGED)],
        int(Status.BLEW_UP),
    )
    states = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), y0, ys)
    tried, rejected = solution.stats["num_steps"], solution.stats["num_rejected_steps"]
    count = None
    if isinstance(solver, diffrax.AbstractERK) and _steps.can_step(solver):
        tableau = solver.tableau
        assert isinstance(tableau, diffrax.ButcherTableau)
        count = tried * (tableau.num_stages - tableau.fsal) + tableau.fsal
    return states, Outcome(status, jnp.where(done, 1, reached), tried, rejected, count)


def _solve_with_clock(
    solve: Callable[[_Slope, PyTree, PyTree, Array | None], diffrax.Solution],
    field: Field,
    y0: State,
    between: Array | None,
    span: Scalar,
) -> tuple[State, diffrax.Solution]:
    """Call `solve(slope, y0, args, between)` so that a failed backward solve gives NaN.

    diffrax does not report when the continuous adjoint fails on its way back. So a clock c′ = rate
    runs beside the state. The derivative of its end value with respect to the rate is the time that
    the backward solve covered, and `_check_clock` compares that with `span`.

    Returns:
        The states at the times `between` and at `span`, and diffrax's solution.
    """
    # This adjoint sees only those parameters that are passed to the field.
    closed = eqx.filter_closure_convert(field, span, y0)
    inputs, rest = eqx.partition((closed, y0), eqx.is_inexact_array)
    inputs, rate = _check_clock(inputs, span)
    field, y0 = eqx.combine(inputs, rest)
    solution = solve(
        lambda t, y, args: (args[0](t, y[0]), args[1]),
        (y0, jnp.zeros_like(span)),
        (field, rate),
        jax.lax.stop_gradient(between),
    )
    assert solution.ys is not None
    return _saved_at(between, _start_clock(*solution.ys), field), solution


@eqx.filter_custom_jvp
def _saved_at(times: Array | None, states: State, field: Field) -> State:
    """Return the states, with the derivative in their saved times that this adjoint lacks.

    The last state is at the end of the interval, which is not among `times`.
    """
    return states


@_saved_at.def_jvp
def _saved_at_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    (times, states, field), (delays, changes, _) = primals, tangents
    changes = eqx.combine(changes, jax.tree.map(jnp.zeros_like, states))
    if delays is None:
        return states, changes
    slopes = jax.lax.map(lambda x: field(*x), (times, jax.tree.map(lambda x: x[:-1], states)))
    return states, jax.tree.map(
        lambda change, slope: change.at[:-1].add(slope * checks.along(delays, slope)),
        changes,
        slopes,
    )


@jax.custom_vjp
def _check_clock(inputs: PyTree, span: Scalar) -> tuple[PyTree, Scalar]:
    """Return the inputs and a rate of 1. Backward, spoil the gradient if the clock fell short."""
    return inputs, jnp.ones_like(span)


def _check_clock_back(span: Scalar, cotangents: tuple[PyTree, Scalar]) -> tuple[PyTree, None]:
    in_inputs, covered = cotangents
    complete = jnp.abs(covered / span - 1) <= float(jnp.finfo(span.dtype).eps) ** 0.5
    return jax.tree.map(lambda c: checks.nan_unless(complete, c), in_inputs), None


@jax.custom_vjp
def _start_clock(states: State, clock: Array) -> State:
    """Return the states. Backward, give the clock's end value a cotangent of 1."""
    return states


_check_clock.defvjp(lambda inputs, span: ((inputs, jnp.ones_like(span)), span), _check_clock_back)
_start_clock.defvjp(
    lambda states, clock: (states, clock),
    lambda clock, cotangents: (cotangents, jnp.zeros_like(clock).at[-1].set(1)),
)
