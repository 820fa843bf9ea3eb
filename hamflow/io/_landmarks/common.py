"""What the landmark formats share: rows of numbers, labels and units."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._data.shapes import Shape, origin_of
from .._numbers import quoted, to_count
from .._source import RECOPY, Source

RESULT_SUFFIX = ".csv"
"""The format of the results, for a shape whose own format is not written."""

MILLIMETRES = {"mm": 1.0, "um": 1e-3, "nm": 1e-6, "cm": 10.0, "m": 1e3, "[in_i]": 25.4}
"""How many millimetres each unit is, by its code in UCUM, which Slicer uses."""

_METRE_PREFIXES = {"": "m", "centi": "cm", "milli": "mm", "micro": "um", "nano": "nm"}
_UNIT_SPELLINGS = {
    **dict.fromkeys(["µm", "μm", "micron", "microns"], "um"),
    **dict.fromkeys(["in", "inch", "inches"], "[in_i]"),
    **{
        prefix + metre: code
        for prefix, code in _METRE_PREFIXES.items()
        for metre in ("meter", "meters", "metre", "metres")
    },
}


class Line(NamedTuple):
    """Some text, and the number of the line that it stands on."""

    number: int
    text: str


def filled_lines(source: Source) -> list[Line]:
    """The lines that are not blank, without the empty cells that a spreadsheet pads them with."""
    lines = (Line(n, text.strip().strip(",; \t")) for n, text in enumerate(source.lines, 1))
    return [line for line in lines if line.text]


def fields(text: str) -> list[str]:
    """A row's values, between spaces or semicolons, or else between commas."""
    found = text.replace(", ", " ").replace(";", " ").split()
    return found if len(found) > 1 else text.split(",")


def count_in(source: Source, line: Line, what: str) -> int:
    """The count, 1 or more, that is all of `line`."""
    if count := to_count(line.text):
        return count
    raise source.error(f"{quoted(line.text)} is not a number of {what}. Correct it.", line.number)


def counted_rows(source: Source) -> list[Line]:
    """The rows of a file whose first line names its format, and whose second counts the rows."""
    _, count, *rows = filled_lines(source)
    if count_in(source, count, "points") != len(rows):
        why = f"{count.text} points are announced, and {len(rows)} follow. {RECOPY}"
        raise source.error(why, count.number)
    return rows


def coordinates(source: Source, cells: Sequence[Line], dim: int) -> Float[np.ndarray, "n d"]:
    """Points from their coordinates in reading order, which may have decimal commas."""
    texts = [cell.text for cell in cells]
    decimal = source.options.decimal or ("." if any("." in text for text in texts) else ",")
    return source.points(texts, [cell.number for cell in cells], dim, decimal)


def point_a_row(
    source: Source, rows: Iterable[tuple[int, list[str]]], dim: int
) -> Float[np.ndarray, "n d"]:
    """Convert rows to points. Each row is the number of its line and its `dim` values."""
    cells = []
    for number, values in rows:
        if len(values) != dim:
            raise source.error(f"the point has {len(values)} value(s), not {dim}. {RECOPY}", number)
        cells += [Line(number, value) for value in values]
    return coordinates(source, cells, dim)


def unit_named(name: str) -> float | None:
    """How many millimetres a unit is, or None if it is not known."""
    name = name.strip().lower()
    return MILLIMETRES.get(_UNIT_SPELLINGS.get(name, name))


def stated_unit(source: Source, name: str) -> float | None:
    """How many millimetres a file's unit is. An unknown unit gives None and a warning."""
    unit = unit_named(name)
    if unit is None:
        source.warn(
            f"the unit {quoted(name)} is not known, so it is not compared with that of other "
            "files. If it is mm, um, cm or m, write that."
        )
    return unit


def labels_for_slicer(shape: Shape) -> list[str]:
    """The labels that the points were read with, or else Slicer's defaults F-1, F-2 and so on."""
    origin, count = origin_of(shape), len(shape.points)
    if origin and len(origin.point_names) == count:
        return list(origin.point_names)
    return [f"F-{i + 1}" for i in range(count)]
