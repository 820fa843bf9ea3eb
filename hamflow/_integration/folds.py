"""Jacobians of maps that move each point on its own, and the folds that they reveal.

A map folds space where its Jacobian determinant is not positive. It then has no inverse.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base import checks
from .._base.types import Jacobians, PerPoint, Points
from .._sums.tiling import map_rows
from ..kernels import AbstractKernel, feature_count

_Result = TypeVar("_Result")

_MOST_ENTRIES = 2**22  # The entries of Jacobians held at one time: 32 MiB in float64.
_MOST_OPERATIONS = 2e10  # The work allowed for a check that nobody asked for: about a second.
# jaxlib leaves a batch of matrices of this much work to one thread.
_ONE_THREAD_OPERATIONS = 100_000


def linearise(step: Callable[[Points], Points], z: Points) -> tuple[Points, Jacobians]:
    """Return step(z), and its Jacobians of shape (M, d, d), with each point flattened to d."""
    d = math.prod(z.shape[1:])

    def along(axis: Array) -> tuple[Array, Array]:
        return jax.jvp(step, (z,), (jnp.broadcast_to(axis.reshape(z.shape[1:]), z.shape),))

    image, columns = jax.vmap(along, out_axes=(None, -1))(jnp.eye(d, dtype=z.dtype))
    return image, columns.reshape(len(z), d, d)


def in_pieces(function: Callable[[Array], Array], z: Array) -> Array:
    """Return `function(z)`, computed for so few points at a time that their Jacobians fit."""
    return map_rows(function, z, max(_MOST_ENTRIES // math.prod(z.shape[1:]) ** 2, 1))


def by_lapack(function: Callable[..., _Result], jacobians: Jacobians, *others: Array) -> _Result:
    """Return `function(jacobians, *others)`, where it calls LAPACK on each point's matrix.

    On a CPU, jaxlib shares a large batch among XLA's threads, and holds one of them while it waits.
    Once every thread waits so, the process hangs. Hence the batches here are too small to share.
    """
    most = max(_ONE_THREAD_OPERATIONS // jacobians.shape[-1] ** 3, 1)
    if len(jacobians) <= most:
        return function(jacobians, *others)

    def in_batches(*arrays: Array) -> _Result:
        return map_rows(lambda rows: function(*rows), arrays, most)

    return lax.platform_dependent(jacobians, *others, cpu=in_batches, default=function)


def volume_factors(jacobians: Jacobians) -> PerPoint:
    """Return the determinants. In two and three dimensions, JAX needs no LAPACK for them."""
    if jacobians.shape[-1] in (2, 3):
        return jnp.linalg.det(jacobians)
    return by_lapack(jnp.linalg.det, jacobians)


def determinants(step: Callable[[Points], Points], z: Points) -> PerPoint:
    """Return the Jacobian determinant of `step` at each point. An underflow keeps its sign."""

    def piece(z: Array) -> Array:
        sign, size = by_lapack(jnp.linalg.slogdet, linearise(step, z)[1])
        return sign * jnp.maximum(jnp.exp(size), jnp.finfo(z.dtype).tiny)

    return in_pieces(piece, z) if len(z) else jnp.zeros(0, z.dtype)


def terms_of(kernel: AbstractKernel, z: Points) -> int:
    """About how many operations one coordinate of a velocity takes, in a flow of these points."""
    return feature_count(kernel, z) or 10 * len(z)


def affordable(z: Points, layers: int, terms: int) -> Points:
    """Return all the points, or an even subset whose folds take about a second to check."""
    d = math.prod(z.shape[1:])
    count = int(_MOST_OPERATIONS / (layers * d * d * (d + terms)))
    return z[:: -(-len(z) // count)] if count else z[:0]


def warn(values: np.ndarray) -> None:
    """Warn of any folds among determinants of the shape (layers, points)."""
    if (folded := values <= 0).any():
        checks.warn(
            f"{folded.any(axis=1).sum()} of the {len(values)} layers fold space, at "
            f"{folded.any(axis=0).sum()} of the {values.shape[1]} points checked: det(I + dt Dv) "
            f"falls to {values.min():.3g}. Such a map has no inverse, and is far from any flow. "
            "Add layers, or raise nu."
        )
