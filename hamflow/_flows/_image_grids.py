"""The grids of the two images that a flow was fitted to, and their form in a model file."""

import dataclasses
import json

import numpy as np

from .._data.grids import Grid
from .._data.headers import GridHeader
from .._data.shapes import Image

Listed = tuple[list[list[int]], list[list[list[float]]], bool]
"""The grids as a model file has them: both shapes, both affines, and `in_pixels`."""


@dataclasses.dataclass(frozen=True, eq=False)
class ImageGrids:
    """Where the voxels of a registration's source and target lie.

    A flow holds this in a static field, so nothing trains it and no cast rounds it. Static fields
    are compared and hashed, which is why two of these are equal if their numbers are.

    Attributes:
        source: The grid of the source.
        target: The grid of the target.
        in_pixels: Whether the images had no affines, so that their indices are their coordinates.
        headers: What the files of the source and the target say of their grids. Models that were
            saved in format 3 do not have them.
    """

    source: Grid
    target: Grid
    in_pixels: bool = False
    headers: tuple[GridHeader, GridHeader] | None = None

    def listed(self) -> Listed:
        """The grids in the form that a model file holds."""
        both = self.source, self.target
        shapes = [[int(side) for side in grid.shape] for grid in both]
        return shapes, [grid.affine.tolist() for grid in both], self.in_pixels

    def headers_as_json(self) -> str | None:
        """The headers in the form that a model file holds."""
        return self.headers and json.dumps([dataclasses.asdict(each) for each in self.headers])

    @classmethod
    def from_saved(cls, grids: Listed, headers: str | None, dim: int) -> "ImageGrids":
        """Restore the grids of a flow of this dimension, or raise `ValueError` if they are bad."""
        shapes, affines, in_pixels = grids
        sides = np.array(shapes)
        is_valid = sides.shape == (2, dim) and sides.dtype.kind == "i" and sides.min() >= 1
        if not is_valid or len(affines) != 2:
            raise ValueError(f"A {dim}-D flow needs two grids of {dim} sides each, not {shapes}.")
        matrices = np.array(affines, float)
        for matrix in matrices:
            Image(np.zeros((1,) * dim), affine=matrix)  # which checks the matrix
        source, target = map(Grid, map(tuple, shapes), matrices)
        if headers is None:
            return cls(source, target, bool(in_pixels))
        first, second = map(GridHeader.from_json, json.loads(headers))
        return cls(source, target, bool(in_pixels), (first, second))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ImageGrids):
            return NotImplemented
        return (self.listed(), self.headers) == (other.listed(), other.headers)

    def __hash__(self) -> int:
        return hash((self.source.shape, self.target.shape, self.headers))
