"""Sums with the features φ₁ ⊗ … ⊗ φ_d, which never form them.

Each factor has the shape (features, points), so that a CPU's vectors run along the points.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from ._tiles import matmul

_UNROLLED = 32


def outer(factors: list[Array]) -> Array:
    """The tensor product at each point."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor[None]).reshape(len(product) * len(factor), -1)
    return product


def spread(factors: list[Array], p: Array) -> Array:
    """Σ_j p_j φ(q_j)ᵀ in one matrix product, without φ itself."""
    split = min(len(factors) - 1, 1)
    alpha = matmul(outer([p.T, *factors[:split]]), outer(factors[split:]).T)
    return alpha.reshape(p.shape[1], -1)


def interpolate(factors: list[Array], alpha: Array) -> Array:
    """α φ(x), the transpose of that."""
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


def velocity_and_force(
    factors: list[Array], slopes: list[Array], alpha: Array, a: Array
) -> tuple[Array, Array]:
    """v = α φ(x) and ∂(a·v)/∂x in two matrix products, given each factor's derivative."""
    first, *rest = factors
    if not rest:
        return matmul(alpha, first).T, jnp.sum(
            a * matmul(alpha, slopes[0]).T, axis=1, keepdims=True
        )
    matrix = alpha.reshape(len(alpha) * len(first), -1)
    along_first = matmul(matrix, outer(rest)).reshape(len(alpha), len(first), len(a))
    along_rest = matmul(matrix.T, outer([a.T, first]))
    terms = [a.T * _contract(along_first, slopes[0])]
    if len(rest) == 1:
        terms.append(along_rest * slopes[1])
    else:
        plane = along_rest.reshape(len(rest[0]), len(rest[1]), len(a))
        terms += [slopes[1] * _contract(plane, rest[1]), rest[0] * _contract(plane, slopes[2])]
    return _contract(along_first, first).T, jnp.stack([term.sum(axis=0) for term in terms], axis=1)
