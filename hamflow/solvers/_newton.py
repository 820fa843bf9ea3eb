"""One step of Newton's method for x = update(x)."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from ._dense import solve_small
from ._trees import Tree

_MOST_DENSE = 128  # With more unknowns, the linear system goes to GMRES, which needs no matrix.
_KRYLOV_VECTORS = 60  # GMRES restarts after this many vectors, and gives up after 20 such rounds.
_MOST_PRODUCTS = 1200


def newton_step(update: Callable[[Tree], Tree], points: Callable[[Tree], Tree], x: Tree) -> Tree:
    """Return x + (I − update′)⁻¹ (update(x) − x).

    The derivative is taken by finite differences, since not every H has a second derivative. That
    slows convergence a little, but does not move the root. `points(x)` gives each leaf its unit.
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
        matrix = lax.map(times, jnp.eye(flat.size, dtype=flat.dtype)).T
        change = solve_small(matrix, residual[:, None])[:, 0]
    else:
        change = _by_gmres(times, residual, nudge**0.5)
    return unravel(flat + units * change)


def calls_in_newton_step(x: Tree) -> int:
    """Return how often `newton_step` calls `update`. For GMRES, it counts one round only."""
    size = sum(leaf.size for leaf in jax.tree.leaves(x))
    return 1 + (size if size <= _MOST_DENSE else _KRYLOV_VECTORS)


def _by_gmres(times: Callable[[Array], Array], right: Array, tol: float) -> Array:
    """Solve times(x) = right by restarted GMRES, in Walker and Zhou's simpler form.

    That form needs no further linear solve. JAX's own GMRES wants a map that it can transpose, and
    finite differences are only nearly linear. If the iteration stalls the result is NaN, since a
    small change would pass for convergence.
    """
    size = jnp.max(jnp.abs(right))
    right = right / jnp.where(size > 0, size, 1)
    first = jnp.linalg.norm(right)
    slots = jnp.arange(_KRYLOV_VECTORS)[:, None]

    def is_open(state: _Krylov) -> Array:
        return (state.products < _MOST_PRODUCTS) & (jnp.linalg.norm(state.residual) > tol * first)

    def extend(state: _Krylov) -> _Krylov:
        slot = state.products % _KRYLOV_VECTORS
        latest = lax.dynamic_index_in_dim(state.images, slot - 1, keepdims=False)
        direction = jnp.where(slot == 0, state.residual, latest)
        image = times(direction)
        shares = jnp.where(slots < slot, jnp.sum(state.images * image[None], 1, keepdims=True), 0)
        direction -= jnp.sum(shares * state.directions, axis=0)
        image -= jnp.sum(shares * state.images, axis=0)
        direction, image = (x / jnp.linalg.norm(image) for x in (direction, image))
        gain = jnp.sum(image * state.residual)
        return _Krylov(
            state.x + gain * direction,
            state.residual - gain * image,
            state.directions.at[slot].set(direction),
            state.images.at[slot].set(image),
            state.products + 1,
        )

    none = jnp.zeros((_KRYLOV_VECTORS, len(right)), right.dtype)
    start = _Krylov(jnp.zeros_like(right), right, none, none, jnp.zeros((), jnp.int32))
    found = lax.while_loop(is_open, extend, start).x
    return jnp.where(jnp.linalg.norm(times(found) - right) <= first / 2, size * found, jnp.nan)


class _Krylov(NamedTuple):
    x: Array
    residual: Array
    directions: Array
    images: Array  # of the directions, and orthonormal
    products: Array


def _units(points: Tree, increments: Tree) -> Tree:
    """Return for every entry the size of its leaf, or for a leaf of zeros the largest size."""
    sizes = jax.tree.map(
        lambda y, x: jnp.max(jnp.abs(y) + jnp.abs(x), initial=0), points, increments
    )
    largest = reduce(jnp.maximum, jax.tree.leaves(sizes))
    other = jnp.where(largest > 0, largest, 1)
    return jax.tree.map(lambda x, s: jnp.full_like(x, jnp.where(s > 0, s, other)), points, sizes)
