"""A kernel as a whole matrix, for the few things that must factorise it."""

import math

import jax.numpy as jnp
from jax import Array

from .._base.types import Points
from .._sums.tiling import map_rows
from ._base import AbstractKernel

_ENTRIES = 2**22


def gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """k between all pairs, (N, M); or for a matrix-valued kernel its blocks, (N·d, M·d)."""
    values = map_rows(lambda x: kernel._sums().matrix(x, y), x, max(_ENTRIES // y.size, 1))
    if values.ndim == 2:
        return values
    d = math.prod(x.shape[1:])
    return jnp.swapaxes(values, 1, 2).reshape(len(x) * d, len(y) * d)


def scalar_gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """(N, M), where a matrix-valued kernel is stood for by its mean eigenvalue."""

    def rows(x: Array) -> Array:
        values = kernel._sums().matrix(x, y)
        return values if values.ndim == 2 else jnp.trace(values, axis1=2, axis2=3) / values.shape[2]

    return map_rows(rows, x, max(_ENTRIES // y.size, 1))
