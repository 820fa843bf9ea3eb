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


def add(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.add, x, y)


def subtract(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.subtract, x, y)


def scale(factor: Scalar, x: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, x)


def combine(matrix: Float[Array | np.ndarray, "*rows stages"], stages: Tree) -> Tree:
    """Σ_j matrix[..., j] stages[j], written out so that it fuses and keeps its precision."""

    def combine_leaf(leaf: Array) -> Array:
        rows = matrix.shape[:-1]
        columns = matrix.astype(leaf.dtype).T.reshape(len(leaf), *rows, *(1,) * (leaf.ndim - 1))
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
