"""Find what is wrong with a run, and tell the user the cause and the remedy.

The first half of this file is compiled with the run. It turns faults that leave plausible numbers
into a `Status`. From `refuse_faulty_input` on, the functions run on the host, and turn a status
into an error or a warning.
"""

import functools
import math
from typing import TypeVar

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad, batching, mlir

from .._base import checks, jaxprs
from .._base.errors import SolveError
from .._base.spelling import option
from .._base.types import Scalar
from ..solvers import VariableSteps, assumes_separable, contradicts, needs_true_units
from ._path import Events, Outcome, Path, Status
from ._systems import Frame, State, System

Tree = TypeVar("Tree")

# Enough for the two digits of the fastest rate that messages give. The first fifth are discarded,
# while the iteration settles.
_POWER_ITERATIONS = 20
_LARGE_DRIFT = 0.01  # The relative change of H above which `shoot` warns.


def with_hidden_faults(
    outcome: Outcome,
    system: System,
    solver: diffrax.AbstractSolver,
    frame: Frame,
    y0: State,
    states: State,
    t: Array,
) -> Outcome:
    """Return the outcome, or a failure from t = 0 if the run is wrong although it looks right.

    `states` are the saved states, and `t` their times since the start.
    """
    faults = {Status.UNDERFLOW: has_underflowed(frame, y0[0], states[0][-1])}
    if needs_true_units(solver):
        faults[Status.MISDESCRIBED] = _is_misdescribed(system, solver, states, t)
    if assumes_separable(solver):
        faults[Status.NOT_SEPARABLE] = _is_coupled(system, states, t, t[-1] / outcome.steps)
    if system.setting.constraint is not None:
        faults[Status.OFF_CONSTRAINT] = jnp.logical_or(*_is_off_constraint(system, y0))
    for status, is_faulty in faults.items():
        outcome = outcome._replace(
            status=jnp.where(is_faulty, int(status), outcome.status),
            reached=jnp.where(is_faulty, 0, outcome.reached),
        )
    return outcome


def with_overflow(outcome: Outcome, fractions: Array, hamiltonian: Array) -> Outcome:
    """Return the outcome, or a failure from where H is not finite although the states are."""
    finite = jnp.isfinite(hamiltonian)
    overflowed = (outcome.status == Status.OK) & ~finite.all()
    return outcome._replace(
        status=jnp.where(overflowed, int(Status.BLEW_UP), outcome.status),
        reached=jnp.where(overflowed, jnp.max(jnp.where(finite, fractions, 0)), outcome.reached),
    )


def has_underflowed(frame: Frame, start: Array, end: Array) -> Array:
    """Return whether the points moved while their forces underflowed.

    A force is a product of two momenta, so it loses digits once their square is under tiny/eps.
    """
    limits = jnp.finfo(start.dtype)
    has_moved = jnp.max(jnp.abs(end - start)) > limits.eps**0.5 * frame.length
    return has_moved & (frame.momentum < (limits.tiny / limits.eps) ** 0.5)


