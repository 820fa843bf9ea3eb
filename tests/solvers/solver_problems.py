"""Small systems, and a loop of fixed steps, to try a solver without `shoot`."""

from functools import partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.integrate import solve_ivp

from hamflow.solvers import Setting, adapted

# For programs that take far longer to compile than to run.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

LANDMARKS = (
    np.array([[0.0, 0.1], [0.9, -0.2], [0.3, 0.8]]),
    np.array([[1.0, 0.4], [-0.7, 0.9], [0.2, -1.1]]),
)
CARRIED = (*LANDMARKS, np.array([[0.4, 0.3], [-0.5, 0.6]]))
ECCENTRIC_ORBIT = (np.array([0.4, 0.0]), np.array([0.0, 2.0]))  # e = 0.6, period 2π


def for_separable(solver):
    return adapted(solver, Setting(separable=True))


def gaussian(t, y, width):
    """The flow of H = ½ Σ exp(−|q_i − q_j|²/2w²) p_i·p_j, with any carried points."""
    q, p, *carried = y
    width = 1.0 if width is None else width

    def kernel(x):
        return jnp.exp(-jnp.sum((x[:, None] - q[None]) ** 2, axis=-1) / (2 * width**2))

    weights = kernel(q) * jnp.sum(p[:, None] * p[None], axis=-1) / width**2
    force = jnp.sum(weights[..., None] * (q[:, None] - q[None]), axis=1)
    return kernel(q) @ p, force, *jax.tree.map(lambda z: kernel(z) @ p, carried)


def driven(t, y, args):
    """The flow of H = (1 + q²)(1 + p²)/2 + q sin 2t, and a point that it carries."""
    q, p, z = y
    return (1 + q**2) * p, -q * (1 + p**2) - jnp.sin(2 * t), p * jnp.cos(z - q)


def kepler(t, y, args):
    q, p = y
    r2 = q[0] ** 2 + q[1] ** 2
    return p, -q / (r2 * jnp.sqrt(r2))


def kepler_energy(q, p):
    return np.sum(np.square(p), axis=-1) / 2 - 1 / np.linalg.norm(q, axis=-1)


class Run(NamedTuple):
    y: Any
    ok: jax.Array
    state: Any
    path: Any


def march(solver, field, y0, h, steps, args=None):
    """Take equal steps of an autonomous field with the solver's own `init` and `step`."""
    term = diffrax.ODETerm(field)

    def step(carry, _):
        y, state = carry
        y, _, _, state, result = solver.step(term, 0.0, h, y, args, state, False)
        return (y, state), (y, result == diffrax.RESULTS.successful)

    start = (y0, solver.init(term, 0.0, h, y0, args))
    (y, state), (path, ok) = jax.lax.scan(step, start, length=steps)
    return Run(y, ok.all(), state, path)


run = jax.jit(march, static_argnames=("solver", "field", "steps"))


@partial(quick_jit, static_argnames=("solver", "field"))
def solve(solver, field, y0, t0, t1, steps):
    """The end point of any field. It compiles once for all times and numbers of steps."""
    term, h = diffrax.ODETerm(field), (t1 - t0) / steps

    def step(n, carry):
        y, state = carry
        y, _, _, state, _ = solver.step(term, t0 + n * h, t0 + (n + 1) * h, y, None, state, False)
        return y, state

    return jax.lax.fori_loop(0, steps, step, (y0, solver.init(term, t0, t0 + h, y0, None)))[0]


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def exact(field, y0, t1, t0=0.0):
    """The end point by SciPy's DOP853, flattened."""
    start, unravel = ravel_pytree(y0)

    def slope(t, y):
        return flat(jax.jit(field)(float(t), unravel(y), None))

    return solve_ivp(slope, (t0, t1), start, "DOP853", rtol=3e-14, atol=1e-15).y[:, -1]


def slow_except(cases, *quick):
    """The cases as parameters, marked `slow` but for those named. Each is compiled on its own."""
    assert set(quick) <= set(cases)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
