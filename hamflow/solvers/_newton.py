"""One step of Newton's method for x = update(x)."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import gmres

from . import _dense
from ._trees import Tree

_MOST_DENSE = 256  # unknowns; for more, GMRES needs no matrix
_KRYLOV_VECTORS = 60
_RESTARTS = 20


def newton_step(update: Callable[[Tree], Tree], points: Callable[[Tree], Tree], x: Tree) -> Tree:
    """x + (I − update′)⁻¹ (update(x) − x).

    The derivative is taken by differences, since not every H has a second one. That slows
    convergence a little, and does not move the root. `points(x)` gives each leaf its unit.
    """
    updated = update(x)
    flat, unravel = ravel_pytree(x)
    value, units = ravel_pytree(updated)[0], ravel_pytree(_units(points(x), updated))[0]
    nudge = float(jnp.finfo(flat.dtype).eps) ** 0.5

    def times(v: Array) -> Array:
        size = jnp.max(jnp.abs(v))
        step = nudge / jnp.where(size > 0, size, 1)
        nudged = ravel_pytree(update(unravel(flat + step * units * v)))[0]
        return v - (nudged - value) / (step * units)

    residual = (value - flat) / units
    if flat.size <= _MOST_DENSE:
        matrix = jax.lax.map(times, jnp.eye(flat.size, dtype=flat.dtype)).T
        change = _dense.solve(matrix, residual[:, None])[:, 0]
    else:
        change = _by_gmres(times, residual, nudge**0.5)
    return unravel(flat + units * change)


def calls_in_newton_step(x: Tree) -> int:
    """How often a step calls `update`. For GMRES that is the count for one set of vectors."""
    size = sum(leaf.size for leaf in jax.tree.leaves(x))
    return 1 + (size if size <= _MOST_DENSE else _KRYLOV_VECTORS)


def _by_gmres(times: Callable[[Array], Array], right: Array, tol: float) -> Array:
    """GMRES stops at small absolute residuals, so it gets a right side of size 1.

    If it stalls, the result is NaN: a small change would pass for convergence.
    """
    size = jnp.max(jnp.abs(right))
    unit = right / jnp.where(size > 0, size, 1)
    # Differences are linear only nearly, so JAX cannot derive the transpose that `gmres` asks for.
    linear = jax.custom_derivatives.linear_call
    found, _ = gmres(
        lambda v: linear(lambda _, v: times(v), lambda _, v: v, None, v),
        unit,
        tol=tol,
        restart=_KRYLOV_VECTORS,
        maxiter=_RESTARTS,
        solve_method="incremental",
    )
    has_gained = jnp.linalg.norm(times(found) - unit) <= jnp.linalg.norm(unit) / 2
    return jnp.where(has_gained, size * found, jnp.nan)


def _units(points: Tree, increments: Tree) -> Tree:
    """For every entry, the size of its leaf; or for a leaf of zeros, that of the largest leaf."""
    sizes = jax.tree.map(
        lambda y, x: jnp.max(jnp.abs(y) + jnp.abs(x), initial=0), points, increments
    )
    largest = reduce(jnp.maximum, jax.tree.leaves(sizes))
    other = jnp.where(largest > 0, largest, 1)
    return jax.tree.map(lambda x, s: jnp.full_like(x, jnp.where(s > 0, s, other)), points, sizes)
