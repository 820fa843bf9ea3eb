"""IDAV Landmark Editor's .pts: a version, a count, and a label before each point."""

import re

from ..._data.shapes import Origin, Shape
from .._format import Format, Signature
from .._source import Source
from .common import RESULT_SUFFIX, counted_rows, fields, point_a_row


def read(source: Source) -> list[Shape]:
    """The one shape: landmarks, and the points of curves and patches, in the file's order."""
    rows = [(number, fields(text)) for number, text in counted_rows(source)]
    points = point_a_row(source, [(number, row[1:]) for number, row in rows], 3)
    origin = Origin(suffix=RESULT_SUFFIX, point_names=tuple(row[0] for _, row in rows))
    return [origin.shape(points, name=source.name)]


FORMAT = Format(
    suffixes=(),
    read=read,
    signature=Signature(
        name="IDAV Landmark's points",
        suffixes=(".pts", ".txt"),
        pattern=re.compile(r"\A\s*Version[ \t]+1[.,]0[,; \t]*\n\s*\d", re.IGNORECASE),
    ),
    only_landmarks=True,
)
