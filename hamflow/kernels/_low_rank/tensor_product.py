"""Sums with the features φ = φ₁ ⊗ … ⊗ φ_d, computed from the factors without forming φ.

Each factor has the shape (features, points), so that a CPU's vectors run along the points.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ..._sums.tiling import matmul

# The most terms that `_contract` writes out, each of which adds to the compiled code.
_UNROLLED = 32


def outer(factors: list[Array]) -> Array:
    """The tensor product at each point."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor[None]).reshape(len(product) * len(factor), -1)
    return product


def spread(factors: list[Array], p: Array) -> Array:
    """Compute α = Σ_j p_j φ(q_j)ᵀ in one matrix product."""
    split = min(len(factors) - 1, 1)
    alpha = matmul(outer([p.T, *factors[:split]]), outer(factors[split:]).T)
    return alpha.reshape(p.shape[1], -1)


def interpolate(factors: list[Array], alpha: Array) -> Array:
    """Compute α φ(x) at each point. This is the transpose of `spread`."""
    first, count = factors[0], factors[0].shape[1]
    if len(factors) == 1 or not count:
        return matmul(alpha[:, : len(first)], first).T
    partial = matmul(alpha.reshape(len(alpha) * len(first), -1), outer(factors[1:]))
    return jnp.sum(partial.reshape(len(alpha), len(first), count) * first[None], axis=1).T


def _contract(array: Array, factor: Array) -> Array:
    """Σ_j array[:, j]·factor[j] at each point. Written out, it is twice as fast on a CPU."""
    if len(factor) > _UNROLLED or jax.default_backend() != "cpu":
        return jnp.sum(array * factor[None], axis=1)
    return functools.reduce(jnp.add, [array[:, j] * factor[j][None] for j in range(len(factor))])


def _partial(alpha: Array, first: Array, rest: list[Array]) -> Array:
    """α contracted with all factors but the first: (outputs, features, points)."""
    if not rest:
        return alpha[:, :, None]
    matrix = alpha.reshape(len(alpha) * len(first), -1)
    return matmul(matrix, outer(rest)).reshape(len(alpha), *first.shape)


def _paired(alpha: Array, a: Array, first: Array, rest: list[Array]) -> Callable[..., Array]:
    """Contract α with the vectors a and the first factor. The result takes the other factors."""
    array = matmul(alpha.reshape(len(alpha) * len(first), -1).T, outer([a.T, first]))
    if len(rest) == 1:
        return lambda second: jnp.sum(array * second, axis=0)
    plane = array.reshape(len(rest[0]), *rest[1].shape)
    return lambda second, third: jnp.sum(second * _contract(plane, third), axis=0)


def _differentiated(axes: list[list[Array]], *along: int) -> list[Array]:
    """The factors of the derivative of φ along these axes. `axes[k][n]` is φ_k's nth derivative."""
    return [axis[along.count(k)] for k, axis in enumerate(axes)]


def velocity_and_force(axes: list[list[Array]], alpha: Array, a: Array) -> tuple[Array, Array]:
    """v = α φ(x) and ∂(a·v)/∂x in two matrix products. Each axis has a factor and its slope."""
    first, *rest = _differentiated(axes)
    partial = _partial(alpha, first, rest)
    force = [jnp.sum(a.T * _contract(partial, axes[0][1]), axis=0)]
    if rest:
        paired = _paired(alpha, a, first, rest)
        force += [paired(*_differentiated(axes, k)[1:]) for k in range(1, len(axes))]
    return _contract(partial, first).T, jnp.stack(force, axis=1)


def expansion(axes: list[list[Array]], alpha: Array, a: Array) -> tuple[Array, Array, Array]:
    """v, Dv and a·D²v at each point, in d + 1 matrix products."""
    (first, slope, bend), d = axes[0], len(axes)
    partials = [_partial(alpha, first, _differentiated(axes, k)[1:]) for k in range(d)]
    columns = [_contract(partial, first if k else slope) for k, partial in enumerate(partials)]
    curvature = {
        (0, k): jnp.sum(a.T * _contract(partial, slope if k else bend), axis=0)
        for k, partial in enumerate(partials)
    }
    if d > 1:
        paired = _paired(alpha, a, first, _differentiated(axes)[1:])
        for pair in itertools.combinations_with_replacement(range(1, d), 2):
            curvature[pair] = paired(*_differentiated(axes, *pair)[1:])
    rows = [jnp.stack([curvature[min(j, k), max(j, k)] for k in range(d)], 1) for j in range(d)]
    return _contract(partials[0], first).T, jnp.stack(columns).T, jnp.stack(rows, axis=1)
