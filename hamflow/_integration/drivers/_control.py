"""Step-size controllers for diffrax, and the settings of solvers that two drivers share."""

import operator
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import PyTree

from ..._base import checks
from ..._base.types import Scalar
from .._systems import Field, Sites, State
from . import _steps
from ._base import Driver, InitialValueProblem
from ._encounters import EncounterController
from ._watchful import LONGEST_STEP, WatchfulController, max_norm

FIRST_STEP = 0.1
"""The first adaptive step to try, as a fraction of the interval."""

_NEWTON_STEPS = 50  # the most, for a stage of one of diffrax's implicit solvers at equal steps
_CHECKPOINT_BYTES = 2**28  # Reverse mode keeps as many states as fit twice in this memory.
_MOST_CHECKPOINTS = 64  # More would cost time to allocate, and most flows take fewer steps.


class _EqualStepState(NamedTuple):
    end: Array
    h: Array
    steps: Array  # the number left after the step that is being tried


@final
class EqualStepController(diffrax.AbstractStepSizeController):
    """Divides the interval evenly into steps of about dt0, and stops where the state blows up."""

    def wrap(self, direction: ArrayLike) -> "EqualStepController":
        return self

    def init(  # type: ignore[override]
        self, terms: PyTree, t0: Array, t1: Array, y0: PyTree, dt0: Array, *unused: object
    ) -> tuple[Array, _EqualStepState]:
        count = jnp.maximum(jnp.round((t1 - t0) / dt0), 1)
        h = (t1 - t0) / count
        return t0 + h, _EqualStepState(t1, h, (count - 1).astype(jnp.int32))

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: PyTree,
        y1_candidate: PyTree,
        args: PyTree,
        y_error: PyTree,
        error_order: ArrayLike,
        controller_state: _EqualStepState,
    ) -> tuple[Array, Array, Array, bool, _EqualStepState, diffrax.RESULTS]:
        end, h, left = controller_state
        is_valid = _steps.is_finite(y1_candidate)
        result = diffrax.RESULTS.where(
            is_valid, diffrax.RESULTS.successful, diffrax.RESULTS.nonfinite
        )
        next_time = end - (left - 1).astype(h.dtype) * h
        return (
            is_valid,
            jnp.where(is_valid, t1, t0),
            next_time,
            False,
            _EqualStepState(end, h, left - 1),
            result,
        )


class ScaledProblem(NamedTuple):
    """A field and a start with the state divided by `units`, and with time running from 0 to 1."""

    field: Field
    y0: State
    units: PyTree[Scalar | float]


def rescale(problem: InitialValueProblem, field: Field) -> ScaledProblem:
    """Express the problem in its frame's units, so that tolerances ignore the data's scale."""
    frame, y0, duration = problem.frame, problem.y0, problem.duration
    units = frame.length, frame.momentum, None if y0[2] is None else frame.length

    def scaled_field(fraction: Scalar, y: State) -> State:
        slope = field(fraction * duration, jax.tree.map(jnp.multiply, y, units))
        return jax.tree.map(lambda k, unit: k * (duration / unit), slope, units)

    return ScaledProblem(scaled_field, jax.tree.map(jnp.divide, y0, units), units)


def error_controller(
    driver: Driver, problem: InitialValueProblem, scaled: ScaledProblem
) -> diffrax.AbstractStepSizeController:
    """Return the controller that keeps each step's error within the driver's tolerances.

    An error estimate can be small although the step is too long. So steps are also limited: for a
    user's own H by `WatchfulController` and at an equilibrium, and for points where they may meet.
    """
    assert driver.tolerances is not None
    system, (field, y0, units) = problem.system, scaled
    rtol, atol, max_step = lax.stop_gradient(jax.tree.map(jnp.asarray, driver.tolerances))
    longest = None if max_step is None else max_step / jnp.abs(lax.stop_gradient(problem.duration))
    if system.is_users_own:
        at_rest = _longest_step_at_rest(
            driver.solver, field, y0, rtol + (0 if atol is None else atol)
        )
        limit = jnp.minimum(at_rest, LONGEST_STEP if longest is None else longest)
        coordinates, clock = system.setting.coordinates, None
        if coordinates.time_dependent:
            clock = lax.stop_gradient(jnp.abs(coordinates.t0 / problem.duration))
        return WatchfulController(rtol, atol, limit, longest is None, clock)  # type: ignore[call-arg, arg-type]
    # A flow that needs steps at the round-off of time itself has met a singularity. diffrax
    # accepts any step of exactly this size, for ever, so the size is not a whole multiple of eps.
    smallest = 4.3 * float(jnp.finfo(y0[0].dtype).eps)
    atol = rtol if atol is None else atol
    controller = _FiniteStepController(
        rtol=rtol, atol=atol, norm=max_norm, dtmin=smallest, dtmax=longest, force_dtmin=False
    )

    def sites(y: State) -> list[Sites]:
        return system.sites(jax.tree.map(jnp.multiply, y, units))

    closed = checks.without_gradient(eqx.filter_closure_convert(sites, y0))
    if not jax.eval_shape(closed, y0):  # the system has no points that can meet
        return controller
    return EncounterController(controller, closed, jax.tree.structure(y0))


