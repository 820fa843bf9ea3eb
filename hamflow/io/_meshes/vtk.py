"""Legacy VTK POLYDATA: ASCII or binary, up to version 5.1."""

import re

import numpy as np
from jaxtyping import Float, Real

from ..._shapes import Shape, are_indices
from .._format import Format
from .._numbers import format_rows, quoted
from .._source import RECOPY, Source
from .._space import stored_points
from . import assembly
from .cursor import Cursor

_TYPES = {
    "float": ">f4",
    "double": ">f8",
    **dict.fromkeys(["char", "signed_char"], "i1"),
    "unsigned_char": "u1",
    "short": ">i2",
    "unsigned_short": ">u2",
    **dict.fromkeys(["int", "vtkidtype", "vtktypeint32"], ">i4"),
    **dict.fromkeys(["unsigned_int", "vtktypeuint32"], ">u4"),
    **dict.fromkeys(["long", "vtktypeint64"], ">i8"),
    **dict.fromkeys(["unsigned_long", "vtktypeuint64"], ">u8"),
}
_CELLS = ("VERTICES", "LINES", "POLYGONS", "TRIANGLE_STRIPS")
_ATTRIBUTES = ("FIELD", "METADATA", "POINT_DATA", "CELL_DATA")
_GEOMETRY = re.compile(
    rb"^[ \t]*(?:(?:POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS)[ \t]+\d+|CONNECTIVITY)"
    rb"[ \t]+\w+[ \t\r]*$",
    re.MULTILINE | re.IGNORECASE,
)
_BINARY_MARK = re.compile(rb"[\r\n][ \t]*BINARY\s", re.IGNORECASE)
_OFFSETS = re.compile(rb"\s*OFFSETS\b", re.IGNORECASE)


def read(source: Source) -> list[Shape]:
    """The points with their triangles or segments. Attributes are passed over."""
    cursor = Cursor(source, _BINARY_MARK)
    binary = _read_preamble(cursor)
    points, segments, triangles = np.empty((0, 3)), [], []
    while words := _next_section(cursor):
        key = words[0].upper()
        if len(words) != 3 or key not in (_CELLS if len(points) else ("POINTS",)):
            raise cursor.error(
                f"{quoted(' '.join(words))} is out of place, or the count above it is wrong. "
                + RECOPY
            )
        if key == "POINTS":
            points = _read_points(cursor, cursor.count(words[1]), words[2], binary)
            continue
        sizes, values = _read_cells(cursor, cursor.count(words[1]), cursor.count(words[2]), binary)
        indices = assembly.checked_indices(values, len(points), lambda _, why: cursor.error(why))
        if key == "LINES":
            segments.append(assembly.split_polylines(sizes, indices))
        elif key == "POLYGONS":
            triangles.append(assembly.split_polygons(sizes, indices))
        elif key == "TRIANGLE_STRIPS":
            triangles.append(assembly.split_strips(sizes, indices))
    return assembly.assemble(source, points, segments, triangles, binary=binary, flatten=True)


def _read_preamble(cursor: Cursor) -> bool:
    """Check the first four lines, and say whether the numbers are binary."""
    if "vtk" not in " ".join(cursor.words()[:2]).lower():
        raise cursor.error("'# vtk DataFile' is not here. Save the mesh as a legacy .vtk file.")
    title = cursor.line().upper().split()
    encoding, dataset = (" ".join(cursor.words()).upper().split(), None)
    if title in (["ASCII"], ["BINARY"]) and encoding[:1] == ["DATASET"]:  # no title line
        encoding, dataset = title, encoding
    if encoding not in (["ASCII"], ["BINARY"]):
        raise cursor.error(f"ASCII or BINARY should stand here. {RECOPY}")
    dataset = dataset or [word.upper() for word in cursor.words()]
    if dataset != ["DATASET", "POLYDATA"]:
        raise cursor.error(
            f"{quoted(' '.join(dataset))} is not DATASET POLYDATA. In ParaView, apply Extract "
            "Surface and save the result."
        )
    return encoding == ["BINARY"]


