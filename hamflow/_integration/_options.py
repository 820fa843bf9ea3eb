"""Check the options of a shot, and fill in their defaults."""

import numbers
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .._base import checks
from .._base.spelling import option
from .._base.types import Scalar
from ..solvers import (
    RK4,
    AbstractGeometricSolver,
    AdaptiveGaussLegendre,
    GaussLegendre,
    Setting,
    VariableSteps,
    adapted,
    is_symmetric,
    resolve,
)
from ._events import Event
from ._systems import System
from .drivers import Adjoint, Fractions, Tolerances

# The number of times that adaptive steps save by default. It makes 32 intervals, so that the times
# are exact binary fractions.
_ADAPTIVE_SAVES = 33
# The default rtol, by the bits of the floating type. Each leaves room above round-off.
_TOLERANCES = {32: 1e-5, 64: 1e-9}
# The same for Gauss–Legendre of order 12 or more. There a thousandth of the error costs only half
# as many steps again, so the error of a step is kept near round-off, and long runs stay accurate.
_TIGHT_TOLERANCES = {32: 5e-7, 64: 1e-15}
_LEAST_TIGHT_STAGES = 6
# The error that its iteration may leave, as a share of rtol. That error has the same sign in each
# step, and so adds up faster than the method's own.
_ITERATION_SHARE = 0.01
# The default limits on the number of adaptive steps. A user's own H may run for a million periods.
_MOST_STEPS, _MOST_STEPS_OF_OWN_H = 100_000, 10_000_000

SavedTimes = Literal["steps", "end"] | int | ArrayLike


class ShotOptions(TypedDict, total=False):
    """The options of `shoot`, as the type of `**options` in functions that pass them on."""

    t0: ArrayLike
    t1: ArrayLike
    steps: int | None
    solver: str | diffrax.AbstractSolver | None
    rtol: float | None
    atol: float | None
    save: SavedTimes
    carry: ArrayLike | None
    adjoint: Adjoint | None
    throw: bool
    max_step: float | None
    max_steps: int | None


class Interval(NamedTuple):
    """The times t0 and t1 of a shot, and t1 − t0, in the floating type of the state."""

    start: Scalar
    end: Scalar
    length: Scalar


def choose_interval(system: System, t0: ArrayLike, t1: ArrayLike, dtype: np.dtype) -> Interval:
    """Check t0 and t1 for the system, and warn if the type cannot resolve times so far from 0."""
    if isinstance(t1, float) and np.isinf(t1):
        raise ValueError("t1 must be finite. With a terminal event, give a time well beyond it.")
    start, end = checks.scalar("t0", t0, dtype), checks.scalar("t1", t1, dtype)
    if checks.is_traced((t0, t1)):
        length = end - start
    else:  # subtract before rounding, so that a late start costs float32 no digits
        length = checks.scalar("t1 − t0", np.asarray(t1, float) - np.asarray(t0, float), dtype)
    if not system.is_hamiltonian and checks.concrete(t0) != 0:
        raise ValueError("A flow that is given by weights starts at t = 0. Leave out t0.")
    interval = Interval(start, end, length)
    known = checks.untraced(interval) if system.setting.coordinates.time_dependent else None
    if known is not None and known.length:
        rounding = np.finfo(known.start.dtype).eps
        if rounding * abs(known.start) > rounding**0.5 * abs(known.length):
            checks.warn(
                f"Near t0 = {known.start:g}, {known.start.dtype} holds too few digits of the time "
                "for an H that depends on it. Count time from the start, or use a wider type."
            )
    return interval


