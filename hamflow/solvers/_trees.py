"""Arithmetic on states, leaf by leaf."""

from functools import reduce
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree, Real

Tree: TypeAlias = PyTree[Array]  # a state, or anything of its structure
Scalar: TypeAlias = float | Real[Array | np.ndarray, ""]

_MOST_WRITTEN_OUT = 4


def add(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.add, x, y)


def subtract(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.subtract, x, y)


def scale(factor: Scalar, x: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, x)


def combine(matrix: Float[Array | np.ndarray, "*rows stages"], stages: Tree) -> Tree:
    """Σ_j matrix[..., j] stages[j], with no product of matrices, which may lose precision.

    A short sum is written out, so that it fuses. A long one would then be repeated for each use.
    """

    def combine_leaf(leaf: Array) -> Array:
        rows = matrix.shape[:-1]
        columns = matrix.astype(leaf.dtype).T.reshape(len(leaf), *rows, *(1,) * (leaf.ndim - 1))
        if len(leaf) > _MOST_WRITTEN_OUT:
            return jnp.sum(columns * jnp.expand_dims(leaf, range(1, 1 + len(rows))), axis=0)
        terms = [c * lax.broadcast(x, rows) for c, x in zip(columns, leaf, strict=True)]
        return reduce(jnp.add, terms)

    return jax.tree.map(combine_leaf, stages)


def zeros_like(x: Tree, *leading: int) -> Tree:
    """Zeros like x, with the given axes in front of each leaf."""
    return jax.tree.map(lambda leaf: jnp.zeros(leading + jnp.shape(leaf), jnp.result_type(leaf)), x)


def narrowest_dtype(x: Tree) -> jnp.dtype:
    """The real dtype in which a scalar promotes no leaf of x."""
    kinds = [jnp.finfo(jnp.result_type(leaf)) for leaf in jax.tree.leaves(x)]
    return min(kinds, key=lambda kind: kind.bits).dtype
