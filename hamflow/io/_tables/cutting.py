"""Cut a text table into cells: find its delimiter, header, rows of data and decimal mark."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from ..._base.spelling import option
from .._names import plain_cell
from .._numbers import MISSING, is_number, quoted, to_count
from .._source import Source
from . import headings
from .cells import TextTable, numeric_columns, plain_value, sample, used_width
from .comments import MARKED, NAMED, data_among
from .delimiter import delimiter_by_width, find_delimiter, split
from .top import find_header, marked_header

_HAS_NUMBER = re.compile(r"(?<![\w.])(?<!\w-)\.?\d")  # but x1 and axis-0 are names
_HASH_AND_COUNT = re.compile(r"\s*#\d+[,;\t ]")

_SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "average", "mean")
# A total may be off by this share of a typical value, since sheets round what they show.
_ROUNDING = 0.01


def cut(source: Source) -> TextTable:
    """Find the data rows and the column names of a text table."""
    texts = _row_texts(source)
    lines = [n for n, text in enumerate(texts, 1) if text.strip() and not MARKED.match(text)]
    if _are_only_headings([texts[n - 1] for n in sample(lines)]):  # so the rows may all be marked
        below = range(max(lines, default=0) + 1, len(texts) + 1)
        named = [n for n in below if NAMED.match(texts[n - 1])]
        lines += named if lines or len(named) > 1 else []
    table = _cut_lines(source, texts, lines)
    if "#" not in source.text and "%" not in source.text and "//" not in source.text:
        return table

    taken = set(table.lines)
    below = range(table.header_line + 1, len(texts) + 1)
    others = (n for n in below if n not in taken and texts[n - 1])
    marked = {n: split(texts[n - 1], table.delimiter) for n in others}
    if more := data_among(source, marked, table):
        return _cut_lines(source, texts, sorted({*lines, *more}))
    return table


def cut_words(source: Source) -> TextTable:
    """Cut a table that may have no numbers. Its header starts at the first row with two cells."""
    texts = _row_texts(source)
    lines = [n for n, text in enumerate(texts, 1) if text.strip()]
    lines = [n for n in lines if NAMED.match(texts[n - 1]) or not MARKED.match(texts[n - 1])]
    delimiter = source.options.delimiter or delimiter_by_width(
        [texts[n - 1] for n in sample(lines)]
    )
    cells = {n: row for n in lines if any(row := split(texts[n - 1], delimiter))}
    lines, rows = list(cells), list(cells.values())
    top = next((index for index, row in enumerate(rows) if used_width(row) > 1), len(rows))
    if top + 1 >= len(rows):
        raise source.error("this needs a header of two names or more, and rows of data below it.")
    width = max(map(used_width, rows[top:]))
    data = [row for row in sample(rows[top + 1 :]) if any(map(is_number, row))]
    numeric = [
        column
        for column in numeric_columns(data, width)
        if any(is_number(cell) for row in data for cell in row[column : column + 1])
    ]
    names, joined, start = headings.join(rows, top, numeric, width)
    # Without numbers to go by, a row such as "s, m" may well be a subject and its sex.
    units, start = headings.units_below(rows, start, len(rows) - 1 if numeric else 0, numeric)
    header_line, header_width = lines[top], len(rows[top])
    rows, lines = rows[start:], lines[start:]
    if not joined and {len(row) for row in rows} == {header_width + 1} == {width}:
        names = ["", *names]  # R's write.table gives that column no name
    _trim_rows(source, rows, lines, len(names), delimiter)
    return TextTable(names, rows, lines, delimiter, [], header_line, "", units, joined)


def _row_texts(source: Source) -> list[str]:
    """The file's lines, with each row on one of them."""
    texts = _join_quoted_lines(source.lines)
    if re.fullmatch(r'"?sep=(.)"?', texts[0].strip(" ")):  # Excel's
        texts[0] = ""
    return texts


