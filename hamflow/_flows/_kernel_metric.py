"""(K + εI)⁻¹, the preconditioner for momenta."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..kernels import AbstractKernel
from ..kernels._tiles import map_rows, matmul
from ._base import Metric

RIDGE = 0.01
"""ε, as a fraction of the kernel's diagonal."""

_EXACT = 2048  # points up to which K is inverted
_RANK = 1024
_ENTRIES = 2**25  # of the low-rank factor


def inverse_metric(kernel: AbstractKernel, nugget: Array, q: Array) -> Metric:
    """Exact for a few thousand points. Beyond, K is replaced by a Nyström approximation."""
    if len(q) <= _EXACT:
        return functools.partial(matmul, _inverse(kernel, nugget, q))
    rng = np.random.default_rng(0)
    rank = min(_RANK, max(_ENTRIES // len(q), 32))
    anchors = np.asarray(q)[rng.choice(len(q), rank, replace=False)]
    probe = rng.normal(size=q.shape).astype(q.dtype)
    return functools.partial(_woodbury, *_nystrom(kernel, nugget, q, anchors, probe))


def gram(kernel: AbstractKernel, x: Array, y: Array) -> Array:
    """The kernel between all pairs. A matrix-valued one is stood for by its mean eigenvalue."""

    def rows(x: Array) -> Array:
        values = kernel._matrix(x, y)
        return values if values.ndim == 2 else jnp.trace(values, axis1=2, axis2=3) / x.shape[1]

    return map_rows(rows, x, max(2**22 // y.size, 1))


def regularised(matrix: Array, nugget: Array) -> Array:
    return matrix + (nugget + RIDGE * _size(matrix)) * jnp.eye(len(matrix), dtype=matrix.dtype)


def _size(matrix: Array) -> Array:
    size = jnp.mean(jnp.diag(matrix))
    return jnp.where(size > 0, size, 1)


@eqx.filter_jit
def _inverse(kernel: AbstractKernel, nugget: Array, q: Array) -> Array:
    factor = jnp.linalg.cholesky(regularised(gram(kernel, q, q), nugget))
    # As a product of a matrix with its transpose, the result is positive whatever the round-off.
    half = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(q), dtype=q.dtype), lower=True)
    return matmul(half.T, half)


@eqx.filter_jit
def _nystrom(
    kernel: AbstractKernel, nugget: Array, q: Array, anchors: Any, probe: Any
) -> tuple[Array, Array]:
    """G and ε such that (K + εI)⁻¹ is about (I − GGᵀ)/ε."""
    eps = float(jnp.finfo(q.dtype).eps)
    small = gram(kernel, anchors, anchors)
    values, vectors = jnp.linalg.eigh(small)
    kept = values > 100 * eps * values[-1]
    whitening = vectors * jnp.where(kept, jnp.abs(values) ** -0.5, 0)[None]
    factor = map_rows(lambda x: matmul(gram(kernel, x, anchors), whitening), q, 2**11)

    # What the approximation leaves out of K would be amplified by 1/ε, so ε must cover it.
    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(q.dtype).tiny)
        v = kernel._apply(q, q, v) - matmul(factor, matmul(v.T, factor).T)
        return v, jnp.linalg.norm(v)

    left_out = jax.lax.scan(power_step, probe, length=4)[1][-1]
    values, vectors = jnp.linalg.eigh(matmul(factor.T, factor))
    floor = jnp.maximum(RIDGE * _size(small), 1000 * eps * values[-1])
    ridge = nugget + jnp.maximum(floor, left_out / 10)
    return matmul(factor, vectors * ((jnp.abs(values) + ridge) ** -0.5)[None]), ridge


@jax.jit
def _woodbury(factor: Array, ridge: Array, gradient: Array) -> Array:
    return (gradient - matmul(factor, matmul(gradient.T, factor).T)) / ridge
