"""Find each subject's row in a table, even where the table spells the subject's name otherwise."""

import collections
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ... import io
from ..._base.errors import some

Cells = Mapping[str, Sequence[str]]
"""The cells of each column of a table, by the column's name."""

Words = tuple[str, ...]

_WORD = re.compile(r"\d+\.\d+(?![^\W_])|[^\W_]+")  # 7.5 is one word, so that it does not match 7
_MOST_WORDS = 12  # in a name; without a bound, searching a column of prose would be slow
_UNNAMED = re.compile(r"#\d+")  # the stand-in name of a subject that has only a position


class MakeError(Protocol):
    """A function that makes the error for a fault in a table, or in one row of the table."""

    def __call__(self, message: str, row: int | None = None) -> ValueError: ...


def is_unnamed(name: str) -> bool:
    """Whether a subject has no name of its own, as when it was given as a bare array."""
    return not name or _UNNAMED.fullmatch(name) is not None


def find_rows(
    columns: Cells,
    names: Sequence[str],
    fail: MakeError,
    lack: Callable[[Sequence[str]], ValueError] | None = None,
) -> list[int]:
    """The row of each name, in whichever of the `columns` holds the subjects' names.

    A name that no cell equals may match in part, as sub-01_hemi-L matches sub-01. Two subjects
    never get the same row: they may be two scans of one person, and the row may be true of only one
    scan.

    Args:
        columns: The cells of each column that might hold the names.
        names: The subjects' names.
        fail: Makes the error for a fault in the table.
        lack: Makes the error for names that have no row, if advice about columns would not fit.
    """
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise fail(
                f"{count} subjects are named {name!r}, so their rows cannot be told apart. Give "
                "each a name of its own."
            )
    column, matches = _naming_column(columns, names, fail)
    absent = [name for name, rows in zip(names, matches, strict=True) if not rows]
    if absent and lack:
        raise lack(absent)
    if not any(matches):
        raise fail(
            f"no column holds the subjects' names, which are {some(list(map(repr, names)), 4)}. "
            "Add a column 'subject' with them, under a header."
        )
    if absent:
        raise fail(
            f"the column {column!r} lacks the subject{'s' * (len(absent) > 1)} "
            f"{some(list(map(repr, absent)))}. Add a row for each, or leave those subjects out."
        )
    owners: dict[int, str] = {}
    for name, (row, *others) in zip(names, _narrowed(columns, column, names, matches), strict=True):
        cells = list(dict.fromkeys(repr(columns[column][each]) for each in (row, *others)))
        if len(cells) > 1:
            raise fail(
                f"the subject {name!r} fits the rows {some(cells)}. Write its whole name in the "
                "right one.",
                others[0],
            )
        if others:
            raise fail(f"the subject {name!r} has {1 + len(others)} rows. Keep one.", others[0])
        if owners.setdefault(row, name) != name:
            raise fail(
                f"the row {cells[0]} fits both {owners[row]!r} and {name!r}. Give each a row with "
                "its exact name.",
                row,
            )
    return list(owners)


def _naming_column(
    columns: Cells, names: Sequence[str], fail: MakeError
) -> tuple[str, list[list[int]]]:
    """Choose the column that names the subjects, and return it with each name's rows in it."""
    matches = {column: whole_matches(cells, names) for column, cells in columns.items()}
    header_score = {column: io.Records.names_subjects(column) for column in columns}
    if not any(all(rows) and header_score[column] >= 0 for column, rows in matches.items()):
        for column, cells in columns.items():
            if header_score[column] >= 0 or not all(
                map(str.isdigit, cells)
            ):  # skip a count of the rows
                parts = _part_matches(cells, names, numbers_are_names=header_score[column] > 0)
                matches[column] = [a or b for a, b in zip(matches[column], parts, strict=True)]

    def merit(column: str) -> tuple[bool, int, int, int, int]:
        # The header outranks the number of matches, since a count of the rows may fit by chance.
        found = sum(map(bool, matches[column]))
        own_rows = len({rows[0] for rows in matches[column] if len(rows) == 1})
        different = len(set(map(tuple, filter(None, matches[column]))))
        return (
            2 * found > len(names),
            header_score[column] if found else -2,
            found,
            different,
            own_rows,
        )

    best = max(matches, key=merit, default=None)
    if best is None:
        return "", [[] for _ in names]
    for rival in matches:
        if merit(rival) == merit(best) and matches[rival] != matches[best]:
            raise fail(
                f"either {best!r} or {rival!r} may name the subjects. Call the right column "
                "'subject', and the other something else."
            )
    return best, matches[best]


