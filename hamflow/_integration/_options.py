"""Check the options of a shot, and fill in their defaults."""

from typing import Literal, TypedDict

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .._base import checks
from .._base.progress import current_report
from .._base.spelling import option
from ..solvers import (
    RK4,
    AbstractGeometricSolver,
    GaussLegendre,
    Setting,
    VariableSteps,
    adapted,
    is_symmetric,
    needs_true_units,
    resolve,
)
from . import _steps
from ._diffeqsolve import AdaptiveDriver, DiffraxDriver
from ._driver import Driver, Fractions
from ._fixed import Saves, ScanDriver
from ._reversible import ReversibleDriver
from ._system import System
from ._walk import WalkDriver

_ADAPTIVE_SAVES = 33
_TOLERANCES = {32: 1e-5, 64: 1e-9}

SavedTimes = Literal["steps", "end"] | ArrayLike


class ShotOptions(TypedDict, total=False):
    """The options of `shoot`, for functions that pass them on."""

    t1: ArrayLike
    steps: int | None
    solver: str | diffrax.AbstractSolver | None
    rtol: float | None
    atol: float | None
    save: SavedTimes
    carry: ArrayLike | None
    adjoint: str | diffrax.AbstractAdjoint | None
    throw: bool
    max_steps: int


def choose_driver(
    system: System,
    solver: diffrax.AbstractSolver,
    adjoint: str | diffrax.AbstractAdjoint,
    fractions: Fractions,
    *,
    steps: int | None,
    tolerances: np.ndarray | Array | None,
    max_steps: int,
    has_event: bool,
) -> Driver:
    """The fastest driver for options that have been checked. It has `steps` or `tolerances`."""
    report = current_report()
    if steps is not None and isinstance(adjoint, str) and _steps.can_step(solver) and not has_event:
        scan = ReversibleDriver if adjoint == "reversible" else ScanDriver
        saves = Saves.locate(fractions, steps, is_constrained=system.setting.constraint is not None)
        return scan(solver, report, steps, saves)
    is_forward = isinstance(adjoint, str) and adjoint == "forward"
    can_walk = is_forward or (isinstance(adjoint, str) and adjoint == "checkpoint")
    is_wrapper = isinstance(solver, diffrax.AbstractWrappedSolver)
    hides_root_finder = is_wrapper and isinstance(solver, diffrax.AbstractImplicitSolver)
    must_walk = has_event or needs_true_units(solver) or hides_root_finder
    if must_walk and not can_walk:
        what = "An event" if has_event else f"This use of {type(solver).__name__}"
        raise ValueError(f"{what} needs adjoint='checkpoint' or adjoint='forward'.")
    if must_walk or (can_walk and steps is None and system.is_users_own):
        return WalkDriver(solver, report, tolerances, steps or max_steps, is_forward)
    of_diffrax = None if isinstance(adjoint, str) else adjoint
    if is_forward:
        of_diffrax = diffrax.ForwardMode()
    if steps is not None:
        return DiffraxDriver(solver, report, of_diffrax, steps)
    assert tolerances is not None
    return AdaptiveDriver(solver, report, of_diffrax, tolerances, max_steps)


def choose_solver(
    solver: str | diffrax.AbstractSolver | None,
    steps: int | None,
    setting: Setting,
    dtype: DTypeLike,
) -> diffrax.AbstractSolver:
    """The solver that a name or None stands for, once it is known to suit system and steps."""
    if solver is None and setting.constraint is not None:
        solver = "rattle"
    if solver is None:
        if steps is not None:
            return RK4()
        return diffrax.Dopri8() if jnp.finfo(dtype).bits == 64 else diffrax.Tsit5()
    solver = resolve(solver)
    name = type(solver).__name__
    if solver.term_structure is not diffrax.AbstractTerm:
        raise ValueError(
            f"{name} needs its equation split into several terms, and a Hamiltonian gives one. "
            "Use another solver; 'symplectic-euler' and 'stormer-verlet' split any Hamiltonian."
        )
    solver = adapted(solver, setting)
    if isinstance(solver, VariableSteps):
        if steps is not None:
            raise ValueError(f"{name} chooses its own steps. Leave out {option('steps')}.")
    elif steps is None and (
        isinstance(solver, RK4) or not isinstance(solver, diffrax.AbstractAdaptiveSolver)
    ):
        other = "or choose an adaptive solver such as 'tsit5' or 'dopri8'"
        if setting.constraint is not None:
            other = "or put it in hf.solvers.VariableSteps"
        raise ValueError(
            f"{name} takes fixed steps. Give their number with {option('steps')}, {other}."
        )
    return solver


def choose_adjoint(
    adjoint: str | diffrax.AbstractAdjoint | None, solver: diffrax.AbstractSolver
) -> str | diffrax.AbstractAdjoint:
    """One of diffrax's adjoints, or the name of one that needs no `diffeqsolve` at fixed steps."""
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
    if isinstance(adjoint, diffrax.AbstractAdjoint) or adjoint in (
        "checkpoint",
        "forward",
        "reversible",
    ):
        return adjoint
    raise ValueError(
        f"Unknown adjoint {adjoint!r}. Give 'checkpoint', 'continuous', 'forward', 'reversible' "
        "or an instance of one of diffrax's adjoints."
    )


def choose_tolerances(
    rtol: float | None, atol: float | None, steps: int | None, dtype: DTypeLike
) -> np.ndarray | Array | None:
    """(rtol, atol). Where one is given, the other follows it."""
    if steps is not None:
        if rtol is not None or atol is not None:
            raise ValueError(
                "Tolerances are for adaptive steps, and steps fixes them. Give one or the other."
            )
        return None
    if isinstance(rtol, jax.core.Tracer) or isinstance(atol, jax.core.Tracer):
        return jnp.array([atol if rtol is None else rtol, rtol if atol is None else atol], dtype)
    if rtol is None:
        rtol = atol or _TOLERANCES[jnp.finfo(dtype).bits]
    rtol = checks.not_negative("rtol", rtol)
    atol = checks.not_negative("atol", rtol if atol is None else atol)
    eps = float(jnp.finfo(dtype).eps)
    if max(rtol, atol) < eps or atol == 0:
        raise ValueError(
            f"rtol={rtol:g} and atol={atol:g} ask for more than {np.dtype(dtype)} holds. "
            f"Make atol positive, and one of the two at least {eps:.1e}."
        )
    return np.array([rtol, atol], dtype)


def choose_times(
    save: SavedTimes, t0: ArrayLike, t1: ArrayLike, steps: int | None, dtype: DTypeLike
) -> tuple[Fractions, np.ndarray | None]:
    """The saved times as fractions of the interval; and the times themselves, if given."""
    if isinstance(save, str):
        if save not in ("steps", "end"):
            raise ValueError(f"save must be 'steps', 'end' or an array of times, not {save!r}.")
        count = 2 if save == "end" else _ADAPTIVE_SAVES if steps is None else steps + 1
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
            "Python numbers: their count sets the shapes, so none can be traced. For the "
            "derivative in a time, give that time as t1."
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
    if checks.is_traced((t0, t1)) and inside.any():  # as the interval grows, they are less of it
        moving = (times[1:-1] - jnp.asarray(t0)) / jnp.subtract(t1, t0)
        return jnp.asarray(fractions).at[1:-1].add(moving - lax.stop_gradient(moving)), times
    return fractions, times


def _epsilon(values: np.ndarray) -> float:
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0
