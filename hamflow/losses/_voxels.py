"""Losses for images whose deformation is known only at a coarse grid of nodes.

A flow is smooth at the scale of its kernel. So it moves a few nodes, splines carry their places to
every voxel of the source, and the target is read there.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .._base.types import Points, Scalar
from .._sums.tiling import matmul, sum_blocks
from ._base import AbstractLoss, AbstractSquaresLoss
from ._image import interpolate

Voxels = Float[Array, "*grid"]
Places = Float[Array, "d *grid"]
PerAxis = Sequence[Float[Array, "after before"]]
Entries = Sequence[Sequence[Array]]
"""A small matrix at each voxel, as rows of separate arrays, so that its algebra fuses."""

BINS = 32
"""Of the histogram of each image's values, for mutual information."""

_COUNTED_AT_ONCE = 2**14  # voxels
_LEAST_GROWTH = 0.1  # about the least that a voxel counts, however it is crushed
_FREE_GROWTH = 1 / 3  # below which a voxel costs more, the more it shrinks
_FREE_ROUNDNESS = 0.3  # likewise; that of an ellipse 6.5 times as long as it is wide
_CRUSHING_COST = 10.0  # of a voxel that has no volume left; a mismatch costs at most 1


def along_axes(matrices: PerAxis, array: Array) -> Array:
    """Apply one matrix along each of the leading axes. The other axes come first in the result."""
    for matrix in matrices:
        product = matmul(array.reshape(len(array), -1).T, matrix.T)
        array = product.reshape(*array.shape[1:], len(matrix))
    return array


@final
class Pullback(eqx.Module):
    """The target's values where the source's voxels have gone, from where the nodes have.

    Attributes:
        target: Its values.
        to_indices: The affine matrix from space to the target's indices.
        splines: From values at the nodes to values at the voxels.
    """

    target: Voxels
    to_indices: Float[Array, "d+1 d+1"]
    splines: PerAxis

    def __call__(self, nodes: Points) -> Voxels:
        return self.values(self.places(nodes))

    def places(self, nodes: Points) -> Places:
        """The target's fractional indices, to which each voxel goes."""
        indices = matmul(nodes, self.to_indices[:-1, :-1].T) + self.to_indices[None, :-1, -1]
        grid = indices.reshape(*(spline.shape[1] for spline in self.splines), -1)
        return along_axes(self.splines, grid)

    def values(self, places: Places) -> Voxels:
        values = interpolate(self.target, places.reshape(len(places), -1).T)
        return values.reshape(places.shape[1:])


class _AbstractVoxelLoss(AbstractLoss):
    """`weights` are how much each of the source's voxels counts."""

    source: Voxels
    weights: Voxels
    pullback: Pullback

    def _cancellation(self, q: Points) -> Scalar:
        return jnp.sum(self.weights)


@final
class SquaredDifference(AbstractSquaresLoss):
    """Σ weight·(target − source)²."""

    source: Voxels
    weights: Voxels
    pullback: Pullback

    def _residuals(self, q: Points) -> Float[Array, " residuals"]:
        return (jnp.sqrt(self.weights) * (self.pullback(q) - self.source)).ravel()


