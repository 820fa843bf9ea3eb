"""A table of samples, whose columns are taken by name."""

import collections
import dataclasses
import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from ..._base.errors import some
from ..._base.spelling import option
from .._names import plain_cell, unify_spellings
from .._numbers import MISSING, is_number, quoted, to_count, to_floats
from .._options import checked_options
from .._source import Source
from .._unread import refuse_by_content, refuse_by_suffix
from . import npy, text
from .cells import numeric_columns, plain_value, sample
from .cutting import cut, cut_words, find_decimal, without_summary
from .header import COUNTER, EITHER, SPECIMEN, role

_TRUTHS = {"true": "1", "false": "0"}
_SUFFIXES = (*text.TABLE_SUFFIXES, ".dat", ".data", *npy.FORMAT.suffixes)


@dataclasses.dataclass(frozen=True)
class Records:
    """A table with a row for each sample. Columns become numbers or classes when asked for.

    Attributes:
        source: The file.
        names: The columns' names. Without a header, they are the positions from 0, as text.
        named: Whether there is a header.
        columns: The cells of each column: text, or the numbers of a .npy file.
        lines: The line that each row stands on, or None for a .npy file.
        delimiter: What separates the cells in the file.
    """

    source: Source
    names: list[str]
    named: bool
    columns: dict[str, Sequence[Any]]
    lines: Sequence[int] | None
    delimiter: str

    def error(self, message: str, row: int | None = None) -> ValueError:
        """The error to raise for a fault in this table. It names the file, and the row's line."""
        line = None if row is None or self.lines is None else self.lines[row]
        return self.source.error(message, line)

    def find(self, wanted: str, flag: str) -> str:
        """Find a column by its name, in any letter case, or else by its position.

        If there is none, the error names `flag`, the option with which the user asked for it.
        """
        if (name := self.match(wanted)) is not None:
            return name
        index = to_count(wanted.removeprefix("-"))
        if index is not None and index < len(self.names) + wanted.startswith("-"):
            return self.names[int(wanted)]
        close = difflib.get_close_matches(wanted, self.names, 1)
        raise self.error(
            f"{flag} {wanted}: there is no column {wanted!r}."
            + (f" Did you mean {close[0]!r}?" if close else "")
            + (
                f" The columns are {some(self.names, 20)}."
                if self.named
                else f" There is no header, so give a position from 0 to {len(self.names) - 1}, or "
                f"{option('header', True)}."
            )
        )

    def match(self, wanted: str) -> str | None:
        """The column with this name, or the only column that has it in another case, or None."""
        alike = [name for name in self.names if name.casefold() == wanted.strip().casefold()]
        return wanted if wanted in self.columns else alike[0] if len(alike) == 1 else None

    def is_text(self, name: str) -> bool:
        """Whether fewer than half of the column's values are numbers."""
        cells = sample(self.columns[name])
        return isinstance(cells[0], str) and not numeric_columns([[c] for c in cells], 1)

    def is_empty(self, name: str) -> bool:
        """Whether no cell of the column holds anything."""
        return all(cell == "" for cell in self.columns[name])

    def is_index(self, name: str) -> bool:
        """Whether the column only identifies rows: it is named as an index, and never repeats."""
        word, cells = role(name), self.columns[name]
        unnamed = self.named and name == "0" == self.names[0] and self.names[1:2] != ["1"]
        if not (unnamed or word in (*COUNTER, "id", "sample", "name")):
            return False
        whole = all(to_count(str(cell)) is not None for cell in cells)
        if word in ("i", "n", "num", "number") and whole:  # these may be measurements
            return self.counts(name)
        return (whole or self.is_text(name)) and len(set(cells)) == len(cells)

    @staticmethod
    def names_subjects(name: str) -> int:
        """Rank a heading by how surely its column names subjects.

        The rank is 2 for a word such as "specimen", 1 for a word such as "id", -1 for a counter of
        rows, and 0 for any other word.
        """
        word = role(name)
        if word in COUNTER or name.isdigit():
            return -1
        return 2 if word in SPECIMEN else 1 if word in EITHER else 0

    def values(self, name: str, rows: Sequence[int]) -> list[str]:
        """Some cells of a column, with numbers spelt as Python reads them and gaps left empty."""
        cells = [str(self.columns[name][row]) for row in rows]
        decimal = "."
        if self.lines is not None and not self.is_text(name):
            lines = [self.lines[row] for row in rows]
            decimal = find_decimal(self.source, cells, lines, self.delimiter)
            self.source.issue_warnings()
        return [plain_value(cell, decimal) for cell in cells]

    def counts(self, name: str) -> bool:
        """Whether the column is of whole numbers that rise by one from row to row."""
        cells = self.columns[name]
        first = to_count(str(cells[0]))
        rising = (to_count(str(cell)) == (first or 0) + k for k, cell in enumerate(cells))
        return len(cells) > 3 and all(rising)

    def labels(self, name: str) -> Shaped[np.ndarray, " rows"]:
        """A column of classes: whole numbers if all are, or else text."""
        cells = self.columns[name]
        padded = any(re.fullmatch(r"0\d+", str(cell)) for cell in cells)  # a code, such as 007
        if not isinstance(cells[0], str) or (all(map(is_number, cells)) and not padded):
            values = self.numbers([name])[:, 0]
            whole = np.all((values == np.round(values)) & (np.abs(values) < 2**53))
            return values.astype(int) if whole else values
        for row, cell in enumerate(cells):
            if cell.lower() in MISSING - {"none"}:
                raise self._missing(name, row)
        cells = unify_spellings(cells)
        spellings: dict[str, str] = {}
        for cell in dict.fromkeys(cells):
            bare = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
            if spellings.setdefault(bare, cell) != cell:
                self.source.warn(
                    f"in the column {name!r}, {quoted(spellings[bare])} and {quoted(cell)} are "
                    "taken for two classes. If they are one, spell them alike."
                )
        self.source.issue_warnings()
        return np.array(cells)

    def numbers(self, names: Sequence[str]) -> Float[np.ndarray, "rows names"]:
        """These columns, as (rows, len(names)). Each value must be a finite number."""
        columns = [self._as_numbers(name) for name in names]
        cells = [cell for row in zip(*columns, strict=True) for cell in row]

        def fail(index: int, message: str) -> ValueError:
            row, column = divmod(index, len(names))
            return self.error(f"in the column {names[column]!r}, {message}", row)

        if self.lines is None:
            values = np.asarray(cells, float)
        else:
            decimal = find_decimal(self.source, cells, self.lines, self.delimiter)
            values = to_floats(cells, fail, decimal)
        values = values.reshape(-1, len(names))
        for row, column in np.argwhere(~np.isfinite(values))[:1]:
            raise self._missing(names[column], row)
        self.source.issue_warnings()
        return values

    def _as_numbers(self, name: str) -> Sequence[Any]:
        """A column's cells, with true and false as 1 and 0."""
        cells = self.columns[name]
        if not self.is_text(name):
            return cells
        if all(cell.lower() in _TRUTHS or cell.lower() in MISSING for cell in cells):
            return [_TRUTHS.get(cell.lower(), cell) for cell in cells]
        example = next(cell for cell in cells if cell and not is_number(cell))
        raise self.error(
            f"the column {name!r} holds text, such as {quoted(example)}. Leave it out with "
            f"{option('ignore', name)}, or code it as columns of 0 and 1."
        )

    def _missing(self, name: str, row: int) -> ValueError:
        return self.error(
            f"the column {name!r} has a missing or infinite value, in row {row + 1} of the data. "
            "Fill it in, or remove the row or the column.",
            row,
        )


