"""What the writers share: how much of a shape's file is still true of the shape."""

import dataclasses
import warnings
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from ..._errors import HamflowWarning, some
from ..._shapes import Shape, origin_of
from .._numbers import quoted
from .._space import padded, stored_points
from .assembly import MeshOrigin
from .marks import Marks
from .mesh import Array, Arrays, Cells, Mesh
from .splitting import area_vectors, plain, summed

REPLACED = (
    "the shape's cells or its number of points are no longer those of its file. To keep them, "
    "only move the points; to write the geometry alone, make a new Shape(points, cells)"
)
NO_SURFACE = (
    "the points have moved, and there is no surface to take new normals from. Estimate them again "
    "from the result"
)


def mesh_of(shape: Shape, suffix: str) -> Mesh:
    """What to write of `shape` to a file with this suffix. Data that are lost get a warning."""
    origin, points = origin_of(shape), stored_points(shape)
    blocks = () if shape.cells is None else (Cells.of(shape.cells),)
    marks = Marks.of(origin)
    if isinstance(origin, MeshOrigin) and origin.suffix == suffix:
        comments = marks.header(origin.mesh.comments)
    else:
        comments = (marks.comment(),)
    if not isinstance(origin, MeshOrigin):
        return Mesh(points, blocks, comments=comments)

    old = dataclasses.replace(origin.mesh, points=padded(origin.mesh.points))
    new = dataclasses.replace(old, points=points, comments=comments)
    moved = has_moved(origin, points)
    if not is_intact(origin, shape):
        # Other cells on other points may be the old mesh with its points in another order.
        same_points = len(points) == len(old.points) and (not moved or shape.cells is None)
        warn_of([*(() if same_points else old.point_data), *old.cell_data], REPLACED, normals=False)
        kept = old.point_data if same_points else ()
        new = dataclasses.replace(new, blocks=blocks, point_data=kept)
    return _with_new_normals(old, new) if moved else new


def is_intact(origin: MeshOrigin, shape: Shape) -> bool:
    """Whether `shape` has the cells and the number of points that it was read with."""
    if shape.cells is None or origin.cells is None:
        same_cells = shape.cells is origin.cells
    else:
        same_cells = np.array_equal(shape.cells, origin.cells)
    return same_cells and len(shape.points) == len(origin.mesh.points)


def has_moved(origin: MeshOrigin, points: Float[np.ndarray, "n 3"]) -> bool:
    """Whether `points`, as they will be stored, differ from the file's."""
    return not np.array_equal(points, padded(origin.mesh.points), equal_nan=True)


def was_binary(shape: Shape) -> bool:
    """Whether the file that `shape` came from was binary."""
    origin = origin_of(shape)
    return origin is not None and origin.binary


def complete(shape: Shape, mesh: Mesh) -> Mesh:
    """`mesh`, for a format that has no mark for a missing landmark.

    The vertices that a scanner did not measure go back as NaN, so that the rest keep their indices.
    """
    is_mesh = shape.cells is not None or isinstance(origin_of(shape), MeshOrigin)
    if not is_mesh and np.isnan(mesh.points).any():
        raise ValueError("This format cannot hold missing points. Use .csv, .tps or .mrk.json.")
    return mesh


def warn_of(lost: Iterable[Array], why: str, *, normals: bool = True) -> None:
    """Say that these arrays are not written. Without `normals`, those are not worth a word."""
    names = dict.fromkeys(quoted(array.name) for array in lost if normals or not array.is_normals)
    if names:
        warn(f"The data {some(list(names))}", why)


def warn(what: str, why: str) -> None:
    """Say that something of the file is not written."""
    warnings.warn(f"{what} are not written: {why}.", HamflowWarning, stacklevel=2)


def warn_of_format(lost: Iterable[Array], mesh: Mesh, format_name: str) -> None:
    """Say that a format cannot hold these arrays. A surface implies its normals."""
    why = f"{format_name} cannot hold them. Write the shape in the format that it came in"
    warn_of(lost, why, normals=not mesh.surface)


def unit_vectors(vectors: Float[np.ndarray, "m 3"]) -> Float[np.ndarray, "m 3"]:
    """`vectors` with length 1. Those without a direction become zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, lengths, out=np.zeros_like(vectors), where=lengths > 0)


def corner_areas(
    points: Float[np.ndarray, "n 3"], polygons: Cells, groups: Int[np.ndarray, " all"], count: int
) -> Float[np.ndarray, "count 3"]:
    """For each of `count` groups of the polygons' corners, the sum of their area vectors."""
    return summed(np.repeat(area_vectors(points, polygons), polygons.sizes, axis=0), groups, count)


def _point_areas(mesh: Mesh) -> Float[np.ndarray, "n 3"]:
    total = np.zeros_like(mesh.points)
    for block in map(plain, mesh.surface):
        total += corner_areas(mesh.points, block, block.indices, len(total))
    return total


def _with_new_normals(old: Mesh, new: Mesh) -> Mesh:
    """`new`, whose normals are still those of `old`, with normals of its own surface."""
    if not new.surface:
        stale = [array for array in (*new.point_data, *new.cell_data) if array.is_normals]
        warn_of(stale, NO_SURFACE)

    def renewed(arrays: Arrays, block: Cells | None = None) -> Arrays:
        if not new.surface or not any(array.is_normals for array in arrays):
            return tuple(array for array in arrays if not array.is_normals)
        before, after = (
            _point_areas(mesh) if block is None else area_vectors(mesh.points, block)
            for mesh in (old, new)
        )
        return tuple(_turned(a, before, after) if a.is_normals else a for a in arrays)

    blocks = tuple(dataclasses.replace(b, data=renewed(b.data, b)) for b in new.blocks)
    return dataclasses.replace(new, blocks=blocks, point_data=renewed(new.point_data))


def _turned(
    normals: Array, before: Float[np.ndarray, "m 3"], after: Float[np.ndarray, "m 3"]
) -> Array:
    """The normals along `after`, each on the side of the surface that it was on `before`."""
    with np.errstate(invalid="ignore", over="ignore"):
        sides = np.where((normals.values * before).sum(axis=1, keepdims=True) < 0, -1, 1)
    dtype = np.result_type(normals.values, np.float32)
    return normals.with_values((sides * unit_vectors(after) + 0.0).astype(dtype))
