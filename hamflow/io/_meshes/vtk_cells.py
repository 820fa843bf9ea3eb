"""What VTK's legacy and XML formats share: types of cell, ghost cells, and the layout to write."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int, Real

from ..._data.shapes import Shape, are_indices
from .._source import RECOPY, Source
from . import measured, restoring
from .mesh import Arrays, Cells, Kind, Mesh, joined, rows_of, stacked

_EMPTY, _PIXEL = 0, 8
_TYPES = {  # for each kind of cell: its type's number, and those of the sizes that have their own
    Kind.VERTICES: (2, {0: _EMPTY, 1: 1}),
    Kind.LINES: (4, {2: 3}),
    Kind.POLYGONS: (7, {3: 5, 4: 9}),
    Kind.STRIPS: (6, {}),
}
_UNREAD = {
    10: "tetrahedra",
    11: "voxels",
    12: "hexahedra",
    13: "wedges",
    14: "pyramids",
    15: "pentagonal prisms",
    16: "hexagonal prisms",
    21: "quadratic edges",
    22: "quadratic triangles",
    23: "quadratic quadrilaterals",
    24: "quadratic tetrahedra",
    25: "quadratic hexahedra",
    42: "polyhedra",
}
EXTRACT = "In ParaView, apply Extract Surface and save the result."

_FLAGS = "vtkGhostType"  # a set of bits for each cell or point
# Older versions of VTK write this array instead, with 0 for what is no ghost.
_LEVELS = "vtkGhostLevels"
_DUPLICATE = 1
_HIDDEN = 8 | 32  # VTK's REFINEDCELL and HIDDENCELL, which it does not draw


def sizes_between(
    offsets: Real[np.ndarray, " bounds"], total: int, error: Callable[[str], ValueError]
) -> Int[np.ndarray, " cells"]:
    """The sizes of the cells that `offsets` cut from `total` indices."""
    sizes = np.diff(offsets.astype(np.float64))
    if not are_indices(sizes, total + 1).all() or sizes.sum() != total or offsets[:1].any():
        raise error(f"the OFFSETS do not rise from 0 to {total}. {RECOPY}")
    return sizes.astype(np.int64)


def grid_blocks(
    types: Real[np.ndarray, " cells"],
    sizes: Int[np.ndarray, " cells"],
    indices: Int[np.ndarray, " indices"],
    data: Arrays,
    error: Callable[[str], ValueError],
) -> tuple[Cells, ...]:
    """The cells of an unstructured grid, kind by kind."""
    if len(types) != len(sizes):
        raise error(f"there are {len(sizes)} cells and {len(types)} types of cell. {RECOPY}")
    kinds, fits = np.full(len(types), -1), (types != _PIXEL) | (sizes == 4)
    kinds[types == _PIXEL] = Kind.POLYGONS
    for kind, (general, by_size) in _TYPES.items():
        kinds[np.isin(types, [general, *by_size.values()])] = kind
        for size, number in by_size.items():
            fits &= (types != number) | (sizes == size)
    if (kinds < 0).any():
        number = types[kinds < 0][0].item()
        name = _UNREAD.get(number, f"cells of type {number:g}")
        raise error(f"the grid has {name}, and only flat faces and lines are read. {EXTRACT}")
    if not fits.all():
        raise error(f"cell {fits.argmin()} has the wrong number of points for its type. {RECOPY}")
    ends = np.cumsum(sizes)[types == _PIXEL]  # a pixel lists its corners by rows, not round it
    indices[ends - 1], indices[ends - 2] = indices[ends - 2], indices[ends - 1]
    chosen = {kind: kinds == kind for kind in Kind}
    return tuple(
        Cells(kind, sizes[rows], indices[np.repeat(rows, sizes)], rows_of(data, rows))
        for kind, rows in chosen.items()
        if rows.any()
    )


def with_data(blocks: Sequence[Cells], data: Arrays) -> tuple[Cells, ...]:
    """The cells of polygonal data with their rows of `data`, which come in the order of `Kind`."""
    shares, start = {}, 0
    for block in sorted(blocks, key=lambda block: block.kind):
        shares[block] = rows_of(data, slice(start, start := start + len(block.sizes)))
    return tuple(dataclasses.replace(block, data=shares[block]) for block in blocks)


def types_of(blocks: Sequence[Cells]) -> Int[np.ndarray, " cells"]:
    """The number of each cell's type, for an unstructured grid."""
    parts = [np.empty(0, np.uint8)]
    for block in blocks:
        general, by_size = _TYPES[block.kind]
        parts.append(np.full(len(block.sizes), general, np.uint8))
        for size, number in by_size.items():
            parts[-1][block.sizes == size] = number
    return np.concatenate(parts)


