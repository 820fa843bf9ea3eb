"""Write shapes or an image to a file."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from .._atomic import replacing
from .._shapes import Image, Shape
from . import _fcsv, _markups, _npy, _obj, _ply, _png, _stl, _table, _tps, _vtk
from ._source import suffix_in

_FOR_MANY: dict[str, Callable[[list[Shape], str], str | bytes]] = {
    ".csv": _table.write,
    ".tsv": _table.write,
    ".txt": _table.write,
    ".npy": lambda shapes, _: _npy.write(shapes),
    ".tps": lambda shapes, _: _tps.write(shapes),
    ".mrk.json": lambda shapes, _: _markups.write(shapes),
}
_FOR_ONE: dict[str, Callable[[Shape], str | bytes]] = {
    ".fcsv": _fcsv.write,
    ".vtk": _vtk.write,
    ".ply": _ply.write,
    ".obj": _obj.write,
    ".stl": _stl.write,
}
SUFFIXES = (*_FOR_MANY, *_FOR_ONE)


def write(path: str | os.PathLike[str], shapes: Shape | Image | Iterable[Shape | Image]) -> None:
    """Write one shape or several, whole or not at all, in the format that the suffix names.

    Tables, .npy, .tps and .mrk.json hold several shapes; only mesh formats hold cells. A shape
    that was read from the same format keeps its labels, column names and coordinate system.
    Missing folders are made.

    Raises:
        ValueError: The format cannot hold the shapes, or the file cannot be written.
    """
    try:
        items = list(shapes) if isinstance(shapes, Iterable) else [shapes]
        content = _encode(items, suffix_in(Path(path)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    store(path, content)


def store(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Put `content` at `path`, whole or not at all."""
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Choose another place to write to.") from None


def _encode(items: list[Shape | Image], suffix: str) -> str | bytes:
    if not items or not all(isinstance(item, Shape | Image) for item in items):
        raise ValueError("Give one or more shapes. Wrap an array as hamflow.io.Shape(points).")
    if isinstance(items[0], Image) and len(items) == 1 and suffix in (".png", ".npy"):
        return _png.write(items[0]) if suffix == ".png" else _npy.write_array(items[0].values)
    shapes = [item for item in items if isinstance(item, Shape)]
    if len(shapes) < len(items):
        raise ValueError("An image needs a .png or .npy file of its own.")
    if suffix in _FOR_MANY:
        return _FOR_MANY[suffix](shapes, suffix)
    if suffix not in _FOR_ONE:
        known = ", ".join(SUFFIXES)
        raise ValueError(f"Shapes cannot be written as {suffix!r}. Use one of {known}.")
    if len(shapes) > 1:
        raise ValueError(f"A {suffix} file holds one shape, not {len(shapes)}. Write a file each.")
    return _FOR_ONE[suffix](shapes[0])
