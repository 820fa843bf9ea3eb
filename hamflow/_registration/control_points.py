"""Where a flow's momenta sit, and how the search is preconditioned if they sit on a grid."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .._data.grids import Grid, Points
from .._flows import Metric
from .._imaging.interpolation import along_axes

_RIDGE = 0.01  # of one Gaussian's diagonal; without it, modes that move nothing get huge steps


class ControlPoints(NamedTuple):
    """Where the momenta sit.

    Attributes:
        points: The control points, or None if they are the flow's own points.
        spacing: The side of the cubes, if they are the flow's points thinned to one in each cube.
        grid: The grid, if they form one.
    """

    points: Points | None = None
    spacing: float | None = None
    grid: Grid | None = None


def thinned(points: Points, spacing: float) -> ControlPoints:
    """Control points at the mean of the points in each cube of this side."""
    cubes = np.floor((points - points.min(axis=0)) / spacing)
    _, cube, counts = np.unique(cubes, axis=0, return_inverse=True, return_counts=True)
    means = [np.bincount(cube.ravel(), column) / counts for column in points.T]
    return ControlPoints(np.stack(means, axis=1), spacing)


def grid_metric(grid: Grid, widths: Sequence[float], nugget: float, dtype: str) -> Metric:
    """About (K + εI)⁻¹, where K is the matrix on a grid of a sum of Gaussians with these widths.

    A flow's own preconditioner is poor for thousands of momenta, but a grid allows a better one.
    Each Gaussian's matrix is a Kronecker product of one small matrix for each axis. The Gaussians
    have nearly the same eigenvectors along an axis, so the eigenvectors of their sum serve for all.
    """
    bases, spectra = [], []
    for size, step in zip(grid.shape, grid.spacing, strict=True):
        gaps = step * (np.arange(size)[:, None] - np.arange(size))
        factors = [np.exp(-((gaps / width) ** 2) / 2) for width in widths]
        bases.append(basis := np.linalg.eigh(sum(factors))[1])
        spectra.append([np.sum(basis * (factor @ basis), axis=0) for factor in factors])
    values = sum(functools.reduce(np.multiply.outer, own) for own in zip(*spectra, strict=True))
    inverse = np.asarray(1 / (values + _RIDGE + nugget), dtype)
    return Partial(_solved, [jnp.asarray(basis.astype(dtype)) for basis in bases], inverse)


def _solved(bases: Sequence[Array], inverse: Array, gradient: Array) -> Array:
    modes = along_axes([basis.T for basis in bases], gradient.reshape(*inverse.shape, -1))
    solved = along_axes(bases, jnp.moveaxis(modes * inverse[None], 0, -1))
    return solved.reshape(gradient.shape[1], -1).T
