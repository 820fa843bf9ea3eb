"""Lyapunov exponents: the rates at which tangent vectors grow along a shot."""

from typing import Literal, Unpack, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from .._base import checks
from .._base.precision import in_float64
from .._hamiltonians import AbstractHamiltonian
from ..solvers import solve_small
from . import _diagnosis
from ._options import SavedTimes, ShotOptions
from ._path import Path, require_room
from ._shoot import integrate
from ._systems import State, System, posed
from .drivers import Growth, Tangents


@final
class LyapunovExponents(eqx.Module):
    """What `lyapunov` returns. It is a pytree, so it can be returned from `jit` and `vmap`.

    Attributes:
        exponents: The estimates at the end time. As that time grows, they come to be in order from
            the largest down. They are NaN if the shot has failed.
        t: The times of `running`. Each is the end of the first step that reaches a saved time.
        running: The estimates up to each of those times, which show how far they have converged.
        path: The orbit at the start and at those times, with its `drift` and its `stats`.

    Examples:
        >>> saddle = hf.Hamiltonian(lambda q, p: (p**2 - 4 * q**2) / 2)
        >>> found = hf.lyapunov(saddle, 0.0, 0.0, t1=1000, count=2)
        >>> found.running.shape, bool(found.ok)
        ((32, 2), True)
    """

    exponents: Float[Array, " count"]
    t: Float[Array, " times"]
    running: Float[Array, "times count"]
    path: Path

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether the shot reached its end."""
        return self.path.ok


@in_float64("q0", "p0")
def lyapunov(
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    *,
    t1: ArrayLike,
    t0: ArrayLike = 0.0,
    count: int = 1,
    tangents: tuple[PyTree[ArrayLike], PyTree[ArrayLike]] | None = None,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save: SavedTimes = 33,
    throw: bool = True,
    max_step: float | None = None,
    max_steps: int | None = None,
) -> LyapunovExponents:
    """Estimate the leading Lyapunov exponents of the orbit from (q0, p0), by Benettin's method.

    Tangent vectors move by the derivative of each step, and are then made orthonormal again. An
    exponent is the logarithm of all that one vector has grown, divided by |t − t0|. On a chaotic
    orbit the largest settles above 0. On a regular one they all fall like log(t)/t.

    H may depend on time, take pytrees or have a constraint, as for `shoot`. The call works under
    `jit`, `vmap` and `grad`.

    Args:
        H: A `Hamiltonian` or a `KernelHamiltonian`.
        q0: The initial positions.
        p0: The initial momenta.
        t1: The end time.
        t0: The start time.
        count: How many exponents to find. There are two for each degree of freedom.
        tangents: The vectors to start from, as (dq, dp), with a first axis of the length `count` in
            each array. The default is a fixed choice in no special direction.
        steps: The number of equal steps, or None for adaptive steps.
        solver: Any solver, with the defaults of `shoot`.
        rtol: As for `shoot`.
        atol: As for `shoot`.
        save: A count of equally spaced times, or a list of times, for the running estimates.
        throw: As for `shoot`.
        max_step: As for `shoot`.
        max_steps: As for `shoot`.

    Raises:
        ValueError: If the input is invalid.
        SolveError: If the flow blows up or runs out of steps.

    Examples:
        >>> saddle = hf.Hamiltonian(lambda q, p: (p**2 - 4 * q**2) / 2)
        >>> print(hf.lyapunov(saddle, 0.0, 0.0, t1=1000, count=2).exponents.round(2))
        [ 2. -2.]
    """
    system, q, p = posed(H, q0, p0, t0)
    start = system.checked_start(q, p, None)
    count = checks.count("count", count)
    if (known := checks.untraced((t0, t1))) is not None and np.array_equal(*known):
        raise ValueError("t1 equals t0, so no tangent has time to grow. Give another t1.")
    vectors = (
        _unspecial(start, count) if tangents is None else _rows(system, start, tangents, count)
    )
    options = ShotOptions(t0=t0, t1=t1, steps=steps, solver=solver, rtol=rtol, atol=atol, save=save)
    options.update({"throw": throw, "max_step": max_step, "max_steps": max_steps})
    path, growth = follow_tangents(system, start, vectors, "nothing", **options)
    if throw and checks.concrete(path.ok) is not None:
        _diagnosis.warn_of_drift(path, steps, "flow")
    running = _rates(growth.logs, path.t)
    return LyapunovExponents(running[-1], path.t[1:], running, path)


@jax.jit
def _rates(logs: Array, t: Array) -> Array:
    return logs[1:] / jnp.abs(t[1:] - t[0])[:, None]


def follow_tangents(
    system: System,
    start: State,
    vectors: Float[Array | np.ndarray, "count state"] | int,
    keeps: Literal["nothing", "frame", "factor"],
    **options: Unpack[ShotOptions],
) -> tuple[Path, Growth]:
    """Shoot with tangent vectors, or with this many, and return their growth at each saved time.

    Lengths are Euclidean in the user's coordinates. For a kernel, they are in units of its width
    and of the largest initial momentum, except where the factor is kept for singular values.
    """
    vectors = _unspecial(start, vectors) if isinstance(vectors, int) else vectors
    if len(vectors) > (most := 2 * degrees_of_freedom(system, start)):
        raise ValueError(f"This system has only {most} exponents. Lower count from {len(vectors)}.")
    require_room((vectors,), 64, f"Following {len(vectors):,} tangents", "Lower count.")
    tangents = _prepared(system, start, jnp.asarray(vectors, start[0].dtype), keeps)
    path = integrate(system, *start[:2], tangents=tangents, **options)
    assert path._growth is not None
    return path, path._growth


def degrees_of_freedom(system: System, start: State) -> int:
    """Return the number of coordinates of q, less the number of constraints."""
    setting, q = system.setting, start[0]
    held = (
        0 if setting.constraint is None else jax.eval_shape(lambda q: setting.violation(q), q).size
    )
    return q.size - setting.coordinates.time_dependent - held


def _unspecial(start: State, count: int) -> np.ndarray:
    """Random vectors, from a fixed seed so that results repeat."""
    size = 2 * start[0].size
    return np.random.default_rng(0).normal(size=(min(count, size + 1), size))


def _rows(system: System, start: State, tangents: PyTree[ArrayLike], count: int) -> Array:
    """The user's (dq, dp), with a row for each vector."""
    coordinates, q = system.setting.coordinates, start[0]
    like = coordinates.tree(q)
    try:
        given = jax.tree.map(lambda _, x: jnp.asarray(x, q.dtype), (like, like), tuple(tangents))
        shapes = jax.tree.map(lambda a, b: b.shape == (count, *a.shape), (like, like), given)
    except (TypeError, ValueError):
        shapes = False
    if not jax.tree.all(shapes):
        raise ValueError(
            f"tangents must be (dq, dp), each like q0 but with a first axis of count = {count}."
        )
    rows = jnp.hstack([jax.vmap(coordinates.flat)(x).reshape(count, -1) for x in given])
    if (known := checks.concrete(rows)) is not None and np.linalg.matrix_rank(known) < count:
        raise ValueError("The tangents must be independent, and not zero. Give others.")
    return rows


