"""The arrays of a legacy VTK file: the data on its points, on its cells, and about the whole."""

import contextlib
import dataclasses
import re
import urllib.parse

import numpy as np
from jaxtyping import Real, Shaped, UInt8

from .._numbers import Fail, quoted
from .._source import RECOPY
from .cursor import Cursor, decoded, encoded, numbers
from .mesh import Array, Arrays
from .rows import as_text, even, in_type

_NAMES = {  # under which each type is written
    "f4": "float",
    "f8": "double",
    "i1": "signed_char",
    "u1": "unsigned_char",
    "i2": "short",
    "u2": "unsigned_short",
    "i4": "int",
    "u4": "unsigned_int",
    "i8": "vtktypeint64",
    "u8": "vtktypeuint64",
    "b1": "bit",
}
_CODES = {
    **{name: code for code, name in _NAMES.items()},
    **{"char": "i1", "vtkidtype": "i4", "long": "i8", "unsigned_long": "u8"},
    **{f"vtktype{np.dtype(code).name}": code for code in _NAMES},
}
_ROLES = {  # each keyword's role, and its number of components where that is fixed
    "VECTORS": ("Vectors", 3),
    "NORMALS": ("Normals", 3),
    "TENSORS": ("Tensors", 9),
    "TENSORS6": ("Tensors", 6),
    "GLOBAL_IDS": ("GlobalIds", 1),
    "PEDIGREE_IDS": ("PedigreeIds", 1),
    "EDGE_FLAGS": ("EdgeFlag", 1),
}
_KEYWORDS = {form: keyword for keyword, form in _ROLES.items()}
_LENGTH_BYTES = (8, 4, 2, 1)  # of a binary string's length, by the value of its first two bits
_METADATA = re.compile(rb"\s*METADATA[ \t]*[\r\n]", re.IGNORECASE)
_TABLE = re.compile(rb"\s*LOOKUP_TABLE[ \t]", re.IGNORECASE)


def typed_numbers(words: list[str], dtype: np.dtype, fail: Fail) -> Real[np.ndarray, " words"]:
    """Numbers from text in their declared type. Integers keep all of their 64 bits."""
    if dtype.kind in "iu":
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(words, dtype)
    return in_type(numbers(words, fail), dtype)


def number_type(cursor: Cursor, kind: str) -> np.dtype:
    """The type that VTK calls `kind`."""
    if kind.lower() not in _CODES:
        raise cursor.error(f"{quoted(kind)} is not one of VTK's number types. {RECOPY}")
    return np.dtype(_CODES[kind.lower()])


