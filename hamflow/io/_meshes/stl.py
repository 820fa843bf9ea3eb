"""STL: ASCII or binary."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float

from ..._data.shapes import Shape, origin_of
from .._format import Format
from .._names import one_line
from .._numbers import quoted
from .._source import RECOPY, Source
from . import assembly, restoring
from .cursor import PADDING, decoded
from .marks import other_fields
from .mesh import Array, Cells, Mesh
from .splitting import area_vectors, unit_vectors

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TITLE_BYTES, _HEADER_BYTES = 80, 84
_FACET_TEXT = (
    "facet normal %r %r %r\n outer loop\n" + "  vertex %r %r %r\n" * 3 + " endloop\nendfacet\n"
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _StlOrigin(assembly.MeshOrigin):
    title: bytes  # of a binary file
    starts: tuple[int, ...]  # the first triangle of each solid, whose names are the comments


def read(source: Source) -> list[Shape]:
    """The triangles, with equal corners merged into points in order of first use."""
    data, facets = source.data, _binary_facets(source)
    if facets is None:
        corners, solids = _read_text(source)
        attributes = np.zeros(len(corners) // 3, np.uint16)
    else:
        corners = facets["corners"].reshape(-1, 3).astype(np.float64)
        corners = assembly.checked_points(corners, lambda _, why: source.error(why))
        attributes = facets["attribute"].astype(np.uint16)
        solids = {0: one_line(decoded(data[:_TITLE_BYTES])).strip().removeprefix("solid ")}
    # Corners have no indices to keep, so a facet with a NaN corner can go altogether.
    is_whole = ~np.isnan(corners).reshape(-1, 9).any(axis=1)
    if not is_whole.all():
        if not is_whole.any():
            raise source.error(assembly.NO_CELLS)
        assembly.warn_of_nan(source, np.isnan(corners[:, 0]).sum(), np.sum(~is_whole))
        corners, attributes = corners[np.repeat(is_whole, 3)], attributes[is_whole]
        solids = {int(is_whole[:start].sum()): name for start, name in solids.items()}
    keys = (corners + 0.0).view("V24").ravel()  # adding zero makes -0.0 equal to 0.0
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    triangles = np.argsort(order)[inverse].reshape(-1, 3)
    # Some programs keep a colour or a label in these two bytes. Others pad them all alike.
    cell_data = (Array("attribute", attributes[:, None]),) if np.diff(attributes).any() else ()
    solids = {0: ""} | solids
    blocks = (Cells.of(triangles, cell_data),)
    mesh = Mesh(corners[first[order]], blocks, comments=tuple(solids.values()))
    origin = functools.partial(_StlOrigin, title=data[:_TITLE_BYTES], starts=tuple(solids))
    return assembly.assemble(source, mesh, origin)


def _binary_facets(source: Source) -> np.ndarray | None:
    """The records of a binary file, or None for text. Either kind may start with "solid"."""
    data = source.data
    announced = int.from_bytes(data[_TITLE_BYTES:_HEADER_BYTES], "little")
    count, spare = divmod(len(data) - _HEADER_BYTES, _FACET.itemsize)
    # A program that streams its facets may leave the count at 0.
    uncounted = announced == 0 and count > 0 and any(data[_HEADER_BYTES:])
    if not spare and (count == announced or uncounted):
        return np.frombuffer(data, _FACET, count, _HEADER_BYTES)
    if "\0" not in source.characters():
        return None
    tail = data[_HEADER_BYTES + announced * _FACET.itemsize :]
    could_be_facets = len(tail.rstrip(PADDING)) > 0 and count > announced
    if not 0 < announced <= count or (could_be_facets and not spare):
        raise source.error(
            f"the header announces {announced} triangles, which is not what {len(data)} bytes "
            f"hold. {RECOPY}"
        )
    if could_be_facets:
        source.warn(
            f"the {len(tail)} bytes after the {announced} triangles that the header announces are "
            "passed over. If part of the surface is missing, export it again."
        )
    return np.frombuffer(data, _FACET, announced, _HEADER_BYTES)


def _read_text(source: Source) -> tuple[Float[np.ndarray, "corners 3"], dict[int, str]]:
    """The corners of an ASCII file, three to a triangle; and each solid's start and name."""
    cells: list[str] = []
    lines: list[int] = []
    solids: dict[int, str] = {}
    key, last, corners = "", 1, 0
    for number, text in enumerate(source.lines, 1):
        if not (words := text.split()):
            continue
        key, last = words[0].lower(), number
        if key == "vertex" and len(words) == 4:
            cells += words[1:]
            lines.append(number)
            corners += 1
        elif key in ("endloop", "endsolid"):
            if corners != (3 if key == "endloop" else 0):
                raise source.error(f"a facet has {corners} corner(s). {RECOPY}", number)
            corners = 0
        elif key == "solid":
            solids[len(lines) // 3] = " ".join(words[1:])
        elif key not in ("facet", "outer", "endfacet", "color"):
            raise source.error(f"{quoted(text.strip())} does not belong in STL. {RECOPY}", number)
    if key != "endsolid":
        raise source.error(f"the file ends without 'endsolid'. {RECOPY}", last)
    return assembly.points_from(source, cells, lines), solids


def write(shape: Shape, suffix: str) -> str | bytes:
    """ASCII, since binary STL has only single precision, unless the facets had attributes."""
    if shape.cells is None or shape.cells.shape[1] != 3:
        raise ValueError("STL holds only triangles, and this shape has none. Use .vtk or .ply.")
    mesh, origin = restoring.mesh_of(shape, suffix), origin_of(shape)
    normals = unit_vectors(area_vectors(mesh.points, Cells.of(shape.cells))) + 0.0
    corners, names = mesh.points[shape.cells], {0: " ".join(mesh.comments).strip()}
    if isinstance(origin, _StlOrigin) and restoring.is_intact(origin, shape):
        marks_hold = mesh.comments == origin.mesh.comments
        if mesh.cell_data and np.abs(corners).max() <= np.finfo(np.float32).max:
            facets = np.empty(len(corners), _FACET)
            facets["normal"], facets["corners"] = normals, corners
            facets["attribute"] = mesh.cell_data[0].values[:, 0]
            title = origin.title if marks_hold else names[0].encode()[:_TITLE_BYTES]
            return title.ljust(_TITLE_BYTES) + len(facets).to_bytes(4, "little") + facets.tobytes()
        if marks_hold:
            names = dict(zip(origin.starts, mesh.comments, strict=True))
    restoring.warn_of_format([*mesh.point_data, *mesh.cell_data, *other_fields(mesh)], mesh, "STL")
    solids = np.split(np.hstack([normals, corners.reshape(-1, 9)]), list(names)[1:])
    return "".join(
        f"solid {name}\n{(_FACET_TEXT * len(rows)) % tuple(rows.ravel().tolist())}endsolid\n"
        for name, rows in zip(names.values(), solids, strict=True)
    )


FORMAT = Format(suffixes=(".stl",), read=read, write_shape=write)
