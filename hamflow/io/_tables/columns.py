"""Decide which columns of a table are coordinates."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from ..._errors import some
from ..._spelling import option
from .._names import natural_key
from .._numbers import is_number, quoted, to_count
from .._source import Source
from .._space import is_flat
from . import header
from .grid import Grid, is_nearly_number, numeric_columns, sample

Layout = tuple[list[int], int]
"""The coordinates' columns and the dimension. With more columns than that, a row is a shape."""


def find_layout(
    source: Source, grid: Grid, load: Callable[[list[int]], Float[np.ndarray, "rows columns"]]
) -> Layout:
    """Choose the coordinates of a text table. `load` gives the values of some columns."""
    names, width = grid.names, len(grid.rows[0])
    if source.options.columns is not None:
        return chosen_layout(source, names, width)
    if names and (layout := _layout_by_names(source, names)):
        return layout
    rows = sample(grid.rows)
    filled = [c for c in range(width) if any(row[c] for row in grid.rows)]
    numeric = set(numeric_columns(rows, width))
    labels = _label_columns(source, names, rows, numeric.intersection(filled)) if names else set()
    left, right = min(numeric, default=0), max(numeric, default=0)
    for column in set(filled) - numeric - labels:
        cells = [row[column] for row in rows]
        among = left < column < right
        if all(map(is_nearly_number, cells)) or (among and any(map(is_number, cells))):
            numeric.add(column)  # damaged numbers are reported, not taken for labels
    columns = [c for c in filled if c in numeric and c not in labels]
    if not columns:
        raise source.error(
            f"no column holds coordinates. Name them, as in {option('columns', [0, 1])}."
        )
    whole = all(to_count(row[columns[0]]) is not None for row in rows)
    named = names is not None and header.are_one_family([names[c] for c in columns])
    if names and len(columns) > 3 and not named and source.options.dim is None:
        source.warn(
            f"the columns {some([names[c] for c in columns])} are read as one point in "
            f"{len(columns)} dimensions. Choose with {option('columns', columns[-2:])}, or "
            f"confirm with {option('dim', len(columns))}."
        )
    return layout_by_values(source, columns, load(columns), whole=whole, named=named)


def _label_columns(
    source: Source, names: list[str], rows: Sequence[list[str]], numeric: set[int]
) -> set[int]:
    """The columns named as labels. The numbers must agree, since a title can pass for a header."""
    labels = {c for c, name in enumerate(names) if header.role(name) in header.LABELS}
    measured = {
        c for c in labels & numeric if any(is_number(r[c]) and not r[c].isdigit() for r in rows)
    }
    rest = sorted(numeric - labels)
    if measured and len(rest) > 1:
        source.warn(
            f"the column {quoted(names[min(measured)])} is read as a coordinate. If it is a label, "
            f"give {option('columns', rest)}."
        )
    elif len(rest) == 1 < len(numeric) and not measured and not header.is_axis(names[rest[0]]):
        source.warn(
            f"only the column {quoted(names[rest[0]])} is read as a coordinate. If "
            f"{quoted(' '.join(names))} is a title, give {option('columns', sorted(numeric))}."
        )
    return labels - measured


def chosen_layout(source: Source, names: list[str] | None, width: int) -> Layout:
    """The layout that the `columns` option asks for."""
    folded = [name.casefold() for name in names or []]
    columns = []
    for wanted in source.options.columns or ():
        position = to_count(wanted) if isinstance(wanted, str) else wanted
        if names and wanted in names and position is None:
            position = names.index(str(wanted))
        elif position is None and str(wanted).casefold() in folded:
            position = folded.index(str(wanted).casefold())
        if position is None or not 0 <= position < width or position in columns:
            known = f"the names {some([quoted(n) for n in names])}, or " if names else ""
            raise source.error(
                f"column {wanted!r} is not there, or is given twice. {option('columns')} "
                f"takes {known}positions from 0 to {width - 1}."
            )
        columns.append(position)
    return _split_into_points(source, columns)


def _split_into_points(source: Source, columns: list[int]) -> Layout:
    """The layout in which `columns` make points of the dimension `dim`, or else one point."""
    dim = source.options.dim or len(columns)
    if len(columns) % dim:
        raise source.error(
            f"{len(columns)} column(s) do not make points in {dim} dimensions. Correct "
            f"{option('dim')}, or choose columns, as in {option('columns', columns[-dim:])}."
        )
    return columns, dim


