"""Add a registration's measures to a mesh as point data, but only while they are true of it."""

import dataclasses

import numpy as np

from ..._data.shapes import Shape, origin_of
from .._measures import MappedShape, Measures, WarpedShape
from .._space import flip, is_ras, padded
from . import restoring
from .assembly import MeshOrigin
from .mesh import Array, Arrays, Mesh

SUFFIXES = (".vtk", ".vtp", ".vtu", ".ply")
"""The formats that hold them."""

_STALE = (
    "they are what a registration measured, and the points have moved since. Register the shape "
    "again for new ones"
)
_TAKEN = "the registration's own measures have those names. Rename them in the source's file"
_SPLIT_NAMES = {f"displacement_{part}": "displacement" for part in "xyz012"}  # PLY splits a vector


def mesh_of(shape: Shape, suffix: str) -> Mesh:
    """`restoring.mesh_of`, with the measures that hold at the shape's points, and no others."""
    mesh, origin = restoring.mesh_of(shape, suffix), origin_of(shape)
    if isinstance(shape, MappedShape):
        arrays = (Array(name, values[:, np.newaxis]) for name, values in shape.arrays.items())
        return dataclasses.replace(mesh, point_data=tuple(arrays))
    namesakes = [array for array in mesh.point_data if _name(array) in Measures._fields]
    # One array of such a name may be anyone's, but all three together come from a registration.
    are_measures = {_name(array) for array in namesakes} == set(Measures._fields)
    others = tuple(array for array in mesh.point_data if array not in namesakes)
    kept = others if are_measures else mesh.point_data
    if not isinstance(shape, WarpedShape):
        has_moved = isinstance(origin, MeshOrigin) and restoring.has_moved(origin, mesh.points)
        if not (are_measures and has_moved):
            return mesh
        restoring.warn_of(namesakes, _STALE)
    elif shape.measures is not None:
        if shape.has_moved:
            restoring.warn(f"The data {', '.join(map(repr, Measures._fields))}", _STALE)
        else:
            restoring.warn_of([] if are_measures else namesakes, _TAKEN)
            kept = (*others, *_arrays(shape.measures, others, is_ras(shape)))
    return dataclasses.replace(mesh, point_data=kept)


def _name(array: Array) -> str:
    return _SPLIT_NAMES.get(array.name, array.name)


def _arrays(measures: Measures, others: Arrays, ras: bool) -> Arrays:
    """The measures in the file's coordinate system, with the roles that `others` leave free."""
    free = {role: role for role in ("Vectors", "Scalars") if all(a.role != role for a in others)}
    vectors = flip(padded(measures.displacement), ras)
    return (
        Array("displacement", vectors, free.get("Vectors", "")),
        Array("residual", measures.residual[:, np.newaxis], free.get("Scalars", "")),
        Array("log_jacobian", measures.log_jacobian[:, np.newaxis]),
    )
