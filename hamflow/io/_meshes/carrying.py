"""Tell a moved shape the Jacobian of the map that moved it, by which its data will be turned."""

import dataclasses

import numpy as np
from jaxtyping import Float

from ..._data.shapes import Shape, origin_of
from .._space import flip, is_ras, padded, stored_points
from .assembly import Carried, MeshOrigin
from .jacobians import Jacobians, estimated_jacobians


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
    """A shape that `needs_jacobians`, at the `points` to which a map with these has taken it."""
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
    """Those of the map from the file's points to these, in the file's coordinate system.

    They are known as far as a flow has carried the shape, and estimated for any move since.
    """
    identity = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    known = origin.carried or Carried(padded(origin.mesh.points), identity)
    if np.array_equal(points, known.points, equal_nan=True):
        return known.jacobians
    return estimated_jacobians(known.points, points) @ known.jacobians