def _are_only_headings(texts: list[str]) -> bool:
    """Whether these lines have no number, except one in a title such as "Skull 12"."""
    if texts and re.fullmatch(r"[^\W\d]\D* \d+\D*", texts[0][:200]):
        texts = texts[1:]
    return not any(map(_HAS_NUMBER.search, texts))


def _cut_lines(source: Source, texts: list[str], lines: list[int]) -> TextTable:
    """Cut the table that stands on the given `lines` of `texts`. Lines count from 1."""
    given, delimiter = lines, source.options.delimiter
    if delimiter is None:
        delimiter = find_delimiter(source, [texts[number - 1] for number in sample(lines)])
    rows = [split(texts[number - 1], delimiter) for number in lines]
    empty = [number for number, row in zip(lines, rows, strict=True) if not any(row)]
    if empty:
        lines = [number for number, row in zip(lines, rows, strict=True) if any(row)]
        rows = [row for row in rows if any(row)]
    data = [row for row in sample(rows) if any(map(is_number, row))]
    data = data or [row for row in sample(rows) if all(c.lower() in MISSING for c in row[-1:])]
    if not data:
        raise source.error(
            "no row has numbers. If there are some, name what separates them, as in "
            f"{option('delimiter', ';')}."
        )
    width = collections.Counter(map(len, reversed(data))).most_common(1)[0][0]
    width = min(width, max(map(used_width, rows)))
    if re.search(r"#\d", source.text) and (out := _commented_out(texts, lines, data, width)):
        return _cut_lines(source, texts, [number for number in given if number not in out])

    numeric = numeric_columns(data, width)
    top, start = find_header(source, rows, lines, numeric, width)
    names, mark, units, header_line = None, "", None, 0
    joined: list[list[str]] = []
    if top is not None:
        names, joined, below = headings.join(rows, top, numeric, width)
        units, start = headings.units_below(rows, below, start, numeric)
        header_line = lines[top]
    index = start if top is None else top
    if index < len(rows) and lines[index] > 1:
        above = texts[lines[index] - 2]
        # Asked for a header, `find_header` takes a row of numbers if it finds nothing else.
        forced = source.options.header and NAMED.match(above) and any(map(is_number, rows[index]))
        if (top is None or forced) and (found := marked_header(source, above, delimiter, width)):
            mark, names, joined = found[0], list(map(plain_cell, found[1])), []
            header_line, start = lines[index] - 1, index
    rows, lines = rows[start:], lines[start:]
    if not rows:
        raise source.error("there is a header but no data. Add one row for each point.")
    if names is not None:
        if len(names) == width - 1 and _are_row_names([row[0] for row in rows]):
            names = ["", *names]  # R's write.table gives that column no name
        width = len(names)
    _trim_rows(source, rows, lines, width, delimiter)
    empty = [number for number in empty if lines[0] < number < lines[-1]]
    units = units[:width] if units and len(units) >= width else None
    return TextTable(names, rows, lines, delimiter, empty, header_line, mark, units, joined)


def _commented_out(
    texts: list[str], lines: list[int], data: list[list[str]], width: int
) -> set[int]:
    """Find rows such as "#3,4" that are commented out, in a table whose rows start with numbers."""
    firsts = [row[0] for row in data if len(row) >= width and not row[0].startswith("#")]
    if not firsts or not all(map(is_number, firsts)):
        return set()
    return {number for number in lines if _HASH_AND_COUNT.match(texts[number - 1])}


def _join_quoted_lines(texts: list[str]) -> list[str]:
    """Put a row whose quoted cell has line breaks on its first line, and leave the rest blank."""
    texts = list(texts)
    odd = [index for index, text in enumerate(texts) if text.count('"') % 2]
    for start, end in itertools.pairwise(odd):
        opens = re.search(r'(?:^|[,;\t])"[^"]*$', texts[start]) and not MARKED.match(texts[start])
        if opens and end - start < 10 and re.match(r'[^"]*"(?:$|[,;\t])', texts[end]):
            texts[start : end + 1] = [" ".join(texts[start : end + 1])] + [""] * (end - start)
    return texts


