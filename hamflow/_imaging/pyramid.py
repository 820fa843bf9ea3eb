"""Coarser copies of an image, and the matrices that lead from one grid to another.

Every grid here is centred on the one that it comes from, so the result does not depend on the order
or the direction in which a file stores its axes.
"""

import dataclasses

import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Bool, Float

from .._data.grids import Grid, Matrix, transformed
from .._data.shapes import Image, grid_of

Matrices = list[Float[np.ndarray, "after before"]]
"""One for each axis."""

VOXELS_IN_A_SCALE = 4
"""Images are compared at a scale on voxels that are this many times finer."""

_WORTH_REDUCING = 1.2  # times the spacing
_FEWEST = 4  # voxels along an axis
_FAINT = 0.02  # of the range of values
_BOXED = 0.1  # of the foreground's longest side: the margin around it


def background(image: Image) -> float:
    """The usual value at the image's edge."""
    faces = [image.values.take([0, -1], axis).ravel() for axis in range(image.values.ndim)]
    return float(np.median(np.concatenate(faces)))


def foreground(image: Image) -> Bool[np.ndarray, "*grid"]:
    """The voxels that differ from the background: the anatomy, as the other files call it."""
    contrast = np.abs(image.values - background(image))
    usual = np.quantile(contrast[contrast > 0], 0.99) if contrast.any() else 0.0
    return contrast > _FAINT * usual


def moments(inside: Bool[np.ndarray, "*grid"], grid: Grid) -> tuple[np.ndarray, float]:
    """The centre of these voxels in space, and their RMS distance from it."""
    means, variances = [], []
    for profile in _profiles(inside):
        index = np.arange(len(profile))
        means.append(np.average(index, weights=profile))
        variances.append(np.average((index - means[-1]) ** 2, weights=profile) + 1 / 12)
    return transformed(np.array(means), grid.affine), float(np.sqrt(variances @ grid.spacing**2))


def _profiles(inside: Bool[np.ndarray, "*grid"]) -> list[np.ndarray]:
    axes = set(range(inside.ndim))
    return [inside.sum(axis=tuple(axes - {axis})) for axis in sorted(axes)]


def box_around(inside: Bool[np.ndarray, "*grid"], grid: Grid) -> tuple[slice, ...]:
    """That of these voxels, with a margin."""
    ends = np.array([np.flatnonzero(profile)[[0, -1]] for profile in _profiles(inside)])
    margin = np.ceil(_BOXED * np.max((np.ptp(ends, axis=1) + 1) * grid.spacing) / grid.spacing)
    first, after = np.maximum(ends[:, 0] - margin, 0), ends[:, 1] + margin + 1
    return tuple(map(slice, first.astype(int).tolist(), after.astype(int).tolist()))


def cropped(image: Image, box: tuple[slice, ...]) -> Image:
    """That part of it, in the same place."""
    values, first = image.values[box], np.array([side.start or 0 for side in box])
    return Image(values, affine=_resampled(grid_of(image), values.shape, 1.0, first).affine)


def moved_back(image: Image, matrix: Matrix) -> Image:
    """The image in the frame from which an affine matrix leads to its own. No voxel changes."""
    affine = np.linalg.solve(matrix, grid_of(image).affine)
    affine[-1] = np.eye(len(affine))[-1]
    return dataclasses.replace(image, affine=affine)


def nodes_over(grid: Grid, spacing: float) -> Grid:
    """Points this far apart along the grid's axes, which reach at least to its edges."""
    steps = spacing / grid.spacing
    return _centred(grid, np.ceil(grid.shape / steps - 1e-6) + 1, steps)


def grid_around(points: Float[np.ndarray, "n d"], like: Grid, spacing: float) -> Grid:
    """Nodes this far apart along the axes of another grid, which enclose the points."""
    indices, steps = like.indices_of(points), spacing / like.spacing
    low, extent = indices.min(axis=0), np.ptp(indices, axis=0)
    counts = np.ceil(extent / steps - 1e-6) + 1
    first = low + (extent - (counts - 1) * steps) / 2
    return _resampled(like, tuple(counts.astype(int).tolist()), steps, first)


def corners_of(grid: Grid) -> Grid:
    """The fewest nodes that hold an affine map."""
    return _centred(grid, np.full(len(grid.shape), 2), np.array(grid.shape, float))


def reduced(image: Image, spacing: float) -> Image:
    """The image on voxels of about this size, along each axis on which its own are finer."""
    grid = grid_of(image)
    steps = spacing / grid.spacing
    fewer = np.maximum(np.ceil(grid.shape / steps - 1e-6), np.minimum(grid.shape, _FEWEST))
    counts = np.where(steps > _WORTH_REDUCING, fewer, grid.shape)
    coarse = _centred(grid, counts, grid.shape / counts)
    values = image.values
    for axis, places in enumerate(_places(coarse, grid)):
        if (size := values.shape[axis]) != len(places):
            blur = np.sqrt((size / len(places)) ** 2 - 1) / 2  # an image's own is half a voxel
            smoothing = scipy.ndimage.gaussian_filter1d(np.eye(size), blur, 0, mode="nearest")
            matrix = _spline(np.arange(size), smoothing, places, 3)
            values = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    return Image(values, affine=coarse.affine)


def splines(nodes: Grid, grid: Grid) -> Matrices:
    """From values at the nodes to those at the voxels of a grid with the same axes."""
    pairs = zip(nodes.shape, _places(grid, nodes), strict=True)
    return [_spline(np.arange(size), np.eye(size), places, 3) for size, places in pairs]


def windows(grid: Grid, width: float) -> Matrices:
    """Gaussian windows, a width apart, among which each voxel is shared out."""
    found, centres = [], nodes_over(grid, max(width, grid.spacing.min()))
    for size, step, places in zip(grid.shape, grid.spacing, _places(centres, grid), strict=True):
        gaps = (places[:, None] - np.arange(size)) * step / width
        weights = scipy.special.softmax(-(gaps**2) / 2, axis=0)
        found.append(np.where(weights > 1e-8, weights, 0))  # subnormal numbers are slow
    return found


def _spline(x: np.ndarray, y: np.ndarray, places: np.ndarray, degree: int) -> np.ndarray:
    return scipy.interpolate.make_interp_spline(x, y, min(degree, len(x) - 1))(places)


def _places(grid: Grid, other: Grid) -> list[Float[np.ndarray, " n"]]:
    """Along each axis, the fractional indices in `other` of the grid's voxels."""
    matrix = np.linalg.solve(other.affine, grid.affine)
    return [matrix[k, -1] + matrix[k, k] * np.arange(size) for k, size in enumerate(grid.shape)]


def _centred(grid: Grid, counts: np.ndarray, steps: np.ndarray) -> Grid:
    first = (np.array(grid.shape) - 1 - (counts - 1) * steps) / 2
    return _resampled(grid, tuple(counts.astype(int).tolist()), steps, first)


def _resampled(
    grid: Grid, shape: tuple[int, ...], steps: np.ndarray | float, first: np.ndarray
) -> Grid:
    """A grid whose steps and first voxel are given in the indices of another."""
    matrix = np.diag(np.r_[steps * np.ones(len(shape)), 1])
    matrix[:-1, -1] = first
    return Grid(shape, grid.affine @ matrix)
