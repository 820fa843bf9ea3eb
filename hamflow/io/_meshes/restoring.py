"""What the writers share: which data from a shape's file are still true after it has moved."""

import dataclasses
import warnings
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from ..._base.errors import HamflowWarning, some
from ..._data.shapes import Shape, origin_of
from .._numbers import quoted
from .._space import flip, is_ras, padded, stored_points
from . import directions
from .assembly import Carried, MeshOrigin
from .jacobians import Jacobians, estimated_jacobians
from .marks import Marks
from .mesh import Array, Cells, Mesh

REPLACED = (
    "the shape's cells or its number of points are no longer those of its file. To keep them, "
    "only move the points; to write the geometry alone, make a new Shape(points, cells)"
)


def mesh_of(shape: Shape, suffix: str) -> Mesh:
    """The mesh to write for `shape` under this suffix, with a warning of any data that are lost."""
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
    if (moved or origin.carried) and directions.has_directions(new):
        new = directions.turned(new, jacobians_since(origin, points))
    if is_intact(origin, shape) and is_reversed(origin, shape):
        return dataclasses.replace(new, blocks=tuple(block.reversed() for block in new.blocks))
    return new


def is_intact(origin: MeshOrigin, shape: Shape) -> bool:
    """Whether `shape` has the cells and the number of points that it was read with.

    A mirror reverses every cell, and they are still the same cells.
    """
    if shape.cells is None or origin.cells is None:
        same_cells = shape.cells is origin.cells
    else:
        same_cells = np.array_equal(shape.cells, origin.cells) or is_reversed(origin, shape)
    return same_cells and len(shape.points) == len(origin.mesh.points)


def is_reversed(origin: MeshOrigin, shape: Shape) -> bool:
    """Whether the shape's cells are those of its file, each with its corners in reverse."""
    if shape.cells is None or origin.cells is None or np.array_equal(shape.cells, origin.cells):
        return False
    return np.array_equal(shape.cells, origin.cells[:, ::-1])


def has_moved(origin: MeshOrigin, points: Float[np.ndarray, "n 3"]) -> bool:
    """Whether `points`, as they will be stored, differ from the file's."""
    return not np.array_equal(points, padded(origin.mesh.points), equal_nan=True)


def was_binary(shape: Shape) -> bool:
    """Whether the file that `shape` came from was binary."""
    origin = origin_of(shape)
    return origin is not None and origin.binary


def complete(shape: Shape, mesh: Mesh) -> Mesh:
    """Return `mesh`, but refuse missing landmarks, for which the format has no mark.

    The vertices that a scanner did not measure go back as NaN, so that the rest keep their indices.
    """
    is_mesh = shape.cells is not None or isinstance(origin_of(shape), MeshOrigin)
    if not is_mesh and np.isnan(mesh.points).any():
        raise ValueError("This format cannot hold missing points. Use .csv, .tps or .mrk.json.")
    return mesh


def warn_of(lost: Iterable[Array], why: str, *, normals: bool = True) -> None:
    """Warn that the `lost` arrays are not written. Normals count only if `normals` is set."""
    names = dict.fromkeys(quoted(array.name) for array in lost if normals or not array.is_normals)
    if names:
        warn(f"The data {some(list(names))}", why)


def warn(what: str, why: str) -> None:
    """Warn that `what`, a part of the shape's file, is not written."""
    warnings.warn(f"{what} are not written: {why}.", HamflowWarning, stacklevel=2)


def warn_of_format(lost: Iterable[Array], mesh: Mesh, format_name: str) -> None:
    """Warn that a format cannot hold these arrays. A surface's normals can be computed again."""
    why = f"{format_name} cannot hold them. Write the shape in the format that it came in"
    warn_of(lost, why, normals=not mesh.surface)


def needs_jacobians(shape: Shape) -> bool:
    """Whether the shape's file has vectors, normals or tensors that still belong to its points."""
    origin = origin_of(shape)
    return (
        isinstance(origin, MeshOrigin)
        and len(shape.points) == len(origin.mesh.points)
        and shape.points.shape[1] <= 3
        and origin.has_directions
    )


def with_jacobians(
    shape: Shape, points: Float[np.ndarray, "n d"], jacobians: Float[np.ndarray, "n d d"]
) -> Shape:
    """Move a shape to `points`, and record the map's `jacobians`, which will turn its vectors."""
    origin, dim = origin_of(shape), points.shape[1]
    assert isinstance(origin, MeshOrigin)
    # A map of the plane scales z as it does its own axes, so that it tilts no vector by scaling.
    scales = np.abs(np.linalg.det(np.nan_to_num(jacobians))) ** (1 / dim)
    in_space = scales[:, None, None] * np.eye(3)
    in_space[:, :dim, :dim] = jacobians
    to_file = flip(np.eye(3), is_ras(shape))
    total = to_file @ in_space @ to_file @ jacobians_since(origin, stored_points(shape))
    moved = dataclasses.replace(shape, points=points)
    carried = Carried(stored_points(moved), total)
    return dataclasses.replace(moved, _origin=dataclasses.replace(origin, carried=carried))


def jacobians_since(origin: MeshOrigin, points: Float[np.ndarray, "n 3"]) -> Jacobians:
    """The Jacobians of the map from the file's points to `points`, in the file's axes.

    They are known as far as a flow has carried the shape, and estimated for any move since.
    """
    identity = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    known = origin.carried or Carried(padded(origin.mesh.points), identity)
    if np.array_equal(points, known.points, equal_nan=True):
        return known.jacobians
    return estimated_jacobians(known.points, points) @ known.jacobians