def _are_row_names(cells: list[str]) -> bool:
    """Whether the cells all differ, and each is text or a whole number."""
    named = all(to_count(cell) is not None or not is_number(cell) for cell in cells)
    return named and len(set(cells)) == len(cells)


def _trim_rows(
    source: Source, rows: list[list[str]], lines: list[int], width: int, delimiter: str
) -> None:
    """Cut each row's empty tail down to `width`, in place. Refuse rows of any other width."""
    for row, line in zip(rows, lines, strict=True):
        if len(row) == width:
            continue
        if len(row) < width or any(row[width:]):
            raise source.error(
                f"the row has {len(row)} value(s) but the table has {width} column(s). Correct "
                "the row, or start it with # if it is a comment. If the values are not separated "
                f"by {delimiter!r}, say by what, as in {option('delimiter', ';')}.",
                line,
            )
        del row[width:]


def find_decimal(source: Source, cells: Sequence[str], lines: Sequence[int], delimiter: str) -> str:
    """Decide the decimal mark of `cells`, and warn if a cell such as 1,234 leaves it in doubt."""
    if source.options.decimal is not None:
        return source.options.decimal
    if "," not in "".join(cells):
        return "."
    proof: dict[str, int] = {}  # a cell that is a number with this decimal mark only
    either: dict[str, int] = {}  # a cell such as 1,234
    for index, cell in enumerate(cells):
        if "," in cell or "." in cell:
            marks = [mark for mark in ".," if is_number(cell, mark)]
            if len(marks) == 1:
                proof.setdefault(marks[0], index)
            elif marks:
                either.setdefault("," if "," in cell else ".", index)
    seen = proof or either
    fail = source.at_lines(lines, len(cells) // len(lines))
    remedy = f"{option('decimal', ',')} or {option('decimal', '.')}"
    if len(seen) == 2:
        early, late = sorted(seen.values())
        raise fail(
            late,
            f"{quoted(cells[late])} and {quoted(cells[early])} have different decimal marks. "
            f"Use one throughout, or if one groups thousands, give {remedy}.",
        )
    decimal = next(iter(seen), ".")
    doubtful = either.get("," if decimal == "." else ".")
    if doubtful is not None:
        source.warn(f"{quoted(cells[doubtful])} is read as thousands. Confirm it with {remedy}.")
    elif either and not proof and delimiter != ";":
        example = quoted(cells[either[decimal]])
        source.warn(f"{example} is read as a decimal, not as thousands. Settle it with {remedy}.")
    return decimal


def without_summary(source: Source, table: TextTable) -> TextTable:
    """Drop a last row such as "Total", if both its label and its numbers make it a summary.

    A label alone may name a real point or specimen, so such a row stays, with a warning.
    """
    *others, last = table.rows
    column = next(
        (c for c, cell in enumerate(last) if cell.lower().rstrip(":") in _SUMMARY_LABELS), None
    )
    if column is None or not others or any(row[column] == last[column] for row in others):
        return table
    figures = [c for c, cell in enumerate(last) if is_number(cell)]
    if figures and all(_sums_up(last[c], [row[c] for row in others]) for c in figures):
        source.warn(
            f"the row {quoted(last[column])} sums up the others, and is left out. If it is data, "
            "give it another label.",
            table.lines[-1],
        )
        return dataclasses.replace(table, rows=others, lines=table.lines[:-1])
    source.warn("this row is read as data. If it sums up the rest, remove it.", table.lines[-1])
    return table


def _sums_up(figure: str, cells: list[str]) -> bool:
    """Whether `figure` is the sum or the mean of the numbers among `cells`."""
    value, *terms = (float(plain_value(cell, ".")) for cell in [figure, *cells] if is_number(cell))
    if not terms or not np.isfinite([value, *terms]).all():
        return False
    gap = min(abs(value - sum(terms)), abs(value - sum(terms) / len(terms)))
    return bool(gap <= _ROUNDING * np.abs(terms).mean())
