"""VTK's ghost cells, which are in a file but are no part of its mesh.

A parallel program gives each piece of a mesh a rim of copies of its neighbours' cells. If these
were read, the surface would count twice there.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool

from .._source import Source
from .mesh import Arrays, Cells, Mesh, rows_of

_FLAGS = "vtkGhostType"  # a set of bits for each cell or point
_LEVELS = "vtkGhostLevels"  # what older versions of VTK wrote: 0 for the piece's own
_DUPLICATE = 1
_HIDDEN = 8 | 32  # VTK's REFINEDCELL and HIDDENCELL, which it does not draw


def without_ghosts(source: Source, piece: Mesh) -> Mesh:
    """One piece of a file without its ghost cells, and without the points that only those use."""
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
