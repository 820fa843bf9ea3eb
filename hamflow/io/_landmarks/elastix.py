"""The point sets of elastix and transformix: "point" or "index", a count, and the points."""

import re

from ..._data.shapes import Origin, Shape
from .._format import Format, Signature
from .._source import Source
from .common import RESULT_SUFFIX, counted_rows, fields, point_a_row

# The third line has two values or more, unlike that of a column of numbers headed "index".
_OPENING = r"\A\s*(point|index)[,; \t]*\n\s*\d+[,; \t]*\n\s*[^\s;]+[ \t;]+[^\s;]"


def read(source: Source) -> list[Shape]:
    """The one shape, with the numbers of the file."""
    rows = [(number, fields(text)) for number, text in counted_rows(source)]
    points = point_a_row(source, rows, len(rows[0][1]))
    if source.text.lstrip().lower().startswith("index"):
        source.warn(
            "these are the indices of voxels, x first, and no image's spacing or origin is "
            "applied. To compare them with positions, convert them, and write 'point' for 'index'."
        )
    suffix = ".txt" if source.suffix == ".txt" else RESULT_SUFFIX
    return [Origin(suffix=suffix).shape(points, name=source.name)]


FORMAT = Format(
    suffixes=(),
    read=read,
    signature=Signature(
        name="elastix's points",
        suffixes=(".pts", ".txt"),
        pattern=re.compile(_OPENING, re.IGNORECASE),
    ),
    only_landmarks=True,
)
