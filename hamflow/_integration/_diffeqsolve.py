"""Integration by `diffrax.diffeqsolve`: adaptive steps, and any solver or adjoint."""

import operator
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .. import _checks
from .._types import Scalar
from . import _continuous, _steps
from ._driver import Driver, Fractions, traced_once
from ._encounters import WatchfulSteps
from ._equal_steps import EqualSteps
from ._path import Outcome, Status
from ._system import Field, Frame, Sites, State, System

_MEMORY = 2**28  # bytes of checkpoints
_CHECKPOINTS = 64  # more would cost time to allocate, and most flows take fewer steps


@final
class AdaptiveDriver(Driver):
    """Steps that keep each error, in the frame's units, under `atol` + `rtol`·|y|.

    Without an `adjoint`, reverse mode goes by checkpoints.
    """

    adjoint: diffrax.AbstractAdjoint | None
    tolerances: np.ndarray | Array  # rtol and atol
    max_steps: int

    def run(
        self, system: System, y0: State, t1: Scalar, fractions: Fractions, frame: Frame
    ) -> tuple[State, Outcome]:
        field, (rtol, atol) = traced_once(system), jnp.asarray(self.tolerances)
        units = frame.length, frame.momentum, None if y0[2] is None else frame.length

        def scaled_field(fraction: Scalar, y: State) -> State:
            slope = field(fraction * t1, jax.tree.map(jnp.multiply, y, units))
            return jax.tree.map(lambda k, unit: k * (t1 / unit), slope, units)

        scaled, longest = jax.tree.map(jnp.divide, y0, units), None
        if system.can_oscillate_at_rest:
            longest = _step_at_rest(self.solver, scaled_field, scaled, rtol + atol)
        # A flow that needs steps at the round-off of time itself has met a singularity. diffrax
        # accepts any step of exactly this size, for ever, so it is no whole number of roundings.
        smallest = 4.3 * float(jnp.finfo(t1.dtype).eps)
        controller = diffrax.PIDController(
            rtol=rtol, atol=atol, norm=_largest, dtmin=smallest, dtmax=longest, force_dtmin=False
        )
        steps = _Steps(_watching(controller, system, scaled, units), 1.0, 0.1, self.max_steps)
        states, outcome = _solve(self, self.solver, scaled_field, scaled, fractions, steps)
        return jax.tree.map(jnp.multiply, states, units), outcome


@final
class DiffraxDriver(Driver):
    """Equal steps, for the solvers and the adjoints that need `diffeqsolve`."""

    adjoint: diffrax.AbstractAdjoint | None
    steps: int | Array

    def run(
        self, system: System, y0: State, t1: Scalar, fractions: Fractions, frame: Frame
    ) -> tuple[State, Outcome]:
        field, solver = traced_once(system), self.solver
        # Time keeps its unit, on which Tao's method depends. Its gradient goes through the field.
        span = lax.stop_gradient(jnp.where(t1 == 0, 1, t1))

        def scaled_field(t: Scalar, y: State) -> State:
            return jax.tree.map(lambda k: k * (t1 / span), field(t * (t1 / span), y))

        if isinstance(solver, diffrax.AbstractImplicitSolver):
            solver = _with_tolerances(solver, t1.dtype)
        most = self.steps if isinstance(self.steps, int) else None
        steps = _Steps(EqualSteps(), span, span / self.steps, most)
        return _solve(self, solver, scaled_field, y0, fractions, steps)


class _Steps(NamedTuple):
    """How to cover the times from 0 to `span`."""

    controller: diffrax.AbstractStepSizeController
    span: Scalar | float
    first: Scalar | float
    most: int | None


def _watching(
    controller: diffrax.PIDController, system: System, y0: State, units: PyTree
) -> diffrax.AbstractStepSizeController:
    """The controller for a state in these units, with an eye on any points that can meet."""

    def sites(y: State) -> list[Sites]:
        return system.sites(jax.tree.map(jnp.multiply, y, units))

    closed = _checks.without_gradient(eqx.filter_closure_convert(sites, y0))
    if not jax.eval_shape(closed, y0):
        return controller
    return WatchfulSteps(controller, closed, jax.tree.structure(y0))


