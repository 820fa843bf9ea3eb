"""NTSYS matrices: .nts, and the .dta files of IDAV Landmark Editor."""

import dataclasses
import re

import numpy as np

from ..._base.spelling import option
from ..._data.shapes import Origin, Shape
from .._format import Format, Signature
from .._numbers import quoted
from .._source import RECOPY, Source
from .common import RESULT_SUFFIX, Line, coordinates, fields, filled_lines

_DIM = re.compile(r"\bDIM *= *([1-9][0-9]?)\b", re.IGNORECASE)
# The type 1 is a rectangular matrix. After a count, L says that labels come before the matrix, and
# B or E that one begins or ends each row. A 1 after the counts announces a code for missing values.
_PARAMETERS = re.compile(
    r"1 (?P<rows>[1-9][0-9]{0,11})(?P<row_labels>[LBE]?) (?P<columns>[1-9][0-9]{0,11})"
    r"(?P<column_labels>L?)(?: 0(?: \S+)?| 1(?: (?P<code>\S+))?)?"
)


@dataclasses.dataclass(frozen=True)
class _Header:
    """What the line of parameters says."""

    line: int
    rows: int
    columns: int
    dim: int
    row_labels: str
    has_column_labels: bool
    code: float | None


def read(source: Source) -> list[Shape]:
    """Read one shape if each row of the matrix is a point, and otherwise a shape from each row."""
    lines = [line for line in filled_lines(source) if not line.text.startswith(('"', "'"))]
    if not lines:
        raise source.error(f"there is nothing but comments. {RECOPY}")
    header = _header(source, lines[0])
    words = [Line(number, word) for number, text in lines[1:] for word in _words(text)]
    labels, cells = _labels_and_cells(source, header, words)
    points = coordinates(source, cells, header.dim)
    if header.code is not None:
        coded = points == header.code
        if (partly := np.flatnonzero(coded.any(axis=1) & ~coded.all(axis=1))).size:
            raise source.error(
                f"only some coordinates of a point are {header.code:g}, the code for a missing "
                "value. Give the code for all of them, or for none.",
                cells[partly[0] * header.dim].number,
            )
        points[coded] = np.nan
    if header.columns == header.dim:
        return [Origin(suffix=RESULT_SUFFIX, point_names=labels).shape(points, name=source.name)]
    numbered = [f"{source.name}_{row}" for row in range(header.rows)]
    names = labels or (numbered if header.rows > 1 else [source.name])
    specimens = zip(points.reshape(header.rows, -1, header.dim), names, strict=True)
    return [Origin(suffix=RESULT_SUFFIX).shape(own, name=name) for own, name in specimens]


def _words(text: str) -> list[str]:
    """Split a line into values. A lone 1,5 is one number, since a row may span several lines."""
    return [text] if re.fullmatch(r"-?\d+,\d+", text) else fields(text)


def _header(source: Source, line: Line) -> _Header:
    given = _PARAMETERS.fullmatch(" ".join(fields(_DIM.sub("", line.text).strip(", "))).upper())
    if not given:
        raise source.error(
            f"{quoted(line.text)} is not the line of parameters of a rectangular matrix, such as "
            "'1 30L 16 0 DIM=2'. Correct it, or start it with \" if it is a comment.",
            line.number,
        )
    columns = int(given["columns"])
    if stated := _DIM.search(line.text):
        dim = int(stated[1])
    elif columns in (2, 3):
        dim = columns
    elif source.options.dim:
        dim = source.options.dim
    else:
        why = f"the dimension is not stated. Give {option('dim', 2)} or {option('dim', 3)}."
        raise source.error(why, line.number)
    if columns % dim:
        why = f"{columns} columns do not make points of {dim} dimensions. Correct either number."
        raise source.error(why, line.number)
    code = (
        coordinates(source, [Line(line.number, given["code"])], 1).item() if given["code"] else None
    )
    rows, has_column_labels = int(given["rows"]), bool(given["column_labels"])
    return _Header(line.number, rows, columns, dim, given["row_labels"], has_column_labels, code)


def _labels_and_cells(
    source: Source, header: _Header, words: list[Line]
) -> tuple[tuple[str, ...], list[Line]]:
    """The rows' labels, if they have any, and the values of the matrix."""
    rows, columns = header.rows, header.columns
    label_count = rows * bool(header.row_labels) + columns * header.has_column_labels
    if len(words) != label_count + rows * columns:
        raise source.error(
            f"{label_count} label(s) and {rows} by {columns} values are announced, and "
            f"{len(words)} words follow. Correct the counts, or remove the spaces inside labels. "
            "If they are right, the file is cut short: copy it again.",
            header.line,
        )
    labels = []
    if header.row_labels == "L":
        labels, words = words[:rows], words[rows:]
    cells = words[columns * header.has_column_labels :]
    if header.row_labels in ("B", "E"):
        places = slice(0 if header.row_labels == "B" else columns, None, columns + 1)
        labels = cells[places]
        del cells[places]
    return tuple(label.text for label in labels), cells


FORMAT = Format(
    suffixes=(".nts",),
    read=read,
    signature=Signature(
        name="an NTSYS matrix",
        suffixes=(".dta", ".txt"),
        pattern=re.compile(
            r"^[ \t]*1[ \t]+\d+[LBE]?[ \t]+\d+L?[ \t].{0,40}\bDIM *=", re.IGNORECASE | re.MULTILINE
        ),
    ),
    only_landmarks=True,
)
