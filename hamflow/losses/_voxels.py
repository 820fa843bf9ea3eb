"""Losses for images whose deformation is known only at a coarse grid of nodes.

A flow is smooth at the scale of its kernel. So it moves a few nodes, splines carry their places to
every voxel of the source, and the target is read there: that is a `Pullback`. A loss then compares
the source with the target's values, and may add a penalty on `Crushing`.

The code here defines the losses. A fit on a CPU evaluates them by the C++ in `voxel_loss.h`, which
is over ten times as fast and needs no compiling.
"""

import abc
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads its parts when they are first used
from jax import Array
from jaxtyping import Float, Int

from .._base.resources import usable_cores
from .._base.types import Points, Scalar
from .._imaging.interpolation import along_axes, cubic
from .._native import loading, voxels
from .._sums.tiling import matmul, sum_blocks
from ._base import AbstractLoss, AbstractSquaresLoss, Evaluator, Sloped

Voxels = Float[Array, "*grid"]
Places = Float[Array, "d *grid"]
PerAxis = Sequence[Float[Array, "after before"]]
Entries = Sequence[Sequence[Array]]
"""A small matrix at each voxel, as rows of separate arrays, so that XLA fuses its algebra."""

BINS = 32
"""The number of bins for each image's values in the histogram of mutual information."""

_COUNTED_AT_ONCE = 2**14  # voxels; each has a share in every bin, so all would fill the memory
_FARTHEST = 1e9  # voxels; only a flow that has blown up gets so far, and its cube nears overflow
_LEAST_GROWTH = 0.1  # a crushed voxel still counts about this much, so that it cannot vanish
_FREE_GROWTH = 1 / 3  # a voxel may shrink to this share of its volume without a penalty
_FREE_ROUNDNESS = 0.3  # it may be drawn out to an ellipse 6.5 times as long as wide, likewise


@final
class Sparse(eqx.Module):
    """A sparse matrix that JAX can take: its entries, each with its row and its column."""

    entries: Float[Array, " entries"]
    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    shape: tuple[int, int] = eqx.field(static=True)

    def times(self, matrix: Points) -> Points:
        """The product with a dense matrix."""
        terms = self.entries[:, None] * matrix[self.columns]
        return jax.ops.segment_sum(terms, self.rows, self.shape[0])


@final
class Pullback(eqx.Module):
    """Finds where the source's voxels go from where the nodes go, and reads the target there.

    Attributes:
        target: The target's values.
        to_indices: The affine matrix from space to the target's indices.
        filling: The matrix from values at the nodes that the flow moves to values at all nodes.
        splines: The matrices from values at the nodes to values at the voxels.
        to_source_steps: The matrix from a vector in space to steps along the source's axes.
        from_target_steps: The matrix from steps along the target's axes to a vector in space.
    """

    target: Voxels
    to_indices: Float[Array, "d+1 d+1"]
    filling: "Sparse"
    splines: PerAxis
    to_source_steps: Float[Array, "d d"]
    from_target_steps: Float[Array, "d d"]

    def places(self, nodes: Points) -> Places:
        """The fractional indices in the target to which each of the source's voxels goes."""
        indices = matmul(nodes, self.to_indices[:-1, :-1].T) + self.to_indices[None, :-1, -1]
        grid = self.filling.times(indices).reshape(
            *(spline.shape[1] for spline in self.splines), -1
        )
        return along_axes(self.splines, grid)

    def values(self, places: Places) -> Voxels:
        """The target's values at the places."""
        return cubic(self.target, places.reshape(len(places), -1).T).reshape(places.shape[1:])

    def jacobians(self, places: Places) -> Entries:
        """Dφ at each voxel, by central differences of the places."""
        slopes = [list(jnp.gradient(coordinate)) for coordinate in places]
        in_space = _product(list(map(list, self.from_target_steps)), slopes)
        return _product(in_space, list(map(list, self.to_source_steps)))