@final
class LocalCorrelation(_AbstractVoxelLoss):
    """Σ weight·(1 − c|c|)/2 for the correlation c in each window, where both images have contrast.

    So what does not correspond at all hardly pulls. `floor` is added to both variances, and the 1
    becomes the mean of each image's c² with itself: a perfect match costs 0, as flat regions do.

    Each voxel also counts by how much it has grown, which makes this an integral over the target.
    Otherwise a fit could pass over a part of the target by stretching a few voxels across it.
    Nor can it hide a part of the source by crushing it or drawing it out into a thread, since that
    has a cost of its own. A field of displacements could not show such a map without folding.

    Attributes:
        windows: Each row sums over one window. Each column sums to 1.
        to_source_steps: From a vector in space to steps along the source's axes.
        from_target_steps: From steps along the target's axes to a vector in space.
    """

    windows: PerAxis
    floor: Scalar
    to_source_steps: Float[Array, "d d"]
    from_target_steps: Float[Array, "d d"]

    def _value(self, q: Points) -> Scalar:
        places = self.pullback.places(q)
        target, (growth, roundness) = self.pullback.values(places), self._distortion(places)
        weights = self.weights * jnp.hypot(growth, _LEAST_GROWTH)

        def total(values: Voxels | float) -> Array:
            return along_axes(self.windows, weights * values)

        mass, source = total(1.0), self.source
        share = 1 / jnp.where(mass > 0, mass, 1)
        mean_s, mean_t = total(source) * share, total(target) * share
        spread_s = jnp.maximum(total(source**2) * share - mean_s**2, 0)
        spread_t = jnp.maximum(total(target**2) * share - mean_t**2, 0)
        common = total(source * target) * share - mean_s * mean_t
        norm_s, norm_t = spread_s + self.floor, spread_t + self.floor
        own = ((spread_s / norm_s) ** 2 + (spread_t / norm_t) ** 2) / 2
        mismatch = jnp.sum(mass * (own - common * jnp.abs(common) / (norm_s * norm_t))) / 2
        crushing = _shortfall(growth, _FREE_GROWTH) + _shortfall(roundness, _FREE_ROUNDNESS)
        return mismatch + _CRUSHING_COST * jnp.sum(self.weights * crushing)

    def _distortion(self, places: Places) -> tuple[Voxels, Voxels]:
        """A small ball's growth in volume, and its roundness, from 1 down to 0 when it is flat."""
        slopes, dim = [list(jnp.gradient(coordinate)) for coordinate in places], len(places)
        in_space = _product(list(map(list, self.from_target_steps)), slopes)
        jacobian = _product(in_space, list(map(list, self.to_source_steps)))
        mean_square = _total(entry**2 for row in jacobian for entry in row) / dim
        growth = _determinants(jacobian)
        return growth, growth / jnp.sqrt(jnp.maximum(mean_square, _LEAST_GROWTH**2)) ** dim


@final
class MutualInformation(_AbstractVoxelLoss):
    """Σ weights times the source's entropy less the images' mutual information, in nats.

    Values from 0 to 1 are spread over a joint histogram by cubic B-splines, so that it is smooth.
    """

    def _value(self, q: Points) -> Scalar:
        def count(values: Array, weights: Array) -> Array:
            return matmul((_shares(values[:, 0]) * weights).T, _shares(values[:, 1]))

        pairs = jnp.stack([self.source.ravel(), self.pullback(q).ravel()], axis=1)
        joint = sum_blocks(count, pairs, self.weights.reshape(-1, 1), _COUNTED_AT_ONCE)
        return _sum_of_x_log_x(joint.sum(axis=0)) - _sum_of_x_log_x(joint)


def _shortfall(values: Voxels, least: float) -> Voxels:
    return jnp.maximum(1 - values / least, 0) ** 2


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(jnp.add, terms)


def _product(left: Entries, right: Entries) -> Entries:
    columns = list(zip(*right, strict=True))
    return [[_total(map(jnp.multiply, row, column)) for column in columns] for row in left]


def _determinants(matrices: Entries) -> Voxels:
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return a * d - b * c
    (a, b, c), (d, e, f), (g, h, i) = matrices
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def _shares(values: Float[Array, " n"]) -> Float[Array, "n bins"]:
    """The bins reach a little past 0 and 1, as cubic interpolation does."""
    place = jnp.clip(2 + (BINS - 5) * values, 1, BINS - 2)
    gap = jnp.abs(place[:, None] - jnp.arange(BINS, dtype=values.dtype)[None])
    return (jnp.maximum(2 - gap, 0) ** 3 - 4 * jnp.maximum(1 - gap, 0) ** 3) / 6


def _sum_of_x_log_x(x: Array) -> Scalar:
    return jnp.sum(x * jnp.log(jnp.where(x > jnp.finfo(x.dtype).tiny ** 0.5, x, 1)))
