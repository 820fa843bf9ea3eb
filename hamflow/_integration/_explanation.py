"""Say what is wrong with a run, from when on, and what to do."""

import functools
import math

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from .._base import checks
from .._base.errors import SolveError
from .._base.spelling import option
from .._base.types import Scalar
from ..solvers import VariableSteps
from ._faults import is_off_constraint
from ._path import Events, Outcome, Status
from ._system import State, System

_ITERATIONS = 20


def refuse_faulty_input(system: System, status: Array, start: State) -> None:
    """Raise `ValueError` if a run has found that it was given what cannot be right."""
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
        raise _off_constraint(is_off_constraint(system, start)[0])
    if status == Status.UNDERFLOW:
        raise ValueError(_on_units(start, "small"))


def require_on_constraint(system: System, start: State) -> None:
    """Raise the `ValueError` that a shot would, if the start does not keep a constraint."""
    if system.setting.constraint is not None:
        lies_off, moves_off = eqx.filter_jit(is_off_constraint)(system, start)
        if lies_off or moves_off:
            raise _off_constraint(lies_off)


def _off_constraint(lies_off: Array) -> ValueError:
    if checks.concrete(lies_off):
        return ValueError("q0 is off the constraint. Move it to c(q0) = 0, to full precision.")
    return ValueError(
        "p0 leads off the constraint. Make the velocity ∂H/∂p tangent to it, to full precision."
    )


def failure(
    system: System,
    solver: diffrax.AbstractSolver,
    start: State,
    outcome: Outcome,
    times: tuple[float, float],
    steps: int | None,
) -> SolveError:
    """The error for a run of `steps` equal steps, or of adaptive ones, that did not reach t1."""
    (status, reached, tried), (t0, t1) = outcome, times
    when = f"t = {float(reached) * (t1 - t0) + t0:.6g} of {t1:.6g}"
    if status == Status.EVENT_NOT_FINITE:
        return SolveError(
            f"The event's function is not finite just after {when}, so crossings could be missed. "
            "Give one that is finite along the whole path."
        )
    if status == Status.OUT_OF_STEPS:
        return SolveError(
            f"The flow used up its {int(tried)} steps at {when}. It may be nearing a collision. "
            f"Loosen the tolerances or raise {option('max_steps')}, or {system.remedy}."
        )
    if isinstance(solver, VariableSteps):
        return SolveError(
            f"The variable steps failed at {when}. Their time scale must be positive and smooth, "
            f"and change little in a step: check it, or give a smaller {option('rtol')}."
        )
    what = "A step did not converge" if status == Status.DIVERGED else "The flow blew up"
    return SolveError(f"{what} at {when}. {_cause(system, start, abs(t1 - t0), steps)}")


def _cause(system: System, start: State, duration: float, steps: int | None) -> str:
    is_finite, rate, momentum = map(checks.concrete, _examine(system, start))
    assert rate is not None and momentum is not None
    if momentum > np.finfo(start[0].dtype).max ** 0.5 / 1e3:
        return _on_units(start, "large")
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


def warn_if_stiff(system: System, start: State, duration: Scalar, steps: int, stages: int) -> None:
    """Warn where Newton's method, unasked, has let Gauss–Legendre outstep the fastest motion.

    No drift need show that, since these methods keep the energy of a spring exactly.
    """
    if not system.setting.may_be_stiff:
        return
    rate, length = map(checks.concrete, (_examine(system, start)[1], duration))
    if rate is not None and length is not None and rate * abs(length) / steps > 2 * stages:
        checks.warn(
            f"The system is stiff: its fastest motion has a rate of about {rate:.2g}, and these "
            f"steps get its phase wrong. Take more {option('steps')}; or if only slower motion "
            f"matters, give solver=hf.solvers.GaussLegendre(stages={stages}, newton=True)."
        )


def _on_units(start: State, size: str) -> str:
    largest = checks.concrete(jnp.max(jnp.abs(start[1])))
    return (
        f"Momenta of {largest:.1e} are too {size} for {start[0].dtype}, since a force is a product "
        "of two. Choose units in which they and the width are nearer to 1, or a wider type."
    )


@eqx.filter_jit
def _examine(system: System, start: State) -> tuple[Array, Scalar, Scalar]:
    """Whether the field is finite at the start; its fastest rate; and the unit of momenta.

    The rate is from a power iteration on differences, since not every field has a derivative.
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
    growth = lax.scan(power_step, first, length=_ITERATIONS)[1]
    rate = jnp.exp(jnp.mean(growth[_ITERATIONS // 5 :]))
    return jnp.isfinite(slope).all(), rate, jnp.asarray(frame.momentum)


def check_events(events: Events, most: int) -> None:
    """Warn of crossings that are not there; under `jit` and `vmap`, when the code runs."""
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
