"""Split polylines into segments, and polygons and strips into triangles."""

import numpy as np
from jaxtyping import Complex, Float, Int

from .._source import Source
from .mesh import Cells, Kind, rows_of
from .rows import ranks

# For a polygon that is not convex, whose time grows as the square of its corners.
_MOST_CORNERS = 10_000
# A triangle that faces backwards by less than this share of its polygon's area is round-off.
_SLIVER = 1e-6


def _counts(block: Cells) -> Int[np.ndarray, " cells"]:
    """How many pieces each cell makes."""
    return np.maximum(block.sizes - (1 if block.kind == Kind.LINES else 2), 0)


def pieces(block: Cells) -> Int[np.ndarray, "m corners"]:
    """The segments of lines, the triangles of strips, or a fan round each polygon's first corner.

    The triangles of a strip all face the same way. Those of a fan do if the polygon is convex.
    """
    counts = _counts(block)
    starts, rank = np.repeat(np.cumsum(block.sizes) - block.sizes, counts), ranks(counts)
    at = starts + rank
    if block.kind == Kind.LINES:
        corners = [at, at + 1]
    elif block.kind == Kind.POLYGONS:
        corners = [starts, at + 1, at + 2]
    else:
        corners = [at + rank % 2, at + 1 - rank % 2, at + 2]
    return block.indices[np.stack(corners, axis=1)]


def owners(block: Cells) -> Int[np.ndarray, " m"]:
    """The cell that each of the `pieces` belongs to."""
    return np.repeat(np.arange(len(block.sizes)), _counts(block))


def plain(block: Cells) -> Cells:
    """Split lines and strips into their pieces, each with its cell's data. Polygons stay whole."""
    if block.kind == Kind.POLYGONS:
        return block
    return Cells.of(pieces(block), rows_of(block.data, owners(block)))


def _areas(
    points: Float[np.ndarray, "n 3"], triangles: Int[np.ndarray, "m 3"]
) -> Float[np.ndarray, "m 3"]:
    """Each triangle's normal times its area, with the points scaled so that nothing overflows."""
    a, b, c = (points / (np.abs(np.nan_to_num(points)).max() or 1))[triangles.T]
    return np.cross(b - a, c - a)


def summed(
    vectors: Float[np.ndarray, "m k"], groups: Int[np.ndarray, " m"], count: int
) -> Float[np.ndarray, "count k"]:
    """The sum of the vectors in each of `count` groups."""
    return np.stack([np.bincount(groups, column, count) for column in vectors.T], 1).astype(float)


def area_vectors(points: Float[np.ndarray, "n 3"], block: Cells) -> Float[np.ndarray, "cells 3"]:
    """A normal of each cell, whose length is in proportion to the cell's area."""
    if block.kind < Kind.POLYGONS:
        return np.zeros((len(block.sizes), 3))
    return summed(_areas(points, pieces(block)), owners(block), len(block.sizes))


def unit_vectors(vectors: Float[np.ndarray, "m 3"]) -> Float[np.ndarray, "m 3"]:
    """`vectors` with length 1. Those without a direction become zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, lengths, out=np.zeros_like(vectors), where=lengths > 0)


def triangles_of(
    source: Source, points: Float[np.ndarray, "n 3"], block: Cells
) -> Int[np.ndarray, "m 3"]:
    """Triangulate polygons or strips. Polygons whose fan would overlap itself are cut by ears."""
    triangles = pieces(block)
    if block.kind == Kind.STRIPS or block.sizes.max() <= 3:
        return triangles
    areas, owner = _areas(points, triangles), owners(block)
    normals = summed(areas, owner, len(block.sizes))
    backwards = (areas * normals[owner]).sum(1) < -_SLIVER * (normals**2).sum(1)[owner]
    ends, crossed = np.cumsum(block.sizes), 0
    for cell in np.unique(owner[backwards]):
        corners = block.indices[ends[cell] - block.sizes[cell] : ends[cell]]
        if len(corners) > _MOST_CORNERS:
            raise source.error(
                f"a polygon that is not convex has {len(corners):,} corners, and the limit is "
                f"{_MOST_CORNERS:,}. Triangulate the mesh and export it again."
            )
        if ears := _ears(_face_on(points[corners], normals[cell])):
            first = np.searchsorted(owner, cell)
            triangles[first : first + len(ears)] = corners[ears]
        else:
            crossed += 1
    if crossed:
        source.warn(
            f"the outline of {crossed} polygon(s) crosses itself, so their triangles overlap. "
            "Repair or triangulate the mesh, and export it again."
        )
    return triangles


def _face_on(
    corners: Float[np.ndarray, "k 3"], normal: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "k 2"]:
    """The polygon as it is seen against its normal, from where it runs anticlockwise."""
    normal = normal / np.abs(normal).max()
    across = np.cross(np.eye(3)[np.abs(normal).argmin()], normal)
    offsets = corners - corners[0]
    return offsets / np.abs(offsets).max() @ np.stack([across, np.cross(normal, across)], axis=1)


def _ears(outline: Float[np.ndarray, "k 2"]) -> list[list[int]]:
    """Triangles that fill an anticlockwise outline, or none if it is found to cross itself.

    An ear is a corner that does not turn right, and whose triangle holds no other corner. Cutting
    one off leaves an outline of the same kind.
    """
    left, ears, at, failures = list(range(len(outline))), [], 0, 0
    corners = outline[:, 0] + 1j * outline[:, 1]
    remains = np.ones(len(outline), bool)
    while len(left) > 2:
        ear = [left[(at + step) % len(left)] for step in (-1, 0, 1)]
        if _is_ear(corners[ear], corners[remains]):
            ears.append(ear)
            remains[left.pop(at)] = False
            at, failures = (at - 1) % len(left), 0
        elif (failures := failures + 1) == len(left):
            return []
        else:
            at = (at + 1) % len(left)
    return ears


def _is_ear(triangle: Complex[np.ndarray, "3"], corners: Complex[np.ndarray, " k"]) -> bool:
    """Whether the triangle's middle corner is an ear. Points of the plane are complex here."""
    a, b, c = triangle
    round_off = 1e-13
    turn = ((b - a).conjugate() * (c - b)).imag
    if abs(turn) <= round_off or turn < 0:
        return turn >= -round_off
    inside = (corners != a) & (corners != b) & (corners != c)  # a cut to a hole repeats corners
    for start, end in ((a, b), (b, c), (c, a)):
        inside &= ((end - start).conjugate() * (corners - start)).imag >= -round_off
    return not inside.any()