@final
class Crushing(eqx.Module):
    """A penalty on crushing voxels, or on drawing them out into threads.

    Without it a fit can hide a part of the source that matches nothing, and a field of
    displacements could not show such a map without folding. For J = Dφ in d dimensions, a voxel's
    growth is g = det J, and its roundness is r = g / (|J|²/d)^(d/2), which is 1 for a similarity.
    The penalty is Σ price·[(1 − 3g)₊² + (1 − r/0.3)₊²].

    Its arrays may be NumPy's, so that a report can evaluate it without compiling.

    Attributes:
        prices: The price of each voxel.
    """

    prices: Voxels

    def __call__(self, jacobians: Entries) -> Scalar:
        growth, roundness = self.excesses(jacobians)
        return (self.prices * (growth**2 + roundness**2)).sum()

    def excesses(self, jacobians: Entries) -> tuple[Voxels, Voxels]:
        """By what share each voxel's growth, and its roundness, fall short of what is free."""
        growth, dim = _determinants(jacobians), len(jacobians)
        mean_square = _total(entry**2 for row in jacobians for entry in row) / dim
        roundness = growth / (mean_square.clip(min=_LEAST_GROWTH**2) ** 0.5) ** dim
        return (1 - growth / _FREE_GROWTH).clip(min=0), (1 - roundness / _FREE_ROUNDNESS).clip(
            min=0
        )


class _AbstractVoxelLoss(AbstractLoss):
    """A mismatch between the source and the pulled target, plus any penalty.

    Attributes:
        source: The source's values.
        weights: How much each of the source's voxels counts.
        pullback: What reads the target.
        crushing: The penalty, if there is one.
    """

    source: Voxels
    weights: Voxels
    pullback: Pullback
    crushing: Crushing | None

    _kind: ClassVar[voxels.Mismatch]

    @abc.abstractmethod
    def _mismatch(self, target: Voxels, jacobians: Entries) -> Scalar:
        """The loss without the penalty, from the target's value and Dφ at each source's voxel."""

    def _value(self, q: Points) -> Scalar:
        places = self.pullback.places(q)
        jacobians = self.pullback.jacobians(places)  # which XLA drops if nothing uses them
        mismatch = self._constant() + self._mismatch(self.pullback.values(places), jacobians)
        return mismatch if self.crushing is None else mismatch + self.crushing(jacobians)

    def _cancellation(self, q: Points) -> Scalar | float:
        return jnp.sum(self.weights)

    def _constant(self) -> Scalar | float:
        """The part of the loss that no flow changes, which `_mismatch` leaves out."""
        return 0.0

    def _windows(self) -> tuple[PerAxis, float]:
        """The windows and their floor, for a loss that has them."""
        return (), 0.0

    def _evaluator(self, may_round: bool) -> Evaluator:
        if loading.native().instruction_set is None or jax.default_backend() != "cpu":
            return super()._evaluator(may_round)
        known = jax.tree.map(np.asarray, self)
        sparse, to_indices = known.pullback.filling, known.pullback.to_indices
        if may_round:  # indices are small, and sums are in float64 still, so this costs few digits
            known = jax.tree.map(lambda x: x.astype(np.float32), known)
        pullback, (windows, floor) = known.pullback, known._windows()
        native_loss = functools.partial(
            voxels.voxel_loss,
            self._kind,
            source=known.source,
            weights=known.weights,
            target=pullback.target,
            prices=known.crushing and known.crushing.prices,
            splines=pullback.splines,
            windows=windows,
            from_target_steps=pullback.from_target_steps,
            to_source_steps=pullback.to_source_steps,
            constants=voxels.Constants(BINS, floor, _LEAST_GROWTH, _FREE_GROWTH, _FREE_ROUNDNESS),
            cores=usable_cores(),
        )
        grid = [spline.shape[1] for spline in pullback.splines]
        linear, shift = to_indices[:-1, :-1], to_indices[:-1, -1:]
        filling = scipy.sparse.csr_array(
            (sparse.entries, (sparse.rows, sparse.columns)), sparse.shape
        )
        gathering, constant = filling.T.tocsr(), float(known._constant())
        size = 0.0 if isinstance(self, SquaredDifference) else float(known.weights.sum())

        def evaluate(q: np.ndarray) -> Sloped:
            indices = linear @ (filling @ q).T + shift
            if not np.abs(indices).max() < _FARTHEST:  # the C++ would read the image's edge for NaN
                return Sloped(np.nan, size, np.full_like(q, np.nan))
            value, in_indices = native_loss(indices.reshape(-1, *grid))
            gradient = (gathering @ in_indices.reshape(len(grid), -1).T) @ linear
            return Sloped(constant + value, size, gradient.astype(q.dtype))

        return evaluate


