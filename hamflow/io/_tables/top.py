"""Tell the titles, the header and the units at the top of a table from its data."""

from ..._base.spelling import option
from .._numbers import MISSING, is_number, quoted, to_count
from .._source import Source
from . import header
from .cells import is_nearly_number, sample, used_width
from .comments import NAMED
from .delimiter import split
from .headings import is_units, repeats_axes


def find_header(
    source: Source, rows: list[list[str]], lines: list[int], numeric: list[int], width: int
) -> tuple[int | None, int]:
    """The index of the header, if there is one, and that of the first row that must be data."""
    wanted = source.options.header

    def is_data(row: list[str]) -> bool:
        cells = [row[column] for column in numeric if column < len(row)]
        fits = all(is_number(cell) or cell.lower() in MISSING for cell in cells)
        return fits and any(cells) and len(row) >= width

    # Over x, y, x, y the points may be numbered 1, 1, 2, 2, and that row is no data.
    numbered = wanted is not False and len(rows) > 2 and repeats_axes(rows[1])
    first = next((i for i, row in enumerate(rows) if i >= numbered and is_data(row)), len(rows))
    headers = []
    for index, row in enumerate(rows[:first] if wanted is not False else []):
        names = row[: used_width(row)]
        if header.are_all_known(names):
            headers.append((2, index))
        elif len(names) == width and (wanted or not any(map(is_nearly_number, names))):
            headers.append((int(bool(header.axis_groups(names))), index))
        elif len(names) == width - 1 > 1 and header.are_one_family(names):
            headers.append((0, index))
        elif index and len(row) == width and _fills_gaps(rows[index - 1], row):
            headers.append((int(bool(header.axis_groups(names))), index))
    if headers:
        while len(headers) > 1 and is_units(rows[headers[-1][1]], rows[headers[-2][1]], numeric):
            headers.pop()
        return max(headers)[1], first

    for index, row in enumerate(rows[:first]):
        is_count = used_width(row) == 1 and to_count(row[0]) == len(rows) - index - 1
        if is_count or _is_title(row, numeric, width):
            is_one_word = len(row) == width and used_width(row) == len(row[0].split()) == 1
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


def _fills_gaps(above: list[str], row: list[str]) -> bool:
    """Whether two rows of words name every column between them, as merged cells do."""
    named = [bool(upper or lower) for upper, lower in zip(above, row, strict=False)]
    are_words = used_width(row) > 1 and not any(map(is_nearly_number, row))
    return are_words and len(above) == len(row) and all(named) and not all(above)


def _is_title(row: list[str], numeric: list[int], width: int) -> bool:
    """Whether a row above the data is prose, rather than a damaged row of the table."""
    numbers = sum(map(is_nearly_number, row))
    words = sum(map(bool, row)) - numbers
    if not numbers:
        return used_width(row) != width or width == 1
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


def marked_header(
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