def read_records(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    words: bool = False,
) -> Records:
    """Read a text table or a .npy file with a row for each sample. The options are those of `read`.

    With `words`, a text table starts with a header, and need have no numbers.
    """
    path = Path(path)
    suffix = next((known for known in _SUFFIXES if path.name.lower().endswith(known)), "")
    options = checked_options(header=header, delimiter=delimiter, decimal=decimal)
    try:
        if path.stat() and (path.is_dir() or suffix not in _SUFFIXES):
            refuse_by_suffix(path)
            raise ValueError(f"{path}: this is not a table. Give one of {', '.join(_SUFFIXES)}.")
        source = Source(path, suffix, options)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Check the name and the path.") from None
    refuse_by_content(source)
    if suffix in npy.FORMAT.suffixes:
        array = npy.read_array(source)
        values = array.reshape(len(array), -1).astype(float)
        numbered = {str(k): column.tolist() for k, column in enumerate(values.T)}
        return Records(source, list(numbered), False, numbered, None, "")
    table = without_summary(source, cut_words(source) if words else cut(source))
    names = [name or str(k) for k, name in enumerate(table.names or [""] * len(table.rows[0]))]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise source.error(f"{count} columns are named {name!r}. Give each a name of its own.")
    columns: dict[str, Sequence[str]] = {
        name: tuple(map(plain_cell, cells)) if "'" in "".join(cells) else cells
        for name, cells in zip(names, zip(*table.rows, strict=True), strict=True)
    }
    source.issue_warnings()
    return Records(source, names, table.names is not None, columns, table.lines, table.delimiter)
