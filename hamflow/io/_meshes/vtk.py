"""Legacy VTK, ASCII or binary, up to version 5.1: polygonal data and unstructured grids."""

import dataclasses
import functools
import re

import numpy as np
from jaxtyping import Float, Int

from ..._base.errors import some
from ..._data.shapes import Shape, are_indices, origin_of
from .._format import Format
from .._numbers import quoted
from .._source import RECOPY, Source
from . import assembly, vtk_arrays, vtk_cells
from .cursor import Cursor, encoded
from .mesh import Array, Arrays, Cells, Kind, Mesh, joined
from .rows import as_text, even, side_by_side
from .vtk_cells import without_ghosts

_SECTIONS = ("VERTICES", "LINES", "POLYGONS", "TRIANGLE_STRIPS")  # in the order of `Kind`
_GRID_SECTIONS = ("CELLS", "CELL_TYPES")
_ATTRIBUTES = ("FIELD", "METADATA", "POINT_DATA", "CELL_DATA")
_GEOMETRY = re.compile(
    rb"^[ \t]*(?:(?:POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|CELLS)[ \t]+\d+|CONNECTIVITY"
    rb"|CELL_TYPES)[ \t]+\w+[ \t\r]*$",
    re.MULTILINE | re.IGNORECASE,
)
_BINARY_MARK = re.compile(rb"[\r\n][ \t]*BINARY\s", re.IGNORECASE)
_OFFSETS = re.compile(rb"\s*OFFSETS\b", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class _VtkOrigin(assembly.MeshOrigin):
    is_grid: bool


def read(source: Source) -> list[Shape]:
    """The points with their triangles or segments."""
    cursor = Cursor(source, _BINARY_MARK)
    title, binary, is_grid = _read_preamble(cursor)
    reader = vtk_arrays.ArrayReader(cursor, binary)
    points, types = np.empty((0, 3)), np.empty(0)
    blocks: list[Cells] = []
    while words := _next_section(cursor, reader):
        key = words[0].upper()
        expected = (_GRID_SECTIONS if is_grid else _SECTIONS) if len(points) else ("POINTS",)
        if key not in expected or len(words) != (2 if key == "CELL_TYPES" else 3):
            raise cursor.error(
                f"{quoted(' '.join(words))} is out of place, or the count above it is wrong. "
                + RECOPY
            )
        count = cursor.count(words[1])
        if key == "POINTS":
            points = _read_points(cursor, count, words[2], binary)
        elif key == "CELL_TYPES":
            types = _numbers(cursor, count, "int", binary)
        else:
            sizes, values = _read_cells(cursor, count, cursor.count(words[2]), binary)
            indices = assembly.checked_indices(values, len(points), lambda _, s: cursor.error(s))
            kind = Kind.POLYGONS if is_grid else Kind(_SECTIONS.index(key))  # a grid's come later
            blocks.append(Cells(kind, sizes, indices))

    cell_count = sum(len(block.sizes) for block in blocks)
    cell_data = _fitting(source, reader.arrays["CELL_DATA"], cell_count, "cells")
    if is_grid:
        cells = vtk_cells.grid_blocks(types, *joined(blocks), cell_data, source.error)
    else:
        cells = vtk_cells.with_data(blocks, cell_data)
    point_data = _fitting(source, reader.arrays["POINT_DATA"], len(points), "points")
    fields = tuple(dataclasses.replace(array, role="") for array in reader.arrays["FIELD"])
    mesh = without_ghosts(source, Mesh(points, cells, point_data, fields, (title,)))
    origin = functools.partial(_VtkOrigin, is_grid=is_grid)
    return assembly.assemble(source, mesh, origin, binary=binary, flatten=True)


def _read_preamble(cursor: Cursor) -> tuple[str, bool, bool]:
    """From the first four lines: the title, and whether the file is binary, and a grid."""
    if "vtk" not in " ".join(cursor.words()[:2]).lower():
        raise cursor.error("'# vtk DataFile' is not here. Save the mesh as a legacy .vtk file.")
    title = cursor.line()
    encoding, dataset = (" ".join(cursor.words()).upper().split(), None)
    if title.upper().split() in (["ASCII"], ["BINARY"]) and encoding[:1] == ["DATASET"]:
        title, encoding, dataset = "", title.upper().split(), encoding  # there is no title line
    if encoding not in (["ASCII"], ["BINARY"]):
        raise cursor.error(f"ASCII or BINARY should stand here. {RECOPY}")
    dataset = dataset or [word.upper() for word in cursor.words()]
    if dataset not in (["DATASET", "POLYDATA"], ["DATASET", "UNSTRUCTURED_GRID"]):
        raise cursor.error(
            f"{quoted(' '.join(dataset))} is not DATASET POLYDATA or UNSTRUCTURED_GRID. "
            + vtk_cells.EXTRACT
        )
    return title, encoding == ["BINARY"], dataset[1] != "POLYDATA"


def _next_section(cursor: Cursor, reader: vtk_arrays.ArrayReader) -> list[str]:
    """The words that open the next block of geometry, once the arrays before it are read.

    A damaged array is passed over with those after it, since the geometry is still of use.
    """
    words = cursor.words()
    if not words or words[0].upper() not in _ATTRIBUTES:
        return words
    while words and words[0].upper() not in ("POINTS", *_SECTIONS, *_GRID_SECTIONS):
        start, mark = cursor.position, cursor.mark
        try:
            reader.read(words)
        except ValueError:
            cursor.source.warn(
                f"the data from {quoted(' '.join(words))} on are damaged or of an unknown type, so "
                "they will not be written back. Export the mesh again to keep them.",
                cursor.data.count(b"\n", 0, mark) + 1,
            )
            return _skip_to_geometry(cursor, start)
        words = cursor.words()
    return words


def _skip_to_geometry(cursor: Cursor, start: int) -> list[str]:
    geometry = _GEOMETRY.search(cursor.data, start)
    cursor.position = geometry.start() if geometry else len(cursor.data)
    return cursor.words()


def _fitting(source: Source, arrays: list[Array], count: int, items: str) -> Arrays:
    """The arrays that have `count` rows."""
    if others := [quoted(array.name) for array in arrays if len(array.values) != count]:
        source.warn(
            f"the data {some(others)} do not have a row for each of the {count} {items}, so they "
            "will not be written back. Export the mesh again to keep them."
        )
    return tuple(array for array in arrays if len(array.values) == count)


def _numbers(cursor: Cursor, count: int, kind: str, binary: bool) -> Float[np.ndarray, " count"]:
    """The next `count` numbers, of the type that VTK calls `kind`."""
    code = vtk_arrays.number_type(cursor, kind).str[1:]
    return cursor.binary(count, f">{code}").astype(np.float64) if binary else cursor.text(count)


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
) -> tuple[Int[np.ndarray, " cells"], Float[np.ndarray, " indices"]]:
    """The size of each cell, and all their indices."""
    if _OFFSETS.match(cursor.data, cursor.position):
        offsets = _numbers(cursor, count, cursor.words()[-1], binary)
        sizes = vtk_cells.sizes_between(offsets, total, cursor.error)
        words = cursor.words()
        if words and words[0].upper() == "METADATA":
            words = _skip_to_geometry(cursor, cursor.position)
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
    return values[heads].astype(np.int64), np.delete(values, heads)