def _layout_by_names(source: Source, names: list[str]) -> Layout | None:
    """The layout that names such as x, y or x1, y1, x2, y2 give, if there are any."""
    groups = header.axis_groups(names)
    if not groups:
        return None
    first = groups.get("", next(iter(groups.values())))
    folded = [name.casefold() for name in names]
    repeated = folded.count(folded[first[0]]) > 1
    numbered = all(any(map(str.isdigit, rest)) for rest in groups if rest)
    if not repeated and (len(groups) == 1 or ("" in groups and not numbered)):
        return first, len(first)
    labelled = header.role(names[0]) in header.LABELS
    even = all(len(group) == len(first) for group in groups.values())
    if even and not repeated and (numbered or labelled or len(groups) > 2 or source.options.dim):
        keys = list(groups)
        if numbered and len({rest.strip("0123456789") for rest in keys if rest}) == 1:
            keys.sort(key=natural_key)  # a sorted sheet puts x10 before x2
        return [column for rest in keys for column in groups[rest]], len(first)
    if repeated and source.options.dim:
        return None
    raise source.error(
        f"the columns {some(names)} hold more than one point a row. Choose one, as in "
        f"{option('columns', [names[c] for c in first])}, or read each row as a shape with "
        f"{option('dim', len(first))}."
    )


def layout_by_values(
    source: Source,
    columns: list[int],
    values: Float[np.ndarray, "rows columns"],
    *,
    whole: bool,
    named: bool = False,
) -> Layout:
    """Take all of `columns` as coordinates, unless one of them looks like an index.

    `whole` says that the first is written without a decimal mark, and `named` that the header
    names them all alike.
    """
    count, width = values.shape
    if dim := source.options.dim:
        indexed = width > dim and (width - 1) % dim == 0 and _rises_by_one(values[:, 0])
        if dim == 2 and is_flat(values) and not (indexed and count > 3):
            return columns[:2], 2
        return _split_into_points(source, columns[1:] if indexed else columns)
    if width == 1 or count == 1:
        return columns, width
    suspect, sure = _find_index(values, whole)
    if suspect is not None and not (named and (width == 2 or count < 4)):
        rest = [c for c in columns[-4:] if c > columns[suspect]][-3:] or columns[:suspect][:3]
        cause = f"column {columns[suspect]} (counting from 0) looks like an index"
        remedy = (
            f"Leave it out, as in {option('columns', rest)}, or keep it with "
            f"{option('dim', width)}."
        )
        if sure and not named:
            raise source.error(f"{cause}, but may be a coordinate. {remedy}")
        source.warn(f"{cause}, but is read as a coordinate. {remedy}")
    return columns, width


def _rises_by_one(column: Float[np.ndarray, " rows"]) -> bool:
    """Whether `column` goes up in ones, from 0 or 1 unless it is long."""
    starts = column[0] in (0, 1) or (len(column) > 4 and column[0] == np.floor(column[0]))
    return bool(starts and (column == column[0] + np.arange(len(column))).all())


def _counts_repeatedly(column: Float[np.ndarray, " rows"]) -> bool:
    """Whether `column` counts from 0 or 1 again and again, as in the long form."""
    restarts = np.flatnonzero(column == column[0])
    if column[0] not in (0, 1) or len(restarts) < 2 or restarts[1] < 3:
        return False
    return bool((column == column[0] + np.arange(len(column)) % restarts[1]).all())


def _find_index(values: Float[np.ndarray, "rows columns"], whole: bool) -> tuple[int | None, bool]:
    """The position of a column that may be an index, and whether that is likely."""
    count, width = values.shape
    first, others = values[:, 0], values[~np.isnan(values).any(axis=1), 1:]
    fractions = bool((others != np.floor(others)).any(axis=1).all())
    large = bool((np.abs(others) > 10).any())
    if _rises_by_one(first):
        if count > 3:
            return 0, whole and width > 2
        if whole and width > 2 and (fractions or large or width > 3):
            return 0, count == 3 and fractions
    if count > 3 and width > 2:
        for position in (0, 1, 2)[: width - 2]:
            if _counts_repeatedly(values[:, position]) and (fractions or large):
                return position, whole
        if _rises_by_one(values[:, -1]) and (fractions or large):
            return width - 1, False
        if whole and fractions and (first[1:] >= first[:-1]).all() and first[-1] > first[0]:
            return 0, False
    return None, False