@eqx.filter_jit
def _prepared(
    system: System, start: State, vectors: Array, keeps: Literal["nothing", "frame", "factor"]
) -> Tangents:
    """Weigh the entries, and make the vectors tangent to any constraint."""
    q, p, _ = start
    system, counts = checks.cast(system, q.dtype), np.ones((2, q.size), q.dtype)
    counts[:, -1] = not system.setting.coordinates.time_dependent
    units = jnp.ones(2) if keeps == "factor" else jnp.array(system.frame(q, p)[:2])
    units = jnp.repeat(units.astype(q.dtype), q.size)
    vectors = vectors * counts.reshape(1, -1)
    if system.setting.constraint is not None:
        by_q, by_p = constraint_normals(system, start)
        for normals, part in (by_q, slice(0, q.size)), (by_p, slice(q.size, None)):
            own = normals[:, part]  # q is moved onto its constraint, and then p onto its own
            across = own.T @ solve_small(own @ own.T, normals @ vectors.T)
            vectors = vectors.at[:, part].add(-across.T)
    return Tangents(vectors, jnp.ravel(counts) / units, keeps)


def constraint_normals(system: System, y: State) -> Float[Array, "2 constraints state"]:
    """Return the gradients of c(q) and of dc/dt, with respect to q and p flattened together."""

    def violation(flat: Array) -> Array:
        q, p = flat.reshape(2, *y[0].shape)
        velocity = system.field(jnp.zeros((), q.dtype), (q, p, None))[0]
        return jnp.stack(jax.jvp(system.setting.violation, (q,), (velocity,)))

    return jax.jacrev(violation)(jnp.concatenate([y[0].ravel(), y[1].ravel()]))
