"""Slicer's older point lists, .fcsv."""

import csv
import dataclasses
import io
import re

import numpy as np

from ..._data.shapes import Origin, Shape, origin_of
from .._format import Format, Signature
from .._names import one_line
from .._numbers import quoted
from .._source import RECOPY, Source
from .._space import flip, is_ras, space_note, stored_points
from .common import labels_for_slicer

_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SLICER_3_COLUMNS = "label,x,y,z,sel,vis"
_VERSION = "Markups fiducial file version"  # without it, Slicer reads the rows as Slicer 3's
_STATUS = 14  # Slicer 5 adds this field without naming it in the header
_UNPLACED = ("0", "1", "3")  # undefined, being previewed, skipped
_ROW_IN_COMMENT = re.compile(r"[^,=]*(, *[-+.0-9][^,]*){3}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _FcsvOrigin(Origin):
    comments: list[str]  # those that name neither the coordinate system nor the columns
    names: list[str]
    rows: list[list[str]]


def read(source: Source) -> list[Shape]:
    """Read the points in LPS. A point that was never placed is missing."""
    # Slicer leaves carriage returns inside rows, so they end a line only where nothing else does.
    texts = source.text.replace("\r", "").split("\n") if "\n" in source.text else source.lines
    names, stated, is_versioned = None, None, False
    comments, rows, lines = [], [], []
    for number, text in enumerate(texts, 1):
        if text.lstrip().startswith("#"):
            key, _, value = (part.strip("# \t,") for part in text.partition("="))
            if key.lower() == "columns":
                names = [name.strip(' \t"') for name in value.split(",")]
            elif key.lower() == "coordinatesystem":
                stated = _is_ras(source, value, number)
            else:
                is_versioned |= key.lower() == _VERSION.lower()
                comments.append(text.strip(" \t,"))
                if _ROW_IN_COMMENT.match(text):
                    source.warn(
                        "this is a comment, as in Slicer. If it is a point, remove #.", number
                    )
        elif text.strip(", \t"):
            rows.append(_cells(source, text, number))
            lines.append(number)
    if names is None:
        is_short = bool(rows) and len(rows[0]) <= len(_SLICER_3_COLUMNS.split(","))
        names = (_SLICER_3_COLUMNS if is_short and not is_versioned else _COLUMNS).split(",")
    axes = _positions(names, "x", "y", "z")
    if not rows or len(axes) < 3:
        raise source.error("there are no points with x, y and z. Place some and save it again.")
    needed = max(max(axes) + 1, min(len(names), len(rows[0])))
    cells = []
    for row, line in zip(rows, lines, strict=True):
        if len(row) < needed:
            raise source.error(f"the row has {len(row)} field(s), not {needed}. {RECOPY}", line)
        if len(row) > len(axes) + 1 and not "".join(row[1:]).strip():
            source.warn(
                "this row is read as a missing point. If it is a title, start it with #.", line
            )
        cells += ["nan" if _is_unplaced(names, row) else row[axis].strip(' \t"') for axis in axes]
    ras = _assumed_ras(source, is_versioned) if stated is None else stated
    origin = _FcsvOrigin(
        suffix=".fcsv",
        notes=(space_note(ras),),
        has_space=stated is not None,
        ras=ras,
        point_names=tuple(row[k] for k in _positions(names, "label") if k < needed for row in rows),
        comments=comments,
        names=names,
        rows=rows,
    )
    return [origin.shape(flip(source.points(cells, lines, 3), ras), name=source.name)]


def _cells(source: Source, text: str, line: int) -> list[str]:
    """The fields of a row. As in Slicer, spaces are part of a label."""
    try:
        return next(csv.reader([text]))
    except csv.Error:
        raise source.error(f"a field is far too long. {RECOPY}", line) from None


def _is_ras(source: Source, system: str, line: int) -> bool:
    if system.upper() not in ("0", "RAS", "1", "LPS"):
        why = f"the coordinate system is {quoted(system)}. Save it in LPS or RAS."
        raise source.error(why, line)
    return system.upper() in ("0", "RAS")


def _assumed_ras(source: Source, is_versioned: bool) -> bool:
    """Whether today's Slicer takes a file that states no coordinate system to be RAS."""
    assumed = "LPS is assumed" if is_versioned else "RAS is assumed for a file with no version"
    source.warn(f"{assumed}, as in Slicer 5. Add '# CoordinateSystem = LPS' or RAS.")
    return not is_versioned


def _positions(names: list[str], *wanted: str) -> list[int]:
    """The positions of those of `wanted` that are among the columns."""
    folded = [name.lower() for name in names]
    return [folded.index(name) for name in wanted if name in folded]


def _is_unplaced(names: list[str], row: list[str]) -> bool:
    has_status = len(names) == _STATUS and len(row) > _STATUS
    return has_status and row[_STATUS].strip().removesuffix(".0") in _UNPLACED


def write(shape: Shape, suffix: str) -> str:
    """The points with the labels, statuses and coordinate system that they came with."""
    points, origin = stored_points(shape), origin_of(shape)
    if isinstance(origin, _FcsvOrigin) and len(origin.rows) == len(points):
        comments, names, rows = origin.comments, origin.names, origin.rows
    else:
        comments, names = [f"# {_VERSION} = 5.0"], _COLUMNS.split(",")
        rows = [
            [*f"{i},,,,0,0,0,1,1,1,0".split(","), one_line(label), "", ""]
            for i, label in enumerate(labels_for_slicer(shape))
        ]
    system = "RAS" if is_ras(shape) else "LPS"
    header = [*comments, f"# CoordinateSystem = {system}", f"# columns = {','.join(names)}"]
    text = io.StringIO()
    moved = (_moved(names, row, point) for row, point in zip(rows, points.tolist(), strict=True))
    csv.writer(text, lineterminator="\n").writerows(moved)
    return "\n".join([*header, text.getvalue()])


def _moved(names: list[str], old: list[str], point: list[float]) -> list[str]:
    """Put `point` in a row. Labels get no apostrophe from `safe_cell`: Slicer would show it."""
    row, missing, was_missing = list(old), np.isnan(point[0]), _is_unplaced(names, old)
    if missing and was_missing:
        return row
    if missing and len(names) == _STATUS:
        row += [""] * (_STATUS - len(row))
        row[_STATUS:] = "0", "0"
        point = [0.0] * 3
    elif was_missing:
        row[_STATUS] = "2"
    for axis, value in zip(_positions(names, "x", "y", "z"), point, strict=True):
        row[axis] = repr(value)
    return row


FORMAT = Format(
    suffixes=(".fcsv",),
    read=read,
    write_shape=write,
    signature=Signature(
        name="Slicer's point list",
        suffixes=(".csv", ".txt"),
        pattern=re.compile(rf"\A# *{_VERSION}"),
    ),
    only_landmarks=True,
)