class _FiniteStepController(diffrax.PIDController):
    """Rejects a step that overflows, after which diffrax's own would propose NaN for ever."""

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: PyTree,
        y1: PyTree,
        args: PyTree,
        error: PyTree,
        *rest: PyTree,
    ) -> tuple[PyTree, ...]:
        is_finite = _steps.is_finite(y1) & _steps.is_finite(error)
        y1 = jax.tree.map(lambda new, old: jnp.where(is_finite, new, old), y1, y0)
        error = jax.tree.map(lambda x: jnp.where(is_finite, x, jnp.inf), error)
        return super().adapt_step_size(t0, t1, y0, y1, args, error, *rest)


def checkpoint_count(y: State, most_steps: int | None) -> int:
    """Return how many states the reverse mode of `diffeqsolve` keeps.

    It is at least 8 however large they are, since with fewer the steps are repeated too often.
    """
    size = sum(x.nbytes for x in jax.tree.leaves(y))
    return min(
        max(_CHECKPOINT_BYTES // (2 * size), 8), _MOST_CHECKPOINTS, most_steps or _MOST_CHECKPOINTS
    )


def with_forward_mode(solver: diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    """Return the solver with a loop over its stages that allows forward mode.

    The default loop of diffrax's Runge–Kutta methods allows reverse mode only, and Hessians need
    both.
    """
    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return eqx.tree_at(lambda outer: outer.solver, solver, with_forward_mode(solver.solver))
    if isinstance(solver, diffrax.AbstractRungeKutta) and solver.scan_kind is None:
        return eqx.tree_at(lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None)
    return solver


def _longest_step_at_rest(
    solver: diffrax.AbstractSolver, field: Field, y0: State, tol: Array
) -> Array:
    """Return the longest step that resolves small motions about y0, or 1 if y0 is moving.

    At an equilibrium the state has no error, so its steps would grow far too long for its
    derivatives. A motion of frequency ω has an error of about (ωh)^order, so the step is a small
    multiple of tol^(1/order)/ω. A power iteration on the field's Jacobian estimates the largest ω.
    """
    y0 = lax.stop_gradient(y0)
    y, unravel = ravel_pytree(y0)
    t, eps = jnp.zeros((), y.dtype), float(jnp.finfo(y.dtype).eps)
    slope, jacobian = jax.linearize(lambda y: ravel_pytree(field(t, unravel(y)))[0], y)

    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = jacobian(v / max_norm(v))
        return v, jnp.log(max_norm(v))

    # The power iteration starts from a fixed vector that has no special direction. It is averaged
    # over an even number of steps, in which the units of q and p cancel.
    start = jnp.asarray(np.cos(np.arange(1, y.size + 1)), y.dtype)
    frequency = jnp.exp(jnp.mean(lax.scan(power_step, start, length=10)[1][2:]))
    velocity, acceleration = (max_norm(unravel(x)[0]) for x in (slope, jacobian(slope)))
    at_rest = velocity + acceleration / frequency <= eps**0.5 * frequency * max_norm(y0[0])
    order = solver.order(diffrax.ODETerm(lambda t, y, args: y)) or 1
    return lax.stop_gradient(jnp.where(at_rest, 3 * tol ** (1 / order) / frequency, 1))


def with_root_tolerances(
    solver: diffrax.AbstractSolver, dtype: np.dtype, *, may_reject: bool
) -> diffrax.AbstractSolver:
    """Give an implicit solver's root finder the settings that it lacks.

    By default diffrax takes them from an adaptive controller, and only inside `diffeqsolve`. Its
    default root finder also gives up early, to have the step rejected. Unless a step may be
    rejected, Newton's method takes its place.
    """
    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return eqx.tree_at(
            lambda outer: outer.solver,
            solver,
            with_root_tolerances(solver.solver, dtype, may_reject=may_reject),
        )
    if not isinstance(solver, diffrax.AbstractImplicitSolver):
        return solver
    # The tolerance is tight, but stays clear of round-off, which an iteration may never reach.
    tight = float(jnp.finfo(dtype).eps) ** 0.6
    finder = solver.root_finder
    if (
        not may_reject
        and isinstance(finder, diffrax.VeryChord)
        and not eqx.is_array_like(finder.rtol)
    ):
        newton: tuple[optimistix.Newton, int]
        newton = (
            optimistix.Newton(rtol=tight, atol=tight),
            max(solver.root_find_max_steps, _NEWTON_STEPS),
        )
        return eqx.tree_at(lambda s: (s.root_finder, s.root_find_max_steps), solver, newton)
    for name, value in [("rtol", tight), ("atol", tight), ("norm", max_norm)]:
        setting = operator.attrgetter(f"root_finder.{name}")
        present = setting(solver)
        if not (eqx.is_array_like(present) or callable(present)):
            solver = eqx.tree_at(setting, solver, value)
    return solver