def choose_solver(
    solver: str | diffrax.AbstractSolver | None,
    steps: int | None,
    setting: Setting,
    dtype: DTypeLike,
) -> diffrax.AbstractSolver:
    """Return the solver that a name or None stands for, adapted to the system's `setting`.

    Raises:
        ValueError: If the solver does not suit the system, or cannot take the kind of steps asked
            for.
    """
    if solver is None and setting.constraint is not None:
        solver = "rattle"
    if solver is None:
        if steps is not None:
            return RK4()
        if setting.is_users_own:
            return AdaptiveGaussLegendre()
        return diffrax.Dopri8() if jnp.finfo(dtype).bits == 64 else diffrax.Tsit5()
    solver = resolve(solver)
    name = type(solver).__name__
    if solver.term_structure not in (diffrax.AbstractTerm, diffrax.ODETerm):
        raise ValueError(
            f"{name} needs its equation split into several terms, and a Hamiltonian gives one. "
            "Use another solver; 'symplectic-euler' and 'stormer-verlet' split any Hamiltonian."
        )
    if steps is None and type(solver) is GaussLegendre and setting.constraint is None:
        if solver.newton:
            raise ValueError(
                f"Newton's method is for long fixed steps. Give their number with {option('steps')}"
                ", or leave out newton=True."
            )
        solver = AdaptiveGaussLegendre(stages=solver.stages)
    solver = adapted(solver, setting)
    if isinstance(solver, VariableSteps):
        if steps is not None:
            raise ValueError(f"{name} chooses its own steps. Leave out {option('steps')}.")
    elif steps is None and (
        isinstance(solver, RK4) or not isinstance(solver, diffrax.AbstractAdaptiveSolver)
    ):
        other = "or choose an adaptive solver such as 'gauss16', 'tsit5' or 'dopri8'"
        if setting.constraint is not None:
            other = "or put it in hf.solvers.VariableSteps"
        raise ValueError(
            f"{name} takes fixed steps. Give their number with {option('steps')}, {other}."
        )
    return solver


def choose_adjoint(adjoint: Adjoint | None, solver: diffrax.AbstractSolver) -> Adjoint:
    """Check that the adjoint suits the solver, and return it as drivers take it.

    None becomes "checkpoint", and "continuous" becomes diffrax's `BacksolveAdjoint`.
    """
    name = type(solver).__name__
    geometric = isinstance(solver, AbstractGeometricSolver)
    if adjoint == "continuous":
        adjoint = diffrax.BacksolveAdjoint()
    if isinstance(adjoint, diffrax.ImplicitAdjoint):
        raise ValueError("ImplicitAdjoint is for steady states, not flows. Use another adjoint.")
    partitioned = geometric and not isinstance(solver, GaussLegendre)
    if isinstance(adjoint, diffrax.BacksolveAdjoint) and partitioned:
        raise ValueError(
            f"The continuous adjoint cannot be stepped by {name}, which needs a state (q, p). "
            "Use adjoint='reversible', which also needs constant memory, or GaussLegendre."
        )
    if adjoint == "reversible" and not is_symmetric(solver):
        raise ValueError(
            f"adjoint='reversible' retraces the steps, which {name} cannot do. Use a symmetric "
            "solver at fixed steps, such as 'gauss4', 'stormer-verlet' or 'projection'."
        )
    if adjoint is None:
        return "checkpoint"
    names = "checkpoint", "forward", "reversible"
    if isinstance(adjoint, diffrax.AbstractAdjoint) or adjoint in names:
        return adjoint
    raise ValueError(
        f"Unknown adjoint {adjoint!r}. Give 'checkpoint', 'continuous', 'forward', 'reversible' "
        "or an instance of one of diffrax's adjoints."
    )


def choose_tolerances(
    solver: diffrax.AbstractSolver,
    rtol: float | None,
    atol: float | None,
    max_step: float | None,
    steps: int | None,
    dtype: DTypeLike,
) -> Tolerances | None:
    """Check the limits on adaptive steps, and fill in `rtol`. Return None for equal steps."""
    if steps is not None:
        if rtol is not None or atol is not None or max_step is not None:
            raise ValueError(
                "Tolerances and max_step are for adaptive steps, and steps fixes them. "
                "Give one or the other."
            )
        return None
    if max_step is not None and isinstance(solver, VariableSteps):
        raise ValueError(
            "max_step would make the steps of VariableSteps irreversible. Give it a timescale that "
            "is bounded instead, such as 1 / (1 / τ + 1 / limit)."
        )
    if not (max_step is None or (isinstance(max_step, float) and max_step == np.inf)):
        max_step = checks.positive("max_step", max_step)  # type: ignore[assignment]
    if checks.is_traced((rtol, atol)):
        rtol = atol if rtol is None else rtol
    else:
        is_tight = type(solver) is AdaptiveGaussLegendre and solver.stages >= _LEAST_TIGHT_STAGES
        default = (_TIGHT_TOLERANCES if is_tight else _TOLERANCES)[jnp.finfo(dtype).bits]
        atol = None if atol is None else checks.not_negative("atol", atol)
        rtol = checks.not_negative("rtol", (atol or default) if rtol is None else rtol)
        eps, floor = float(jnp.finfo(dtype).eps), rtol if atol is None else atol
        if max(rtol, floor) < eps or floor == 0:
            raise ValueError(
                f"rtol={rtol:g} and atol={floor:g} ask for more than {np.dtype(dtype)} holds. "
                f"Make atol positive, and one of the two at least {eps:.1e}."
            )

    def typed(x: ArrayLike) -> Array:
        return x.astype(dtype) if isinstance(x, Array) else np.asarray(x, dtype)  # type: ignore[return-value]

    return jax.tree.map(typed, Tolerances(rtol, atol, max_step))  # type: ignore[arg-type]


