"""Tell a comment from a row whose first cell is a name such as #12b, #ff0000 or %wet."""

import collections
import functools
import re
from collections.abc import Collection, Mapping

from ..._errors import some
from .._numbers import MISSING, is_number, quoted
from .._source import Source
from . import header

MARKED = re.compile(r"\s*(?:%|//|#(?!(?:\d*|N/A|[A-Z/0]+[!?])[,;\t]|N/A|\d+ ))")
"""The start of a line that may be a comment. "#3,…", "#,…" and "#N/A,…" are taken for rows."""

NAMED = re.compile(r"\s*(?:#|%|//)(?![-+]?[\d.]+(?:[eE][-+]?\d+)?[,;|\s])[^\s#%]")
"""The start of a line whose mark is joined to something other than a number."""

_MARK_AND_REST = re.compile(r"(#|%|//)(.*)", re.DOTALL)
_MARKED_WORD = re.compile(r"(?:#|//)(?!(?:[0-9a-fA-F]{3}){1,2}$)[^\W\d].*")  # not a colour


def data_among(
    source: Source,
    marked: Mapping[int, list[str]],
    rows: list[list[str]],
    names: list[str] | None,
    numeric: Collection[int],
    delimiter: str,
) -> list[int]:
    """The marked lines that are data: they fit the table, and the mark is in a column of text.

    Args:
        source: Takes the warnings, for lines that could be either.
        marked: The cells of each marked line below the header.
        rows: The table without those lines.
        names: Its header.
        numeric: Its columns of numbers.
        delimiter: What separates its cells.
    """

    @functools.cache
    def stems(column: int) -> set[str]:
        return {_stem(row[column]) for row in rows if row[column]}

    width = len(rows[0])
    data: dict[int, str] = {}
    skipped: dict[int, str] = {}
    blank: dict[int, str] = {}
    for line, row in marked.items():
        column = next((c for c, cell in enumerate(row) if cell), 0)
        parts = _MARK_AND_REST.fullmatch(row[column])
        if not parts or len(row) < width or any(row[width:]):
            continue
        mark, rest = parts.groups()
        cells = [row[c] for c in numeric if c != column]
        are_values = [is_number(cell) or cell.lower() in MISSING for cell in cells if cell]
        is_prose = rest.startswith(mark) or (not rest and delimiter == " ")
        if is_prose or (are_values and not any(are_values)):
            continue
        if column in numeric:
            is_label = names is not None and header.role(names[column]) in header.LABELS
            if not is_label or (is_number(rest.strip()) and not rest.isdigit()):
                continue
        if not are_values:  # a missing point, or a comment that a spreadsheet has padded
            if column not in numeric and rest and " " not in rest:
                blank[line] = row[column]
            continue
        is_name = all(are_values) and not rest[:1].isspace() and _stem(rest) not in stems(column)
        (data if is_name else skipped)[line] = row[column]

    known = set(data.values())
    for line, name in blank.items():
        (data if name in known else skipped)[line] = name
    counts = collections.Counter(data.values())
    words = {n: name for n, name in data.items() if counts[name] == 1 and _MARKED_WORD.match(name)}
    for doubtful, reading in [(skipped, "skipped as comments"), (words, "read as data")]:
        if doubtful:
            listed = some([quoted(name) for name in dict.fromkeys(doubtful.values())])
            source.warn(
                f"rows that start with {listed} are {reading}, but could be either. Put a name "
                "in double quotes, and start a comment with ##.",
                min(doubtful),
            )
    return list(data)


def _stem(name: str) -> str:
    """What LM3 shares with LM2."""
    return name.rstrip("0123456789")
