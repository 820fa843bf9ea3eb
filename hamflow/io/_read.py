"""Read a file or a folder."""

import dataclasses
import numbers
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._errors import HamflowWarning, some
from .._shapes import Image, Shape
from . import _fcsv, _markups, _npy, _obj, _ply, _png, _stl, _table, _tps, _vtk
from ._names import natural_key
from ._source import Options, Source, suffix_in
from ._space import is_flat, padded

_READERS: dict[str, Callable[[Source], Sequence[Shape | Image]]] = {
    ".csv": _table.read,
    ".tsv": _table.read,
    ".txt": _table.read,
    ".npy": _npy.read,
    ".tps": _tps.read,
    ".fcsv": _fcsv.read,
    ".mrk.json": _markups.read,
    ".vtk": _vtk.read,
    ".ply": _ply.read,
    ".obj": _obj.read,
    ".stl": _stl.read,
    ".png": _png.read,
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read(
    path: str | os.PathLike[str],
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dim: int | None = None,
    kind: Literal["points", "image"] | None = None,
) -> list[Shape | Image]:
    """Read the shapes or images in a file, or in all the files of a folder.

    The suffix gives the format: .csv, .tsv, .txt, .npy, .tps, .fcsv, .mrk.json, .vtk, .ply, .obj,
    .stl or .png. The options are needed only where a message asks for one, and formats that have
    no use for an option ignore it.

    Args:
        path: A file of up to 1 GiB, or a folder, whose files are read in natural order.
        columns: A table's coordinates, by name or by position from 0: `["x", "y"]` or `"1,2"`.
        header: Whether a table's first row names its columns.
        delimiter: The character between a table's cells; `" "` is any white space.
        decimal: A table's decimal mark, `"."` or `","`.
        dim: The points' dimension. A table with a multiple of it in columns has a shape a row.
            2 drops a z that is 0 throughout, and 3 keeps it.
        kind: Whether a .npy file holds `"points"` or an `"image"`.

    Raises:
        ValueError: The file is missing, damaged or ambiguous. The message gives the remedy.
    """
    options = _checked_options(columns, header, delimiter, decimal, dim, kind)
    path = Path(path)
    shapes: list[Shape | Image] = []
    try:
        for file in files_in(path) if path.is_dir() else [path]:
            source = _open(file, options)
            with np.errstate(invalid="ignore", over="ignore"):  # readers check the values
                shapes += [_in_dimension(source, s) for s in _READERS[source.suffix](source)]
            for message in dict.fromkeys(source.warnings):
                warnings.warn(message, HamflowWarning, stacklevel=2)
    except OSError as error:
        where = error.filename or path
        raise ValueError(f"{where}: {error.strerror}. Check the name and the path.") from None
    return shapes


def files_in(folder: Path) -> list[Path]:
    """The files that make up a folder's collection, in natural order."""
    ignored = (".", "~$", "readme", "licence", "license", "thumbs.db", "desktop.ini")
    files = sorted(
        (p for p in folder.iterdir() if not p.is_dir() and not p.name.lower().startswith(ignored)),
        key=lambda file: natural_key(file.name),
    )
    known = [file for file in files if suffix_in(file) in _READERS]
    if not known:
        raise ValueError(f"{folder}: no file in this folder ends in {', '.join(_READERS)}.")
    if other := [f.name for f in files if suffix_in(f) not in (*_READERS, ".series")]:
        message = f"{folder}: files of unknown formats are left out: {some(other)}."
        warnings.warn(message, HamflowWarning, stacklevel=3)
    return known


def _open(path: Path, options: Options) -> Source:
    if suffix_in(path) not in _READERS:
        path.stat()  # a wrong path is the likelier fault, so it is reported first
        raise ValueError(
            f"{path}: the suffix {path.suffix!r} is not known. Export the data as one of "
            f"{', '.join(_READERS)}."
        )
    return Source(path, options)


def _in_dimension(source: Source, shape: Shape | Image) -> Shape | Image:
    dim = source.options.dim
    if isinstance(shape, Image) or dim is None or dim == shape.points.shape[1]:
        return shape
    if dim == 2 and is_flat(shape.points):
        return dataclasses.replace(shape, points=shape.points[:, :2])
    if dim == 3 and shape.points.shape[1] == 2:
        return dataclasses.replace(shape, points=padded(shape.points))
    raise source.error(
        f"the points have {shape.points.shape[1]} dimensions, not {dim}. Leave out --dim "
        "(dim= in Python)."
    )


def _checked_options(
    columns: Any, header: Any, delimiter: Any, decimal: Any, dim: Any, kind: Any
) -> Options:
    def require(valid: bool, name: str, value: object, expected: str) -> None:
        if not valid and value is not None:
            raise ValueError(f"--{name} ({name}= in Python) takes {expected}, not {value!r}.")

    if isinstance(columns, str):
        columns = [column.strip() for column in columns.split(",")]
    chosen = tuple(columns) if np.iterable(columns) else ()
    valid = bool(chosen) and all(isinstance(c, str | numbers.Integral) for c in chosen)
    require(valid, "columns", columns, "a list of names or positions")
    require(isinstance(header, bool), "header", header, "True or False")
    if isinstance(delimiter, str):
        delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    valid = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n.-'
    require(valid, "delimiter", delimiter, "one character, 'tab' or 'space'")
    require(decimal in (".", ","), "decimal", decimal, "'.' or ','")
    require(isinstance(dim, numbers.Integral) and int(dim) > 0, "dim", dim, "a positive integer")
    require(kind in ("points", "image"), "kind", kind, "'points' or 'image'")
    return Options(chosen or None, header, delimiter, decimal, dim, kind)