def with_tolerance(
    solver: diffrax.AbstractSolver, tolerances: Tolerances | None
) -> diffrax.AbstractSolver:
    """Return the solver with its iteration no tighter than the steps' own error calls for."""
    if tolerances is None or type(solver) is not AdaptiveGaussLegendre or solver.tol is not None:
        return solver
    tol = _ITERATION_SHARE * tolerances.rtol
    return eqx.tree_at(lambda each: each.tol, solver, tol, is_leaf=lambda x: x is None)


def choose_max_steps(max_steps: int | None, system: System) -> int:
    """Check the limit on the number of adaptive steps, or return the system's default."""
    if max_steps is None:
        return _MOST_STEPS_OF_OWN_H if system.is_users_own else _MOST_STEPS
    return checks.count("max_steps", max_steps)


def saved_count(save: SavedTimes, steps: int | None) -> int | None:
    """Return the number of equally spaced times that `save` asks for, or None if it lists times."""
    if isinstance(save, numbers.Integral):
        return checks.count(option("save"), save, least=2)
    if not isinstance(save, str):
        return None
    if save not in ("steps", "end"):
        raise ValueError(
            f"save must be 'steps', 'end', a count or an array of times, not {save!r}."
        )
    return 2 if save == "end" else _ADAPTIVE_SAVES if steps is None else steps + 1


def choose_events(event: Event | Sequence[Event] | None) -> tuple[Event, ...]:
    """Check that this is an event, a list of events or None, and return the events."""
    events = () if event is None else tuple(event) if isinstance(event, list | tuple) else (event,)
    if not all(isinstance(each, Event) for each in events):
        raise ValueError(
            "event must be an hf.Event, or a list of them. Wrap your function of (q, p, t) in one."
        )
    return events  # type: ignore[return-value]


def choose_times(
    save: SavedTimes, t0: ArrayLike, t1: ArrayLike, steps: int | None, dtype: DTypeLike
) -> tuple[Fractions, np.ndarray | None]:
    """Return the saved times as fractions of the interval, and the times if `save` lists them.

    Both include the start and the end.
    """
    if (count := saved_count(save, steps)) is not None:
        return np.arange(count) / (count - 1), None
    first, last = checks.concrete(t0), checks.concrete(t1)
    try:
        given = None if checks.is_traced(save) else checks.concrete(save)
        times = None if given is None else np.atleast_1d(given.astype(float))
    except (TypeError, ValueError):
        given = times = None
    if given is None or times is None or times.ndim != 1 or first is None or last is None:
        raise ValueError(
            "To save at given times, pass them as a list or a NumPy vector, and t0 and t1 as "
            "Python numbers: their count sets the shapes, so none can be traced. For traced "
            "times, shoot with dense=True and call path.at(times)."
        )
    start, end = float(first), float(last)
    span = end - start
    fractions = (times - start) / span if span else np.where(times == start, 0.0, np.nan)
    # Times that differ from an end by no more than their round-off are that end.
    rounding = 4 * max(_epsilon(given), _epsilon(first), _epsilon(last))
    for edge, time in enumerate((start, end) if span else ()):
        slack = max(rounding * abs(time), 4 * float(jnp.finfo(dtype).eps) * abs(span) * edge)
        fractions = np.where(np.abs(times - time) <= slack, edge, fractions)
    if not np.all((fractions >= 0) & (fractions <= 1)) or np.any(np.diff(fractions) <= 0):
        raise ValueError(
            f"The times to save must run in order from {start:g} towards t1 = {end:g}, with none "
            "repeated or beyond it. Sort them, or change t1."
        )
    inside = (fractions > 0) & (fractions < 1)
    fractions, times = np.r_[0.0, fractions[inside], 1.0], np.r_[start, times[inside], end]
    if checks.is_traced((t0, t1)) and inside.any():  # the fractions then depend on t0 and t1
        moving = (times[1:-1] - jnp.asarray(t0)) / jnp.subtract(t1, t0)
        return jnp.asarray(fractions).at[1:-1].add(moving - lax.stop_gradient(moving)), times
    return fractions, times


def _epsilon(values: np.ndarray) -> float:
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0
