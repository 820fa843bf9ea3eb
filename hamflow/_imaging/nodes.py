"""The points that a flow moves for an image: a grid, thinned out where the image shows nothing."""

import functools
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Bool, Float

from .._data.grids import Grid, Points
from .content import Mask
from .interpolation import places_in


class Nodes(NamedTuple):
    """Some nodes of a grid, from which the rest are interpolated.

    Attributes:
        grid: The whole grid.
        is_kept: Which of its nodes the flow moves.
        filling: The matrix from values at the kept nodes to values at all. It is exact for an
            affine map.
    """

    grid: Grid
    is_kept: Bool[np.ndarray, " nodes"]
    filling: "scipy.sparse.csr_array"

    @classmethod
    def of(cls, grid: Grid, is_needed: Mask | None = None) -> Self:
        """Keep the nodes that are needed, by default all, and elsewhere every second one."""
        needed = np.ones(grid.shape, bool) if is_needed is None else is_needed
        marks = [np.unique([*range(0, size, 2), size - 1]) for size in grid.shape]
        is_kept = needed.copy()
        is_kept[np.ix_(*marks)] = True
        linear = functools.reduce(scipy.sparse.kron, map(_between, marks)).tocsr()
        own = scipy.sparse.diags_array(is_kept.ravel().astype(float))
        others = scipy.sparse.diags_array((~is_kept).ravel().astype(float))
        filling = scipy.sparse.csr_array(own + others @ linear)[:, is_kept.ravel()]
        filling.eliminate_zeros()
        return cls(grid, is_kept.ravel(), filling)

    def points(self) -> Points:
        """The kept nodes."""
        return self.grid.points()[self.is_kept]

    def filled(self, values: Points) -> Float[np.ndarray, "*grid d"]:
        """Vectors at all the nodes, from those at the kept ones."""
        return (self.filling @ values).reshape(*self.grid.shape, -1)


def near(inside: Mask, voxels: Grid, grid: Grid) -> Mask:
    """The corners of each of the grid's cells that holds a voxel which is `inside`."""
    for size, places in zip(grid.shape, places_in(grid, voxels), strict=True):
        cells, first = np.unique(places.astype(int).clip(0, size - 2), return_index=True)
        is_held = np.logical_or.reduceat(inside, first)
        corners = np.zeros((size, *inside.shape[1:]), bool)
        corners[cells] |= is_held
        corners[cells + 1] |= is_held
        inside = np.moveaxis(corners, 0, -1)
    return inside


def _between(marks: np.ndarray) -> "scipy.sparse.csr_array":
    """The square matrix that interpolates linearly between the marked indices of an axis."""
    indices = np.arange(marks[-1] + 1)
    after = np.searchsorted(marks, indices).clip(1)
    low, high = marks[after - 1], marks[after]
    share = (indices - low) / (high - low)
    entries = np.r_[1 - share, share], (np.tile(indices, 2), np.r_[low, high])
    return scipy.sparse.csr_array(entries, (len(indices),) * 2)
