"""Integration by `diffrax.diffeqsolve`: adaptive steps, and any solver or adjoint."""

import operator
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from .._hamiltonians import Frame, State
from . import _continuous, _steps
from ._fixed import Report
from ._path import Outcome, Status
from ._steps import Field

_MEMORY = 2**28  # bytes of checkpoints
_CHECKPOINTS = 64  # more would cost time to allocate, and most flows take fewer steps


def adaptive(
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    t1: Array,
    fractions: Array,
    frame: Frame,
    *,
    rtol: Array,
    atol: Array,
    max_steps: int,
    can_rest: bool,
    adjoint: diffrax.AbstractAdjoint | None,
    report: Report | None,
) -> tuple[State, Outcome]:
    """The states at these fractions of t1, with errors measured in the frame's units."""
    units = frame.length, frame.momentum, None if y0[2] is None else frame.length

    def scaled_field(y: State) -> State:
        slope = field(jax.tree.map(jnp.multiply, y, units))
        return jax.tree.map(lambda k, unit: k * (t1 / unit), slope, units)

    # A flow that needs steps at the round-off of time itself has met a singularity.
    smallest = 4 * float(jnp.finfo(t1.dtype).eps)
    scaled = jax.tree.map(jnp.divide, y0, units)
    longest = _step_at_rest(solver, scaled_field, scaled, rtol + atol) if can_rest else None
    controller = diffrax.PIDController(
        rtol=rtol, atol=atol, norm=_largest, dtmin=smallest, dtmax=longest, force_dtmin=False
    )
    states, outcome = _solve(
        solver, scaled_field, scaled, 1.0, 0.1, fractions, controller, max_steps, adjoint, report
    )
    return jax.tree.map(jnp.multiply, states, units), outcome


def equal_steps(
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    t1: Array,
    fractions: Array,
    *,
    steps: int | Array,
    adjoint: diffrax.AbstractAdjoint | None,
    report: Report | None,
) -> tuple[State, Outcome]:
    """The states at these fractions of t1, in exactly `steps` steps."""
    # Time keeps its unit, on which Tao's method depends. Its gradient goes through the field.
    span = lax.stop_gradient(jnp.where(t1 == 0, 1, t1))

    def scaled_field(y: State) -> State:
        return jax.tree.map(lambda k: k * (t1 / span), field(y))

    if isinstance(solver, diffrax.AbstractImplicitSolver):
        solver = _with_tolerances(solver, t1.dtype)
    controller, most = _EqualSteps(), steps if isinstance(steps, int) else None
    return _solve(
        solver, scaled_field, y0, span, span / steps, fractions, controller, most, adjoint, report
    )


def _step_at_rest(solver: diffrax.AbstractSolver, field: Field, y0: State, tol: Array) -> Array:
    """The longest step that resolves small motions about y0, if that is nearly an equilibrium.

    The state there hardly moves, so its error would allow steps far too long for its derivatives.
    """
    y, unravel = ravel_pytree(lax.stop_gradient(y0))
    slope, jacobian = jax.linearize(lambda y: ravel_pytree(field(unravel(y)))[0], y)

    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = jacobian(v / jnp.linalg.norm(v))
        return v, jnp.log(jnp.linalg.norm(v))

    start = jnp.cos(jnp.arange(1, y.size + 1, dtype=y.dtype))
    frequency = jnp.exp(jnp.mean(lax.scan(power_step, start, length=10)[1][2:]))
    at_rest = _largest(slope) < 1e-3 * frequency * (1 + _largest(y))
    order = solver.order(diffrax.ODETerm(lambda t, y, args: y)) or 1
    return lax.stop_gradient(jnp.where(at_rest, 3 * tol ** (1 / order) / frequency, 1))


def _largest(tree: Any) -> Array:
    """The norm of errors. A mean would let many idle particles hide the error of a busy one."""
    return jnp.max(jnp.array([jnp.max(jnp.abs(x), initial=0) for x in jax.tree.leaves(tree)]))


