"""Decide which columns of a table are coordinates."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from ..._base.errors import some
from ..._base.spelling import option
from .._names import natural_key
from .._numbers import is_number, quoted, to_count
from .._source import Source
from .._space import is_flat
from . import header
from .cells import TextTable, is_nearly_number, numeric_columns, sample

POINT_LISTS = (".xyz", ".particles")
"""The suffixes of tables that have one point a row, and no index."""

Layout = tuple[list[int], int]
"""The coordinates' columns and the dimension. With more columns than that, a row is a shape."""


def find_layout(
    source: Source, table: TextTable, load: Callable[[list[int]], Float[np.ndarray, "rows columns"]]
) -> Layout:
    """Choose the coordinates of a text table. `load` gives the values of some columns."""
    names, width = table.names, len(table.rows[0])
    if source.options.columns is not None:
        return chosen_layout(source, names, width)
    if names and (layout := _layout_by_names(source, names)):
        return layout
    rows = sample(table.rows)
    filled = [c for c in range(width) if any(row[c] for row in table.rows)]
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
    named = names is not None and header.are_one_family([names[c] for c in columns])
    if names and named and len(columns) >= 2 * (source.options.dim or len(columns)):
        columns.sort(key=lambda column: natural_key(names[column]))  # V10 is sorted before V2
    values = load(columns)
    if source.suffix in POINT_LISTS and source.options.dim is None:
        if len(columns) <= 3:
            return columns, len(columns)
        if source.suffix == ".xyz" and not _rises_by_one(values[:, 0]):
            source.warn(
                "only the first three columns of numbers are read. Confirm or change this: "
                f"{option('columns', columns[:3])}."
            )
            return columns[:3], 3
    whole = all(to_count(row[columns[0]]) is not None for row in rows)
    others = [column for column in filled if column not in columns]
    if len(columns) > 3 and source.options.dim is None and _may_be_wide(table, columns, others):
        _warn_of_dimension(source, names, columns)
    follows_label = columns[0] - 1 in others and not names
    return layout_by_values(
        source, columns, values, whole=whole, named=named, follows_label=follows_label
    )


def _may_be_wide(table: TextTable, columns: list[int], others: list[int]) -> bool:
    """Whether a row of more than three numbers may well be several points, and not one."""
    splits = len(columns) % 2 == 0 or len(columns) % 3 == 0
    if not (names := table.names):
        return splits and bool(others)
    coordinates = [names[column] for column in columns]
    if not header.are_one_family(coordinates):
        return True
    if not all(name.islower() and header.is_axis(name) for name in coordinates):
        return splits  # V1, X1 and RawCoord1 number the columns of any matrix
    if any(header.role(name) in (*header.LANDMARK, "label") for name in names):
        return False
    rows = sample(table.rows)
    return splits and any(len({row[c] for row in rows}) == len(rows) for c in others)


def _warn_of_dimension(source: Source, names: list[str] | None, columns: list[int]) -> None:
    dims = " or ".join(option("dim", dim) for dim in (2, 3) if len(columns) % dim == 0)
    source.warn(
        f"the columns {some([names[c] if names else str(c) for c in columns])} are read as one "
        f"point in {len(columns)} dimensions. "
        + (f"If each row is a shape, give {dims}. " if dims else "")
        + f"Choose columns as in {option('columns', columns[-2:])}, or confirm with "
        f"{option('dim', len(columns))}."
    )


def _label_columns(
    source: Source, names: list[str], rows: Sequence[list[str]], numeric: set[int]
) -> set[int]:
    """Find the columns whose names are those of labels, except any that hold measurements.

    The values are checked too, since a title line can be mistaken for a header.
    """
    labels = header.label_columns(names)
    rest = sorted(numeric - labels)
    if rest and all(header.is_axis(names[column]) for column in rest):
        return labels
    measured = {c for c in labels & numeric if _are_measured([row[c] for row in rows])}
    if measured and len(rest) > 1:
        source.warn(
            f"the column {quoted(names[min(measured)])} is read as a coordinate. If it is a label, "
            f"give {option('columns', rest)}."
        )
    elif len(rest) == 1 < len(numeric) and not measured:
        source.warn(
            f"only the column {quoted(names[rest[0]])} is read as a coordinate. If "
            f"{quoted(' '.join(names))} is a title, give {option('columns', sorted(numeric))}."
        )
    return labels - measured


def _are_measured(cells: list[str]) -> bool:
    """Whether there are signs or decimals among the cells, other than in a count 0.0, 1.0, …."""
    starts = [re.sub(r"[.,]0+$", "", cell) for cell in cells[:4]]
    counted = starts in ([*"0123"], [*"1234"])
    return not counted and any(is_number(cell) and not cell.isdigit() for cell in cells)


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
    """Group `columns` into points of the option `dim`, or without that option into one point."""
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
    labelled = header.role(names[0]) in header.LABELS or "coords" in names  # as in DeepLabCut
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
    follows_label: bool = False,
) -> Layout:
    """Take all of `columns` as coordinates, unless one of them looks like an index.

    `whole` says that the first is written without a decimal mark, and `named` that the header
    names them all alike. With `follows_label`, the first may be the 2 of "molar 2".
    """
    count, width = values.shape
    if dim := source.options.dim:
        indexed = width > dim and (width - 1) % dim == 0 and _rises_by_one(values[:, 0])
        if dim == 2 and is_flat(values) and not (indexed and count > 3):
            return columns[:2], 2
        return _split_into_points(source, columns[1:] if indexed else columns)
    if width == 1 or count == 1:
        return columns, width
    suspect, sure = _find_index(values, whole, follows_label or (width > 3 and not named))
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


def _find_index(
    values: Float[np.ndarray, "rows columns"], whole: bool, in_any_order: bool
) -> tuple[int | None, bool]:
    """The position of a column that may be an index, and whether that is likely.

    With `in_any_order`, whole numbers before fractions are suspect even if they are not sorted.
    """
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
    if in_any_order and whole and fractions and width > 2 and count > 2 and np.ptp(first) > 0:
        return 0, False
    return None, False