def name_matches(cells: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each name, the rows whose whole cell matches it, or failing those a part of the cell."""
    parts = _part_matches(cells, names, numbers_are_names=True)
    return [whole or part for whole, part in zip(whole_matches(cells, names), parts, strict=True)]


def whole_matches(cells: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each name, the rows whose whole cell matches it.

    Ever looser spellings are tried, and each name keeps the rows of the first that finds any:
    exact, in any letter case, without a file's folder and suffix, and without a number's padding.
    """
    found: list[list[int]] = [[] for _ in names]
    spellings: list[Callable[[str], str]] = [str, _folded, _stem, _unpadded]
    for spell in spellings:
        rows: dict[str, list[int]] = collections.defaultdict(list)
        for row, cell in enumerate(cells):
            rows[spell(cell)] += [row] if cell else []
        found = [known or rows[spell(name)] for known, name in zip(found, names, strict=True)]
    return found


def _part_matches(
    cells: Sequence[str], names: Sequence[str], *, numbers_are_names: bool
) -> list[list[int]]:
    """For each name, the rows whose cell is a part of the name, or else contains the name.

    A part is a run of whole words, so sub-1 is no part of sub-10. A bare number counts as a part
    only if `numbers_are_names`, and only if it starts the longer name or is that name's only
    number: the 2 of sub-07_ses-2 is not the subject 2.
    """

    def parts(words: Words) -> list[Words]:
        numbers = [word for word in words if word[0].isdigit()]
        allowed = {*words[:1], *numbers[: len(numbers) == 1]} if numbers_are_names else set()
        runs = dict.fromkeys(_runs(words))
        return [run for run in runs if run[1:] or not run[0][0].isdigit() or run[0] in allowed]

    equal: dict[Words, list[int]] = collections.defaultdict(list)
    holding: dict[Words, list[int]] = collections.defaultdict(list)
    for row, words in enumerate(map(_words, cells)):
        equal[words].append(row)
        for part in parts(words):
            holding[part].append(row)
    found = []
    for words in (() if is_unnamed(name) else _words(name) for name in names):
        fits = [part for part in parts(words) if part in equal]
        # Of sub-01 and sub-01_ses-2, the name sub-01_ses-2_left means the longer.
        longest = [a for a in fits if not any(a != b and a in _runs(b) for b in fits)]
        found.append(sorted(row for part in longest for row in equal[part]) or holding[words])
    return found


def _narrowed(
    columns: Cells, naming: str, names: Sequence[str], matches: list[list[int]]
) -> list[list[int]]:
    """Where a subject has a row for each visit, keep the row whose other cells are in its name.

    The name sub-01_ses-2 thus finds the row with the cells sub-01 and ses-2. A column is used for
    this only if it fits every name, since a single cell may fit by chance.
    """
    if all(len(rows) == 1 for rows in matches):
        return matches
    if any(len({_words(columns[naming][row]) for row in rows}) > 1 for rows in matches):
        return matches
    rests = []
    for name, rows in zip(names, matches, strict=True):
        whole, own = (f" {' '.join(_words(text))} " for text in (name, columns[naming][rows[0]]))
        rests.append(set(_runs(tuple(whole.replace(own, " | ", 1).split()))))
    narrowed = matches
    for cells in columns.values():
        fitting = [
            {row for row in rows if _words(cells[row]) in rest}
            for rows, rest in zip(matches, rests, strict=True)
        ]
        if all(fitting):
            narrowed = [sorted(a.intersection(b)) for a, b in zip(fitting, narrowed, strict=True)]
    return narrowed if all(narrowed) else matches


def _words(name: str) -> Words:
    """The words between a name's punctuation, without the zeros that pad a number."""
    words = (word.removesuffix(".0") for word in _WORD.findall(_stem(name)))
    return tuple(re.sub(r"(?<![\d.])0+(?=\d)", "", word) for word in words)


def _runs(words: Words) -> list[Words]:
    """Every stretch of consecutive words that is short enough to be a name."""
    ends = range(1, len(words) + 1)
    return [words[start:end] for end in ends for start in range(max(end - _MOST_WORDS, 0), end)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _stem(name: str) -> str:
    """A file's name without its folder and its suffix."""
    name = _folded(name)
    suffix = max(filter(name.endswith, io.READ_SUFFIXES), key=len, default="")
    return re.split(r"[/\\]", name.removesuffix(suffix))[-1] if suffix else name


def _unpadded(name: str) -> str:
    """A whole number as a spreadsheet leaves it: 7 for 007 or 7.0."""
    number = re.fullmatch(r"0*(\d+)(?:\.0)?", _stem(name))
    return number[1] if number else _stem(name)
