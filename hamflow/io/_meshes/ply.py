"""PLY: ASCII, or binary in either byte order."""

import dataclasses
import re
import struct

import numpy as np
from jaxtyping import Float, Int

from ..._shapes import Shape
from .._format import Format
from .._numbers import Fail, format_rows, quoted
from .._source import RECOPY, Source
from . import assembly
from .cursor import Cursor

_TYPES = {
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint"], "bBhHiI", strict=True)),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32"], "bBhHiI", strict=True)),
    **{"int64": "q", "uint64": "Q", "float": "f", "float32": "f", "double": "d", "float64": "d"},
}
_BINARY_MARK = re.compile(rb"[\r\n][ \t]*format[ \t]+binary_", re.IGNORECASE)
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

_Columns = dict[str, tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " values"]]]
"""For each property: how many values each row has, and all the values."""


@dataclasses.dataclass(frozen=True)
class _Element:
    """One table of a PLY file, such as its vertices, as the header describes it."""

    name: str
    count: int
    position: int  # of its line in the header
    properties: dict[str, tuple[str | None, str]]  # the types of a list's length and of the values


def read(source: Source) -> list[Shape]:
    """The vertices with their faces or edges. Other properties are passed over."""
    cursor = Cursor(source, _BINARY_MARK)
    binary, elements = _read_header(cursor)
    start = cursor.position
    # Text becomes a block of doubles, so that one parser serves both encodings.
    body = memoryview(cursor.data)[start:] if binary else memoryview(cursor.text().tobytes())
    tables: dict[str, tuple[_Columns, Fail]] = {}
    offset = 0
    for element in elements:

        def fail(_: int, why: str, element: _Element = element) -> ValueError:
            return cursor.error(f"in the element {quoted(element.name)}, {why}", element.position)

        try:
            columns, offset = _read_element(body, offset, element)
        except EOFError:
            raise fail(0, f"the data do not make {element.count} rows. {RECOPY}") from None
        tables[element.name] = columns, fail
    if bytes(body[offset:]).strip() if binary else offset < len(body):
        message = "there are more data than the header announces. Correct its counts."
        raise cursor.error(message) if binary else cursor.word_error(start, offset // 8, message)

    def scalars(name: str, keys: list[str]) -> Float[np.ndarray, "rows keys"]:
        columns, fail = tables[name]
        if any(key not in columns or (columns[key][0] != 1).any() for key in keys):
            raise fail(0, f"the properties {', '.join(keys)} are needed. Export the mesh again.")
        return np.stack([columns[key][1] for key in keys], axis=1)

    points, segments, triangles = np.empty((0, 3)), [], []
    if "vertex" in tables:
        columns, at_fault = tables["vertex"]
        points = scalars("vertex", ["x", "y", "z"] if "z" in columns else ["x", "y"])
        assembly.checked_points(points, at_fault)
    if "edge" in tables:
        ends = scalars("edge", ["vertex1", "vertex2"]).ravel()
        segments.append(
            assembly.checked_indices(ends, len(points), tables["edge"][1]).reshape(-1, 2)
        )
    if "face" in tables:
        columns, at_fault = tables["face"]
        faces = columns.get("vertex_indices") or columns.get("vertex_index")
        if faces is None:
            raise at_fault(0, "the list vertex_indices is needed. Export the mesh again.")
        indices = assembly.checked_indices(faces[1], len(points), at_fault)
        triangles.append(assembly.split_polygons(faces[0], indices))
    if "tristrips" in tables:
        raise tables["tristrips"][1](0, "strips are not read. Export the mesh with faces.")
    return assembly.assemble(source, points, segments, triangles, binary=binary)


def _read_header(cursor: Cursor) -> tuple[bool, list[_Element]]:
    """Whether the data are binary, and the elements that have any rows."""
    if [word.lower() for word in cursor.words()] != ["ply"]:
        raise cursor.error("the file does not start with 'ply'. Export it again as PLY.")
    order = None
    elements: list[_Element] = []

    def code(name: str) -> str:
        return "=d" if order == "=" else f"{order}{_TYPES[name]}"

    while (words := [word.lower() for word in cursor.words()]) != ["end_header"]:
        match words:
            case ["comment" | "obj_info", *_]:
                pass
            case ["format", encoding, _] if encoding in _BYTE_ORDERS and not order:
                order = _BYTE_ORDERS[encoding]
            case ["element", name, count] if order:
                elements.append(_Element(name, cursor.count(count), cursor.mark, {}))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties[name] = None, code(kind)
            case ["property", "list", size, kind, name] if elements and {size, kind} <= {*_TYPES}:
                elements[-1].properties[name] = code(size), code(kind)
            case _:
                found = quoted(" ".join(words)) if words else "the end of the file"
                raise cursor.error(f"{found} does not belong in a PLY header. {RECOPY}")
    return order != "=", [element for element in elements if element.count]


def _read_row(body: memoryview, offset: int, element: _Element) -> tuple[list[int], int]:
    """For each property, where its values start and how many they are; and the row's end."""
    spans = []
    for size_code, code in element.properties.values():
        size = 1
        if size_code:
            if offset + struct.calcsize(size_code) > len(body):
                raise EOFError
            (size,) = struct.unpack_from(size_code, body, offset)
            offset += struct.calcsize(size_code)
            if not 0 <= size <= len(body) or size % 1:
                raise EOFError
        spans += [offset, int(size)]
        offset += int(size) * struct.calcsize(code)
    if offset > len(body):
        raise EOFError
    return spans, offset


def _read_element(body: memoryview, offset: int, element: _Element) -> tuple[_Columns, int]:
    """The element's columns and its end. Rows that are all as long as the first need no loop."""
    count, properties = element.count, element.properties
    spans, end = _read_row(body, offset, element)
    stride = end - offset
    if offset + count * stride <= len(body):
        columns = {}
        for (name, (size_code, code)), at, size in zip(
            properties.items(), spans[::2], spans[1::2], strict=True
        ):
            if size_code:
                before = at - struct.calcsize(size_code)
                if (np.ndarray(count, size_code, body, before, (stride,)) != size).any():
                    break
            values = np.ndarray((count, size), code, body, at, (stride, struct.calcsize(code)))
            columns[name] = np.broadcast_to(size, count), values.astype(np.float64).ravel()
        else:
            return columns, offset + count * stride

    every = []
    for _ in range(count):
        spans, offset = _read_row(body, offset, element)
        every += spans
    table = np.array(every).reshape(count, -1, 2)
    columns = {}
    for index, (name, (_, code)) in enumerate(properties.items()):
        starts, sizes, width = table[:, index, 0], table[:, index, 1], struct.calcsize(code)
        if not sizes.any():
            columns[name] = sizes, np.empty(0)
            continue
        at_any_byte = np.ndarray(len(body) - width + 1, code, body, 0, (1,))
        firsts = np.repeat(starts - width * (np.cumsum(sizes) - sizes), sizes)
        columns[name] = sizes, at_any_byte[firsts + width * np.arange(len(firsts))].astype(float)
    return columns, offset


def write(shape: Shape, suffix: str) -> bytes:
    """Vertices as doubles, with faces or edges; binary if the shape came so."""
    points, cells, binary = assembly.complete_points(shape), shape.cells, assembly.was_binary(shape)
    head = [
        f"ply\nformat {'binary_little_endian' if binary else 'ascii'} 1.0",
        f"comment {assembly.comment(shape)}\nelement vertex {len(points)}",
        *(f"property double {axis}" for axis in "xyz"),
    ]
    body = points.astype("<f8").tobytes() if binary else format_rows(points).encode()
    if cells is not None and cells.shape[1] == 2:
        head.append(f"element edge {len(cells)}\nproperty int vertex1\nproperty int vertex2")
        body += cells.astype("<i4").tobytes() if binary else format_rows(cells).encode()
    elif cells is not None:
        head.append(f"element face {len(cells)}\nproperty list uchar int vertex_indices")
        faces = np.empty(len(cells), [("size", "u1"), ("corners", "<i4", 3)])
        faces["size"], faces["corners"] = 3, cells
        body += faces.tobytes() if binary else format_rows(cells, "3 ").encode()
    return "\n".join([*head, "end_header\n"]).encode() + body


FORMAT = Format(suffixes=(".ply",), read=read, write_shape=write)
