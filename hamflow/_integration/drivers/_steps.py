"""Single steps of solvers, for the drivers that have loops of their own.

`start`, `step` and `fresh_step` take hamflow's geometric solvers and the explicit Runge–Kutta
methods, for which `can_step` holds. `Stepper` adds error estimates, and takes any diffrax solver.
"""

from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..._base.types import Scalar
from ...solvers import (
    RK4,
    AbstractGeometricSolver,
    Since,
    SolverState,
    VariableSteps,
    evaluations_in,
)
from .._systems import Field, State

Memory = SolverState | None
"""What a solver keeps from one step to the next."""

_Stages = tuple[State, State | None]

# Up to this many stages are written out. More go in a loop, since the time to compile grows with
# each copy of the field.
_UNROLLED = 4


def _tableau(
    solver: diffrax.AbstractSolver, *, with_error: bool = False, is_whole: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return (a, b) of an explicit Runge–Kutta method, or None for any other solver.

    Final stages that b does not use are dropped, unless the tableau `is_whole`. With `with_error`,
    b has two rows: the weights of the error estimate, and then the weights of the step.
    """
    if isinstance(solver, diffrax.AbstractWrappedSolver):  # `isinstance` sees what it wraps
        return None
    if type(solver) is diffrax.Euler:
        return None if with_error else (np.zeros((1, 1)), np.ones(1))
    tableau = solver.tableau if isinstance(solver, diffrax.AbstractERK) else None
    if not isinstance(tableau, diffrax.ButcherTableau):
        return None
    subclasses = [cls for cls in type(solver).mro() if issubclass(cls, diffrax.AbstractERK)]
    if not isinstance(solver, RK4) and any("step" in vars(cls) for cls in subclasses):
        return None  # a subclass with its own `step` may do more than its tableau says
    b = np.asarray([tableau.b_error, tableau.b_sol] if with_error else tableau.b_sol, float)
    count = b.shape[-1] if is_whole else np.nonzero(b)[-1].max() + 1
    a = np.zeros((count, count))
    for i, row in enumerate(tableau.a_lower[: count - 1], 1):
        a[i, :i] = row
    return a, b[..., :count]


def can_step(solver: diffrax.AbstractSolver) -> bool:
    """Return whether `start`, `step` and `fresh_step` take this solver."""
    return isinstance(solver, AbstractGeometricSolver) or _tableau(solver) is not None


def stages(solver: diffrax.AbstractSolver) -> int:
    """Return the field evaluations in a step of an explicit method, or a guess for any other."""
    tableau = _tableau(solver)
    return 16 if tableau is None else len(tableau[1])


def evaluations(solver: diffrax.AbstractSolver, memory: PyTree, steps: Array | int) -> Array | None:
    """Return how often `step` has evaluated the field in so many steps, or None if none knows."""
    if _tableau(solver) is None:
        return evaluations_in(memory)
    return jnp.asarray(steps * stages(solver))


def start(solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar) -> Memory:
    """Return the solver's memory before a first step of size h from (t, y)."""
    if isinstance(solver, AbstractGeometricSolver):
        return solver.init(Since(field, t), jnp.zeros_like(h), h, y, None)
    return None


def step(
    solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar, memory: Memory
) -> tuple[State, Memory]:
    """Return the state at t + h, which is not finite if the step failed, and the new memory."""
    if isinstance(solver, AbstractGeometricSolver):
        assert memory is not None
        zero = jnp.zeros_like(h)
        y, _, _, memory, _ = solver.step(Since(field, t), zero, h, y, None, memory, False)
        return y, memory
    tableau = _tableau(solver)
    assert tableau is not None
    if len(tableau[1]) <= _UNROLLED:
        return _unrolled_stages(*tableau, field, t, y, h), None
    sums, _, _ = _looped_stages(*tableau, field, t, y, h)
    return jax.tree.map(lambda x, s: x + h * s[-1], y, sums), None


def fresh_step(
    solver: diffrax.AbstractSolver, field: Field, t: Scalar, y: State, h: Scalar
) -> State:
    """Return the state at t + h, by a step that remembers no earlier step."""
    return step(solver, field, t, y, h, start(solver, field, t, y, h))[0]


class Attempt(NamedTuple):
    """The result of a step that may yet be rejected."""

    y: State  # which is not finite if the step failed
    error: PyTree  # an estimate, or None
    dense: PyTree  # the arguments of the solver's interpolation, or None
    memory: PyTree
    has_diverged: Array  # whether an implicit equation failed to converge
    evaluations: Array | int | None  # of the field in this step, if the solver tells


class Stepper:
    """Takes single steps of any diffrax solver, with times and sizes as fractions of `duration`.

    An explicit Runge–Kutta pair is stepped from its tableau, which compiles faster than the
    solver's own `step`, and for a batch of small systems also runs several times as fast. Such a
    step gives dense output only if the caller `interpolates`.
    """

    def __init__(
        self, solver: diffrax.AbstractSolver, field: Field, duration: Scalar, *, interpolates: bool
    ) -> None:
        self.solver, self.field, self.duration = solver, field, duration
        self._pair = _tableau(solver, with_error=True, is_whole=interpolates)
        self._interpolates = interpolates

    @property
    def is_explicit(self) -> bool:
        """Whether the solver is an explicit Runge–Kutta pair."""
        return self._pair is not None

    @property
    def reuses_last_slope(self) -> bool:
        """Whether it is a pair in which each step's last stage is the next one's first (FSAL)."""
        return self._pair is not None and np.array_equal(self._pair[0][-1], self._pair[1][-1])

    def term(self, time: Scalar) -> Since:
        """Return the diffrax term whose own time is 0 at `time`."""
        return Since(self.field, time * self.duration, self.duration)

    def memory(self, y: State, h: Scalar) -> PyTree:
        """Return the solver's state before a first step of size h from y."""
        zero = jnp.zeros_like(h)
        if self._pair is None:
            return self.solver.init(self.term(zero), zero, h, y, None)
        return self.field(zero, y) if self.reuses_last_slope else None

    def attempt(self, time: Scalar, y: State, h: Scalar, memory: PyTree) -> Attempt:
        """Take a step of size h."""
        if self._pair is not None:
            t, h = time * self.duration, h * self.duration
            count = len(self._pair[0]) - (memory is not None)
            sums, memory, slopes = _looped_stages(
                *self._pair, self.field, t, y, h, memory, keeps_slopes=self._interpolates
            )
            end = jax.tree.map(lambda x, s: x + h * s[-1], y, sums)
            error = jax.tree.map(lambda s: h * s[0], sums)
            dense = slopes and {"y0": y, "y1": end, "k": jax.tree.map(lambda k: h * k, slopes)}
            return Attempt(end, error, dense, memory, jnp.array(False), count)
        before = evaluations(self.solver, memory, 0)
        y, error, dense, memory, result = self.solver.step(
            self.term(time), jnp.zeros_like(h), h, y, None, memory, False
        )
        has_diverged = jnp.asarray(result == diffrax.RESULTS.nonlinear_divergence)
        after = evaluations(self.solver, memory, 1)
        used = None if before is None or after is None else after - before
        return Attempt(_nan_if_failed(result, y), error, dense, memory, has_diverged, used)

    def shortened(self, time: Scalar, y: State, h: Scalar) -> State:
        """Return the state after a step of size h that has no memory and estimates no error."""
        solver = self.solver.solver if isinstance(self.solver, VariableSteps) else self.solver
        if can_step(solver):
            return fresh_step(solver, self.field, time * self.duration, y, h * self.duration)
        given = self.term(time), jnp.zeros_like(h), h, y, None
        y, _, _, _, result = solver.step(*given, solver.init(*given), False)
        return _nan_if_failed(result, y)


def _nan_if_failed(result: diffrax.RESULTS, y: State) -> State:
    return jax.tree.map(lambda x: jnp.where(result == diffrax.RESULTS.successful, x, jnp.nan), y)


def is_finite(y: PyTree[Array]) -> Array:
    """Return whether every entry of the state is finite."""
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
    *,
    keeps_slopes: bool = False,
) -> tuple[State, State | None, State | None]:
    """Compute the slopes k_i of the stages in a scan, and return Σ b_i k_i for each row of b.

    If the `first` slope is given, it is not evaluated again, and the last slope is returned for the
    next step. Otherwise the second result is None. The third is all the k_i if it `keeps_slopes`.
    """
    columns, nodes = np.vstack([a, b]).T.astype(h.dtype), a.sum(axis=1).astype(h.dtype)

    # Row i of the sums gathers the increment to stage i. The rows are flat, to fill vectors.
    def gathered(sums: State, column: np.ndarray, slope: State) -> State:
        return jax.tree.map(lambda s, k: s + column[:, None] * k.reshape(1, -1), sums, slope)

    def stage(state: _Stages, inputs: tuple[np.ndarray, ...]) -> tuple[_Stages, State | None]:
        (sums, _), (i, column, node) = state, inputs
        here = jax.tree.map(
            lambda x, s: x + h * lax.dynamic_slice_in_dim(s, i, 1).reshape(x.shape), y, sums
        )
        slope = field(t + node * h, here)
        last = None if first is None else slope
        return (gathered(sums, column, slope), last), slope if keeps_slopes else None

    sums = jax.tree.map(lambda x: jnp.zeros((columns.shape[1], x.size), x.dtype), y)
    if first is not None:
        sums = gathered(sums, columns[0], first)
    rest = np.arange(0 if first is None else 1, len(a), dtype=np.uint32)
    (sums, last), slopes = lax.scan(stage, (sums, first), (rest, columns[rest], nodes[rest]))
    if keeps_slopes and first is not None:
        slopes = jax.tree.map(lambda k, later: jnp.concatenate([k[None], later]), first, slopes)
    rows = columns.shape[1] - len(a)
    return jax.tree.map(lambda x, s: s[-rows:].reshape(rows, *x.shape), y, sums), last, slopes
