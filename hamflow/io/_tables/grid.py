"""Cut a text table into cells: find its delimiter, its header and its decimal mark."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import TypeVar

from ..._spelling import option
from .._names import plain_cell
from .._numbers import MISSING, is_number, quoted, to_count
from .._source import Source
from . import header
from .comments import MARKED, NAMED, data_among
from .delimiter import find_delimiter, split

_Row = TypeVar("_Row")

_SAMPLE = 40  # rows, from each end, that decide the dialect
_HAS_NUMBER = re.compile(r"(?<![\w.])(?<!\w-)\.?\d")  # but x1 and axis-0 are names
_HASH_AND_COUNT = re.compile(r"\s*#\d+[,;\t ]")
_NEARLY_NUMBER = re.compile(r"(?![23][dD]\b|\d{1,4}[-/.]\d\d?[-/.]\d{2,4})[-+−.(\[$']*\d")
_UNIT_OR_RULE = re.compile(r"[(\[]?(?:[mcµμun]?m|px|pixels?|in)[)\]]?|[-=:_]*")


@dataclasses.dataclass(frozen=True)
class Grid:
    """The data rows of a table, all of one width, with the line that each stands on."""

    names: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    delimiter: str
    empty_lines: list[int]  # lines among the data that hold only delimiters
    header_line: int  # or 0
    header_mark: str  # what makes the header a comment to other programs, such as "# "
    units: list[str] | None  # a row of units under the header


def is_nearly_number(cell: str) -> bool:
    """Whether `cell` is a number, or could be a damaged one such as 1.2x."""
    return is_number(cell) or (bool(_NEARLY_NUMBER.match(cell)) and sum(map(str.isalpha, cell)) < 4)


def sample(rows: Sequence[_Row]) -> Sequence[_Row]:
    """Rows from both ends of a table."""
    return rows if len(rows) <= 2 * _SAMPLE else [*rows[:_SAMPLE], *rows[-_SAMPLE:]]


def numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """The columns in which numbers are at least as common as text."""
    numeric = []
    for column in range(width):
        cells = (row[column] for row in rows if column < len(row))
        filled = [cell for cell in cells if cell.lower() not in MISSING]
        if 2 * sum(map(is_number, filled)) >= len(filled):
            numeric.append(column)
    return numeric


def cut(source: Source) -> Grid:
    """Find the data rows and the column names of a text table."""
    texts = _join_quoted_lines(source.lines)
    if re.fullmatch(r'"?sep=(.)"?', texts[0].strip(" ")):  # Excel's
        texts[0] = ""
    lines = [n for n, text in enumerate(texts, 1) if text.strip() and not MARKED.match(text)]
    if _are_only_headings([texts[n - 1] for n in sample(lines)]):  # so the rows may all be marked
        below = range(max(lines, default=0) + 1, len(texts) + 1)
        named = [n for n in below if NAMED.match(texts[n - 1])]
        lines += named if lines or len(named) > 1 else []
    grid = _cut_lines(source, texts, lines)
    if "#" not in source.text and "%" not in source.text and "//" not in source.text:
        return grid

    taken = set(grid.lines)
    below = range(grid.header_line + 1, len(texts) + 1)
    others = (n for n in below if n not in taken and texts[n - 1])
    marked = {n: split(texts[n - 1], grid.delimiter) for n in others}
    rows = sample(grid.rows)
    numeric = [
        c for c in numeric_columns(rows, len(rows[0])) if any(is_number(row[c]) for row in rows)
    ]
    if more := data_among(source, marked, grid.rows, grid.names, numeric, grid.delimiter):
        return _cut_lines(source, texts, sorted({*lines, *more}))
    return grid


def _are_only_headings(texts: list[str]) -> bool:
    """Whether these lines have no number, except one in a title such as "Skull 12"."""
    if texts and re.fullmatch(r"[^\W\d]\D* \d+\D*", texts[0][:200]):
        texts = texts[1:]
    return not any(map(_HAS_NUMBER.search, texts))


def _cut_lines(source: Source, texts: list[str], lines: list[int]) -> Grid:
    """The table that stands on these lines, which count from 1."""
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
    width = min(width, max(map(_used_width, rows)))
    if "#" in source.text and (out := _commented_out(texts, lines, data, width)):
        return _cut_lines(source, texts, [number for number in given if number not in out])

    top, start = _find_header(source, rows, lines, numeric_columns(data, width), width)
    names, mark, units, header_line = None, "", None, 0
    if top is not None:
        names, header_line = rows[top][: _used_width(rows[top])], lines[top]
        units = next(
            (row for row in rows[top + 1 : start] if any(map(str.isalpha, "".join(row)))), None
        )
    index = start if top is None else top
    if index < len(rows) and lines[index] > 1:
        above = texts[lines[index] - 2]
        # Asked for a header, `_find_header` takes a row of numbers if it finds nothing else.
        forced = source.options.header and NAMED.match(above) and any(map(is_number, rows[index]))
        if (top is None or forced) and (found := _marked_header(source, above, delimiter, width)):
            (mark, names), header_line, start = found, lines[index] - 1, index
    rows, lines = rows[start:], lines[start:]
    if not rows:
        raise source.error("there is a header but no data. Add one row for each point.")
    if names is not None:
        if len(names) == width - 1 and _are_row_names([row[0] for row in rows]):
            names = ["", *names]  # R's write.table gives that column no name
        names, width = list(map(plain_cell, names)), len(names)
    _trim_rows(source, rows, lines, width, delimiter)
    empty = [number for number in empty if lines[0] < number < lines[-1]]
    units = units[:width] if units and len(units) >= width else None
    return Grid(names, rows, lines, delimiter, empty, header_line, mark, units)


def _commented_out(
    texts: list[str], lines: list[int], data: list[list[str]], width: int
) -> set[int]:
    """The lines such as "#3,4", if the other rows of `data` start with plain numbers."""
    firsts = [row[0] for row in data if len(row) >= width and not row[0].startswith("#")]
    if not firsts or not all(map(is_number, firsts)):
        return set()
    return {number for number in lines if _HASH_AND_COUNT.match(texts[number - 1])}


def _marked_header(
    source: Source, text: str, delimiter: str, width: int
) -> tuple[str, list[str]] | None:
    """The comment mark and the names, if the line above the data is a header after all."""
    bare = text.lstrip("#%/ ")
    names = split(bare, delimiter)
    if source.options.header is False or len(names) != width or any(map(is_number, names)):
        return None
    if any(names) and (header.are_all_known(names) or header.role(names[0]) in header.LABELS):
        return text.removesuffix(bare), names  # as numpy.savetxt writes it
    is_share = text.startswith("%") and delimiter != " " and width > 1  # such as %fat
    if NAMED.match(text) and all(names) and (is_share or source.options.header):
        return "", split(text, delimiter)
    return None


def _join_quoted_lines(texts: list[str]) -> list[str]:
    """Put a row whose quoted cell has line breaks on its first line, and leave the rest blank."""
    texts = list(texts)
    odd = [index for index, text in enumerate(texts) if text.count('"') % 2]
    for start, end in itertools.pairwise(odd):
        opens = re.search(r'(?:^|[,;\t])"[^"]*$', texts[start]) and not MARKED.match(texts[start])
        if opens and end - start < 10 and re.match(r'[^"]*"(?:$|[,;\t])', texts[end]):
            texts[start : end + 1] = [" ".join(texts[start : end + 1])] + [""] * (end - start)
    return texts


def _used_width(row: list[str]) -> int:
    """The length of `row` without its empty tail."""
    length = len(row)
    while length and not row[length - 1]:
        length -= 1
    return length


def _are_row_names(cells: list[str]) -> bool:
    """Whether the cells all differ, and each is text or a whole number."""
    named = all(to_count(cell) is not None or not is_number(cell) for cell in cells)
    return named and len(set(cells)) == len(cells)


def _find_header(
    source: Source, rows: list[list[str]], lines: list[int], numeric: list[int], width: int
) -> tuple[int | None, int]:
    """The index of the header, if there is one, and that of the first data row."""
    wanted = source.options.header

    def is_data(row: list[str]) -> bool:
        cells = [row[column] for column in numeric if column < len(row)]
        fits = all(is_number(cell) or cell.lower() in MISSING for cell in cells)
        return fits and any(cells) and len(row) >= width

    first = next((i for i, row in enumerate(rows) if is_data(row)), len(rows))
    headers = []
    for index, row in enumerate(rows[:first] if wanted is not False else []):
        names = row[: _used_width(row)]
        if header.are_all_known(names):
            headers.append((2, index))
        elif len(names) == width and (wanted or not any(map(is_nearly_number, names))):
            headers.append((int(bool(header.axis_groups(names))), index))
        elif len(names) == width - 1 > 1 and header.are_one_family(names):
            headers.append((0, index))
    if headers:
        while len(headers) > 1 and all(map(_UNIT_OR_RULE.fullmatch, rows[headers[-1][1]])):
            headers.pop()
        index = max(headers)[1]
        start = index + 1
        while start < first and all(map(_UNIT_OR_RULE.fullmatch, rows[start])):
            if 0 not in numeric and not any(rows[start][1:]) and len(rows[start]) == width:
                break  # a missing point that is named "m" or "-"
            start += 1
        return index, start

    for index, row in enumerate(rows[:first]):
        is_count = _used_width(row) == 1 and to_count(row[0]) == len(rows) - index - 1
        if is_count or _is_title(row, numeric, width):
            is_one_word = len(row) == width and _used_width(row) == len(row[0].split()) == 1
            if is_one_word and not is_count and 0 not in numeric and index == first - 1:
                source.warn(
                    f"{quoted(row[0])} is skipped as a title. If it is a missing point, write NaN "
                    "in its cells; if not, start it with #.",
                    lines[index],
                )
            continue
        if len(row) == width:
            raise source.error(
                f"{quoted(' '.join(row))} is not a row of numbers. Correct it; if it is a title, "
                f"start it with #; if it names the columns, give {option('header', True)}.",
                lines[index],
            )
        return None, index
    if first < len(rows) and (
        wanted or (wanted is None and _numbers_the_columns(source, rows[first:], lines[first]))
    ):
        return first, first + 1
    return None, first


def _is_title(row: list[str], numeric: list[int], width: int) -> bool:
    """Whether a row above the data is prose, rather than a damaged row of the table."""
    numbers = sum(map(is_nearly_number, row))
    words = sum(map(bool, row)) - numbers
    if not numbers:
        return _used_width(row) != width or width == 1
    return words > numbers and words > width - len(numeric) + 1 and not is_number(row[0])


def _numbers_the_columns(source: Source, rows: list[list[str]], line: int) -> bool:
    """Whether the first row is 0, 1, 2, …, the header that pandas gives to an array."""
    top = rows[0]
    counted = [str(column) for column in range(len(top))]
    if len(rows) > 1 and len(top) > 1 and top == ["", *counted[:-1]]:
        return True
    if len(rows) < 3 or top != counted:
        return False
    whole = any(to_count(cell.lstrip("-")) is not None for row in sample(rows[1:]) for cell in row)
    if not whole or len(top) > 4:
        raise source.error(
            f"{quoted(' '.join(top))} numbers the columns, or is the first point. Say which "
            f"with {option('header', True)} or {option('header', False)}.",
            line,
        )
    return False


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
    """The decimal mark of `cells`, which stand equally many to a line on `lines`."""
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