def _with_tolerances(solver: Any, dtype: Any) -> diffrax.AbstractSolver:
    """Fill in the root finder's settings that diffrax takes from an adaptive controller."""
    tight = float(jnp.finfo(dtype).eps) ** 0.6
    for name, value in [("rtol", tight), ("atol", tight), ("norm", _largest)]:
        present = getattr(solver.root_finder, name)
        if not (eqx.is_array_like(present) or callable(present)):
            solver = eqx.tree_at(operator.attrgetter(f"root_finder.{name}"), solver, value)
    return solver


class _EqualSteps(diffrax.AbstractStepSizeController):
    """Divides the interval evenly into steps of about dt0, and stops where the state blows up."""

    def wrap(self, direction: Any) -> "_EqualSteps":
        return self

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *_: Any) -> tuple[Any, Any]:
        count = jnp.maximum(jnp.round((t1 - t0) / dt0), 1)
        return t0 + (t1 - t0) / count, (t1, (t1 - t0) / count, (count - 1).astype(jnp.int32))

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, *rest: Any) -> Any:
        end, h, left = rest[-1]
        good = _steps.finite(y1)
        result = diffrax.RESULTS.where(good, diffrax.RESULTS.successful, diffrax.RESULTS.nonfinite)
        following = end - (left - 1).astype(h.dtype) * h
        return good, jnp.where(good, t1, t0), following, False, (end, h, left - 1), result


def _solve(
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    span: Any,
    dt0: Any,
    fractions: Array,
    controller: diffrax.AbstractStepSizeController,
    max_steps: int | None,
    adjoint: diffrax.AbstractAdjoint | None,
    report: Report | None,
) -> tuple[State, Outcome]:
    dtype = y0[0].dtype
    if adjoint is None:
        size = sum(x.nbytes for x in jax.tree.leaves(y0))
        checkpoints = min(max(_MEMORY // (2 * size), 8), _CHECKPOINTS, max_steps or _CHECKPOINTS)
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints)
        if isinstance(solver, diffrax.AbstractRungeKutta) and solver.scan_kind is None:
            # The default loop over stages has no forward mode, which Hessians need.
            solver = eqx.tree_at(
                lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None
            )
    span = jnp.asarray(span, dtype)
    between = span * fractions[1:-1].astype(dtype) if len(fractions) > 2 else None

    def solve(slope: Any, y0: Any, args: Any) -> tuple[Any, diffrax.Solution]:
        def vector_field(t: Any, y: Any, args: Any) -> Any:
            if report is not None:
                jax.debug.callback(report, t / span)
            return slope(y, args)

        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(vector_field),
            solver,
            jnp.zeros((), dtype),
            span,
            jnp.asarray(dt0, dtype),
            y0,
            args,
            saveat=diffrax.SaveAt(ts=between, t1=True),
            stepsize_controller=controller,
            adjoint=adjoint,
            max_steps=max_steps,
            throw=False,
        )
        return solution.ys, solution

    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        ys, solution = _continuous.solve_watched(solve, field, y0, span)
    else:
        ys, solution = solve(lambda y, _: field(y), y0, None)
    ts = jnp.asarray(solution.ts)
    done = solution.result == diffrax.RESULTS.successful
    reached = lax.stop_gradient(jnp.max(jnp.where(jnp.isfinite(ts), ts / span, 0)))
    status = jnp.select(
        [
            done & _steps.finite(ys),
            solution.result == diffrax.RESULTS.max_steps_reached,
            solution.result == diffrax.RESULTS.nonlinear_divergence,
        ],
        [int(Status.OK), int(Status.OUT_OF_STEPS), int(Status.DIVERGED)],
        int(Status.BLEW_UP),
    )
    states = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), y0, ys)
    return states, Outcome(status, jnp.where(done, 1, reached), solution.stats["num_steps"])
