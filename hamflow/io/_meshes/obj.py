"""Wavefront OBJ."""

import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from ..._shapes import Shape
from .._format import Format
from .._numbers import format_rows, quoted, to_floats
from .._source import RECOPY, Source
from . import assembly

_KEYWORD = re.compile(r"[a-z][a-z_0-9]*")


def read(source: Source) -> list[Shape]:
    """All the file's vertices, with its faces or lines, as one shape."""
    coordinates: list[str] = []
    lines: list[int] = []
    cells: dict[str, list[tuple[int, int, list[str]]]] = {"f": [], "l": []}
    for number, words in _statements(source):
        key = words[0].lower()
        if key in ("v", "f", "l") and len(words) < (3 if key == "l" else 4):
            raise source.error(f"{quoted(' '.join(words))} has too few values. {RECOPY}", number)
        if key == "v":
            coordinates += words[1:4]
            lines.append(number)
        elif key in cells:
            cells[key].append((number, len(lines), words[1:]))
        elif not _KEYWORD.fullmatch(key) or (key[0] in "vf" and key[1:2].isdigit()):
            raise source.error(f"{quoted(words[0])} is not an OBJ statement. {RECOPY}", number)
    points = source.points(coordinates, lines, 3) if lines else np.empty((0, 3))
    segments = assembly.split_polylines(*_indices(source, cells["l"], len(points)))
    triangles = assembly.split_polygons(*_indices(source, cells["f"], len(points)))
    return assembly.assemble(source, points, [segments], [triangles])


def _statements(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Each statement's last line and its words. A backslash continues a statement."""
    words: list[str] = []
    for number, text in enumerate(source.lines, 1):
        text = text.partition("#")[0].rstrip()
        words += text.removesuffix("\\").split()
        if words and (not text.endswith("\\") or number == len(source.lines)):
            yield number, words
            words = []


def _indices(
    source: Source, cells: list[tuple[int, int, list[str]]], count: int
) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " indices"]]:
    """The cells' sizes and indices. OBJ counts from 1, or back from the latest vertex."""
    sizes = np.array([len(corners) for _, _, corners in cells], dtype=int)
    fail = source.at_lines(np.repeat([line for line, _, _ in cells], sizes).tolist())
    values = to_floats([c.partition("/")[0] for _, _, corners in cells for c in corners], fail)
    before = np.repeat([seen for _, seen, _ in cells], sizes)
    values = np.where(values < 0, values + before, values - 1)
    return sizes, assembly.checked_indices(values, count, fail, base=1)


def write(shape: Shape, suffix: str) -> str:
    """Vertices, then faces or lines."""
    text = f"# {assembly.comment(shape)}\n" + format_rows(assembly.complete_points(shape), "v ")
    if shape.cells is None:
        return text
    return text + format_rows(shape.cells + 1, "f " if shape.cells.shape[1] == 3 else "l ")


FORMAT = Format(suffixes=(".obj",), read=read, write_shape=write)
