"""Integration by `diffrax.diffeqsolve`: adaptive steps, and any solver or adjoint."""

from typing import NamedTuple, final

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .._base.types import Scalar
from . import _continuous, _control, _steps
from ._driver import Driver, Fractions, traced_once
from ._equal_steps import EqualSteps
from ._path import Outcome, Status
from ._system import Field, Frame, State, System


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
        units = _control.units_of(frame, y0)
        scaled_field = _control.in_units(traced_once(system), units, t1)
        scaled = jax.tree.map(jnp.divide, y0, units)
        controller = _control.error_controller(
            system, self.solver, scaled_field, scaled, units, self.tolerances
        )
        steps = _Steps(controller, 1.0, _control.FIRST_STEP, self.max_steps)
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
        field, solver = traced_once(system), _control.with_tolerances(self.solver, t1.dtype)
        # Time keeps its unit, on which Tao's method depends. Its gradient goes through the field.
        span = lax.stop_gradient(jnp.where(t1 == 0, 1, t1))

        def scaled_field(t: Scalar, y: State) -> State:
            return jax.tree.map(lambda k: k * (t1 / span), field(t * (t1 / span), y))

        most = self.steps if isinstance(self.steps, int) else None
        steps = _Steps(EqualSteps(), span, span / self.steps, most)
        return _solve(self, solver, scaled_field, y0, fractions, steps)


class _Steps(NamedTuple):
    """How to cover the times from 0 to `span`."""

    controller: diffrax.AbstractStepSizeController
    span: Scalar | float
    first: Scalar | float
    most: int | None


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
        adjoint = diffrax.RecursiveCheckpointAdjoint(_control.checkpoints_for(y0, steps.most))
        solver = _control.with_forward_mode(solver)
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
