"""Leave out a last row that only sums up the others, as a spreadsheet's "Total" does."""

import dataclasses

import numpy as np

from .._numbers import is_number, quoted
from .._source import Source
from .cells import TextTable, plain_value

_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
_ROUNDING = 0.01  # of a column's typical size: sheets show a sum with fewer digits than its terms


def without_summary(source: Source, table: TextTable) -> TextTable:
    """The table without its last row, if both that row's label and its numbers make it a summary.

    A label alone may name a real point or specimen, so such a row stays, with a warning.
    """
    *others, last = table.rows
    column = next((c for c, cell in enumerate(last) if cell.lower().rstrip(":") in _WORDS), None)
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
