"""`shoot`: from an initial state to a `Path`."""

from typing import Any, Literal, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import AbstractHamiltonian, Frame, Hamiltonian, State
from .._progress import current_report
from . import _diffeqsolve, _fixed, _options, _reversible, _steps
from ._path import Outcome, Path, Status, explain


class _Plan(NamedTuple):
    """A shot's options, checked. Arrays in it are traced, so new values need no compiling."""

    solver: diffrax.AbstractSolver
    adjoint: str | diffrax.AbstractAdjoint
    steps: int | None
    max_steps: int
    tolerances: Any
    fractions: Any
    times: Any
    saves: _fixed.Saves | None
    report: _fixed.Report | None


def shoot(
    H: AbstractHamiltonian,
    q0: ArrayLike,
    p0: ArrayLike,
    *,
    t1: ArrayLike = 1.0,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: Literal["steps", "end"] | ArrayLike = "steps",
    carry: ArrayLike | None = None,
    adjoint: str | diffrax.AbstractAdjoint | None = None,
    throw: bool = True,
    max_steps: int = 100_000,
) -> Path:
    """Integrate q̇ = ∂H/∂p, ṗ = −∂H/∂q from (q0, p0) at t = 0.

    Args:
        H: A `KernelHamiltonian` or a `Hamiltonian`.
        q0: Positions, of shape (N, d) for a kernel.
        p0: Momenta, of the same shape.
        t1: The end time. It may be negative.
        steps: The number of equal steps, or None for adaptive ones.
        solver: A diffrax solver or a name. The default is RK4 at fixed steps; at adaptive ones it
            is Dopri8, or Tsit5 in float32.
        rtol: The relative error allowed in an adaptive step: 1e-9, or 1e-5 in float32.
        atol: The absolute one, equal to `rtol` by default. For a kernel it is in units of the
            width and of the largest initial momentum, so that the data's scale does not matter.
        save: "steps" (33 equally spaced times when adaptive), "end", or a concrete array of times,
            to which 0 and `t1` are added.
        carry: Further points, of shape (M, d), which the kernel's velocity field moves.
        adjoint: How to differentiate: "checkpoint" (the default), "continuous", "forward",
            "reversible", or one of diffrax's adjoints. At fixed steps the default has forward
            mode too.
        throw: Whether a failure raises. Under `jit` and `vmap` it cannot, and as with False
            the path holds NaN and `ok` is False.
        max_steps: The most adaptive steps to try.

    Raises:
        ValueError: If the input is invalid.
        SolveError: If the flow blows up or runs out of steps, or an implicit step diverges.
    """
    q, p, z = _options.checked_state("shoot", H, q0, p0, carry)
    end = _checks.scalar("t1", t1, q.dtype)
    steps = None if steps is None else _checks.count("steps", steps)
    solver = _options.choose_solver(solver, steps, H.separable, q.dtype)
    adjoint = _options.choose_adjoint(adjoint, solver)
    fractions, times = _options.choose_times(save, end, steps)
    in_a_scan = isinstance(adjoint, str) and _steps.can_step(solver)
    plan = _Plan(
        solver,
        adjoint,
        steps,
        _checks.count("max_steps", max_steps),
        _options.choose_tolerances(rtol, atol, steps, q.dtype),
        fractions,
        times,
        _fixed.Saves.locate(fractions, steps) if steps is not None and in_a_scan else None,
        current_report(),
    )
    H._warn_before_shooting()
    path = _compiled(H, (q, p, z), end, plan)
    ok = _checks.concrete(path.ok) if throw else None
    if ok is not None and not ok:
        time = float(np.asarray(_checks.concrete(end)))
        again: dict[str, Any] = {"t1": time, "steps": steps, "solver": solver, "throw": False}
        again["save"] = np.linspace(0, time, 33) if steps and steps > 32 else "steps"
        H._refuse_escape((q, p, z), lambda H, q, p: shoot(H, q, p, max_steps=max_steps, **again))
        raise SolveError(explain(path, time, steps))
    return path


@eqx.filter_jit
def _compiled(H: AbstractHamiltonian, start: State, t1: Array, plan: _Plan) -> Path:
    q0, p0, z0 = start
    H = _checks.cast(H, q0.dtype)
    # Integrating about the points' centre keeps their digits when they are far from the origin.
    frame = H._frame(q0, p0)
    y0 = q0 - frame.origin, p0, None if z0 is None else z0 - frame.origin
    states, outcome = _integrate(H, y0, t1, frame, plan)

    fractions = plan.fractions.astype(q0.dtype)
    valid = (outcome.status == Status.OK) | (fractions < outcome.reached) | (fractions == 0)
    # A factor, unlike a selection, makes the gradient NaN too.
    factor = jnp.where(valid, 1, jnp.nan).astype(q0.dtype)
    q, p, z = jax.tree.map(lambda x: x * _checks.along(factor, x), states)
    energy, alpha = lax.map(lambda y: (H._value(*y), H._alpha(*y)), (q, p))

    overflowed = (outcome.status == Status.OK) & ~jnp.isfinite(energy).all()
    outcome = Outcome(
        jnp.where(overflowed, int(Status.BLEW_UP), outcome.status),
        jnp.where(overflowed, _last_finite(fractions, energy), outcome.reached),
        outcome.steps,
    )
    return Path(
        t=t1 * fractions if plan.times is None else plan.times.astype(q0.dtype),
        q=_restore(q, y0[0], q0, frame),
        p=p,
        hamiltonian=energy,
        carried=None if z0 is None else _restore(z, y0[2], z0, frame),
        alpha=alpha,
        ok=outcome.status == Status.OK,
        _outcome=outcome,
    )


def _last_finite(fractions: Array, values: Array) -> Array:
    return jnp.max(jnp.where(jnp.isfinite(values), fractions, 0))


def _restore(x: Array, centred: Any, original: Array, frame: Frame) -> Array:
    """Undo the centring, so that a point that has not moved is exactly where it was."""
    return x if jnp.ndim(frame.origin) == 0 else original[None] + (x - centred[None])


def _integrate(
    H: AbstractHamiltonian, y0: State, t1: Array, frame: Frame, plan: _Plan
) -> tuple[State, Outcome]:
    solver, steps, report = plan.solver, plan.steps, plan.report
    field = jax.jit(lambda y: H._field(y))  # traced once for all stages
    if steps is not None and plan.saves is not None:
        march = _reversible.march if plan.adjoint == "reversible" else _fixed.march
        h = t1 / steps
        kept, good = march(solver, field, y0, h, plan.saves.marks, steps=steps, report=report)
        states = _fixed.between_marks(solver, field, kept, h, plan.saves)
        return states, _fixed.outcome(solver, good, steps)

    adjoint = None if isinstance(plan.adjoint, str) else plan.adjoint
    if plan.adjoint == "forward":
        adjoint = diffrax.ForwardMode()
    if steps is not None:
        return _diffeqsolve.equal_steps(
            solver, field, y0, t1, plan.fractions, steps=steps, adjoint=adjoint, report=report
        )
    return _diffeqsolve.adaptive(
        solver,
        field,
        y0,
        t1,
        plan.fractions,
        frame,
        rtol=plan.tolerances[0],
        atol=plan.tolerances[1],
        max_steps=plan.max_steps,
        can_rest=isinstance(H, Hamiltonian),  # small motions of a kernel at rest are straight
        adjoint=adjoint,
        report=report,
    )