def _is_coupled(system: System, states: State, t: Array, h: Scalar) -> Array:
    """Return whether the velocity depends on q or the force on p, as H = T(p) + V(q) forbids.

    At each end of the run, q or p alone is replaced by its value a step of h further on, and by its
    value at the other end. This needs no second derivative, which not every H has.
    """
    t, q, p = (_ends(x) for x in (t, *states[:2]))

    def rates(q: Array, p: Array) -> tuple[Array, Array]:
        times = jnp.tile(t, len(q) // 2)
        found = lax.map(lambda x: system.field(x[0], (x[1], x[2], None))[:2], (times, q, p))
        return lax.stop_gradient(found)

    def twice(x: Array) -> Array:
        return jnp.concatenate([x, x])

    def differ(a: Array, b: Array) -> Array:
        size = jnp.nanmax(jnp.abs(jnp.stack([a, b])))
        return jnp.any(jnp.abs(a - b) > jnp.finfo(q.dtype).eps ** 0.5 * size)

    velocity, force = rates(q, p)
    other_q = jnp.concatenate([q + h * velocity, q[::-1]])
    other_p = jnp.concatenate([p + h * force, p[::-1]])
    crossed = rates(jnp.concatenate([other_q, twice(q)]), jnp.concatenate([twice(p), other_p]))
    return differ(crossed[0][:4], twice(velocity)) | differ(crossed[1][4:], twice(force))


def _is_misdescribed(
    system: System, solver: diffrax.AbstractSolver, states: State, t: Array
) -> Array:
    """Return whether the solver's own masses or flows contradict H, at either end of the run."""

    def at(point: tuple[Scalar, State]) -> Array:
        return contradicts(solver, *point, system.field(*point))

    return lax.map(at, jax.tree.map(_ends, (t, states))).any()


def _is_off_constraint(system: System, start: State) -> tuple[Array, Array]:
    """Return whether the start violates c(q) = 0, and whether it violates dc/dt = 0.

    Each may be off by as much as a relative change of √eps in q or in the velocity would cause.
    """
    violation, (q, p, _) = system.setting.violation, lax.stop_gradient(start)
    gradients = jax.jacrev(violation)(q).reshape(-1, q.size)
    velocity = system.field(jnp.zeros((), q.dtype), (q, p, None))[0].ravel()
    slack = jnp.finfo(q.dtype).eps ** 0.5 * jnp.abs(gradients).sum(axis=1)
    return (
        jnp.any(jnp.abs(violation(q)) > slack * jnp.max(jnp.abs(q))),
        jnp.any(
            jnp.abs(jnp.sum(gradients * velocity[None], axis=1))
            > slack * jnp.max(jnp.abs(velocity))
        ),
    )


def _ends(x: Array) -> Array:
    return lax.stop_gradient(x[:: len(x) - 1])


def refuse_faulty_input(system: System, status: Array, start: State) -> None:
    """Raise `ValueError` if the status shows that the input, not the stepping, was at fault."""
    if status == Status.NOT_SEPARABLE:
        raise ValueError(
            "separable=True declares that H = T(p) + V(q), but this H has a term in both q and p, "
            "or in p and t, so the solver's explicit steps would be wrong. Leave out "
            "separable=True, and use a solver that takes any H, such as 'gauss4'."
        )
    if status == Status.MISDESCRIBED:
        raise ValueError(
            "The solver describes another system than H. The flows of a Splitting must be those of "
            "parts that add up to H, and the masses of WisdomHolman those in its Σ|p|²/2m."
        )
    if status == Status.OFF_CONSTRAINT:
        raise _constraint_error(_is_off_constraint(system, start)[0])
    if status == Status.UNDERFLOW:
        raise ValueError(_advice_on_units(start, "small"))


def require_on_constraint(system: System, start: State) -> None:
    """Raise the `ValueError` that a shot would, if the start violates a constraint."""
    if system.setting.constraint is not None:
        lies_off, moves_off = eqx.filter_jit(_is_off_constraint)(system, start)
        if lies_off or moves_off:
            raise _constraint_error(lies_off)


def _constraint_error(lies_off: Array) -> ValueError:
    if checks.concrete(lies_off):
        return ValueError("q0 is off the constraint. Move it to c(q0) = 0, to full precision.")
    return ValueError(
        "p0 leads off the constraint. Make the velocity ∂H/∂p tangent to it, to full precision."
    )


def solve_error(
    system: System,
    solver: diffrax.AbstractSolver,
    start: State,
    outcome: Outcome,
    times: tuple[float, float],
    steps: int | None,
) -> SolveError:
    """Return the error for a run over `times` = (t0, t1) that did not reach its end.

    `steps` is the number of equal steps, or None if they were adaptive.
    """
    (status, reached, tried, *_), (t0, t1) = outcome, times
    when = f"t = {float(reached) * (t1 - t0) + t0:.6g} of {t1:.6g}"
    if status == Status.EVENT_NOT_FINITE:
        return SolveError(
            f"The event's function is not finite just after {when}, so crossings could be missed. "
            "Give one that is finite along the whole path."
        )
    if status == Status.OUT_OF_STEPS:
        return SolveError(
            f"The flow used up its {int(tried)} steps at {when}. "
            f"Raise {option('max_steps')}, or loosen the tolerances. If the time reached then "
            f"stays the same, the flow is nearing a collision: {system.remedy}."
        )
    if isinstance(solver, VariableSteps):
        return SolveError(
            f"The variable steps failed at {when}. Their time scale must be positive and smooth, "
            f"and change little in a step: check it, or give a smaller {option('rtol')}."
        )
    what = "A step did not converge" if status == Status.DIVERGED else "The flow blew up"
    return SolveError(f"{what} at {when}. {_likely_cause(system, start, abs(t1 - t0), steps)}")


def _likely_cause(system: System, start: State, duration: float, steps: int | None) -> str:
    is_finite, rate, momentum = map(checks.concrete, _probe_start(system, start))
    assert rate is not None and momentum is not None
    # A force is a product of two momenta. So it overflows where they near √max.
    if momentum > np.finfo(start[0].dtype).max ** 0.5 / 1e3:
        return _advice_on_units(start, "large")
    if not is_finite and system.is_users_own and (fault := _fault_in_value(system, start)):
        return f"H is not finite at the start, and no step can mend that. {fault}"
    if not is_finite:
        return (
            "The force or the velocity is not finite at the start, and no step can mend that. "
            "A Hamiltonian or kernel of your own must have finite derivatives there, in t too: "
            "a square root of the distance has none where a particle meets itself."
        )
    if steps is None:
        return f"Stop before that time, or {system.remedy}."
    if math.isfinite(needed := float(rate) * duration) and needed > steps:
        return (
            f"Take more steps than {steps}: the system is too stiff for them, since its fastest "
            f"motion at the start has a rate of about {rate:.2g}. That needs about "
            f"{float(f'{1.1 * needed + 1:.2g}'):.0f} {option('steps')}, or adaptive ones."
        )
    return (
        f"Take more steps than {steps}. If the time reached stays the same, the flow itself blows "
        f"up there: stop before it, or {system.remedy}."
    )


def _fault_in_value(system: System, start: State) -> str | None:
    """Return what first makes H infinite or NaN at the start, or None if H is finite there."""
    known = checks.untraced((system, start))
    if known is None:
        return None
    system, (q, p, _) = known
    given = [np.zeros((), q.dtype), q, p]
    traced = jax.make_jaxpr(lambda *x: system.observe(*x).hamiltonian)(*given)
    if checks.is_traced(traced.consts):
        return None
    culprits = []

    def apply(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        if (function := jaxprs.called(equation)) is not None:
            return jaxprs.evaluate(function, inputs, apply, jnp.asarray)
        found = equation.primitive.bind(*inputs, **equation.params)
        found = found if equation.primitive.multiple_results else [found]
        if checks.has_failed(found) and not checks.has_failed(inputs):
            culprits.append(equation.primitive.name)
        return found

    if not (checks.has_failed(jaxprs.evaluate(traced, given, apply, jnp.asarray)) and culprits):
        return None
    if culprits[0] in ("div", "integer_pow", "rsqrt"):
        return (
            "It divides by 0, as it does for a mass of 0 or for two bodies at one place. Part the "
            "bodies, or give a test particle a tiny mass, such as 1e-30 of the others."
        )
    return (
        f"Its {culprits[0]} overflows, or is given a number outside its domain. Change the start."
    )


def warn_of_drift(path: Path, steps: int | None, what: str) -> None:
    """Warn if H has drifted so far that the path is not the true `what`, such as "geodesic"."""
    drift = checks.concrete(path.drift)
    if drift is None or not drift > _LARGE_DRIFT:
        return
    remedy = f"Take more {option('steps')}, or leave them out"
    if steps is None:
        remedy = f"Give a smaller {option('rtol')}"
    if path._work is not None:
        remedy += ". If H jumps at some time, that counts as drift: end there, and shoot again"
    checks.warn(f"H drifts by {drift:.1%}, so this is not the true {what}. {remedy}.")


def warn_if_stiff(system: System, start: State, duration: Scalar, steps: int, stages: int) -> None:
    """Warn if Gauss–Legendre's steps are too long for the fastest motion at the start.

    Plain iteration would diverge at such steps, but the default falls back on Newton's method,
    which converges. No drift need show the error, since these methods keep the energy of a spring
    exactly.
    """
    if not system.setting.is_users_own:
        return
    rate, length = map(checks.concrete, (_probe_start(system, start)[1], duration))
    if rate is not None and length is not None and rate * abs(length) / steps > 2 * stages:
        checks.warn(
            f"The system is stiff: its fastest motion has a rate of about {rate:.2g}, and these "
            f"steps get its phase wrong. Take more {option('steps')}; or if only slower motion "
            f"matters, give solver=hf.solvers.GaussLegendre(stages={stages}, newton=True)."
        )


def _advice_on_units(start: State, size: str) -> str:
    largest = checks.concrete(jnp.max(jnp.abs(start[1])))
    return (
        f"Momenta of {largest:.1e} are too {size} for {start[0].dtype}, since a force is a product "
        "of two. Choose units in which they and the width are nearer to 1, or a wider type."
    )


def fastest_rate(system: System, y: State) -> float:
    """Estimate the spectral radius of the field's Jacobian at y. It is 0 if there is no telling."""
    return float(np.nan_to_num(_probe_start(system, y)[1], posinf=0))


@eqx.filter_jit
def _probe_start(system: System, start: State) -> tuple[Array, Scalar, Scalar]:
    """Return whether the field is finite at the start, its fastest rate, and the unit of momenta.

    The rate estimates the spectral radius of the field's Jacobian. It comes from a power iteration
    on finite differences, since not every field has a derivative.
    """
    q, p, _ = start
    system, t = checks.cast(system, q.dtype), jnp.zeros((), q.dtype)
    frame = system.frame(q, p)
    y, unravel = ravel_pytree((q / frame.length, p / frame.momentum))

    def field(y: Array) -> Array:
        q, p = unravel(y)
        dq, dp, _ = system.field(t, (q * frame.length, p * frame.momentum, None))
        return ravel_pytree((dq / frame.length, dp / frame.momentum))[0]

    slope, nudge = field(y), jnp.finfo(q.dtype).eps ** 0.5 * (1 + jnp.max(jnp.abs(y)))

    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = (field(y + nudge * v / jnp.max(jnp.abs(v))) - slope) / nudge
        return v, jnp.log(jnp.max(jnp.abs(v)))

    first = jnp.cos(jnp.arange(1, y.size + 1, dtype=y.dtype))
    growth = lax.scan(power_step, first, length=_POWER_ITERATIONS)[1]
    rate = jnp.exp(jnp.mean(growth[_POWER_ITERATIONS // 5 :]))
    return jnp.isfinite(slope).all(), rate, jnp.asarray(frame.momentum)


def with_failed_gradients_explained(inputs: Tree, adjoint: object) -> Tree:
    """The inputs of a run, which warn if an adjoint that solves backward gives them NaN.

    The warning comes from Python and so never under `jit`. A callback in the compiled code would
    keep that code out of JAX's cache, and would stop it from being exported.
    """
    if adjoint == "reversible":
        advice = (
            "The reversible adjoint gives NaN if going back misses the way there, as happens in "
            "chaotic flows. Save more times, from each of which it starts afresh"
        )
    elif isinstance(adjoint, diffrax.BacksolveAdjoint):
        advice = "The continuous adjoint gives NaN if it fails on its way back. Raise max_steps"
    else:
        return inputs

    def watched(x: object) -> object:
        is_real = checks.is_traced(x) and eqx.is_inexact_array(x)
        return _watched.bind(x, advice=advice) if is_real else x

    return jax.tree.map(watched, inputs)


def _warn_if_nan(gradient: Array, _: object, *, advice: str) -> list[Array]:
    if (known := checks.concrete(gradient)) is not None and np.isnan(known).any():
        checks.warn(f"The gradient is NaN. {advice}, or use adjoint='checkpoint'.")
    return [gradient]


# The identity, whose transpose looks at the gradient. `jax.custom_vjp` would forbid forward mode.
_watched = Primitive("watched")
_watched.def_impl(lambda x, advice: x)
_watched.def_abstract_eval(lambda x, advice: x)
mlir.register_lowering(_watched, lambda context, x, advice: [x])
ad.deflinear2(_watched, _warn_if_nan)
batching.defvectorized(_watched)


def warn_of_lost_crossings(events: Events, most: int) -> None:
    """Warn if crossings were missed or not kept. Under `jit`, the compiled code warns."""
    warn, found = functools.partial(_warn_of_events, most), (events.count, events._may_have_missed)
    if (known := checks.untraced(found)) is not None:
        return warn(*known)
    count, may_have_missed = eqxi.unvmap_max(found[0]), eqxi.unvmap_any(found[1])
    lax.cond(
        (count > most) | may_have_missed,
        lambda: jax.debug.callback(warn, count, may_have_missed),
        lambda: None,
    )


def _warn_of_events(most: int, count: Array, may_have_missed: Array) -> None:
    if may_have_missed:
        checks.warn(
            "The event's function jumps, or varies too fast for these steps, so crossings may be "
            "missing. Take more steps, or use an adaptive solver."
        )
    if count > most:
        checks.warn(
            f"The event happened {count} times, and only the first {most} are kept. "
            f"Give it most={count}."
        )
