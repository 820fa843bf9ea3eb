"""Single steps of the solvers that can be run in a plain loop, outside `diffeqsolve`."""

from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.types import Scalar
from ..solvers import RK4, AbstractGeometricSolver, Since, SolverState
from ._system import Field, State

Memory = SolverState | None
"""What a solver keeps from one step to the next."""

_Stages = tuple[State, State | None]

_UNROLLED = 4  # stages; more go in a loop, since compile time grows with each copy of the field


def _tableau(
    solver: diffrax.AbstractSolver, *, with_error: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """a and b of an explicit Runge–Kutta method, without the stages that b has no use for.

    `with_error`, b has two rows: the weights of the error's estimate, and those of the step.
    """
    if isinstance(solver, diffrax.AbstractWrappedSolver):  # which passes for what it wraps
        return None
    if type(solver) is diffrax.Euler:
        return None if with_error else (np.zeros((1, 1)), np.ones(1))
    tableau = solver.tableau if isinstance(solver, diffrax.AbstractERK) else None
    if not isinstance(tableau, diffrax.ButcherTableau):
        return None
    subclasses = [cls for cls in type(solver).mro() if issubclass(cls, diffrax.AbstractERK)]
    if not isinstance(solver, RK4) and any("step" in vars(cls) for cls in subclasses):
        return None  # it may do more than its tableau says
    b = np.asarray([tableau.b_error, tableau.b_sol] if with_error else tableau.b_sol, float)
    count = np.nonzero(b)[-1].max() + 1
    a = np.zeros((count, count))
    for i, row in enumerate(tableau.a_lower[: count - 1], 1):
        a[i, :i] = row
    return a, b[..., :count]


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
    if len(tableau[1]) <= _UNROLLED:
        return _unrolled_stages(*tableau, field, t, y, h), None
    sums, _ = _looped_stages(*tableau, field, t, y, h)
    return jax.tree.map(lambda x, s: x + h * s[-1], y, sums), None


def fresh_step(
    solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar
) -> State:
    """A step that remembers no earlier one."""
    return step(solver, field, t, y, h, start(solver, field, t, y, h))[0]


class Pair(NamedTuple):
    """The tableau of one of diffrax's explicit methods, with its estimate of the error.

    For a batch of small systems, its steps take a fraction of the time of the solver's own.
    """

    a: np.ndarray
    b: np.ndarray

    @classmethod
    def of(cls, solver: diffrax.AbstractSolver) -> "Pair | None":
        tableau = _tableau(solver, with_error=True)
        return None if tableau is None else cls(*tableau)

    def start(self, field: Field, t: Scalar, y: State) -> State | None:
        """The slope at y, if the last stage of each step is the first of the next."""
        return field(t, y) if np.array_equal(self.a[-1], self.b[-1]) else None

    def step(
        self, field: Field, t: Scalar, y: State, h: Scalar, slope: State | None
    ) -> tuple[State, State, State | None]:
        """The state at t + h, its error, and what `start` would give there."""
        sums, last = _looped_stages(self.a, self.b, field, t, y, h, slope)
        end = jax.tree.map(lambda x, s: x + h * s[-1], y, sums)
        return end, jax.tree.map(lambda s: h * s[0], sums), last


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
    a: np.ndarray,
    b: np.ndarray,
    field: Field,
    t: Scalar,
    y: State,
    h: Scalar,
    first: State | None = None,
) -> _Stages:
    """Σ b_i k_i for each row of b. Given the first slope k, it returns the last one too."""
    columns, nodes = np.vstack([a, b]).T.astype(h.dtype), a.sum(axis=1).astype(h.dtype)

    # Row i of the sums gathers the increment to stage i. The rows are flat, to fill vectors.
    def gathered(sums: State, column: np.ndarray, slope: State) -> State:
        return jax.tree.map(lambda s, k: s + column[:, None] * k.reshape(1, -1), sums, slope)

    def stage(state: _Stages, inputs: tuple[np.ndarray, ...]) -> tuple[_Stages, None]:
        (sums, _), (i, column, node) = state, inputs
        here = jax.tree.map(
            lambda x, s: x + h * lax.dynamic_slice_in_dim(s, i, 1).reshape(x.shape), y, sums
        )
        slope = field(t + node * h, here)
        return (gathered(sums, column, slope), None if first is None else slope), None

    sums = jax.tree.map(lambda x: jnp.zeros((columns.shape[1], x.size), x.dtype), y)
    if first is not None:
        sums = gathered(sums, columns[0], first)
    rest = np.arange(0 if first is None else 1, len(a), dtype=np.uint32)
    (sums, last), _ = lax.scan(stage, (sums, first), (rest, columns[rest], nodes[rest]))
    rows = columns.shape[1] - len(a)
    return jax.tree.map(lambda x, s: s[-rows:].reshape(rows, *x.shape), y, sums), last
