"""Check the options of a shot, and fill in their defaults."""

from typing import Literal, TypedDict

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .. import _checks
from .._progress import current_report
from .._spelling import option
from .._types import Scalar
from ..solvers import (
    RK4,
    AbstractGeometricSolver,
    GaussLegendre,
    for_separable,
    is_symmetric,
    resolve,
)
from . import _steps
from ._diffeqsolve import AdaptiveDriver, DiffraxDriver
from ._driver import Driver, Fractions
from ._fixed import Saves, ScanDriver
from ._reversible import ReversibleDriver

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
    solver: diffrax.AbstractSolver,
    adjoint: str | diffrax.AbstractAdjoint,
    fractions: Fractions,
    *,
    steps: int | None,
    tolerances: np.ndarray | Array | None,
    max_steps: int,
) -> Driver:
    """The fastest driver for options that have been checked. It has `steps` or `tolerances`."""
    report = current_report()
    if steps is not None and isinstance(adjoint, str) and _steps.can_step(solver):
        scan = ReversibleDriver if adjoint == "reversible" else ScanDriver
        return scan(solver, report, steps, Saves.locate(fractions, steps))
    of_diffrax = None if isinstance(adjoint, str) else adjoint
    if adjoint == "forward":
        of_diffrax = diffrax.ForwardMode()
    if steps is not None:
        return DiffraxDriver(solver, report, of_diffrax, steps)
    assert tolerances is not None
    return AdaptiveDriver(solver, report, of_diffrax, tolerances, max_steps)


def choose_solver(
    solver: str | diffrax.AbstractSolver | None,
    steps: int | None,
    separable: bool,
    dtype: DTypeLike,
) -> diffrax.AbstractSolver:
    """The solver that a name or None stands for, once it is known to suit these steps."""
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
    if steps is None and (
        isinstance(solver, RK4) or not isinstance(solver, diffrax.AbstractAdaptiveSolver)
    ):
        raise ValueError(
            f"{name} takes fixed steps. Give their number with {option('steps')}, "
            "or choose an adaptive solver such as 'tsit5' or 'dopri8'."
        )
    return for_separable(solver) if separable else solver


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
    rtol = _checks.not_negative("rtol", rtol)
    atol = _checks.not_negative("atol", rtol if atol is None else atol)
    eps = float(jnp.finfo(dtype).eps)
    if max(rtol, atol) < eps or atol == 0:
        raise ValueError(
            f"rtol={rtol:g} and atol={atol:g} ask for more than {np.dtype(dtype)} holds. "
            f"Make atol positive, and one of the two at least {eps:.1e}."
        )
    return np.array([rtol, atol], dtype)


def choose_times(
    save: SavedTimes, t1: Scalar, steps: int | None
) -> tuple[Fractions, np.ndarray | None]:
    """The saved times as fractions of t1, from 0 to 1; and the times themselves, if given."""
    if isinstance(save, str):
        if save not in ("steps", "end"):
            raise ValueError(f"save must be 'steps', 'end' or an array of times, not {save!r}.")
        count = 2 if save == "end" else _ADAPTIVE_SAVES if steps is None else steps + 1
        return np.arange(count) / (count - 1), None
    try:
        given, end = _checks.concrete(save), _checks.concrete(t1)
        times = None if given is None else np.atleast_1d(given.astype(float))
    except (TypeError, ValueError):
        given = end = times = None
    if given is None or times is None or end is None or times.ndim != 1 or _checks.is_traced(save):
        raise ValueError(
            "To save at given times, pass them as a list or a NumPy vector, and t1 as a Python "
            "number: their count sets the shapes, so neither can be traced. For the derivative "
            "in a time, give that time as t1."
        )
    fractions = times / float(end) if end != 0 else np.where(times == 0, 0.0, np.nan)
    slack = 4 * max(float(jnp.finfo(t1.dtype).eps), _epsilon(given))
    fractions = np.where(np.abs(fractions - 1) <= slack, 1.0, fractions)
    if not np.all((fractions >= 0) & (fractions <= 1)) or np.any(np.diff(fractions) <= 0):
        raise ValueError(
            f"The times to save must run in order from 0 towards t1 = {float(end):g}, with none "
            "repeated or beyond it. Sort them, or change t1."
        )
    inside = (fractions > 0) & (fractions < 1)
    fractions, times = np.r_[0.0, fractions[inside], 1.0], np.r_[0.0, times[inside], float(end)]
    if _checks.is_traced(t1) and inside.any():  # as t1 grows, the times are less of it
        return jnp.asarray(fractions).at[1:-1].multiply(lax.stop_gradient(t1) / t1), times
    return fractions, times


def _epsilon(values: np.ndarray) -> float:
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else 0.0
