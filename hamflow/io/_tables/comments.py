"""Tell a comment from a row whose first cell is a name such as #12b, #ff0000 or %wet."""

import collections
import re
from collections.abc import Mapping
from typing import Literal

from ..._base.errors import some
from .._numbers import MISSING, is_number, quoted
from .._source import Source
from . import header
from .cells import TextTable, numeric_columns, sample

MARKED = re.compile(r"\s*(?:%|//|#(?!(?:\d*|N/A|[A-Z/0]+[!?])[,;\t]|N/A|\d+ ))")
"""The start of a line that may be a comment. "#3,…", "#,…" and "#N/A,…" are taken for rows."""

NAMED = re.compile(r"\s*(?:#|%|//)(?![-+]?[\d.]+(?:[eE][-+]?\d+)?[,;|\s])[^\s#%]")
"""The start of a line whose mark is joined to something other than a number."""

_MARK_AND_REST = re.compile(r"(#|%|//)(.*)", re.DOTALL)
_MARKED_WORD = re.compile(r"(?:#|//)(?!(?:[0-9a-fA-F]{3}){1,2}$)[^\W\d].*")  # not a colour


def data_among(source: Source, marked: Mapping[int, list[str]], table: TextTable) -> list[int]:
    """The marked lines that are data: they fit the table, and the mark is in a column of text.

    `marked` has the cells of each such line below the header, and `table` is the table without
    them. Lines that could be either get a warning.
    """
    rows, width = sample(table.rows), len(table.rows[0])
    numeric = [c for c in numeric_columns(rows, width) if any(is_number(row[c]) for row in rows)]
    kinds = {line: _kind(row, table, numeric) for line, row in marked.items()}
    names = {line: next(filter(None, row), "") for line, row in marked.items()}
    counts = collections.Counter(names[line] for line in marked if kinds[line] == "data")
    stems = {_stem(cell) for row in table.rows for cell in row[:1] if cell} if counts else set()

    data, skipped, words = [], [], []
    for line, name in names.items():
        is_word = counts[name] == 1 and _MARKED_WORD.match(name)
        is_above = line < table.lines[0] and not table.header_line
        if not counts[name]:
            skipped += [line] if kinds[line] == "either" else []
        elif _stem(name.lstrip("#%/")) in stems or (is_word and is_above):
            skipped.append(line)
        else:  # all the rows of this name, so that a damaged one is reported
            data.append(line)
            words += [line] if is_word else []
    for lines, reading in [(skipped, "skipped as comments"), (words, "read as data")]:
        if lines:
            listed = some(list(dict.fromkeys(quoted(names[line]) for line in lines)))
            source.warn(
                f"rows that start with {listed} are {reading}, but could be either. Put a name "
                "in double quotes, and start a comment with ##.",
                lines[0],
            )
    return data


def _kind(
    row: list[str], table: TextTable, numeric: list[int]
) -> Literal["data", "comment", "either"]:
    """Classify a row that starts with a comment's mark. `numeric` are the columns of numbers."""
    column, width = next((c for c, cell in enumerate(row) if cell), 0), len(table.rows[0])
    parts = _MARK_AND_REST.fullmatch(row[column])
    if not parts or len(row) < width or any(row[width:]):
        return "comment"
    mark, rest = parts.groups()
    if rest.startswith(mark) or (not rest and table.delimiter == " "):
        return "comment"
    if column in numeric:
        is_label = table.names is not None and header.role(table.names[column]) in header.LABELS
        if not is_label or (is_number(rest.strip()) and not rest.isdigit()):
            return "comment"
    cells = [row[c] for c in numeric if c != column and row[c]]
    if not cells:  # a missing point, or a comment that a spreadsheet has padded
        return "either" if rest and " " not in rest else "comment"
    are_values = [is_number(cell) or cell.lower() in MISSING for cell in cells]
    if all(are_values) and not rest[:1].isspace():
        return "data"
    return "either" if any(are_values) else "comment"


def _stem(name: str) -> str:
    """A name without its final number, so that LM2 and LM3 have the same stem."""
    return name.rstrip("0123456789")