def _next_section(cursor: Cursor) -> list[str]:
    """The words that open the next block of geometry; none at the end of the file."""
    words = cursor.words()
    if words and words[0].upper() in _ATTRIBUTES:
        geometry = _GEOMETRY.search(cursor.data, cursor.position)
        cursor.position = geometry.start() if geometry else len(cursor.data)
        return cursor.words()
    return words


def _numbers(cursor: Cursor, count: int, kind: str, binary: bool) -> Float[np.ndarray, " count"]:
    """The next `count` numbers, of the type that VTK calls `kind`."""
    if kind.lower() not in _TYPES:
        raise cursor.error(f"{quoted(kind)} is not one of VTK's number types. {RECOPY}")
    return cursor.binary(count, _TYPES[kind.lower()]) if binary else cursor.text(count)


def _read_points(
    cursor: Cursor, count: int, kind: str, binary: bool
) -> Float[np.ndarray, "count 3"]:
    start = cursor.position
    points = _numbers(cursor, 3 * count, kind, binary).reshape(-1, 3)
    return assembly.checked_points(
        points, lambda i, why: cursor.error(why) if binary else cursor.word_error(start, 3 * i, why)
    )


def _read_cells(
    cursor: Cursor, count: int, total: int, binary: bool
) -> tuple[Float[np.ndarray, " cells"], Float[np.ndarray, " indices"]]:
    """The size of each cell, and all their indices."""
    if _OFFSETS.match(cursor.data, cursor.position):
        offsets = _numbers(cursor, count, cursor.words()[-1], binary)
        sizes = np.diff(offsets)
        if not are_indices(sizes, total + 1).all() or sizes.sum() != total or offsets[:1].any():
            raise cursor.error(f"the OFFSETS do not rise from 0 to {total}. {RECOPY}")
        words = _next_section(cursor)
        if not words or words[0].upper() != "CONNECTIVITY":
            raise cursor.error(f"CONNECTIVITY should follow the OFFSETS. {RECOPY}")
        return sizes, _numbers(cursor, total, words[-1], binary)

    values = _numbers(cursor, total, "int", binary)  # each cell is its size, then its indices
    stride = total // count if count and total >= count else 1
    heads = np.arange(0, total, stride)
    if stride * count != total or (values[heads] != stride - 1).any():
        steps = np.where(are_indices(values, total), values + 1, total + 1).astype(int).tolist()
        found, at = [], 0
        while at < total:
            found.append(at)
            at += steps[at]
        if at != total or len(found) != count:
            raise cursor.error(f"the {total} numbers below do not make {count} cells. {RECOPY}")
        heads = np.array(found, dtype=int)
    return values[heads], np.delete(values, heads)


def write(shape: Shape, suffix: str) -> bytes:
    """Version 3.0, which every reader takes. Bare points get VERTICES, so that they are drawn."""
    points, cells = stored_points(shape), shape.cells
    missing = np.isnan(points[:, 0])
    binary = assembly.was_binary(shape) or missing.any()  # not every VTK parses "nan"
    if cells is None:
        cells = np.flatnonzero(~missing)[:, None]
    rows = np.insert(cells, 0, cells.shape[1], axis=1)

    def block(values: Real[np.ndarray, "rows columns"], dtype: str) -> bytes:
        return values.astype(dtype).tobytes() + b"\n" if binary else format_rows(values).encode()

    head = (
        f"# vtk DataFile Version 3.0\n{assembly.comment(shape)}\n"
        f"{'BINARY' if binary else 'ASCII'}\nDATASET POLYDATA\nPOINTS {len(points)} double\n"
    )
    section = f"{_CELLS[cells.shape[1] - 1]} {len(rows)} {rows.size}\n"
    return head.encode() + block(points, ">f8") + section.encode() + block(rows, ">i4")


FORMAT = Format(suffixes=(".vtk",), read=read, write_shape=write)
