"""STL: ASCII or binary."""

import numpy as np
from jaxtyping import Float

from ..._shapes import Shape
from .._format import Format
from .._numbers import quoted
from .._source import RECOPY, Source
from . import assembly

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_HEADER_BYTES = 84
_FACET_TEXT = (
    "facet normal %r %r %r\n outer loop\n" + "  vertex %r %r %r\n" * 3 + " endloop\nendfacet\n"
)


def read(source: Source) -> list[Shape]:
    """The triangles, with equal corners merged into points in order of first use."""
    data = source.data
    count = int.from_bytes(data[80:_HEADER_BYTES], "little")
    if len(data) == _HEADER_BYTES + count * _FACET.itemsize:  # binary may start with "solid" too
        facets = np.frombuffer(data, _FACET, count, _HEADER_BYTES)
        corners = facets["corners"].reshape(-1, 3).astype(np.float64)
    elif "\0" in source.decode():  # binary, but not of the size that it announces
        raise source.error(
            f"the header announces {count} triangles, which is not what {len(data)} bytes hold. "
            + RECOPY
        )
    else:
        corners = _read_text(source)
    if not np.isfinite(corners).all():
        raise source.error("a corner is NaN or infinite. Repair the mesh and export it again.")
    keys = (corners + 0.0).view("V24").ravel()  # adding zero makes -0.0 equal to 0.0
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    triangles = np.argsort(order)[inverse].reshape(-1, 3)
    return assembly.assemble(source, corners[first[order]], [], [triangles])


def _read_text(source: Source) -> Float[np.ndarray, "corners 3"]:
    """The corners of an ASCII file, three to a triangle."""
    cells: list[str] = []
    lines: list[int] = []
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
        elif key not in ("solid", "facet", "outer", "endfacet", "color"):
            raise source.error(f"{quoted(text.strip())} does not belong in STL. {RECOPY}", number)
    if key != "endsolid":
        raise source.error(f"the file ends without 'endsolid'. {RECOPY}", last)
    return source.points(cells, lines, 3) if lines else np.empty((0, 3))


def write(shape: Shape, suffix: str) -> str:
    """Always ASCII, since binary STL has only single precision."""
    if shape.cells is None or shape.cells.shape[1] != 3:
        raise ValueError("STL holds only triangles, and this shape has none. Use .vtk or .ply.")
    corners = assembly.complete_points(shape)[shape.cells]
    with np.errstate(all="ignore"):  # a triangle without area gets a zero normal
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    values = np.hstack([np.where(np.isfinite(normals), normals, 0), corners.reshape(-1, 9)])
    facets = (_FACET_TEXT * len(values)) % tuple(values.ravel().tolist())
    return f"solid {assembly.comment(shape)}\n{facets}endsolid\n"


FORMAT = Format(suffixes=(".stl",), read=read, write_shape=write)
