"""All of hamflow's interpolation on grids.

There are two jobs. An image is read at scattered places, by `cubic`, `linear` or `by_vote`. And a
smooth field is carried from a coarse grid of nodes to every voxel of a finer grid, by
`spline_matrices` and `along_axes`, which need only one small matrix for each axis, or by a
`TensorSpline`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads its parts when they are first used
from jax import Array
from jaxtyping import Float

from .._base.resources import usable_cores
from .._data.grids import Grid, Points
from .._native import loading
from .._native import voxels as native
from .._sums.tiling import map_rows, matmul

Voxels = Float[np.ndarray, "*grid"]
Matrices = list[Float[np.ndarray, "after before"]]
"""One matrix for each axis of a grid."""

AnyArray = TypeVar("AnyArray", np.ndarray, Array)

_AT_ONCE = 2**14  # places; each gathers up to 64 voxels, and all at once would fill the memory


@jax.jit
def cubic(voxels: Array | Voxels, indices: Array | Points) -> Array:
    """The image at fractional indices, by Keys's cubic convolution, which is exact for quadratics.

    It has the continuous gradient that a line search needs, so the losses read images with it.
    Beyond its edges, the image goes on with the values there.
    """

    def at(place: Array) -> Array:
        neighbours, weights = [], []
        for x, size in zip(place, voxels.shape, strict=True):
            x = jnp.clip(x, -2, size + 1)
            t = x - jnp.floor(x)
            s = 1 - t
            neighbours.append(jnp.clip(jnp.floor(x).astype(int) + jnp.arange(-1, 3), 0, size - 1))
            cubics = [-t * s * s, s * (2 + t * (2 - 3 * t)), t * (2 + s * (2 - 3 * s)), -s * t * t]
            weights.append(jnp.stack(cubics) / 2)
        products = math.prod(jnp.meshgrid(*weights, indexing="ij", sparse=True))
        return jnp.sum(jnp.asarray(voxels)[jnp.ix_(*neighbours)] * products)

    return map_rows(jax.vmap(at), jnp.asarray(indices), _AT_ONCE)


def cubic_on_host(voxels: Voxels, indices: Points) -> Float[np.ndarray, " n"]:
    """`cubic` of NumPy's arrays. The C++ compiles nothing, and is ten times as fast."""
    if loading.native().instruction_set is not None:
        return native.cubic(voxels, indices, usable_cores())
    return np.asarray(cubic(voxels, indices), float)


def linear(voxels: Voxels, indices: Points) -> Float[np.ndarray, " n"]:
    """The image at fractional indices, interpolated linearly as ITK does by default."""
    return scipy.ndimage.map_coordinates(voxels, indices.T, order=1, mode="nearest")


def by_vote(labels: Voxels, indices: Points) -> Float[np.ndarray, " n"]:
    """At fractional indices, the label that has the most weight in linear interpolation."""
    last = np.array(labels.shape) - 1
    indices = np.clip(indices, 0, last)
    below = indices.astype(int)
    corners = np.array(list(itertools.product([0, 1], repeat=labels.ndim)))
    found = np.stack([labels[tuple(np.minimum(below + corner, last).T)] for corner in corners])
    # Most places lie among voxels of one label, and only the others need a vote.
    mixed = np.flatnonzero((found != found[0]).any(axis=0))
    rivals, offsets = found[:, mixed], (indices - below)[mixed]
    weights = np.prod(np.where(corners[:, None], offsets, 1 - offsets), axis=2)
    votes = [np.sum(weights, axis=0, where=rivals == rival) for rival in rivals]
    found[0, mixed] = rivals[np.argmax(votes, axis=0), np.arange(len(mixed))]
    return found[0]


def spline_matrices(nodes: Grid, grid: Grid) -> Matrices:
    """The matrices that take values at the nodes to a cubic spline's values at a grid's voxels.

    The two grids must have the same axes.
    """
    pairs = zip(nodes.shape, places_in(nodes, grid), strict=True)
    return [_through(np.eye(count), 3, 0)(places) for count, places in pairs]


class TensorSpline:
    """The spline through an array of vectors, for more voxels than matrices could serve."""

    def __init__(self, vectors: Float[np.ndarray, "*nodes d"], degree: int) -> None:
        self._bases = []
        for axis in range(vectors.ndim - 1):
            along = _through(vectors, degree, axis)
            vectors = np.moveaxis(along.c, 0, axis)
            self._bases.append((along.t, along.k))
        self._coefficients = np.ascontiguousarray(vectors)

    def at(
        self, places: Sequence[Float[np.ndarray, " n"]], slope_along: int | None = None
    ) -> Float[np.ndarray, "*grid d"]:
        """The values at these fractional indices along each axis, or the slopes along one axis."""
        values = self._coefficients
        for axis, ((knots, degree), x) in enumerate(zip(self._bases, places, strict=True)):
            along = scipy.interpolate.BSpline(knots, values, degree, axis=axis)
            values = along(x, int(axis == slope_along))
        return values


def _through(values: np.ndarray, degree: int, axis: int) -> "scipy.interpolate.BSpline":
    count = values.shape[axis]
    return scipy.interpolate.make_interp_spline(
        np.arange(count), values, min(degree, count - 1), axis=axis
    )


def places_in(grid: Grid, other: Grid) -> list[Float[np.ndarray, " n"]]:
    """Along each axis that two grids share, the fractional indices in `grid` of `other`."""
    matrix = np.linalg.solve(grid.affine, other.affine)
    return [matrix[k, -1] + matrix[k, k] * np.arange(size) for k, size in enumerate(other.shape)]


def along_axes(matrices: Sequence[AnyArray], array: AnyArray) -> AnyArray:
    """Apply one matrix along each leading axis. Any further axes come first in the result."""
    multiply = np.matmul if isinstance(array, np.ndarray) else matmul
    for matrix in matrices:
        product = multiply(array.reshape(len(array), -1).T, matrix.T)
        array = product.reshape(*array.shape[1:], len(matrix))
    return array
