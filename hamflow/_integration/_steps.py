"""Single steps of the solvers that can be run in a plain loop, outside `diffeqsolve`."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import _checks
from .._types import Scalar
from ..solvers import RK4, AbstractGeometricSolver, Since, SolverState
from ._system import Field, State

Memory = SolverState | None
"""What a solver keeps from one step to the next."""

_UNROLLED = 4  # stages; more go in a loop, since compile time grows with each copy of the field


def _tableau(solver: diffrax.AbstractSolver) -> tuple[np.ndarray, np.ndarray] | None:
    """a and b of an explicit Runge–Kutta method, without the stages that only estimate errors."""
    if isinstance(solver, diffrax.AbstractWrappedSolver):  # which passes for what it wraps
        return None
    if type(solver) is diffrax.Euler:
        return np.zeros((1, 1)), np.ones(1)
    tableau = solver.tableau if isinstance(solver, diffrax.AbstractERK) else None
    if not isinstance(tableau, diffrax.ButcherTableau):
        return None
    subclasses = [cls for cls in type(solver).mro() if issubclass(cls, diffrax.AbstractERK)]
    if not isinstance(solver, RK4) and any("step" in vars(cls) for cls in subclasses):
        return None  # it may do more than its tableau says
    b = np.trim_zeros(np.asarray(tableau.b_sol, float), "b")
    a = np.zeros((len(b), len(b)))
    for i, row in enumerate(tableau.a_lower[: len(b) - 1], 1):
        a[i, :i] = row
    return a, b


def can_step(solver: diffrax.AbstractSolver) -> bool:
    """Whether `step` takes this solver."""
    return isinstance(solver, AbstractGeometricSolver) or _tableau(solver) is not None


def stages(solver: diffrax.AbstractSolver) -> int:
    """Field evaluations in a step of an explicit Runge–Kutta method; a rough guess for others."""
    tableau = _tableau(solver)
    return 16 if tableau is None else len(tableau[1])


def start(solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar) -> Memory:
    """The solver's memory before its first step."""
    if isinstance(solver, AbstractGeometricSolver):
        return solver.init(Since(field, t), jnp.zeros_like(h), h, y, None)
    return None


def step(
    solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar, memory: Memory
) -> tuple[State, Memory]:
    """The state at t + h, which is not finite if the step failed, and the new memory."""
    if isinstance(solver, AbstractGeometricSolver):
        assert memory is not None
        zero = jnp.zeros_like(h)
        y, _, _, memory, _ = solver.step(Since(field, t), zero, h, y, None, memory, False)
        return y, memory
    tableau = _tableau(solver)
    assert tableau is not None
    run = _unrolled_stages if len(tableau[1]) <= _UNROLLED else _looped_stages
    return run(*tableau, field, t, y, h), None


def fresh_step(
    solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar
) -> State:
    """A step that remembers no earlier one."""
    return step(solver, field, t, y, h, start(solver, field, t, y, h))[0]


def finite(y: State) -> Array:
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(y)]).all()


def _unrolled_stages(
    a: np.ndarray, b: np.ndarray, field: Field, t: Scalar, y: State, h: Scalar
) -> State:
    slopes: list[State] = []

    def moved(weights: np.ndarray) -> State:
        def leaf(x: Array, *ks: Array) -> Array:
            terms = [float(w) * k for w, k in zip(weights, ks, strict=False) if w]
            return x + h * sum(terms[1:], terms[0]) if terms else x

        return jax.tree.map(leaf, y, *slopes)

    for row in a:
        slopes.append(field(t + float(row.sum()) * h, moved(row)))
    return moved(b)


def _looped_stages(
    a: np.ndarray, b: np.ndarray, field: Field, t: Scalar, y: State, h: Scalar
) -> State:
    # Row i of `sums` gathers the increment to stage i, and the last row that of the whole step.
    columns, nodes = np.vstack([a, b]).T.astype(h.dtype), a.sum(axis=1).astype(h.dtype)

    def stage(sums: State, inputs: tuple[np.ndarray, ...]) -> tuple[State, None]:
        i, column, node = inputs
        here = jax.tree.map(lambda x, s: x + h * lax.dynamic_index_in_dim(s, i, 0, False), y, sums)
        slope = field(t + node * h, here)
        return jax.tree.map(
            lambda s, k: s + _checks.along(jnp.asarray(column), s) * k[None], sums, slope
        ), None

    zeros = jax.tree.map(lambda x: jnp.zeros((len(b) + 1, *x.shape), x.dtype), y)
    sums, _ = lax.scan(stage, zeros, (np.arange(len(b), dtype=np.uint32), columns, nodes))
    return jax.tree.map(lambda x, s: x + h * s[-1], y, sums)
