"""PLY's container: named tables of numbers and lists, as ASCII or binary in either byte order."""

import dataclasses
import re
import struct

import numpy as np

from .._numbers import quoted
from .._source import RECOPY, Source
from .cursor import PADDING, Cursor, encoded
from .mesh import Array, Arrays
from .rows import Rows, columns_as_text, even, in_type, side_by_side

_TYPES = {
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32"], "bBhHiI", strict=True)),
    **{"int64": "q", "uint64": "Q", "float32": "f", "float64": "d", "float": "f", "double": "d"},
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint"], "bBhHiI", strict=True)),
}
_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}  # the last of each is the usual
_BINARY_MARK = re.compile(rb"[\r\n][ \t]*format[ \t]+binary_", re.IGNORECASE)
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclasses.dataclass(frozen=True, eq=False)
class Element:
    """One table, such as the vertices. Each property is an array with one component.

    Attributes:
        name: The element's name in the header.
        count: The number of rows.
        properties: The columns.
        line: Where the header describes it, if it was read.
    """

    name: str
    count: int
    properties: Arrays
    line: int | None = None

    def error(self, source: Source, why: str) -> ValueError:
        return source.error(f"in the element {quoted(self.name)}, {why}", self.line)


@dataclasses.dataclass(frozen=True)
class _Layout:
    """How an element's rows are stored."""

    name: str
    count: int
    line: int
    properties: dict[str, tuple[str | None, str]]  # the codes of a list's length and of the values
    declared: dict[str, np.dtype]  # the values' types, which differ from those codes in text


def read_elements(source: Source, exact: set[str]) -> tuple[list[Element], list[str], bool]:
    """The elements that have any rows, the lines of comment, and whether the data are binary.

    Properties named in `exact` keep all the digits of a text file, whatever type it declares.
    """
    cursor = Cursor(source, _BINARY_MARK)
    binary, layouts, comments = _read_header(cursor)
    start = cursor.position
    # Text becomes a block of doubles, so that one parser serves both encodings.
    body = memoryview(cursor.data)[start:] if binary else memoryview(cursor.text().tobytes())
    elements, offset = [], 0
    for layout in layouts:
        element = Element(layout.name, layout.count, (), layout.line)
        try:
            columns, offset = _read_element(body, offset, layout)
        except EOFError:
            why = f"the data do not make {layout.count} rows. {RECOPY}"
            raise element.error(source, why) from None
        properties = []
        for name, (lengths, values) in columns.items():
            if not binary and name.lower() not in exact:
                values = in_type(values, layout.declared[name])
            is_list = layout.properties[name][0] is not None
            properties.append(Array(name, values[:, None], lengths=lengths if is_list else None))
        elements.append(dataclasses.replace(element, properties=tuple(properties)))
    if bytes(body[offset:]).strip(PADDING) if binary else offset < len(body):
        message = "there are more data than the header announces. Correct its counts."
        raise cursor.error(message) if binary else cursor.word_error(start, offset // 8, message)
    return elements, comments, binary


def _read_header(cursor: Cursor) -> tuple[bool, list[_Layout], list[str]]:
    if [word.lower() for word in cursor.words()] != ["ply"]:
        raise cursor.error("the file does not start with 'ply'. Export it again as PLY.")
    order = None
    layouts: list[_Layout] = []
    comments: list[str] = []
    line, counted = 1, 0  # the number of the line that starts at a position

    def code(name: str) -> str:
        return "=d" if order == "=" else f"{order}{_TYPES[name]}"

    def add_property(name: str, size: str | None, kind: str) -> None:
        if name in layouts[-1].properties:
            raise cursor.error(f"the property {quoted(name)} is here twice. Rename one.")
        layouts[-1].properties[name] = size and code(size), code(kind)
        layouts[-1].declared[name] = np.dtype(_TYPES[kind])

    while True:
        words = cursor.words()
        match [word.lower() for word in words]:
            case ["end_header"]:
                return order != "=", [layout for layout in layouts if layout.count], comments
            case ["comment" | "obj_info" as key, *_]:
                comments.append(" ".join([key, *words[1:]]).removeprefix("comment").lstrip())
            case ["format", encoding, _] if encoding in _BYTE_ORDERS and not order:
                order = _BYTE_ORDERS[encoding]
            case ["element", _, count] if order:
                line, counted = line + cursor.data.count(b"\n", counted, cursor.mark), cursor.mark
                layouts.append(_Layout(words[1], cursor.count(count), line, {}, {}))
            case ["property", kind, _] if layouts and kind in _TYPES:
                add_property(words[-1], None, kind)
            case ["property", "list", size, kind, _] if layouts and {size, kind} <= {*_TYPES}:
                add_property(words[-1], size, kind)
            case _:
                found = quoted(" ".join(words)) if words else "the end of the file"
                raise cursor.error(f"{found} does not belong in a PLY header. {RECOPY}")


def _read_row(body: memoryview, offset: int, element: _Layout) -> tuple[list[int], int]:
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


def _read_element(body: memoryview, offset: int, element: _Layout) -> tuple[dict[str, Rows], int]:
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
            columns[name] = np.broadcast_to(size, count), values.astype(code[1:]).ravel()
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
            columns[name] = sizes, np.empty(0, code[1:])
            continue
        at_any_byte = np.ndarray(len(body) - width + 1, code, body, 0, (1,))
        firsts = np.repeat(starts - width * (np.cumsum(sizes) - sizes), sizes)
        columns[name] = sizes, at_any_byte[firsts + width * np.arange(len(firsts))].astype(code[1:])
    return columns, offset


def written(elements: list[Element], comments: tuple[str, ...], binary: bool) -> bytes:
    """A file with these elements, less those that are empty."""
    head = ["ply", f"format {'binary_little_endian' if binary else 'ascii'} 1.0"]
    head += [line if line.startswith("obj_info ") else f"comment {line}" for line in comments]
    body = []
    for element in elements:
        if not element.count or not element.properties:
            continue
        head.append(f"element {element.name} {element.count}")
        columns = []
        for array in element.properties:
            values, kind = array.values.ravel(), _NAMES[array.values.dtype]
            if (lengths := array.lengths) is None:
                head.append(f"property {kind} {array.name}")
                columns.append(even(values))
                continue
            counts = lengths.astype(np.uint8 if lengths.max() < 256 else np.int32)
            head.append(f"property list {_NAMES[counts.dtype]} {kind} {array.name}")
            columns += [even(counts), (lengths, values)]
        body.append(_binary_rows(columns) if binary else columns_as_text(columns).encode())
    return encoded("\n".join([*head, "end_header\n"])) + b"".join(body)


def _binary_rows(columns: list[Rows]) -> bytes:
    as_bytes = [
        (lengths * values.itemsize, values.astype(values.dtype.newbyteorder("<")).view(np.uint8))
        for lengths, values in columns
    ]
    return side_by_side(as_bytes)[1].tobytes()
