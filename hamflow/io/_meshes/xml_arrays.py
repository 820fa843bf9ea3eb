"""The arrays of VTK's XML files: text, base64 or raw; inline or appended; compressed or not."""

import base64
import binascii
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Literal
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Shaped

from .._numbers import Fail, quoted, to_count
from .._source import RECOPY, Source
from .cursor import decoded, encoded
from .mesh import Array
from .rows import as_text, even
from .vtk_arrays import typed_numbers

_MOST_VALUES = 2**27  # in all the arrays of a file: 1 GiB as float64
_NUMBERS = ["Float32", "Float64", *(f"{u}Int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64))]
_TYPES = {name: np.dtype(name.lower()) for name in _NUMBERS}
_TYPES |= {"Bit": np.dtype(bool), "String": np.dtype(object)}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_INFLATERS: dict[str, Callable[[], "zlib._Decompress | lzma.LZMADecompressor"]] = {
    "vtkZLibDataCompressor": zlib.decompressobj,
    "vtkLZMADataCompressor": lambda: lzma.LZMADecompressor(memlimit=2**28),
}
_APPENDED = re.compile(rb"(<AppendedData\b[^<>]*>)\s*_")
_BLOCK_BYTES = 2**15  # Arrays are compressed in blocks of this size.

FILE_ATTRIBUTES = {
    "version": "1.0",
    "byte_order": "LittleEndian",
    "header_type": "UInt64",
    "compressor": "vtkZLibDataCompressor",
}
"""How the arrays of `element_of` are encoded."""


class _Stream:
    """Bytes, raw or in base64. A header may be encoded with its data or apart from them."""

    def __init__(self, data: bytes | memoryview, is_raw: bool) -> None:
        self._data, self._is_raw, self._spare = memoryview(data), is_raw, b""

    def take(self, size: int) -> bytes:
        wanted = max(size - len(self._spare), 0)
        length = wanted if self._is_raw else (wanted + 2) // 3 * 4
        chunk, self._data = self._data[:length], self._data[length:]
        data = self._spare + (chunk if self._is_raw else binascii.a2b_base64(chunk))
        if len(data) < size:
            raise EOFError
        self._spare = data[size:]
        return data[:size]


class Document:
    """A file's tree of elements, and the arrays in it.

    Attributes:
        root: The element VTKFile.
        binary: Whether any array that has been read was not text.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.binary = source, False
        self._values_left = _MOST_VALUES
        if appended := _APPENDED.search(source.data):  # what follows it need not be XML
            markup: bytes | str = source.data[: appended.end(1)] + b"</AppendedData></VTKFile>"
            self._appended = memoryview(source.data)[appended.end() :]
        else:
            markup, self._appended = source.characters().lstrip(), memoryview(b"")
        try:
            self.root = ElementTree.fromstring(markup)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise source.error(f"this is not VTK's XML ({error}). {RECOPY}") from None
        order = self._choice("byte_order", "LittleEndian", "BigEndian")
        self._order: Literal["<", ">"] = "<" if order == "LittleEndian" else ">"
        self._header = _TYPES[self._choice("header_type", "UInt32", "UInt64")]

    def _choice(self, key: str, default: str, *others: str) -> str:
        value = self.root.get(key, default)
        if value != default and value not in others:
            raise self.source.error(
                f"the {key} {quoted(value)} is not read. Save the mesh again with "
                f"{' or '.join(filter(None, [default, *others]))}."
            )
        return value

    def count(self, element: ElementTree.Element, key: str, default: int = 0) -> int:
        """The count in an element's attribute."""
        text = element.get(key, str(default)).strip()
        if (count := to_count(text)) is None:
            raise self.source.error(f"{key} is {quoted(text)}, which is not a count. {RECOPY}")
        return count

    def array(self, element: ElementTree.Element, rows: int | None, role: str = "") -> Array:
        """Read the array in `element`. If `rows` is given, the array must have that many rows."""
        name, kind = element.get("Name", ""), element.get("type", "")

        def error(why: str) -> ValueError:
            return self.source.error(f"in the array {quoted(name)}, {why} {RECOPY}")

        components = self.count(element, "NumberOfComponents", 1)
        if kind not in _TYPES or not 0 < components <= _MOST_VALUES:
            raise error(f"{components} component(s) of the type {quoted(kind)} cannot be read.")
        try:
            values = self._values(element, _TYPES[kind], lambda _, why: error(why))
        except (EOFError, binascii.Error, zlib.error, lzma.LZMAError):
            raise error("the data cannot be decoded.") from None
        expected = (len(values) // components if rows is None else rows) * components
        if kind == "Bit" and 0 < len(values) - expected < 8:  # the last byte's spare bits
            values = values[:expected]
        if len(values) != expected:
            raise error(f"there are {len(values)} values, and {expected} are announced.")
        named = len(values) and any(key.startswith("ComponentName") for key in element.attrib)
        parts = (element.get(f"ComponentName{i}", "") for i in range(components if named else 0))
        return Array(name, values.reshape(-1, components), role, tuple(parts))

    def _values(
        self, element: ElementTree.Element, dtype: np.dtype, fail: Fail
    ) -> Shaped[np.ndarray, " values"]:
        text = " ".join([element.text or "", *(child.tail or "" for child in element)])
        is_text = dtype.kind == "O"
        if element.get("format", "ascii") == "ascii":
            values = typed_numbers(text.split(), np.dtype(int) if is_text else dtype, fail)
            return _strings(values.astype(np.uint8).tobytes()) if is_text else values
        self.binary = True
        if element.get("format") == "appended":
            is_raw = self.root.find("AppendedData[@encoding='raw']") is not None
            stream = _Stream(self._appended[self.count(element, "offset") :], is_raw)
        else:
            stream = _Stream("".join(text.split()).encode(), is_raw=False)
        data = self._bytes(stream, {"b": 1 / 8, "O": 1}.get(dtype.kind, dtype.itemsize))
        if is_text:
            return _strings(data)
        if dtype.kind == "b":
            return np.unpackbits(np.frombuffer(data, np.uint8)).astype(bool)
        if len(data) % dtype.itemsize:
            raise EOFError
        return np.frombuffer(data, dtype.newbyteorder(self._order)).astype(dtype)

    def _bytes(self, stream: _Stream, value_size: float) -> bytes:
        """The bytes of one array. Their number is checked before any is decompressed."""

        def numbers(count: int) -> list[int]:
            data = stream.take(count * self._header.itemsize)
            return np.frombuffer(data, self._header.newbyteorder(self._order)).tolist()

        def allowed(size: int) -> int:
            self._values_left -= int(size / value_size)
            if self._values_left < 0:
                raise self.source.error(
                    f"the arrays announce more than the limit of {_MOST_VALUES:,} values. Thin the "
                    "mesh or drop some of its data; if it is small, export it again."
                )
            return size

        compressor = self._choice("compressor", "", *_INFLATERS)
        if not compressor:
            return stream.take(allowed(numbers(1)[0]))
        count, full, last = numbers(3)
        lengths = numbers(count)
        sizes = [full] * (count - 1) + [last or full] if count else []
        allowed(sum(sizes))
        blocks = []
        for length, size in zip(lengths, sizes, strict=True):
            inflater = _INFLATERS[compressor]()
            blocks.append(inflater.decompress(stream.take(length), size + 1))
            if len(blocks[-1]) != size or not inflater.eof:
                raise EOFError
        return b"".join(blocks)


def _strings(data: bytes) -> Shaped[np.ndarray, " strings"]:
    return np.array([decoded(string) for string in data.split(b"\0")[:-1]], object)


def attribute(text: str) -> str:
    """`text` without the characters that XML forbids."""
    return re.sub("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", "\ufffd", text)


def element_of(array: Array, binary: bool) -> ElementTree.Element:
    """The element that holds `array`, as text or as compressed base64."""
    values = array.values
    element = ElementTree.Element(
        "Array" if array.is_text else "DataArray",
        {f"ComponentName{i}": attribute(part) for i, part in enumerate(array.parts) if part},
        type=_NAMES[values.dtype],
        Name=attribute(array.name),
        NumberOfComponents=str(values.shape[1]),
        NumberOfTuples=str(len(values)),
        format="binary" if binary else "ascii",
    )
    if array.is_text:
        strings = (encoded(string).replace(b"\0", b" ") + b"\0" for string in values.flat)
        values = np.frombuffer(b"".join(strings), np.int8)[None]
    if not binary:
        element.text = "\n" + as_text(even(values))
        return element
    stored = np.packbits(values) if values.dtype == bool else values
    data = stored.astype(stored.dtype.newbyteorder("<")).tobytes()
    starts = range(0, len(data), _BLOCK_BYTES)
    blocks = [zlib.compress(data[start : start + _BLOCK_BYTES]) for start in starts]
    header = np.array(
        [len(blocks), _BLOCK_BYTES, len(data) % _BLOCK_BYTES, *map(len, blocks)], "<u8"
    )
    element.text = (
        base64.b64encode(header.tobytes()) + base64.b64encode(b"".join(blocks))
    ).decode()
    return element