class ArrayReader:
    """Gathers the arrays of a file, one statement at a time.

    Attributes:
        arrays: Those under "POINT_DATA", under "CELL_DATA", and in a "FIELD" above both.
    """

    def __init__(self, cursor: Cursor, binary: bool) -> None:
        self.arrays: dict[str, list[Array]] = {"FIELD": [], "POINT_DATA": [], "CELL_DATA": []}
        self._cursor, self._binary = cursor, binary
        self._current, self._rows = self.arrays["FIELD"], 0
        self._tables: dict[str, list[int]] = {}  # which scalars wait for each lookup table

    def read(self, words: list[str]) -> None:
        """Read the statement whose first line consists of `words`."""
        cursor, rows = self._cursor, self._rows
        match [words[0].upper(), *words[1:]]:
            case ["POINT_DATA" | "CELL_DATA" as key, count]:
                self._current, self._rows, self._tables = self.arrays[key], cursor.count(count), {}
            case ["METADATA"]:
                self._metadata(0)
            case ["FIELD", _, count]:
                for _ in range(cursor.count(count)):
                    self._field_array(cursor.words())
            case ["SCALARS", name, kind, *width] if len(width) < 2:
                components = cursor.count(width[0]) if width else 1
                table = cursor.words()[-1] if _TABLE.match(cursor.data, cursor.position) else ""
                self._add(name, self._values(rows, components, kind), "Scalars")
                self._tables.setdefault(table, []).append(len(self._current) - 1)
            case ["COLOR_SCALARS", name, width]:
                self._add(name, self._colours(rows, cursor.count(width)), "Scalars")
            case ["LOOKUP_TABLE", name, count]:
                palette = self._colours(cursor.count(count), 4)
                for at in self._tables.pop(name, []):
                    self._current[at] = dataclasses.replace(self._current[at], palette=palette)
            case ["TEXTURE_COORDINATES", name, width, kind]:
                self._add(name, self._values(rows, cursor.count(width), kind), "TCoords")
            case [key, name, kind] if key in _ROLES:
                self._add(name, self._values(rows, _ROLES[key][1], kind), _ROLES[key][0])
            case _:
                raise cursor.error(f"{quoted(' '.join(words))} does not open an array.")

    def _field_array(self, words: list[str]) -> None:
        if len(words) == 4:
            name, components, rows, kind = words
            count = self._cursor.count
            self._add(name, self._values(count(rows), count(components), kind))
        elif words != ["NULL_ARRAY"]:
            raise self._cursor.error(f"{quoted(' '.join(words))} does not open an array.")

    def _add(self, name: str, values: Shaped[np.ndarray, "rows parts"], role: str = "") -> None:
        parts: tuple[str, ...] = ()
        if not values.shape[1]:
            raise self._cursor.error(f"{quoted(name)} has no components.")
        if _METADATA.match(self._cursor.data, self._cursor.position):
            self._cursor.words()
            parts = self._metadata(values.shape[1])
        self._current.append(Array(_unescaped(name), values, role, parts))

    def _metadata(self, components: int) -> tuple[str, ...]:
        """The components' names. The rest is VTK's cache, of such things as the values' range."""
        parts: tuple[str, ...] = ()
        while line := self._cursor.line().strip():
            if line.upper() == "COMPONENT_NAMES":
                parts = tuple(_unescaped(self._cursor.line()) for _ in range(components))
        return parts

    def _values(self, rows: int, components: int, kind: str) -> Shaped[np.ndarray, "rows parts"]:
        cursor, count = self._cursor, rows * components
        if kind.lower() in ("string", "utf8_string"):
            values = np.array([self._string() for _ in range(count)], object)
        elif not self._binary:
            dtype, fail = number_type(cursor, kind), cursor.at_words()
            values = typed_numbers(cursor.take(count), dtype, fail)
        elif (dtype := number_type(cursor, kind)).kind == "b":
            values = np.unpackbits(cursor.binary((count + 7) // 8, "u1"), count=count).astype(bool)
        else:
            values = cursor.binary(count, f">{dtype.str[1:]}").astype(dtype)
        return values.reshape(rows, components)

    def _string(self) -> str:
        cursor = self._cursor
        if cursor.position >= len(cursor.data):
            raise cursor.error(f"the file ends within an array of text. {RECOPY}")
        if not self._binary:
            return _unescaped(cursor.line())
        size = _LENGTH_BYTES[cursor.data[cursor.position] >> 6]
        length = int(cursor.binary(1, f">u{size}")[0]) % 2 ** (8 * size - 2)
        return decoded(cursor.binary(length, "u1").tobytes())

    def _colours(self, rows: int, components: int) -> UInt8[np.ndarray, "rows components"]:
        if self._binary:
            return self._values(rows, components, "unsigned_char")
        return np.rint(255 * self._values(rows, components, "double").clip(0, 1)).astype(np.uint8)


def _unescaped(text: str) -> str:
    """Undo `_escaped`. The text's own spaces are escaped, so those round it are padding."""
    return urllib.parse.unquote(text.strip(" \t"), errors="surrogateescape")


def _escaped(text: str) -> str:
    """`text` as one word that no reader takes for a keyword."""
    word = urllib.parse.quote(encoded(text), safe="!$&'()*+,/:;<=>?@[]^{|}")
    is_keyword = word.upper().startswith(("METADATA", "NULL_ARRAY"))
    return f"%{ord(word[0]):X}{word[1:]}" if is_keyword else word


def block(values: Shaped[np.ndarray, "rows parts"], binary: bool) -> bytes:
    """The values of an array, or the points, as the file holds them."""
    if values.dtype == object:
        return b"".join(_string_bytes(text, binary) for text in values.flat) + b"\n"
    if not binary:
        return as_text(even(values)).encode()
    stored = np.packbits(values) if values.dtype == bool else values
    return stored.astype(stored.dtype.newbyteorder(">")).tobytes() + b"\n"


def _string_bytes(text: str, binary: bool) -> bytes:
    if not binary:
        return f"{_escaped(text)}\n".encode()
    data = encoded(text)
    size = min(size for size in _LENGTH_BYTES if len(data) < 2 ** (8 * size - 2))
    return (_LENGTH_BYTES.index(size) << (8 * size - 2) | len(data)).to_bytes(size) + data


def written(arrays: Arrays, binary: bool) -> bytes:
    """The statements that hold `arrays`: one for each that has a role, and a FIELD of the rest."""
    statements = [_statement(array, binary) for array in arrays]
    fields = [text for in_field, text in statements if in_field]
    parts = [text for in_field, text in statements if not in_field]
    if fields:
        parts += [f"FIELD FieldData {len(fields)}\n".encode(), *fields]
    return b"".join(parts)


def _statement(array: Array, binary: bool) -> tuple[bool, bytes]:
    """Whether the array belongs in a FIELD, and its text."""
    name, values = _escaped(array.name) or "unnamed", array.values
    rows, width = values.shape
    kind = "string" if array.is_text else _NAMES[values.dtype.str[1:]]
    role, tail = "" if array.is_text else array.role, b""
    if role == "Scalars" and array.is_colours and not array.parts and array.palette is None:
        head, values = f"COLOR_SCALARS {name} {width}", values if binary else values / 255
    elif role == "Scalars" and width <= 4:
        table = "default" if array.palette is None else f"{name}_colors"
        head = f"SCALARS {name} {kind} {width}\nLOOKUP_TABLE {table}"
        if (palette := array.palette) is not None:
            tail = f"LOOKUP_TABLE {table} {len(palette)}\n".encode()
            tail += block(palette if binary else palette / 255, binary)
    elif role == "TCoords" and width <= 3:
        head = f"TEXTURE_COORDINATES {name} {width} {kind}"
    elif (role, width) in _KEYWORDS:
        head = f"{_KEYWORDS[role, width]} {name} {kind}"
    else:
        head, role = f"{name} {width} {rows} {kind}", ""
    if array.parts:
        names = "".join(f"{_escaped(part)}\n" for part in array.parts)
        tail = f"METADATA\nCOMPONENT_NAMES\n{names}\n".encode() + tail
    return not role, f"{head}\n".encode() + block(values, binary) + tail
