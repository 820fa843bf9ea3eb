"""Preconditioners: (K + εI)⁻¹ for momenta, and a multiple of the identity for weights."""

import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._base import checks
from .._base.sizes import padded, rounded_up
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._sums.tiling import is_spread, map_rows, matmul
from ..kernels import AbstractKernel, scalar_gram, sums_of
from ._base import Metric

# ε, as a fraction of K's diagonal. Without it, the preconditioner would amplify the gradient
# without bound along K's smallest eigenvalues.
_RIDGE = 0.01

_EXACT = 2048  # points up to which K is inverted densely, at a cost of O(N³)
_RANK = 1024  # of Nyström's approximation for more points
_ENTRIES = 2**25  # of its factor, which lowers the rank to stay within 256 MiB in float64


def for_momenta(H: KernelHamiltonian, q: Array, curvature: Array) -> Metric:
    """g ↦ (K + εI)⁻¹g/curvature along the first axis. For many points, K is approximated."""
    kernel = H.kernel
    if q.ndim > 2:  # the blocks of such a kernel are far from multiples of the identity
        return for_weights(curvature * (H.nugget + _mean_eigenvalue(kernel, q)))
    if len(q) <= _EXACT:
        return Partial(_dense, _inverse(kernel, H.nugget, q, np.ones(len(q), bool)) / curvature)
    rng = np.random.default_rng(0)
    rank = min(_RANK, max(_ENTRIES // len(q), 32))
    anchors = q[np.sort(rng.choice(len(q), rank, replace=False))]
    probe = jnp.asarray(rng.normal(size=q.shape).astype(q.dtype))
    factor, ridge = _nystrom(kernel, H.nugget, q, anchors, probe)
    return Partial(_woodbury, factor, ridge * curvature)


def for_geodesic(H: KernelHamiltonian, q: Array, nu: Array) -> Metric:
    """The preconditioner for ν E/2. It is cached, for successive fits from the same source."""
    known = _latest.get(id(q))
    if known is None or known[0] is not H:
        _latest.clear()
        known = _latest[id(q)] = H, _at_unit_nu(H, q)
        weakref.finalize(q, _latest.pop, id(q), None)
    return Partial(_divided, known[1], nu)


_latest: dict[int, tuple[KernelHamiltonian, Metric]] = {}  # one at most, while its points live


def _at_unit_nu(H: KernelHamiltonian, q: Array) -> Metric:
    curvature, count = np.asarray(1 / momentum_scale(H, q) ** 2, q.dtype), len(q)
    if q.ndim > 2 or count > _EXACT or checks.is_traced((H, q)) or is_spread(q):
        return _compiled_for_momenta(H, q, jnp.asarray(curvature))
    # The points are padded to a round number, so that the factorisation shares its code.
    whole = jax.device_put(padded(np.asarray(q), rounded_up(count), "edge"))
    inverse = _inverse(H.kernel, H.nugget, whole, np.arange(len(whole)) < count)
    return Partial(_dense, jax.device_put(np.asarray(inverse, q.dtype)[:count, :count] / curvature))


_compiled_for_momenta = eqx.filter_jit(for_momenta)


def _divided(metric: Metric, nu: Array, gradient: Array) -> Array:
    return metric(gradient) / jnp.where(nu > 0, nu, 1)


def for_weights(curvature: Array) -> Metric:
    """For an objective whose Hessian is `curvature` times the identity."""
    return Partial(jnp.multiply, 1 / curvature)


@eqx.filter_jit
def _mean_eigenvalue(kernel: AbstractKernel, q: Array) -> Array:
    """Hutchinson's estimate of tr K over the size of K, from one random vector."""
    size = (
        sums_of(kernel).energy(q, jax.random.rademacher(jax.random.key(0), q.shape, q.dtype))
        / q.size
    )
    return jnp.where(size > 0, size, 1)


def _dense(matrix: Array, gradient: Array) -> Array:
    return matmul(matrix, gradient.reshape(len(gradient), -1)).reshape(gradient.shape)


def _size(matrix: Array, count: Array | int) -> Array:
    size = jnp.trace(matrix) / count
    return jnp.where(size > 0, size, 1)


@eqx.filter_jit
def _inverse(
    kernel: AbstractKernel, nugget: Array, q: Array, is_point: Array | np.ndarray
) -> Array:
    """(K + εI)⁻¹, where K is 0 in the rows and the columns that are only padding."""
    matrix = jnp.where(is_point[:, None] & is_point[None], scalar_gram(kernel, q, q), 0)
    ridge = nugget + _RIDGE * _size(matrix, jnp.sum(is_point, dtype=q.dtype))
    factor = jnp.linalg.cholesky(matrix + ridge * jnp.eye(len(q), dtype=q.dtype))
    # As a product of a matrix with its transpose, the result is positive whatever the round-off.
    half = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(q), dtype=q.dtype), lower=True)
    return matmul(half.T, half)


@eqx.filter_jit
def _nystrom(
    kernel: AbstractKernel, nugget: Array, q: Array, anchors: Array, probe: Array
) -> tuple[Array, Array]:
    """G and ε such that (K + εI)⁻¹ is about (I − GGᵀ)/ε."""
    eps = float(jnp.finfo(q.dtype).eps)
    small = scalar_gram(kernel, anchors, anchors)
    values, vectors = jnp.linalg.eigh(small)
    kept = values > 100 * eps * values[-1]
    whitening = vectors * jnp.where(kept, jnp.abs(values) ** -0.5, 0)[None]
    factor = map_rows(lambda x: matmul(scalar_gram(kernel, x, anchors), whitening), q, 2**11)

    # What the approximation leaves out of K would be amplified by 1/ε, so ε must cover it.
    def power_step(v: Array, _: None) -> tuple[Array, Array]:
        v = v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(q.dtype).tiny)
        v = sums_of(kernel).apply(q, q, v) - matmul(factor, matmul(v.T, factor).T)
        return v, jnp.linalg.norm(v)

    left_out = jax.lax.scan(power_step, probe, length=4)[1][-1]
    values, vectors = jnp.linalg.eigh(matmul(factor.T, factor))
    floor = jnp.maximum(_RIDGE * _size(small, len(small)), 1000 * eps * values[-1])
    ridge = nugget + jnp.maximum(floor, left_out / 10)
    return matmul(factor, vectors * ((jnp.abs(values) + ridge) ** -0.5)[None]), ridge


def _woodbury(factor: Array, ridge: Array, gradient: Array) -> Array:
    flat = gradient.reshape(len(gradient), -1)
    return (flat - matmul(factor, matmul(flat.T, factor).T)).reshape(gradient.shape) / ridge
