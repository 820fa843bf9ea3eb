"""XLA's sums of a kernel f(s) of the squared distance s, for centred points of unit width.

With f′ the slope of f, the two results are

    v_i = Σ_j f(s_ij) p_j        g_i = 2 Σ_j f′(s_ij) (a_i·p_j) (x_i − y_j).

Every sum runs along the rows of a tile. Visiting each pair once needs sums down the columns as
well, and XLA takes longer over those than over evaluating the kernel twice.
"""

import functools
from collections.abc import Callable
from typing import final

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.types import Points
from . import tiling
from ._interface import (
    Family,
    Force,
    Formula,
    HostPoints,
    PairSums,
    RadialFormula,
    Sizes,
    Sources,
    SourceWeights,
    Velocity,
    Weights,
)
from .tiling import matmul

ProfileAndSlope = Callable[[Array], tuple[Array, Array]]
Columns = tuple[Array, ...]
Split = Array | Columns

LOW_DIMENSION = 8  # Up to this dimension, distances are summed coordinate by coordinate.
_MOMENTS = 32  # Up to this many columns in [p, p⊗y], one product with them is the fastest way to g.
_FEW_PAIRS = 20**2  # Up to this many pairs, a matrix product costs more to call than to compute.


def _by_coordinate(x: Array) -> Split:
    """Points as the tiles take them: a contiguous array for each coordinate, if there are few."""
    if x.shape[1] > LOW_DIMENSION:
        return x
    # XLA would fuse a plain transpose, and all that made x, into the tile, and repeat it for each
    # pair. It does not fuse a product.
    return tuple(matmul(jnp.eye(x.shape[1], dtype=x.dtype), x.T))


def _differences(x: Split, y: Split) -> list[Array]:
    return [a[:, None] - b[None, :] for a, b in zip(x, y, strict=True)]


def _squared_distances(x: Split, y: Split) -> Array:
    if isinstance(x, tuple):
        return functools.reduce(jnp.add, [z * z for z in _differences(x, y)])
    assert not isinstance(y, tuple)
    sizes = jnp.sum(x * x, 1)[:, None] + jnp.sum(y * y, 1)[None, :]
    s = sizes - 2 * matmul(x, y.T)
    # What is left between coincident points is round-off. Zero the value and keep the derivatives.
    return s - lax.stop_gradient(jnp.where(s < 8 * jnp.finfo(s.dtype).eps * sizes, s, 0))


def _inner_products(a: Split, p: Split) -> Array:
    if isinstance(a, tuple):
        terms = [b[:, None] * c[None, :] for b, c in zip(a, p, strict=True)]
        return functools.reduce(jnp.add, terms)
    assert not isinstance(p, tuple)
    return matmul(a, p.T)


@final
class RadialTiles(PairSums):
    """The sums of any radial profile, in any dimension and on any device."""

    formula: RadialFormula
    name = "XLA's tiles"

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        return isinstance(formula, RadialFormula)

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        each = 7 + 0.4 * (sizes.dimensions + sizes.columns)
        return each * sizes.targets * sizes.sources * sizes.dtype.itemsize / 8

    def velocity(self, x: Points, y: Sources, p: SourceWeights) -> Velocity:
        def tile(x: Split, y: Split, p: Array) -> Array:
            return matmul(self.formula(_squared_distances(x, y)), p)

        return tiling.sum_pairs(tile, _by_coordinate(x), _by_coordinate(y), p)

    def velocity_and_force(
        self, x: Points, a: Weights, y: Sources, p: SourceWeights
    ) -> tuple[Velocity, Force]:
        def both(s: Array) -> tuple[Array, Array]:
            return jax.jvp(self.formula, (s,), (jnp.ones_like(s),))

        d, m = y.shape[1], p.shape[1]
        steep = self.formula.family == Family.MATERN_12  # f′ is unbounded
        if max(d, m) <= LOW_DIMENSION and (steep or len(x) * len(y) <= _FEW_PAIRS):
            return _by_differences(both, x, a, y, p, steep)
        if d <= LOW_DIMENSION and m * (d + 1) <= _MOMENTS:
            one_gaussian = self.formula.family == Family.GAUSSIAN and self.formula.terms is None
            return _by_moments(both, x, a, y, p, -0.5 if one_gaussian else None)
        return _by_weights(both, x, a, y, p)


