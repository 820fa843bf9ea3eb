"""Join several rows of headings into one name for each column.

Spreadsheets put a band such as "Values" over several columns, and leave the merged cells blank.
pandas repeats the band over each column, and may add a row for the name of its index. DeepLabCut
writes three such rows. Any of them may have a row of units underneath.
"""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from .._names import plain_cell
from .._numbers import MISSING, is_number
from . import header
from .cells import sample, unmerged, used_width

_UNIT_OR_RULE = re.compile(
    r"[(\[]?(?:(?:[kmcµμun]?m|px|pixels?|in)[23²³]?|[kmµμu]?g|[mµμu]?[lL]|m?s|sec|min|h|hours?"
    r"|days?|weeks?|months?|years?|yrs?|deg|degrees|rad|°[CF]?|%)[)\]]?|[(\[][^\d,]+[)\]]|[-=:_]*"
)
"""A cell in a row of units, or in a line such as --- that is drawn under the header."""

_UNNAMED = re.compile(r"Unnamed: \d+_level_\d+")  # what pandas makes of a blank heading


class Headings(NamedTuple):
    """What stands above a table's data.

    Attributes:
        names: One for each column.
        rows: The rows that the names were joined from, or none if they stand in a single row.
        start: The index of the first row below those.
    """

    names: list[str]
    rows: list[list[str]]
    start: int


def join(rows: Sequence[list[str]], top: int, numeric: Sequence[int], width: int) -> Headings:
    """The names that `rows[top]` gives, with any rows of headings just above and below it.

    `numeric` are the columns of numbers, among the `width` columns of the data.
    """

    def padded(index: int) -> list[str]:
        cells = ["" if _UNNAMED.fullmatch(cell) else cell for cell in rows[index][:width]]
        return list(map(plain_cell, cells)) + [""] * (width - len(cells))

    first, end = top, top + 1
    if used_width(rows[top]) <= width:
        while end < len(rows) - 1 and _continues(rows, end, numeric, width):
            end += 1
        while first and _is_band(rows[first - 1], width):
            first -= 1
    if end - first == 1:
        return Headings(list(map(plain_cell, rows[top][: used_width(rows[top])])), [], end)
    names = _names([padded(index) for index in range(first, end)])
    if end < len(rows) - 1 and _names_the_index(rows[end], names):
        names = [cell or name for cell, name in zip(padded(end), names, strict=True)]
        end += 1
    return Headings(names, [padded(index) for index in range(first, end)], end)


def units_below(
    rows: Sequence[list[str]], start: int, end: int, numeric: Sequence[int]
) -> tuple[list[str] | None, int]:
    """The row of units among `rows[start:end]`, if any, and the index at which the data start."""
    units = None
    while start < end and is_units(row := rows[start], rows[start - 1], numeric):
        if 0 not in numeric and not any(row[1:]) and len(row) > 1:
            break  # a missing point that is named "m" or "-"
        if units is None and any(map(str.isalpha, "".join(row))):
            units = row
        start += 1
    return units, start


def is_units(row: list[str], above: list[str], numeric: Sequence[int]) -> bool:
    """Whether `row` holds the units of the names `above` it, or only underlines those names."""
    if all(map(_UNIT_OR_RULE.fullmatch, row)):
        return True
    # Any word may be a unit, if every column has its name already and the labels have no unit.
    are_names = all(above) and len(set(above)) == len(above) == len(row)
    labels = [cell for column, cell in enumerate(row) if column not in numeric]
    is_blank = bool(labels) and not any(labels)
    return are_names and is_blank and not any(map(is_number, row)) and _has_words(row, numeric)


def repeats_axes(row: list[str]) -> bool:
    """Whether a row has x and y several times, so that another row must name the points."""
    counts = collections.Counter(cell.casefold() for cell in row)
    return counts["x"] == counts["y"] > 1


def _has_words(row: list[str], columns: Sequence[int]) -> bool:
    cells = (row[column] for column in columns if column < len(row))
    return any(cell.lower() not in MISSING and not is_number(cell) for cell in cells)


def _continues(rows: Sequence[list[str]], index: int, numeric: Sequence[int], width: int) -> bool:
    """Whether `rows[index]` is a further row of headings, which the row above it needs."""
    above, row = rows[index - 1], rows[index]
    if len(row) < width or used_width(row) < 2 or is_units(row, above, numeric):
        return False
    gaps = [c for c, (name, cell) in enumerate(zip(above, row, strict=False)) if cell and not name]
    filled = list(filter(None, above))
    repeats = len(set(filled)) < len(filled)
    if any(map(is_number, row)):
        return _numbers_points(above, row)
    if numeric:  # a heading that is merged with the cell below it leaves that cell blank
        return (repeats or bool(gaps)) and (_has_words(row, numeric) or (any(gaps) and not row[0]))
    # In a table of words alone, a heading differs from data only in that it does not recur.
    below = sample(rows[index + 1 :])
    recurs = any(a and a == b for other in below for a, b in zip(row, other, strict=False))
    return (repeats or any(gaps)) and not recurs


def _numbers_points(above: list[str], row: list[str]) -> bool:
    """Whether `row` counts the same points under each band, as 1, 2, 1, 2 does under x, x, y, y."""
    if row[0] and header.role(row[0]) not in header.LANDMARK:
        return False
    bands = collections.defaultdict(list)
    for band, cell in zip(above[1:], row[1:], strict=False):
        bands[band].append(cell)
    first, *others = bands.values() or [[]]
    are_labels = len(set(first)) == len(first) > 1 and all(map(str.isalnum, first))
    return are_labels and bool(others) and all(other == first for other in others)


def _is_band(row: list[str], width: int) -> bool:
    """Whether a row above the names groups the columns: it spans some by blanks or by repeats."""
    cells = row + [""] * (width - len(row))
    spans = not all(cells[1:]) or len(set(cells)) < len(cells)
    is_sentence = len(row) < width and all(row)  # a title, which its commas or spaces have cut up
    return spans and any(row[1:]) and used_width(row) <= width and not is_sentence


def _names(block: list[list[str]]) -> list[str]:
    """Each column's lowest heading, and before it as many of its bands as make the names differ."""
    names = block[-1]
    for row in reversed(block[:-1]):
        counts = collections.Counter(filter(None, names))
        repeated = {name for name, count in counts.items() if count > 1}
        if repeated:  # a point's z belongs with its x and y, even if no other point has one
            repeated |= {name for name in counts if name.casefold() in ("x", "y", "z")}
        bands = unmerged(row)
        names = [
            f"{band}_{name}" if band and name in repeated else name or own
            for name, own, band in zip(names, row, bands, strict=True)
        ]
    return names


def _names_the_index(row: list[str], names: list[str]) -> bool:
    """Whether `row` is the one in which pandas names its index, and not a row of missing values."""
    cells = row[: used_width(row)]
    if len(cells) >= len(names) or any(map(is_number, cells)):
        return False
    is_label = header.role(cells[0]) in header.LABELS or header.role(cells[0]) in header.VISIT
    return is_label or not any(names[: len(cells)]) or header.role(names[0]) in header.LANDMARK
