"""Arithmetic on states, leaf by leaf."""

from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

Tree: TypeAlias = Any
Scalar: TypeAlias = Any  # a Python number, or an array of shape ()


def add(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.add, x, y)


def subtract(x: Tree, y: Tree) -> Tree:
    return jax.tree.map(jnp.subtract, x, y)


def scale(factor: Scalar, x: Tree) -> Tree:
    return jax.tree.map(lambda leaf: factor * leaf, x)


def combine(matrix: Any, stages: Tree) -> Tree:
    """Σ_j matrix[..., j] stages[j], written out so that it fuses and keeps its precision."""

    def combine_leaf(leaf: jax.Array) -> jax.Array:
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
