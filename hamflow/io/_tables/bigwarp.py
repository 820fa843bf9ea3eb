"""BigWarp's landmarks: rows of a name, whether it is active, a moving point and a fixed one."""

import dataclasses
import re

import numpy as np

from ..._data.shapes import Origin, Shape, first_bad_point, origin_of
from .._names import plain_cell, safe_cell
from .._numbers import to_floats
from .._source import Source
from .cells import TextTable
from .cutting import find_decimal

_SIDES = ("moving", "fixed")
_NOTE = "BigWarp's format: the moving points are one shape, and the fixed points another"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _BigWarpOrigin(Origin):
    """Which of the two shapes this is, and its coordinates in the rows that are switched off."""

    side: str
    inactive: dict[int, list[float]]


def read(source: Source, table: TextTable) -> list[Shape]:
    """The moving and the fixed points, or nothing if this is another kind of table."""
    rows, dim = table.rows, len(table.rows[0]) // 2 - 1
    if (
        table.names
        or source.options.columns
        or len(rows[0]) not in (6, 8)
        or source.options.dim not in (None, dim)
        or not all(row[1].lower() in ("true", "false") for row in rows)
        or not any(re.fullmatch(r"Pt-\d+", row[0], re.IGNORECASE) for row in rows)
    ):
        return []
    cells = [cell for row in rows for cell in row[2:]]
    decimal = find_decimal(source, cells, table.lines, table.delimiter)
    pairs = to_floats(cells, source.at_lines(table.lines, 2 * dim), decimal).reshape(-1, 2, dim)
    off = [index for index, row in enumerate(rows) if row[1].lower() == "false"]
    shapes = []
    for side, points in zip(_SIDES, pairs.swapaxes(0, 1), strict=True):
        origin = _BigWarpOrigin(
            suffix=source.suffix,
            notes=(_NOTE,),
            point_names=tuple(plain_cell(row[0]) for row in rows),
            side=side,
            inactive={index: points[index].tolist() for index in off},
        )
        points[off] = np.nan
        points[np.isinf(points).all(axis=1)] = np.nan  # BigWarp's mark of a point not yet placed
        if bad := first_bad_point(points):
            raise source.error(bad[1], table.lines[bad[0]])
        shapes.append(origin.shape(points, name=f"{source.name}_{side}"))
    return shapes


def write(shapes: list[Shape]) -> str | None:
    """The text for the two shapes of one such file, or None for any others."""
    origins = [origin for origin in map(origin_of, shapes) if isinstance(origin, _BigWarpOrigin)]
    if len(shapes) != 2 or tuple(origin.side for origin in origins) != _SIDES:
        return None
    names = origins[0].point_names
    if origins[1].point_names != names or any(len(s.points) != len(names) for s in shapes):
        return None
    lines = []
    for index, name in enumerate(names):
        pair = np.concatenate([shape.points[index] for shape in shapes])
        off = np.isnan(pair).all() and all(index in origin.inactive for origin in origins)
        if off:
            pair = np.concatenate([origin.inactive[index] for origin in origins])
        numbers = [repr(x) if np.isfinite(x) else "Infinity" for x in pair.tolist()]
        cells = [safe_cell(name).replace('"', '""'), "false" if off else "true", *numbers]
        lines.append('"' + '","'.join(cells) + '"\n')
    return "".join(lines)
