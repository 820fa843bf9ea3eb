"""Time a gradient through a shot: by hamflow, by plain diffrax and by heyoka.

The gradient is that of a fixed random combination of the positions at t1, with respect to the
positions at the start.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
import scipy.linalg
from jax import Array

from ..._integration import integrate
from .._definitions import first_line
from .._types import Row
from ._benchmark import TIGHTEST_TOL, Benchmark, Vector
from ._peers import Heyoka
from ._trials import Unsuited, timed

# Each tolerance, with a function that has been compiled and returns the gradient.
_Runs: TypeAlias = Iterator[tuple[float, Callable[[], np.ndarray]]]

_TOLERANCES = [float(f"1e-{k}") for k in range(3, 16)]
_DIRECTIONS = 4  # The random directions along which a gradient is checked.
_DIFFRAX_STEPS = 2**14  # diffrax's reverse pass slows down as its limit on the steps rises.
# With more positions than this, heyoka's variational equations take minutes to compile.
_MOST_VARIED = 20


def measure_gradients(bench: Benchmark, budget: float) -> list[Row]:
    """Return a row for each library at each tolerance, until it has spent `budget` seconds.

    An error is the largest along a few directions, over the largest derivative along them.
    """
    equations, rng = bench.equations, np.random.default_rng(0)
    is_position = equations.is_coordinate[: equations.y0.size // 2]
    weights = is_position * rng.normal(size=len(is_position))
    directions = scipy.linalg.orth(
        is_position[:, None] * rng.normal(size=(len(is_position), _DIRECTIONS))
    ).T
    truth = functools.cache(lambda: _pushed_forward(bench, directions) @ weights)

    def measured(make: Callable[[Benchmark, Vector], _Runs]) -> Iterator[Row]:
        if equations.is_constrained:
            raise Unsuited("the other libraries take no constraint")
        spent = 0.0
        for tol, run in make(bench, weights):
            gradient, seconds = timed(run)
            error = float(np.abs(directions @ gradient - truth()).max() / np.abs(truth()).max())
            found: Row = {"seconds": seconds, "error": error, "status": "ok"}
            yield {"tol": tol} | (found if math.isfinite(error) else {"status": "failed"})
            if (spent := spent + seconds) > budget:
                return

    rows: list[Row] = []
    for label, make in _LIBRARIES.items():
        blank = {"library": label} | dict.fromkeys(["tol", "seconds", "error"])
        try:
            rows.extend(blank | row for row in measured(make))
        except Unsuited as reason:
            rows.append(blank | {"status": f"skipped: {reason}"})
        except Exception as error:  # a user's H can fail in any way, and the others go on
            rows.append(blank | {"status": f"failed: {first_line(error)}"})
    return rows


def _pushed_forward(bench: Benchmark, directions: np.ndarray) -> np.ndarray:
    """Return the change in the end positions for each direction of the start's, by SciPy."""
    equations = bench.equations

    @jax.jit
    def rates(t: Array, rows: Array) -> Array:
        rate, change = jax.linearize(lambda y: equations.field(t, y), rows[0])
        return jnp.vstack([rate, jax.lax.map(change, rows[1:])])

    sizes = bench.orbit.sizes
    start = np.vstack([equations.y0, sizes[0] * np.hstack([directions, 0 * directions])])
    solver = scipy.integrate.DOP853(
        lambda t, y: np.ravel(rates(float(t), y.reshape(start.shape))),
        0.0,
        start.ravel(),
        bench.t1,
        rtol=TIGHTEST_TOL,
        atol=TIGHTEST_TOL * np.tile(sizes, len(start)),
    )
    while solver.status == "running":
        solver.step()
    if solver.status != "finished":
        raise Unsuited("SciPy found no reference for the gradient")
    return solver.y.reshape(start.shape)[1:, : directions.shape[1]] / sizes[0]


def _in_reverse_mode(bench: Benchmark, weights: Vector, end: Callable[..., Array]) -> _Runs:
    """Differentiate `end(q, p, tol)`, which returns the positions at t1."""
    gradient = jax.jit(jax.grad(lambda *x: jnp.vdot(weights, end(*x))))

    def run(*arguments: Array) -> np.ndarray:
        return np.asarray(gradient(*arguments)).ravel()

    for tol in _TOLERANCES:
        arguments = jax.device_put((*bench.start[:2], tol))
        if tol == _TOLERANCES[0]:
            run(*arguments)
        yield tol, functools.partial(run, *arguments)


def _by_hamflow(bench: Benchmark, weights: Vector) -> _Runs:
    def end(q: Array, p: Array, tol: float) -> Array:
        path = integrate(bench.system, q, p, t1=bench.t1, rtol=tol, save="end")
        return bench.system.setting.coordinates.flat(jax.tree.map(lambda x: x[-1], path.q))

    return _in_reverse_mode(bench, weights, end)


def _by_diffrax(bench: Benchmark, weights: Vector) -> _Runs:
    def end(q: Array, p: Array, tol: float) -> Array:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: bench.equations.field(t, y)),
            diffrax.Dopri8(),
            t0=0.0,
            t1=bench.t1,
            dt0=None,
            y0=jnp.concatenate([q.ravel(), p.ravel()]),
            stepsize_controller=diffrax.PIDController(tol, tol * bench.orbit.sizes),
            max_steps=_DIFFRAX_STEPS,
            throw=False,
        )
        has_arrived = solution.result == diffrax.RESULTS.successful
        return solution.ys[-1, : q.size] * jnp.where(has_arrived, 1, jnp.nan)

    return _in_reverse_mode(bench, weights, end)


def _by_heyoka(bench: Benchmark, weights: Vector) -> _Runs:
    """heyoka has no reverse mode, so its variational equations give the whole Jacobian."""
    if len(weights) > _MOST_VARIED:
        raise Unsuited(
            f"its variational equations are slow to compile over {_MOST_VARIED} positions"
        )
    peer = Heyoka(bench)
    for tol in peer.tolerances:
        jacobian = peer.compile_jacobian(tol)
        yield tol, functools.partial(lambda jacobian: weights @ jacobian(), jacobian)


_LIBRARIES = {"hamflow": _by_hamflow, "diffrax Dopri8": _by_diffrax, "heyoka": _by_heyoka}
