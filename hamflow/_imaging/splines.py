"""A smooth field on all the voxels of a grid, from its values on far fewer nodes."""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads `interpolate` when that is first used
from jaxtyping import Float

from .._data.grids import Grid

_LEAST_NODES = 8  # along an axis that has as many voxels

Vectors = Float[np.ndarray, "*grid d"]


def nodes_over(grid: Grid, spacing: float) -> Grid:
    """A grid from the first voxel to the last, whose nodes are about so far apart."""
    steps = np.array(grid.shape) - 1
    wanted = np.maximum(np.ceil(steps * grid.spacing / spacing), _LEAST_NODES - 1)
    gaps = np.minimum(wanted, steps).astype(int)
    strides = np.maximum(steps, 1) / np.maximum(gaps, 1)
    return Grid(tuple((gaps + 1).tolist()), grid.affine @ np.diag([*strides, 1.0]))


class Spline:
    """The tensor-product spline of a degree through vectors on `nodes_over(grid, …)`.

    It is evaluated on some `rows` of the grid's first axis at a time.
    """

    def __init__(self, vectors: Vectors, grid: Grid, degree: int) -> None:
        self._vectors, self._grid = vectors, grid
        self._values, self._slopes = [], []  # for each axis, matrices from nodes to voxels
        for nodes, voxels in zip(vectors.shape, grid.shape, strict=False):
            basis = scipy.interpolate.make_interp_spline(
                np.linspace(0, voxels - 1, nodes), np.eye(nodes), min(degree, nodes - 1)
            )
            self._values.append(basis(np.arange(voxels)))
            self._slopes.append(basis(np.arange(voxels), 1))

    def values(self, rows: slice) -> Vectors:
        return self._contracted(self._values, rows)

    def volume_factors(self, rows: slice) -> Float[np.ndarray, "*grid"]:
        """det Dφ, where φ adds the vectors to the points."""
        axes = self._grid.affine[:-1, :-1]
        columns = [
            self._contracted([*self._values[:k], slopes, *self._values[k + 1 :]], rows) + axes[:, k]
            for k, slopes in enumerate(self._slopes)
        ]
        return np.linalg.det(np.stack(columns, axis=-1)) / np.linalg.det(axes)

    def _contracted(self, matrices: Sequence[Float[np.ndarray, "n m"]], rows: slice) -> Vectors:
        result = self._vectors
        for matrix in [matrices[0][rows], *matrices[1:]]:  # each new axis goes last
            result = np.tensordot(result, matrix, (0, 1))
        return np.moveaxis(result, 0, -1)
