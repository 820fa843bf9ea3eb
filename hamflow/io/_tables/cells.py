"""A text table as cells, and what a sample of them shows."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TypeVar

from .._numbers import MISSING, is_number, to_floats

_Row = TypeVar("_Row")

_SAMPLE_ROWS = 40  # The rows from each end of a table by which its layout is judged.
_NEARLY_NUMBER = re.compile(r"(?![23][dD]\b|\d{1,4}[-/.]\d\d?[-/.]\d{2,4})[-+−.(\[$']*\d")


@dataclasses.dataclass(frozen=True)
class TextTable:
    """The data rows of a table, all of one width, with the line that each stands on."""

    names: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    delimiter: str
    empty_lines: list[int]  # lines among the data that hold only delimiters
    header_line: int  # or 0
    header_mark: str  # what makes the header a comment to other programs, such as "# "
    units: list[str] | None  # a row of units under the header
    headings: list[list[str]]  # the rows that the names were joined from, if there are several


def is_nearly_number(cell: str) -> bool:
    """Whether `cell` is a number, or could be a damaged one such as 1.2x."""
    return is_number(cell) or (bool(_NEARLY_NUMBER.match(cell)) and sum(map(str.isalpha, cell)) < 4)


def plain_value(cell: str, decimal: str) -> str:
    """Respell a number as Python reads it, and a missing value as empty. Other text stays.

    `decimal` is the mark that the table is known to use, which settles a number such as 1,234.
    """
    if cell.lower() in MISSING and cell.lower() != "none":  # which may well name a group
        return ""
    marks = [mark for mark in (decimal, ".", ",") if is_number(cell, mark)]
    if not marks or re.fullmatch(r"-?\d+" if marks[0] == "," else r"-?[\d.]+", cell):
        return cell
    return repr(to_floats([cell], lambda _, why: ValueError(why), marks[0]).item())


def sample(rows: Sequence[_Row]) -> Sequence[_Row]:
    """The rows at both ends of a table, so that judging a long table takes no longer."""
    return rows if len(rows) <= 2 * _SAMPLE_ROWS else [*rows[:_SAMPLE_ROWS], *rows[-_SAMPLE_ROWS:]]


def numeric_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """The columns in which numbers are at least as common as text."""
    numeric = []
    for column in range(width):
        cells = (row[column] for row in rows if column < len(row))
        filled = [cell for cell in cells if cell.lower() not in MISSING]
        if 2 * sum(map(is_number, filled)) >= len(filled):
            numeric.append(column)
    return numeric


def used_width(row: list[str]) -> int:
    """The length of `row` without its empty tail."""
    length = len(row)
    while length and not row[length - 1]:
        length -= 1
    return length


def unmerged(cells: Sequence[str]) -> list[str]:
    """Fill each empty cell with the value before it, which undoes a spreadsheet's merged cells."""
    filled: list[str] = []
    for cell in cells:
        filled.append(cell or (filled[-1] if filled else ""))
    return filled
