"""Which of a mesh's arrays have a direction in space, and how each turns as the mesh moves.

With J the Jacobian of the map at a point, and R the rotation nearest to J:

- A vector v points along J v, so that a tangent stays a tangent.
- A normal n points along J⁻ᵀ n, so that it stays at right angles to the tangents.
- A tensor T becomes R T Rᵀ.

Lengths and eigenvalues are kept. They are measurements, such as a speed or a diffusivity, in a
unit that the file does not state; so no rule depends on the scale of J.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .jacobians import Jacobians, nearest_rotations
from .mesh import Array, Arrays, Cells, Kind, Mesh
from .splitting import area_vectors, summed, unit_vectors

Values = Float[np.ndarray, "rows components"]
Rule = Callable[[Values, Jacobians], Values]

COMPONENTS = {
    9: ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
    6: ("xx", "yy", "zz", "xy", "yz", "xz"),
    3: ("x", "y", "z"),
}
"""The names of the components of a tensor, a symmetric tensor and a vector, in VTK's order."""

# VTK marks only one array as the vectors, and many programs mark none. So any three real numbers
# are taken for a vector, as ParaView takes them, unless their name says that they are not.
_NO_VECTOR = re.compile(
    r"colou?r|rgb|hsv|position|coord|cent(er|re|roid)|eigenval|scale|angles|euler"
    r"|(?<![a-z])(pos|points?|xyz|uvw?|origin)(?![a-z])",
    re.IGNORECASE,
)
_TENSOR = re.compile(r"tensor|stress|strain|diffusi|conductivity|covariance", re.IGNORECASE)
_NORMAL = re.compile(r"normals?(?![a-z])|^n$", re.IGNORECASE)
# The digits of J that are used. The rest are round-off, which would change the data of a mesh that
# has only been shifted.
_DIGITS = 12


class _Field(NamedTuple):
    """One quantity that turns: an array, or several that each hold one of its components."""

    members: Arrays
    rule: Rule


def has_directions(mesh: Mesh) -> bool:
    """Whether any data on the points or the cells turn with the mesh."""
    return any(map(_fields, [mesh.point_data, *(block.data for block in mesh.blocks)]))


def is_directed(array: Array) -> bool:
    """Whether the array holds vectors, normals or tensors."""
    return _rule_of(array) is not None


def turned(mesh: Mesh, jacobians: Jacobians) -> Mesh:
    """Turn the vectors, normals and tensors of a mesh whose points have moved."""
    blocks = tuple(_turned_cells(block, mesh.points, jacobians) for block in mesh.blocks)
    return dataclasses.replace(mesh, blocks=blocks, point_data=_turned(mesh.point_data, jacobians))


def turned_normals(normals: Values, jacobians: Jacobians) -> Values:
    """Normals after a map that has these Jacobians."""
    return _applied(_normals, normals, jacobians)


def _rule_of(array: Array) -> Rule | None:
    width = array.values.shape[1]
    if array.is_text or array.lengths is not None:
        return None
    is_unmarked = not array.role and array.values.dtype.kind == "f"
    if array.is_normals or (width == 3 and is_unmarked and _NORMAL.search(array.name)):
        return _normals
    if width == 3:
        is_vector = array.role == "Vectors" or (is_unmarked and not _NO_VECTOR.search(array.name))
        return _vectors if is_vector or array.role == "Tangents" else None
    has_tensor_parts = tuple(part.lower() for part in array.parts) == COMPONENTS.get(width)
    is_named = is_unmarked and (has_tensor_parts or _TENSOR.search(array.name))
    return _tensors if width in COMPONENTS and (array.role == "Tensors" or is_named) else None