@final
class SquaredDifference(_AbstractVoxelLoss, AbstractSquaresLoss):
    """Σ weight·(target − source)²."""

    _kind = voxels.Mismatch.SQUARED_DIFFERENCE

    def _mismatch(self, target: Voxels, jacobians: Entries) -> Scalar:
        return jnp.sum(self.weights * (target - self.source) ** 2)

    def _residuals(self, q: Points) -> Float[Array, " residuals"]:
        places = self.pullback.places(q)
        parts = [jnp.sqrt(self.weights) * (self.pullback.values(places) - self.source)]
        if self.crushing is not None:
            excesses = self.crushing.excesses(self.pullback.jacobians(places))
            parts += [jnp.sqrt(self.crushing.prices) * excess for excess in excesses]
        return jnp.stack(parts).ravel()

    def _cancellation(self, q: Points) -> float:
        return 0.0


@final
class Overlap(_AbstractVoxelLoss):
    """∫ (source∘φ⁻¹ − target)² over the target, for two masks whose background is 0.

    It is taken as ∫ target² + Σ weight·det Dφ·source·(source − 2 target∘φ), in which the source's
    background plays no part. A sum of squares over the source's voxels would let a fit hide a whole
    limb of the target between two voxels of that background.

    Attributes:
        of_the_target: ∫ target².
    """

    of_the_target: Scalar

    _kind = voxels.Mismatch.OVERLAP

    def _constant(self) -> Scalar:
        return self.of_the_target

    def _mismatch(self, target: Voxels, jacobians: Entries) -> Scalar:
        masses = self.weights * _determinants(jacobians) * self.source
        return jnp.sum(masses * (self.source - 2 * target))


@final
class LocalCorrelation(_AbstractVoxelLoss):
    """Σ weight·(1 − c|c|)/2 for the correlation c in each window, where both images have contrast.

    The loss is flat at c = 0, so a region that does not correspond at all hardly pulls. `floor` is
    added to both variances, and the 1 becomes the mean of each image's c² with itself. A perfect
    match then costs 0, as flat regions do.

    Each voxel also counts by how much it has grown, which makes this an integral over the target.
    Otherwise a fit could pass over a part of the target by stretching a few voxels across it.

    Attributes:
        windows: For each axis, a matrix whose rows sum over one window, and whose columns sum to 1.
        floor: The variance below which a window counts as flat.
    """

    windows: PerAxis
    floor: Scalar

    _kind = voxels.Mismatch.LOCAL_CORRELATION

    def _windows(self) -> tuple[PerAxis, float]:
        return self.windows, float(self.floor)

    def _mismatch(self, target: Voxels, jacobians: Entries) -> Scalar:
        weights = self.weights * jnp.hypot(_determinants(jacobians), _LEAST_GROWTH)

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
        return jnp.sum(mass * (own - common * jnp.abs(common) / (norm_s * norm_t))) / 2


@final
class MutualInformation(_AbstractVoxelLoss):
    """(Σ weights) × (the source's entropy − the images' mutual information), in nats.

    Values from 0 to 1 are spread over a joint histogram by cubic B-splines, so that it is smooth.
    """

    _kind = voxels.Mismatch.MUTUAL_INFORMATION

    def _mismatch(self, target: Voxels, jacobians: Entries) -> Scalar:
        def count(values: Array, weights: Array) -> Array:
            return matmul((_shares(values[:, 0]) * weights).T, _shares(values[:, 1]))

        pairs = jnp.stack([self.source.ravel(), target.ravel()], axis=1)
        joint = sum_blocks(count, pairs, self.weights.reshape(-1, 1), _COUNTED_AT_ONCE)
        return _sum_of_x_log_x(joint.sum(axis=0)) - _sum_of_x_log_x(joint)


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)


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
    """Each value's share in each bin. The bins reach past 0 and 1, as cubic interpolation does."""
    place = jnp.clip(2 + (BINS - 5) * values, 1, BINS - 2)
    gap = jnp.abs(place[:, None] - jnp.arange(BINS, dtype=values.dtype)[None])
    return (jnp.maximum(2 - gap, 0) ** 3 - 4 * jnp.maximum(1 - gap, 0) ** 3) / 6


def _sum_of_x_log_x(x: Array) -> Scalar:
    return jnp.sum(x * jnp.log(jnp.where(x > jnp.finfo(x.dtype).tiny ** 0.5, x, 1)))
