"""The control of adaptive steps."""

import operator

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from .._base import checks
from .._base.types import Scalar
from . import _steps
from ._encounters import WatchfulSteps
from ._system import Field, Frame, Sites, State, System

FIRST_STEP = 0.1
"""As a fraction of the interval."""

_MEMORY = 2**28  # bytes of checkpoints
_CHECKPOINTS = 64  # more would cost time to allocate, and most flows take fewer steps
_LONGEST_WHEN_DRIVEN = 1 / 32  # since a system at rest gives no sign of a force that is to come


def units_of(frame: Frame, y: State) -> PyTree[Scalar | float]:
    """The unit of each part of a state."""
    return frame.length, frame.momentum, None if y[2] is None else frame.length


def in_units(field: Field, units: PyTree[Scalar | float], t1: Scalar) -> Field:
    """The field for a state in these units, over an interval from 0 to 1."""

    def scaled(fraction: Scalar, y: State) -> State:
        slope = field(fraction * t1, jax.tree.map(jnp.multiply, y, units))
        return jax.tree.map(lambda k, unit: k * (t1 / unit), slope, units)

    return scaled


def error_controller(
    system: System,
    solver: diffrax.AbstractSolver,
    field: Field,
    y0: State,
    units: PyTree[Scalar | float],
    tolerances: np.ndarray | Array,
) -> diffrax.AbstractStepSizeController:
    """What keeps each error under `atol` + `rtol`·|y|, for a field and a start `in_units`."""
    (rtol, atol), longest = jnp.asarray(tolerances), None
    if system.is_users_own:
        longest = _step_at_rest(solver, field, y0, rtol + atol)
        if system.setting.coordinates.time_dependent:
            longest = jnp.minimum(longest, _LONGEST_WHEN_DRIVEN)
    # A flow that needs steps at the round-off of time itself has met a singularity. diffrax
    # accepts any step of exactly this size, for ever, so it is no whole number of roundings.
    smallest = 4.3 * float(jnp.finfo(y0[0].dtype).eps)
    controller = _Controller(
        rtol=rtol, atol=atol, norm=largest, dtmin=smallest, dtmax=longest, force_dtmin=False
    )
    return _watching(controller, system, y0, units)


class _Controller(diffrax.PIDController):
    """Refuses a step that overflows. After one, diffrax's own proposes NaN for ever."""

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
        is_finite = _steps.finite(y1) & _steps.finite(error)
        y1 = jax.tree.map(lambda new, old: jnp.where(is_finite, new, old), y1, y0)
        error = jax.tree.map(lambda x: jnp.where(is_finite, x, jnp.inf), error)
        return super().adapt_step_size(t0, t1, y0, y1, args, error, *rest)


def checkpoints_for(y: State, most_steps: int | None) -> int:
    """How many states reverse mode keeps."""
    size = sum(x.nbytes for x in jax.tree.leaves(y))
    return min(max(_MEMORY // (2 * size), 8), _CHECKPOINTS, most_steps or _CHECKPOINTS)


def with_forward_mode(solver: diffrax.AbstractSolver) -> diffrax.AbstractSolver:
    """The default loop over a Runge–Kutta method's stages has none, and Hessians need it."""
    if isinstance(solver, diffrax.AbstractWrappedSolver):  # which passes for what it wraps
        return eqx.tree_at(lambda outer: outer.solver, solver, with_forward_mode(solver.solver))
    if isinstance(solver, diffrax.AbstractRungeKutta) and solver.scan_kind is None:
        return eqx.tree_at(lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None)
    return solver


def _watching(
    controller: diffrax.PIDController, system: System, y0: State, units: PyTree
) -> diffrax.AbstractStepSizeController:
    """The controller for a state in these units, with an eye on any points that can meet."""

    def sites(y: State) -> list[Sites]:
        return system.sites(jax.tree.map(jnp.multiply, y, units))

    closed = checks.without_gradient(eqx.filter_closure_convert(sites, y0))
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
    at_rest = largest(slope) < 1e-3 * frequency * (1 + largest(y))
    order = solver.order(diffrax.ODETerm(lambda t, y, args: y)) or 1
    return lax.stop_gradient(jnp.where(at_rest, 3 * tol ** (1 / order) / frequency, 1))


def largest(tree: PyTree) -> Array:
    """The norm of errors. A mean would let many idle particles hide the error of a busy one."""
    return jnp.max(jnp.array([jnp.max(jnp.abs(x), initial=0) for x in jax.tree.leaves(tree)]))


def with_tolerances(solver: diffrax.AbstractSolver, dtype: np.dtype) -> diffrax.AbstractSolver:
    """Fill in the root finder's settings that diffrax takes from an adaptive controller."""
    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return eqx.tree_at(
            lambda outer: outer.solver, solver, with_tolerances(solver.solver, dtype)
        )
    if not isinstance(solver, diffrax.AbstractImplicitSolver):
        return solver
    tight = float(jnp.finfo(dtype).eps) ** 0.6
    for name, value in [("rtol", tight), ("atol", tight), ("norm", largest)]:
        setting = operator.attrgetter(f"root_finder.{name}")
        present = setting(solver)
        if not (eqx.is_array_like(present) or callable(present)):
            solver = eqx.tree_at(setting, solver, value)
    return solver
