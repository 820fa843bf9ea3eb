"""PLY: vertices, faces and edges, whose other properties are data."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int, Real

from ..._data.shapes import Shape, origin_of
from .._format import Format
from .._names import distinct, one_line
from .._source import Source
from . import assembly, measured, restoring
from .directions import COMPONENTS, is_directed
from .marks import other_fields
from .mesh import Array, Arrays, Cells, Kind, Mesh, joined, stacked
from .ply_elements import Element, read_elements, written
from .splitting import plain

_ENDS = ("vertex1", "vertex2")
_CORNERS = ("vertex_indices", "vertex_index")
_GROUPS = [  # properties that make one array: its name in VTK, its role, and their names
    ("Normals", "Normals", ("nx", "ny", "nz")),
    ("Normals", "Normals", ("normal_x", "normal_y", "normal_z")),
    ("RGBA", "Scalars", ("red", "green", "blue", "alpha")),
    ("RGB", "Scalars", ("red", "green", "blue")),
    ("RGB", "Scalars", ("diffuse_red", "diffuse_green", "diffuse_blue")),
    ("TCoords", "TCoords", ("u", "v")),
    ("TCoords", "TCoords", ("s", "t")),
    ("TCoords", "TCoords", ("texture_u", "texture_v")),
]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _PlyOrigin(assembly.MeshOrigin):
    others: tuple[Element, ...]  # such as materials and cameras


def read(source: Source) -> list[Shape]:
    """The vertices with their faces or edges."""
    elements, comments, binary = read_elements(source, exact={*"xyz", *_ENDS, *_CORNERS})
    named = {element.name.lower(): element for element in elements}
    if strips := named.get("tristrips"):
        raise strips.error(source, "strips are not read. Export the mesh with faces.")

    def indices(element: Element, values: Real[np.ndarray, "rows k"]) -> Int[np.ndarray, " all"]:
        return assembly.checked_indices(
            values.ravel(), len(points), lambda _, why: element.error(source, why)
        )

    points, blocks = np.empty((0, 3)), []
    point_data: Arrays = ()
    if vertices := named.pop("vertex", None):
        has_z = any(array.name.lower() == "z" for array in vertices.properties)
        points, point_data = _split(source, vertices, tuple("xyz" if has_z else "xy"))
        points = assembly.checked_points(points, lambda _, why: vertices.error(source, why))
    if edges := named.pop("edge", None):
        ends, data = _split(source, edges, _ENDS)
        blocks.append(Cells.of(indices(edges, ends).reshape(-1, 2), data))
    if faces := named.pop("face", None):
        columns = {array.name.lower(): array for array in faces.properties}
        corners = columns.get(_CORNERS[0]) or columns.get(_CORNERS[1])
        if corners is None or corners.lengths is None:
            raise faces.error(source, "the list vertex_indices is needed. Export the mesh again.")
        data = _grouped([array for array in faces.properties if array is not corners])
        blocks.append(Cells(Kind.POLYGONS, corners.lengths, indices(faces, corners.values), data))
    mesh = Mesh(points, tuple(blocks), point_data, comments=tuple(comments))
    origin = functools.partial(_PlyOrigin, others=tuple(named.values()))
    return assembly.assemble(source, mesh, origin, binary=binary)


def _split(
    source: Source, element: Element, keys: tuple[str, ...]
) -> tuple[Float[np.ndarray, "rows keys"], Arrays]:
    """The properties named `keys`, which the geometry needs, and the others as data."""
    columns = {array.name.lower(): array for array in element.properties}
    needed = [columns[key] for key in keys if key in columns]
    if len(needed) < len(keys) or any(
        a.lengths is not None and (a.lengths != 1).any() for a in needed
    ):
        why = f"the properties {', '.join(keys)} are needed. Export the mesh again."
        raise element.error(source, why)
    values = np.hstack([array.values for array in needed], dtype=np.float64)
    return values, _grouped([array for array in element.properties if array not in needed])


def _grouped(properties: list[Array]) -> Arrays:
    """The properties, with those that are the parts of a normal or a colour as one array."""
    for name, role, parts in _GROUPS:
        columns = {a.name.lower(): a for a in properties if a.lengths is None}
        if all(part in columns for part in parts):
            members = [columns[part] for part in parts]
            values = np.hstack([member.values for member in members])
            whole = Array(name, values, role, tuple(member.name for member in members))
            properties = [
                whole if a is members[0] else a for a in properties if a not in members[1:]
            ]
    return tuple(properties)


def write(shape: Shape, suffix: str) -> bytes:
    """Vertices as doubles, with faces or edges; binary if the shape came so."""
    mesh, origin = restoring.complete(shape, measured.mesh_of(shape, suffix)), origin_of(shape)
    lost = [*other_fields(mesh), *(a for block in mesh.of_kind(Kind.VERTICES) for a in block.data)]

    def element(name: str, count: int, geometry: list[Array], groups: list[Arrays]) -> Element:
        data, partial = stacked(groups)
        lost.extend([*partial, *(array for array in data if array.is_text)])
        arrays = [*geometry, *(part for a in data if not a.is_text for part in _properties(a))]
        words = (re.sub(r"\s", "_", one_line(array.name)) or "unnamed" for array in arrays)
        reserved = _CORNERS[1:]  # a reader may take it for the corners
        names = distinct([*reserved, *words], key=str.lower)[len(reserved) :]
        renamed = (dataclasses.replace(a, name=n) for a, n in zip(arrays, names, strict=True))
        return Element(name, count, tuple(renamed))

    axes = [Array(axis, mesh.points[:, [index]]) for index, axis in enumerate("xyz")]
    elements = [element("vertex", len(mesh.points), axes, [mesh.point_data])]
    if blocks := [plain(block) for block in mesh.surface]:
        sizes, indices = joined(blocks)
        corners = Array(_CORNERS[0], indices.astype(np.int32)[:, None], lengths=sizes)
        elements.append(element("face", len(sizes), [corners], [b.data for b in blocks]))
    if blocks := [plain(block) for block in mesh.of_kind(Kind.LINES)]:
        pairs = joined(blocks)[1].astype(np.int32).reshape(-1, 2)
        ends = [Array(name, pairs[:, [index]]) for index, name in enumerate(_ENDS)]
        elements.append(element("edge", len(pairs), ends, [b.data for b in blocks]))
    restoring.warn_of_format(lost, mesh, "PLY")
    if isinstance(origin, _PlyOrigin) and restoring.is_intact(origin, shape):
        elements += origin.others
    arrays = [array.values for each in elements for array in each.properties]
    is_wide = any(values.dtype in (np.int64, np.uint64) for values in arrays)  # text would round
    return written(elements, mesh.comments, restoring.was_binary(shape) or is_wide)


def _properties(array: Array) -> Iterator[Array]:
    """A property for each component, under the name that other programs look for."""
    values, width = array.values, array.values.shape[1]
    if values.dtype == bool:
        values = values.astype(np.uint8)
    elif values.dtype in (np.int64, np.uint64) and (values.astype(np.int32) == values).all():
        values = values.astype(np.int32)  # few programs read 64 bits
    role = "Normals" if array.is_normals else "Scalars" if array.is_colours else array.role
    usual = [parts for _, its_role, parts in _GROUPS if its_role == role and len(parts) == width]
    if tuple(part.lower() for part in array.parts) in usual:
        names = array.parts
    elif usual and (role != "Scalars" or array.is_colours):
        names = usual[0]
    elif width == 1:
        names = (array.name,)
    else:
        # The axes' names are how a vector or a tensor is known when the file is read again.
        parts = COMPONENTS[width] if is_directed(array) else array.parts or range(width)
        names = tuple(f"{array.name}_{part}" for part in parts)
    for index, name in enumerate(names):
        yield Array(name, values[:, [index]], lengths=array.lengths)


FORMAT = Format(suffixes=(".ply",), read=read, write_shape=write)