def _step_at_rest(solver: diffrax.AbstractSolver, field: Field, y0: State, tol: Array) -> Array:
    """The longest step that resolves small motions about y0, if that is nearly an equilibrium.

    The state there hardly moves, so its error would allow steps far too long for its derivatives.
    """
    y, unravel = ravel_pytree(lax.stop_gradient(y0))
    t = jnp.zeros((), y.dtype)
    slope, jacobian = jax.linearize(lambda y: ravel_pytree(field(t, unravel(y)))[0], y)

    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = jacobian(v / jnp.linalg.norm(v))
        return v, jnp.log(jnp.linalg.norm(v))

    start = jnp.cos(jnp.arange(1, y.size + 1, dtype=y.dtype))
    frequency = jnp.exp(jnp.mean(lax.scan(power_step, start, length=10)[1][2:]))
    at_rest = _largest(slope) < 1e-3 * frequency * (1 + _largest(y))
    order = solver.order(diffrax.ODETerm(lambda t, y, args: y)) or 1
    return lax.stop_gradient(jnp.where(at_rest, 3 * tol ** (1 / order) / frequency, 1))


def _largest(tree: PyTree) -> Array:
    """The norm of errors. A mean would let many idle particles hide the error of a busy one."""
    return jnp.max(jnp.array([jnp.max(jnp.abs(x), initial=0) for x in jax.tree.leaves(tree)]))


def _with_tolerances(
    solver: diffrax.AbstractImplicitSolver, dtype: np.dtype
) -> diffrax.AbstractImplicitSolver:
    """Fill in the root finder's settings that diffrax takes from an adaptive controller."""
    tight = float(jnp.finfo(dtype).eps) ** 0.6
    for name, value in [("rtol", tight), ("atol", tight), ("norm", _largest)]:
        present = getattr(solver.root_finder, name)
        if not (eqx.is_array_like(present) or callable(present)):
            solver = eqx.tree_at(operator.attrgetter(f"root_finder.{name}"), solver, value)
    return solver


def _solve(
    driver: AdaptiveDriver | DiffraxDriver,
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    fractions: Fractions,
    steps: _Steps,
) -> tuple[State, Outcome]:
    dtype, adjoint = y0[0].dtype, driver.adjoint
    if adjoint is None:
        size = sum(x.nbytes for x in jax.tree.leaves(y0))
        checkpoints = min(max(_MEMORY // (2 * size), 8), _CHECKPOINTS, steps.most or _CHECKPOINTS)
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints)
        if isinstance(solver, diffrax.AbstractRungeKutta) and solver.scan_kind is None:
            # The default loop over stages has no forward mode, which Hessians need.
            solver = eqx.tree_at(
                lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None
            )
    span = jnp.asarray(steps.span, dtype)
    between = span * fractions[1:-1].astype(dtype) if len(fractions) > 2 else None

    def solve(
        slope: _continuous.Slope, y0: PyTree, args: PyTree, between: Array | None
    ) -> diffrax.Solution:
        def vector_field(t: ArrayLike, y: PyTree, args: PyTree) -> PyTree:
            if driver.report is not None:
                jax.debug.callback(driver.report, t / span)
            return slope(jnp.asarray(t, dtype), y, args)

        return diffrax.diffeqsolve(
            diffrax.ODETerm(vector_field),
            solver,
            jnp.zeros((), dtype),
            span,
            jnp.asarray(steps.first, dtype),
            y0,
            args,
            saveat=diffrax.SaveAt(ts=between, t1=True),
            stepsize_controller=steps.controller,
            adjoint=adjoint,
            max_steps=steps.most,
            throw=False,
        )

    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        ys, solution = _continuous.solve_watched(solve, field, y0, between, span)
    else:
        solution = solve(lambda t, y, _: field(t, y), y0, None, between)
        assert solution.ys is not None
        ys = solution.ys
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
