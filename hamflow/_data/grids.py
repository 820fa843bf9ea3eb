"""Where an image's voxels lie in space."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Matrix = Float[np.ndarray, "d+1 d+1"]
Points = Float[np.ndarray, "... d"]


def transformed(points: Points, matrix: Matrix) -> Points:
    """Where an affine matrix takes the points."""
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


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

    def points(self) -> Float[np.ndarray, "n d"]:
        """The centres of all voxels, in C order."""
        indices = np.indices(self.shape, dtype=np.float64).reshape(len(self.shape), -1).T
        return transformed(indices, self.affine)

    def corners(self) -> Float[np.ndarray, "corners d"]:
        """The outer corners of the outer voxels."""
        ends = [(-0.5, size - 0.5) for size in self.shape]
        return transformed(np.array(list(itertools.product(*ends))), self.affine)

    def indices_of(self, points: Points) -> Points:
        """The fractional indices of points in space."""
        return transformed(points, np.linalg.inv(self.affine))