def laid_out(shape: Shape, suffix: str) -> tuple[Mesh, Arrays, bool]:
    """The mesh with one block of each kind, the data of all its cells, and whether to use binary.

    Bare points get cells, so that they are drawn.
    """
    mesh = measured.mesh_of(shape, suffix)
    groups = [group for kind in Kind if (group := mesh.of_kind(kind))]
    blocks = tuple(Cells(group[0].kind, *joined(group)) for group in groups)
    blocks = blocks or (Cells.of(np.flatnonzero(~np.isnan(mesh.points[:, 0]))[:, None]),)
    cell_data, partial = stacked([_tables(block.data) for group in groups for block in group])
    why = "VTK needs a value for every cell. Write the shape in the format that it came in"
    restoring.warn_of(partial, why, normals=False)
    mesh = dataclasses.replace(mesh, blocks=blocks, point_data=_tables(mesh.point_data))
    arrays = [mesh.points, *(a.values for a in (*mesh.point_data, *cell_data, *mesh.field_data))]
    finite = all(np.isfinite(values).all() for values in arrays if values.dtype.kind == "f")
    return mesh, cell_data, restoring.was_binary(shape) or not finite  # not every VTK parses "nan"


def _tables(arrays: Arrays) -> Arrays:
    """`arrays` without the lists, which only PLY has."""
    return tuple(array for array in arrays if array.lengths is None)


def without_ghosts(source: Source, piece: Mesh) -> Mesh:
    """Remove a piece's ghost cells, and the points that only those cells use.

    A parallel program gives each piece of a mesh a rim of copies of its neighbours' cells. If these
    were read, the surface would count twice there.
    """
    if not any(a.name in (_FLAGS, _LEVELS) for a in (*piece.point_data, *piece.cell_data)):
        return piece
    is_kept = ~_flagged(piece.point_data, len(piece.points), _DUPLICATE)
    blocks, hidden = [], 0
    for block in piece.blocks:
        is_ghost = _flagged(block.data, len(block.sizes), _DUPLICATE | _HIDDEN)
        hidden += np.sum(is_ghost & ~_flagged(block.data, len(block.sizes), _DUPLICATE))
        corner_is_ghost = np.repeat(is_ghost, block.sizes)
        is_kept[block.indices[corner_is_ghost]] = False
        data = rows_of(_unflagged(block.data), ~is_ghost)
        blocks.append(
            Cells(block.kind, block.sizes[~is_ghost], block.indices[~corner_is_ghost], data)
        )
    for block in blocks:
        is_kept[block.indices] = True
    if hidden:
        source.warn(
            f"{hidden} cell(s) are marked as hidden, and are left out. To use them, delete the "
            f"array {_FLAGS}."
        )
    new_index = np.cumsum(is_kept) - 1
    return dataclasses.replace(
        piece,
        points=piece.points[is_kept],
        blocks=tuple(dataclasses.replace(b, indices=new_index[b.indices]) for b in blocks),
        point_data=rows_of(_unflagged(piece.point_data), is_kept),
    )


def _flagged(arrays: Arrays, count: int, bits: int) -> Bool[np.ndarray, " count"]:
    """Which of `count` cells or points have any of these bits set."""
    for array in arrays:
        if array.name in (_FLAGS, _LEVELS) and not array.is_text:
            flags = array.values[:, 0].astype(np.int64)
            return flags > 0 if array.name == _LEVELS else flags & bits > 0
    return np.zeros(count, bool)


def _unflagged(arrays: Arrays) -> Arrays:
    return tuple(array for array in arrays if array.name not in (_FLAGS, _LEVELS))