def _fields(arrays: Arrays) -> list[_Field]:
    """The quantities that turn. In PLY, as in some VTK files, one may be split: vx, vy and vz."""
    if any(array.name == "log_jacobian" for array in arrays):  # these measures will be left out
        arrays = tuple(array for array in arrays if not array.name.startswith("displacement"))
    fields = [_Field((array,), rule) for array in arrays if (rule := _rule_of(array))]
    single = {
        array.name.lower(): array
        for array in arrays
        if array.values.shape[1] == 1 and array.values.dtype.kind == "f" and array.lengths is None
    }
    for parts in COMPONENTS.values():
        for stem in [name.removesuffix(parts[0]) for name in single if name.endswith(parts[0])]:
            if stem and all(stem + part in single for part in parts):
                members = tuple(single.pop(stem + part) for part in parts)
                if rule := _rule_of(Array(stem, np.empty((0, len(parts))), parts=parts)):
                    fields.append(_Field(members, rule))
    return fields


def _turned_cells(block: Cells, points: Float[np.ndarray, "n 3"], jacobians: Jacobians) -> Cells:
    """Turn a block's data by the mean Jacobian of each cell's corners. Normals follow the faces."""
    if not _fields(block.data):
        return block
    owners = np.repeat(np.arange(len(block.sizes)), block.sizes)
    at_corners = np.nan_to_num(jacobians[block.indices]).reshape(-1, 9)
    sums = summed(at_corners, owners, len(block.sizes)).reshape(-1, 3, 3)
    faces = area_vectors(points, block) if block.kind >= Kind.POLYGONS else None
    return dataclasses.replace(block, data=_turned(block.data, sums, faces))


def _turned(arrays: Arrays, jacobians: Jacobians, faces: Values | None = None) -> Arrays:
    """The arrays, with any normals put along `faces`, on the side that the map takes them to."""
    changed: dict[Array, Array] = {}
    for members, rule in _fields(arrays):
        values = _applied(rule, np.hstack([member.values for member in members]), jacobians)
        if rule is _normals and faces is not None:
            sides = np.sign(np.nansum(values * faces, axis=1, keepdims=True))
            along = sides * unit_vectors(faces) * np.hypot.reduce(values, axis=1, keepdims=True)
            values = np.where(sides != 0, along, values)
        for member, own in zip(members, np.hsplit(values + 0.0, len(members)), strict=True):
            dtype = np.result_type(member.values, np.float32)
            changed[member] = member.with_values(own.astype(dtype))
    return tuple(changed.get(array, array) for array in arrays)


def _applied(rule: Rule, values: Values, jacobians: Jacobians) -> Values:
    """Turn the values by the rule. Rows stay as they are where the values or J are unknown."""
    values, sizes = values.astype(np.float64), np.abs(jacobians).max(axis=(1, 2))
    is_known = np.isfinite(values).all(axis=1) & np.isfinite(sizes) & (sizes > 0)
    scaled = (jacobians[is_known] / sizes[is_known, None, None]).round(_DIGITS)
    values[is_known] = rule(values[is_known], scaled)
    return values


def _vectors(values: Values, jacobians: Jacobians) -> Values:
    """Point each vector along J v and keep its length. If J v is zero, the vector stays."""
    directions = np.einsum("nij,nj->ni", jacobians, values)
    old, new = (np.hypot.reduce(each, axis=1, keepdims=True) for each in (values, directions))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(new > 0, directions * (old / new).round(_DIGITS), values)


def _normals(values: Values, jacobians: Jacobians) -> Values:
    """Turn normals by the cofactors of J, which are det J·J⁻ᵀ and exist even if J is singular."""
    cofactors = np.cross(jacobians[:, [1, 2, 0]], jacobians[:, [2, 0, 1]])
    sides = np.where(np.linalg.det(jacobians) < 0, -1, 1)[:, None, None]
    return _vectors(values, sides * cofactors)


def _tensors(values: Values, jacobians: Jacobians) -> Values:
    parts = COMPONENTS[values.shape[1]]
    rows, columns = (["xyz".index(part[k]) for part in parts] for k in (0, 1))
    tensors = np.empty((len(values), 3, 3))
    tensors[:, columns, rows] = values  # the other half of a symmetric tensor
    tensors[:, rows, columns] = values
    rotations = nearest_rotations(jacobians, mirrors=True).round(_DIGITS)
    return (rotations @ tensors @ rotations.transpose(0, 2, 1))[:, rows, columns]
