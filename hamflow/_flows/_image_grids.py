"""The grids of the two images that a flow was fitted to, as the flow holds them.

They are held as the bits of float64 numbers, in an array of integers. So nothing trains them, a
cast to float32 keeps their digits, and other grids need no other compiled code.
"""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import UInt32

from .._grids import Grid
from .._shapes import Image

Packed = UInt32[np.ndarray | Array, " words"]
Listed = tuple[list[list[int]], list[list[list[float]]], bool]
"""As a model file has them: both shapes, both affines, and `in_pixels`."""


class ImageGrids(NamedTuple):
    """`in_pixels` says that the images had no affines, so that their indices are coordinates."""

    source: Grid
    target: Grid
    in_pixels: bool = False


def packed(grids: Listed, dim: int) -> Packed:
    """The array for a flow of this dimension to hold, if the grids are valid."""
    shapes, affines, in_pixels = grids
    sides = np.array(shapes)
    if sides.shape != (2, dim) or sides.dtype.kind != "i" or sides.min() < 1 or len(affines) != 2:
        raise ValueError(f"A {dim}-D flow needs two grids of {dim} sides each, not {shapes}.")
    matrices = np.array(affines, float)
    for matrix in matrices:
        Image(np.zeros((1,) * dim), affine=matrix)  # which checks it
    return np.r_[sides.ravel(), matrices.ravel(), float(in_pixels)].view(np.uint32)


def unpacked(words: Packed, dim: int) -> ImageGrids:
    numbers = np.array(words).view(np.float64)
    shapes = numbers[: 2 * dim].astype(int).reshape(2, dim).tolist()
    affines = numbers[2 * dim : -1].reshape(2, dim + 1, dim + 1)
    source, target = map(Grid, map(tuple, shapes), affines)
    return ImageGrids(source, target, bool(numbers[-1]))


def listed(grids: ImageGrids) -> Listed:
    both = grids.source, grids.target
    shapes = [[int(side) for side in grid.shape] for grid in both]
    return shapes, [grid.affine.tolist() for grid in both], grids.in_pixels
