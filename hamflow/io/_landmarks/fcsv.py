"""Slicer's older point lists, .fcsv."""

import csv
import dataclasses
import io

import numpy as np

from ..._shapes import Origin, Shape, origin_of
from .._format import Format
from .._names import plain_cell, safe_cell
from .._numbers import quoted
from .._source import RECOPY, Source
from .._space import flip, is_ras, space_note, stored_points
from .._tables.grid import split

_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_STATUS = 14  # Slicer 5 adds this field without naming it in the header
_UNPLACED = ("0", "1", "3")  # undefined, being previewed, skipped


@dataclasses.dataclass(frozen=True, kw_only=True)
class _FcsvOrigin(Origin):
    names: list[str]
    rows: list[list[str]]


def read(source: Source) -> list[Shape]:
    """The points in LPS. One that was not placed is missing."""
    # Slicer leaves carriage returns inside rows, so they end a line only where nothing else does.
    texts = source.text.replace("\r", "").split("\n") if "\n" in source.text else source.lines
    names, ras, rows, lines = _COLUMNS.split(","), None, [], []
    for number, text in enumerate(texts, 1):
        if text.lstrip().startswith("#"):
            key, _, value = (part.strip("# \t,") for part in text.partition("="))
            if key.lower() == "columns":
                names = split(value, ",")
            elif key.lower() == "coordinatesystem":
                if value.upper() not in ("0", "RAS", "1", "LPS"):
                    why = f"the coordinate system is {quoted(value)}. Save it in LPS or RAS."
                    raise source.error(why, number)
                ras = value.upper() in ("0", "RAS")
        elif text.strip(", \t"):
            rows.append([plain_cell(cell) for cell in split(text, ",")])
            lines.append(number)
    axes = _axes(names)
    if not rows or len(axes) < 3:
        raise source.error("there are no points with x, y and z. Place some and save it again.")
    if ras is None:
        source.warn("RAS is assumed, as in Slicer 4. Add '# CoordinateSystem = RAS' or LPS.")
        ras = True
    needed = max(max(axes) + 1, min(len(names), len(rows[0])))
    cells = []
    for row, line in zip(rows, lines, strict=True):
        if len(row) < needed:
            raise source.error(f"the row has {len(row)} field(s), not {needed}. {RECOPY}", line)
        unplaced = len(names) == _STATUS and len(row) == _STATUS + 2 and row[_STATUS] in _UNPLACED
        cells += ["nan"] * 3 if unplaced else [row[axis] for axis in axes]
    origin = _FcsvOrigin(suffix=".fcsv", notes=(space_note(ras),), ras=ras, names=names, rows=rows)
    return [origin.shape(flip(source.points(cells, lines, 3), ras), name=source.name)]


def _axes(names: list[str]) -> list[int]:
    """The positions of those of x, y and z that are among the columns."""
    folded = [name.lower() for name in names]
    return [folded.index(axis) for axis in "xyz" if axis in folded]


def write(shape: Shape, suffix: str) -> str:
    """The points with the labels and in the coordinate system that they came with."""
    points, origin = stored_points(shape), origin_of(shape)
    if isinstance(origin, _FcsvOrigin) and len(origin.rows) == len(points):
        names, rows = origin.names, origin.rows
    else:
        names = _COLUMNS.split(",")
        rows = [f"{i},,,,0,0,0,1,1,1,0,F-{i + 1},,".split(",") for i in range(len(points))]
    text = io.StringIO()
    text.write(
        "# Markups fiducial file version = 5.0\n"
        f"# CoordinateSystem = {'RAS' if is_ras(shape) else 'LPS'}\n# columns = {','.join(names)}\n"
    )
    table, axes = csv.writer(text, lineterminator="\n"), _axes(names)
    for old, point in zip(rows, points.tolist(), strict=True):
        row, missing = list(map(safe_cell, old)), np.isnan(point[0])
        if len(names) == _STATUS and (missing or len(row) > _STATUS):
            row += [""] * (_STATUS - len(row))
            row[_STATUS:] = "0" if missing else "2", "0"
            point = [0.0] * 3 if missing else point
        for axis, value in zip(axes, point, strict=True):
            row[axis] = repr(value)
        table.writerow(row)
    return text.getvalue()


FORMAT = Format(suffixes=(".fcsv",), read=read, write_shape=write)
