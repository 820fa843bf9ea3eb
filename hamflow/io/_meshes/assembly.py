"""What the mesh formats share: splitting cells, checking them, and Slicer's SPACE= comment."""

import numpy as np
from jaxtyping import Float, Int, Real

from ..._shapes import Origin, Shape, are_indices, first_bad_point, origin_of
from .._numbers import Fail
from .._source import RECOPY, Source
from .._space import flip, is_flat, is_ras, space_note, stored_points


def checked_indices(
    values: Float[np.ndarray, " indices"], count: int, fail: Fail, base: int = 0
) -> Int[np.ndarray, " indices"]:
    """`values` as integers, all of which must be indices of the `count` points."""
    bad = np.flatnonzero(~are_indices(values, count))
    if bad.size:
        point = f"{values[bad[0]] + base:.15g}"
        raise fail(int(bad[0]), f"a cell uses point {point}, but there are {count}. {RECOPY}")
    return values.astype(np.int64)


def _pieces(
    sizes: Real[np.ndarray, " cells"], corners: int
) -> tuple[Int[np.ndarray, " pieces"], Int[np.ndarray, " pieces"]]:
    """For each piece with so many corners: where its cell starts, and its rank in that cell."""
    sizes = sizes.astype(np.int64)
    pieces = np.maximum(sizes - corners + 1, 0)
    ranks = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    return np.repeat(np.cumsum(sizes) - sizes, pieces), ranks


def split_polylines(
    sizes: Real[np.ndarray, " cells"], indices: Int[np.ndarray, " indices"]
) -> Int[np.ndarray, "m 2"]:
    """The segments of polylines, whose `indices` come one after another."""
    starts, ranks = _pieces(sizes, 2)
    return indices[np.stack([starts + ranks, starts + ranks + 1], axis=1)]


def split_polygons(
    sizes: Real[np.ndarray, " cells"], indices: Int[np.ndarray, " indices"]
) -> Int[np.ndarray, "m 3"]:
    """A fan of triangles round each polygon's first corner."""
    starts, ranks = _pieces(sizes, 3)
    return indices[np.stack([starts, starts + ranks + 1, starts + ranks + 2], axis=1)]


def split_strips(
    sizes: Real[np.ndarray, " cells"], indices: Int[np.ndarray, " indices"]
) -> Int[np.ndarray, "m 3"]:
    """The triangles of strips, all facing the same way."""
    starts, ranks = _pieces(sizes, 3)
    at, odd = starts + ranks, ranks % 2
    return indices[np.stack([at + odd, at + 1 - odd, at + 2], axis=1)]


def checked_points(points: Float[np.ndarray, "n d"], fail: Fail) -> Float[np.ndarray, "n d"]:
    """`points`, each of which must be finite or wholly missing."""
    if bad := first_bad_point(points):
        raise fail(bad[0], f"in point {bad[0]}, {bad[1]}")
    return points


def assemble(
    source: Source,
    points: Float[np.ndarray, "n d"],
    segments: list[Int[np.ndarray, "_ 2"]],
    triangles: list[Int[np.ndarray, "_ 3"]],
    *,
    binary: bool = False,
    flatten: bool = False,
) -> list[Shape]:
    """The one shape of a mesh file. With `flatten`, it is 2-D if z is 0 throughout."""
    if not len(points):
        raise source.error("there are no points. Export the mesh again, or correct the suffix.")
    segments, triangles = ([part for part in parts if len(part)] for parts in (segments, triangles))
    if segments and triangles:
        source.warn("the surface is read and the lines are not. Save them to a file of their own.")
    cells = np.concatenate(triangles or segments) if triangles or segments else None
    if cells is not None and np.isnan(points[:, 0])[cells].any():
        raise source.error("a cell uses a point that is NaN. Repair the mesh and export it again.")
    ras = b"SPACE=RAS" in source.data[:512]
    notes = [space_note(ras)] if ras or b"SPACE=LPS" in source.data[:512] else []
    points = flip(points, ras)
    if flatten and source.options.dim != 3 and is_flat(points):
        points = points[:, :2]
        notes.append("z is 0 throughout, so the shape is 2-D")
    origin = Origin(suffix=source.suffix, notes=tuple(notes), ras=ras, binary=binary)
    return [origin.shape(points, cells, source.name)]


def comment(shape: Shape) -> str:
    """The comment that opens a mesh file. Slicer takes LPS unless it says otherwise."""
    return "hamflow SPACE=RAS" if is_ras(shape) else "hamflow"


def was_binary(shape: Shape) -> bool:
    """Whether the file that `shape` came from was binary."""
    origin = origin_of(shape)
    return origin is not None and origin.binary


def complete_points(shape: Shape) -> Float[np.ndarray, "n 3"]:
    """The points to store in a format that cannot mark one as missing."""
    if np.isnan(shape.points).any():
        raise ValueError("This format cannot hold missing points. Use .csv, .tps or .mrk.json.")
    return stored_points(shape)
