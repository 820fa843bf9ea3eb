"""A mesh as files hold it: cells of any size, and arrays of data on the points and the cells."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8


class Kind(enum.IntEnum):
    """The kinds of cell, in the order in which VTK numbers the cells of polygonal data."""

    VERTICES = 0
    LINES = 1
    POLYGONS = 2
    STRIPS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Array:
    """Named data with a row for each point, or for each cell.

    Attributes:
        name: The array's name, which may be any text.
        values: Numbers in the file's type, or objects that are strings.
        role: What VTK is to use it for, in the words of its XML: "Scalars", "Normals", "TCoords".
        parts: The name of each component, or none.
        palette: The colours of a legacy VTK file's lookup table, if it has one.
        lengths: For a PLY list, how many of `values` belong to each row.
    """

    name: str
    values: Shaped[np.ndarray, "rows components"]
    role: str = ""
    parts: tuple[str, ...] = ()
    palette: UInt8[np.ndarray, "colours 4"] | None = None
    lengths: Int[np.ndarray, " rows"] | None = None

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def is_normals(self) -> bool:
        named = self.role == "Normals" or self.name.lower() in ("normal", "normals")
        return named and self.values.shape[1] == 3 and not self.is_text

    @property
    def is_colours(self) -> bool:
        named = self.role == "Scalars" or self.name.lower() in ("rgb", "rgba", "colors", "colours")
        return named and self.values.shape[1] in (3, 4) and self.values.dtype == np.uint8

    def with_values(self, values: Shaped[np.ndarray, "rows components"]) -> "Array":
        return dataclasses.replace(self, values=values)


Arrays = tuple[Array, ...]


def rows_of(arrays: Arrays, rows: slice | Shaped[np.ndarray, " chosen"]) -> Arrays:
    """The same rows of each array."""
    return tuple(array.with_values(array.values[rows]) for array in arrays)


def stacked(groups: Sequence[Arrays]) -> tuple[Arrays, list[Array]]:
    """The arrays of several groups of rows, end to end; and those that not every group has."""
    forms = [[(a.name, a.values.shape[1], a.values.dtype) for a in group] for group in groups]
    if len(groups) < 2:
        return (groups[0] if groups else ()), []
    if any(form != forms[0] for form in forms):
        return (), [array for group in groups for array in group]
    columns = zip(*groups, strict=True)
    return tuple(c[0].with_values(np.concatenate([a.values for a in c])) for c in columns), []


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """Cells of one kind, whose `indices` come one after another, with their data."""

    kind: Kind
    sizes: Int[np.ndarray, " cells"]
    indices: Int[np.ndarray, " indices"]
    data: Arrays = ()

    @staticmethod
    def of(rows: Int[np.ndarray, "m corners"], data: Arrays = ()) -> "Cells":
        """Single points, segments or triangles."""
        count, corners = rows.shape
        return Cells(Kind(corners - 1), np.full(count, corners), rows.ravel(), data)

    def reversed(self) -> "Cells":
        """The same cells, facing the other way."""
        starts = np.cumsum(self.sizes) - self.sizes
        if self.kind == Kind.STRIPS:  # whose triangles face each way in turn
            indices = np.insert(self.indices, starts, self.indices[starts])
            return dataclasses.replace(self, sizes=self.sizes + 1, indices=indices)
        places = np.repeat(2 * starts + self.sizes - 1, self.sizes) - np.arange(len(self.indices))
        if self.kind == Kind.POLYGONS:  # each keeps its first corner, and so its fan of triangles
            places += 1
            places[starts[self.sizes > 0]] = starts[self.sizes > 0]
        return dataclasses.replace(self, indices=self.indices[places])


@dataclasses.dataclass(frozen=True, eq=False)
class Mesh:
    """All that a mesh file holds, in the file's own coordinate system.

    Attributes:
        points: The coordinates as the file stores them.
        blocks: The cells.
        point_data: Arrays with a row for each point.
        field_data: Arrays about the whole mesh.
        comments: The header's lines of free text.
    """

    points: Float[np.ndarray, "n d"]
    blocks: tuple[Cells, ...] = ()
    point_data: Arrays = ()
    field_data: Arrays = ()
    comments: tuple[str, ...] = ()

    def of_kind(self, *kinds: Kind) -> list[Cells]:
        """The blocks of these kinds that have any cells."""
        return [block for block in self.blocks if block.kind in kinds and len(block.sizes)]

    @property
    def surface(self) -> list[Cells]:
        return self.of_kind(Kind.POLYGONS, Kind.STRIPS)

    @property
    def cell_data(self) -> list[Array]:
        """The arrays of all the blocks."""
        return [array for block in self.blocks for array in block.data]


def joined(blocks: Sequence[Cells]) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " all"]]:
    """The sizes and the indices of the cells of any number of blocks."""
    none = np.empty(0, np.int64)
    sizes = np.concatenate([none, *(block.sizes for block in blocks)])
    return sizes, np.concatenate([none, *(block.indices for block in blocks)])
