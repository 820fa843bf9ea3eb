"""Arithmetic on states, leaf by leaf."""

from functools import reduce
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree, Real

Tree: TypeAlias = PyTree[Array]  # a state, or anything with the structure of one
Number: TypeAlias = float | Real[Array | np.ndarray, ""]

_MOST_WRITTEN_OUT = 4  # The most terms of a sum that `combine` writes out.


def add(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.add, x, y)


def subtract(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.subtract, x, y)


def scale(factor: Number, x: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, x)


def combine(matrix: Float[Array | np.ndarray, "*rows stages"], stages: Tree) -> Tree:
    """Return Σ_j matrix[..., j] stages[j], in full precision on any device.

    A short sum is written out, so that XLA fuses it with what follows. A long sum is not, since it
    would then be computed again for each use.
    """

    def combine_leaf(leaf: Array) -> Array:
        rows = matrix.shape[:-1]
        if len(leaf) > _MOST_WRITTEN_OUT:
            return jnp.tensordot(matrix.astype(leaf.dtype), leaf, 1, precision="highest")
        columns = matrix.astype(leaf.dtype).T.reshape(len(leaf), *rows, *(1,) * (leaf.ndim - 1))
        terms = [c * lax.broadcast(x, rows) for c, x in zip(columns, leaf, strict=True)]
        return reduce(jnp.add, terms)

    return jax.tree.map(combine_leaf, stages)


def zeros_like(x: Tree, *leading: int) -> Tree:
    """Return zeros like x, with the `leading` axes in front of each leaf."""
    return jax.tree.map(lambda leaf: jnp.zeros(leading + jnp.shape(leaf), jnp.result_type(leaf)), x)


def narrowest_dtype(x: Tree) -> jnp.dtype:
    """Return the narrowest real dtype of x's leaves. A scalar of that type promotes no leaf."""
    kinds = [jnp.finfo(jnp.result_type(leaf)) for leaf in jax.tree.leaves(x)]
    return min(kinds, key=lambda kind: kind.bits).dtype
