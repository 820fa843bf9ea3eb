"""Where an image's voxels lie in space."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

Matrix = Float[np.ndarray, "d+1 d+1"]
Points = Float[np.ndarray, "... d"]


def transformed(points: Points, matrix: Matrix) -> Points:
    """Where an affine matrix takes the points."""
    moved = points @ matrix[:-1, :-1].T
    for axis, shift in enumerate(matrix[:-1, -1]):  # NumPy is slow along an axis of two or three
        moved[..., axis] += shift
    return moved


def scaled(affine: Matrix, factor: float) -> Matrix:
    """The affine of the same grid in another unit, in which lengths are `factor` times as large."""
    return np.vstack([factor * affine[:-1], affine[-1]])


class Grid(NamedTuple):
    """The centre of the voxel with the indices i is at `affine` @ (i, 1)."""

    shape: tuple[int, ...]
    affine: Matrix

    @property
    def spacing(self) -> Float[np.ndarray, " d"]:
        """The length of a step along each axis."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine[:-1, :-1])))

    @property
    def voxel_size(self) -> float:
        """The side of a cube that has the volume of a voxel."""
        return self.voxel_volume ** (1 / len(self.shape))

    def points(self) -> Float[np.ndarray, "n d"]:
        """The centres of all voxels, in C order."""
        steps, points = self.affine[:-1, :-1].T, self.affine[None, :-1, -1]
        for size, step in zip(self.shape, steps, strict=True):
            # Whole rows are added at once. NumPy is slow along an axis of only two or three.
            points = np.tile(points, size) + np.outer(np.arange(size), step).ravel()
            points = points.reshape(-1, len(step))
        return points

    def slab(self, rows: slice) -> "Grid":
        """The part of the grid that has these indices along its first axis."""
        first, after, _ = rows.indices(self.shape[0])
        start = [first, *[0] * (len(self.shape) - 1)]
        return self.regridded([after - first, *self.shape[1:]], 1.0, start)

    def corners(self) -> Float[np.ndarray, "corners d"]:
        """The outer corners of the outer voxels."""
        ends = [(-0.5, size - 0.5) for size in self.shape]
        return transformed(np.array(list(itertools.product(*ends))), self.affine)

    def regridded(
        self, counts: ArrayLike, steps: ArrayLike, first: ArrayLike | None = None
    ) -> "Grid":
        """Another grid along the same axes.

        Args:
            counts: Its number of voxels along each axis.
            steps: Its spacing along each axis, in this grid's voxels.
            first: The fractional indices, in this grid, of its first voxel. By default the two
                grids have the same centre, so the result does not depend on the direction in which
                a file stores an axis.
        """
        shape = np.asarray(counts).astype(int)
        matrix = np.diag(np.r_[np.broadcast_to(steps, len(shape)), 1.0])
        centred = (np.array(self.shape) - 1 - (shape - 1) * np.asarray(steps)) / 2
        matrix[:-1, -1] = centred if first is None else first
        return Grid(tuple(shape.tolist()), self.affine @ matrix)

    def indices_of(self, points: Points) -> Points:
        """The fractional indices of points in space."""
        return transformed(points, np.linalg.inv(self.affine))

    def holds(self, indices: Points) -> Bool[np.ndarray, " n"]:
        """Which of these fractional indices lie within some voxel."""
        each = (
            (x >= -0.5) & (x < size - 0.5) for x, size in zip(indices.T, self.shape, strict=True)
        )
        return functools.reduce(np.logical_and, each)
