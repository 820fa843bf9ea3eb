"""Read a pandas data frame as the same table would be read from a file."""

from pathlib import Path

from ..._base.labelled import DataFrame, column_labels, row_labels, unmasked
from ..._data.shapes import Origin, Shape, real_array
from .._options import ReadOptions
from .._source import Source
from . import header, text


def read_frame(frame: DataFrame, name: str) -> list[Shape]:
    """The shapes that a data frame holds. Messages call it `name`.

    A frame of coordinates alone is one shape, whose columns stay in their order. The shape keeps
    the labels of its rows and columns, by which it is matched with others. Any other frame, such
    as one in long or wide form, goes by the rules for text tables.
    """
    axes, labels = column_labels(frame), row_labels(frame)
    points_a_row = len(header.axis_groups(axes))
    has_labels = any(dtype.kind not in "iuf" for dtype in frame.dtypes) or (
        points_a_row > 0 and bool(header.label_columns(axes))
    )
    is_stacked = frame.index.nlevels > 1 or frame.columns.nlevels > 1
    if not (has_labels or is_stacked or points_a_row > 1):
        origin = Origin(suffix="", point_names=labels, axes=axes) if axes or labels else None
        return [Shape(real_array(unmasked(frame), name), _origin=origin)]  # type: ignore[arg-type]
    content = frame.to_csv(index=bool(labels)).encode()
    options = ReadOptions(delimiter=",", decimal=".", header=True)
    source = Source(Path(name), ".csv", options, data=content)
    shapes = text.read(source)
    source.issue_warnings()
    return shapes