def _noise(y: Array) -> Array:
    """The round-off by which two copies of a point may differ.

    XLA may compute a point twice, and use a fused multiply-add for only one of the copies.
    """
    return 8 * jnp.finfo(y.dtype).eps * (1 + lax.stop_gradient(jnp.max(jnp.abs(y))))


def _without(noise: Array | None, differences: list[Array]) -> list[Array]:
    """Zero the differences that are below `noise`.

    A steep kernel would otherwise turn the round-off between a particle and itself into a force.
    """
    if noise is None:
        return differences
    coincide = functools.reduce(jnp.maximum, map(jnp.abs, differences)) < noise
    return [jnp.where(coincide, 0, z) for z in differences]


def _by_differences(
    both: ProfileAndSlope, x: Array, a: Array, y: Array, p: Array, steep: bool
) -> tuple[Array, Array]:
    """Compute v and g from the differences x − y, which loses no digits where f′ is large."""
    noise = _noise(y) if steep else None

    def tile(rows: tuple[Columns, Columns], y: Columns, p: Columns) -> Array:
        x, a = rows
        differences = _without(noise, _differences(y, x))
        value, slope = both(functools.reduce(jnp.add, [z * z for z in differences]))
        weights = -2 * slope * _inner_products(p, a)
        terms = [value * column[:, None] for column in p] + [weights * z for z in differences]
        if value.size <= _FEW_PAIRS:  # one call in all, though each term evaluates the kernel
            return jnp.sum(jnp.stack(terms, axis=1), axis=0).T
        return jnp.stack([jnp.sum(term, axis=0) for term in terms], axis=1)

    d, m = y.shape[1], p.shape[1]
    sums = tiling.sum_pairs(tile, (tuple(x.T), tuple(a.T)), tuple(y.T), tuple(p.T), d + m)
    return sums[:, :m], sums[:, m:]


def _by_moments(
    both: ProfileAndSlope, x: Array, a: Array, y: Array, p: Array, ratio: float | None
) -> tuple[Array, Array]:
    """g from the sums of f′ p and f′ p⊗y, so that a tile holds nothing but the kernel.

    `ratio` is f′/f, if that is constant.
    """
    d, m = y.shape[1], p.shape[1]

    def tile(x: Split, y: Split, columns: Array) -> tuple[Array | None, Array]:
        value, slope = both(_squared_distances(x, y))
        if ratio is None:
            return matmul(value, columns[:, :m]), matmul(slope, columns)
        return None, matmul(value, columns)

    columns = jnp.concatenate([p] + [p * y[:, k, None] for k in range(d)], axis=1)
    v, sums = tiling.sum_pairs(tile, _by_coordinate(x), _by_coordinate(y), columns)
    moments = jnp.sum(sums.reshape(len(x), d + 1, m) * a[:, None, :], axis=2)
    g = 2 * (x * moments[:, :1] - moments[:, 1:])
    return sums[:, :m] if v is None else v, g if ratio is None else ratio * g


def _by_weights(
    both: ProfileAndSlope, x: Array, a: Array, y: Array, p: Array
) -> tuple[Array, Array]:
    """g from the weights f′∘(a pᵀ), with matrix products that stay efficient in any dimension."""

    def tile(
        rows: tuple[Array, Split, Split], points: tuple[Array, Split], p: Array
    ) -> tuple[Array, Array]:
        (x, x_split, a), (y, y_split) = rows, points
        value, slope = both(_squared_distances(x_split, y_split))
        weights = 2 * slope * _inner_products(a, _by_coordinate(p))
        return matmul(value, p), x * jnp.sum(weights, 1, keepdims=True) - matmul(weights, y)

    rows = x, _by_coordinate(x), _by_coordinate(a)
    return tiling.sum_pairs(tile, rows, (y, _by_coordinate(y)), p)