def write(shape: Shape, suffix: str) -> bytes:
    """Version 3.0, which every reader takes. A grid stays a grid."""
    mesh, cell_data, binary = vtk_cells.laid_out(shape, suffix)
    origin = origin_of(shape)
    is_grid = isinstance(origin, _VtkOrigin) and origin.is_grid

    def section(key: str, *blocks: Cells) -> bytes:
        sizes, indices = joined(blocks)
        rows = side_by_side([even(sizes), (sizes, indices)]) if len(sizes) else (sizes, indices)
        body = rows[1].astype(">i4").tobytes() + b"\n" if binary else as_text(rows).encode()
        return f"{key} {len(sizes)} {len(rows[1])}\n".encode() + body

    head = (
        f"# vtk DataFile Version 3.0\n{' '.join(mesh.comments)}\n"
        f"{'BINARY' if binary else 'ASCII'}\n"
        f"DATASET {'UNSTRUCTURED_GRID' if is_grid else 'POLYDATA'}\n"
    )
    parts = [encoded(head), vtk_arrays.written(mesh.field_data, binary)]
    parts += [f"POINTS {len(mesh.points)} double\n".encode(), vtk_arrays.block(mesh.points, binary)]
    if is_grid:
        types = vtk_cells.types_of(mesh.blocks).astype(np.int32)[:, None]
        parts += [section("CELLS", *mesh.blocks), f"CELL_TYPES {len(types)}\n".encode()]
        parts.append(vtk_arrays.block(types, binary))
    else:
        parts += [section(_SECTIONS[block.kind], block) for block in mesh.blocks]
    for key, arrays in (("CELL_DATA", cell_data), ("POINT_DATA", mesh.point_data)):
        if arrays:
            parts += [
                f"{key} {len(arrays[0].values)}\n".encode(),
                vtk_arrays.written(arrays, binary),
            ]
    return b"".join(parts)


FORMAT = Format(suffixes=(".vtk",), read=read, write_shape=write)
