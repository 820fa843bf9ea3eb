"""Coarser copies of an image, and coarser grids over it."""

import dataclasses

import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Float

from .._data.grids import Grid, Matrix, Points
from .._data.shapes import Image, grid_of
from .interpolation import Matrices, Voxels, places_in

_WORTH_REDUCING = 1.2  # times the spacing; a smaller gain would not pay for the blur that it adds
_FEWEST = 4  # voxels along an axis, which is what a cubic needs
_SPLINE_REACH = 6  # voxels, beyond which a cubic spline's weights are under a thousandth


def cropped(image: Image, box: tuple[slice, ...]) -> Image:
    """The part of the image within the box, at the place in space where it was."""
    values, first = image.values[box], [side.start or 0 for side in box]
    return Image(values, affine=grid_of(image).regridded(values.shape, 1.0, first).affine)


def moved_back(image: Image, matrix: Matrix) -> Image:
    """The image in the frame from which an affine matrix leads to its own. No voxel changes."""
    affine = np.linalg.solve(matrix, grid_of(image).affine)
    affine[-1] = np.eye(len(affine))[-1]
    return dataclasses.replace(image, affine=affine)


def reduced(image: Image, spacing: float) -> Image:
    """The image on voxels of about this size, along each axis on which its own are finer."""
    grid = grid_of(image)
    steps = spacing / grid.spacing
    fewer = np.maximum(_steps_across(grid.shape, steps), np.minimum(grid.shape, _FEWEST))
    counts = np.where(steps > _WORTH_REDUCING, fewer, grid.shape)
    coarse = grid.regridded(counts, grid.shape / counts)
    if coarse.shape == grid.shape:
        return Image(image.values, affine=coarse.affine)
    values = image.values
    for places in places_in(grid, coarse):
        values = np.moveaxis(_reduced_along_first_axis(values, places), 0, -1)
    return Image(values, affine=coarse.affine)


def _reduced_along_first_axis(values: Voxels, places: Float[np.ndarray, " count"]) -> Voxels:
    """Blur the values, and read them at these fractional indices by a cubic spline.

    The matrix that does both is banded, and so is held as a sparse one.
    """
    size = len(values)
    if len(places) == size:
        return values
    # An image's own blur is about half a voxel. This much more makes it half a new one.
    blur = np.sqrt((size / len(places)) ** 2 - 1) / 2
    reach = int(4 * blur + 0.5) + _SPLINE_REACH
    offsets = np.arange(-reach, reach + 2)
    response = scipy.ndimage.gaussian_filter1d((offsets == 0).astype(float), blur)
    below = np.floor(places).astype(int)
    gaps = (places - below)[:, None] - offsets
    weights = scipy.ndimage.map_coordinates(response, [gaps + reach], order=3, mode="grid-constant")
    rows, columns = np.indices(weights.shape)[0], (below[:, None] + offsets).clip(0, size - 1)
    entries = (
        (weights / weights.sum(axis=1, keepdims=True)).ravel(),
        (rows.ravel(), columns.ravel()),
    )
    matrix = scipy.sparse.csr_array(entries, (len(places), size))
    return (matrix @ values.reshape(size, -1)).reshape(len(places), *values.shape[1:])


def nodes_over(grid: Grid, spacing: float) -> Grid:
    """Nodes this far apart along the grid's axes, which reach at least to its edges."""
    steps = spacing / grid.spacing
    return grid.regridded(_steps_across(grid.shape, steps) + 1, steps)


def nodes_around(points: Points, like: Grid, spacing: float) -> Grid:
    """Nodes this far apart along the axes of the grid `like`, which enclose the points."""
    indices, steps = like.indices_of(points), spacing / like.spacing
    low, extent = indices.min(axis=0), np.ptp(indices, axis=0)
    counts = _steps_across(extent, steps) + 1
    return like.regridded(counts, steps, low + (extent - (counts - 1) * steps) / 2)


def _steps_across(lengths: tuple[int, ...] | np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How many steps cover each length. Round-off must not add a step where they fit exactly."""
    return np.ceil(lengths / steps - 1e-6)


def windows(grid: Grid, width: float) -> Matrices:
    """Gaussian windows that stand a width apart, among which each voxel is shared out."""
    found, centres = [], nodes_over(grid, max(width, grid.spacing.min()))
    for size, step, places in zip(grid.shape, grid.spacing, places_in(grid, centres), strict=True):
        gaps = (places[:, None] - np.arange(size)) * step / width
        weights = scipy.special.softmax(-(gaps**2) / 2, axis=0)
        found.append(np.where(weights > 1e-8, weights, 0))  # subnormal numbers are slow
    return found
