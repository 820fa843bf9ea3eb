"""Find each subject's row in a table, although its name may be written otherwise there."""

import collections
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

from .. import io
from .._errors import some


def find_rows(records: io.Records, names: Sequence[str], *, but: Collection[str] = ()) -> list[int]:
    """The row of each name. The column that holds the names may be any `but` these."""
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise records.error(
                f"{count} subjects are named {name!r}, so their rows cannot be told apart. Give "
                "each a name of its own."
            )
    column, matches = _naming_column(records, names, but)
    if absent := [name for name, rows in zip(names, matches, strict=True) if not rows]:
        raise records.error(
            f"the column {column!r} lacks the subject{'s' * (len(absent) > 1)} "
            f"{some(list(map(repr, absent)))}. Add a row for each, or leave those subjects out."
        )
    owners: dict[int, str] = {}
    for name, (row, *others) in zip(names, matches, strict=True):
        if others:
            raise records.error(
                f"the subject {name!r} has {1 + len(others)} rows. Keep one.", others[0]
            )
        if owners.setdefault(row, name) != name:
            raise records.error(
                f"this row fits both {owners[row]!r} and {name!r}. Give each a row with its "
                "exact name.",
                row,
            )
    return list(owners)


def _naming_column(
    records: io.Records, names: Sequence[str], but: Collection[str]
) -> tuple[str, list[list[int]]]:
    """The column that names the subjects, and the rows that each name has in it."""
    matches = {
        column: _matches(list(map(str, records.columns[column])), names)
        for column in records.names
        if column not in but
    }

    def merit(column: str) -> tuple[bool, int, int]:
        # The header goes before the count: a column that numbers the rows may fit by chance.
        found = sum(map(bool, matches[column]))
        return 2 * found > len(names), records.names_subjects(column) if found else -2, found

    best = max(matches, key=merit, default=None)
    if best is None or not any(matches[best]):
        raise records.error(
            f"no column holds the subjects' names, which are {some(list(map(repr, names)), 4)}. "
            "Add a column 'subject' with them, under a header."
        )
    for rival in matches:
        if merit(rival) == merit(best) and matches[rival] != matches[best]:
            raise records.error(
                f"either {best!r} or {rival!r} may name the subjects. Call the right column "
                "'subject', and the other something else."
            )
    return best, matches[best]


def _matches(cells: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each name, the rows that have it in the strictest spelling that any has."""
    found: list[list[int]] = [[] for _ in names]
    spellings: list[Callable[[str], str]] = [str, _folded, _stem, _unpadded]
    for spell in spellings:
        rows: dict[str, list[int]] = collections.defaultdict(list)
        for row, cell in enumerate(cells):
            rows[spell(cell)] += [row] if cell else []
        found = [known or rows[spell(name)] for known, name in zip(found, names, strict=True)]
    return found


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
