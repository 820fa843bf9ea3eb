"""Look up groups and covariates of the subjects by the name of a column."""

import difflib
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ... import io
from ..._base.errors import some, warn
from ..._base.labelled import DataFrame, is_frame, row_labels
from ..._base.spelling import option
from ..._data.shapes import origin_of
from ..._data.specimens import Item, shapes_of
from .rows import MakeError, find_rows, is_unnamed
from .sizes import sizes_of
from .values import Column, as_column

Table = str | os.PathLike[str] | DataFrame
"""A file with a header, or a pandas data frame. Either has a row that names each subject."""

SubjectColumn = ArrayLike | Mapping[str, float | str] | str | Literal[False] | None
"""Whose each shape is: values, a column's name, False for unrelated shapes, or None to look."""

# The headings of a column in which a repeated value is plainly one subject that was measured again.
_PEOPLE = re.compile(
    "(subject|subj|individual|ind|patient|participant|person|animal|mouse|child|donor|specimen)"
    "(id|name|code|no|nr|number)?|id"
)
_MOST_CODES = 8  # fewer distinct whole numbers than this may be the codes of groups


def read_covariates(
    columns: Sequence[str],
    subjects: Sequence[Item],
    *,
    table: Table | None = None,
    option_name: str = "test",
) -> dict[str, Column]:
    """The values of each of the named columns, in the order of the subjects.

    A column is looked for in `table`, and then in the long or wide table that the subjects were
    read from. If neither has a column "size", that name gives the subjects' own sizes. Numbers are
    a covariate and anything else is groups, unless the column is asked for as "NAME:group" or
    "NAME:number". Its key in the result is then NAME.

    Args:
        columns: The names of the columns, in any letter case.
        subjects: The subjects as they were read, before any alignment.
        table: A file or a data frame with a row for each subject, in any order.
        option_name: The name of the option that gave `columns`, for messages.
    """
    records = io.read_records(table, words=True) if isinstance(table, str | os.PathLike) else None
    if table is not None and records is None and not is_frame(table):
        raise ValueError(f"table takes a path or a pandas data frame, not {type(table).__name__}.")
    in_frame = {str(label): label for label in table.columns} if is_frame(table) else {}
    own = [_own_columns(subject) for subject in subjects]
    own_names = list(dict.fromkeys(name for found in own for name in found))
    names = [subject.name or f"#{index}" for index, subject in enumerate(subjects)]
    found: dict[str, Column] = {}
    for wanted in dict.fromkeys(columns):
        name, _, kind = wanted.rpartition(":")
        name, kind = (name, kind) if name and kind in ("group", "number") else (wanted, "")
        asked = option(option_name, wanted)
        if records is not None and (column := records.match(name)) is not None:
            cells = records.values(column, _rows_in(records.columns, column, names, records.error))
        elif is_frame(table) and (column := _match(name, in_frame)) is not None:
            values = as_column(_from_frame(table, in_frame[column], names), names, asked)
            cells = [str(value) for value in values.tolist()]
            kind = kind or ("group" if table[in_frame[column]].dtype == "category" else "")
        elif (column := _match(name, own_names)) is not None:
            cells = [
                _one_value(asked, s, o.get(column, ())) for s, o in zip(names, own, strict=True)
            ]
        elif name.casefold() == "size":
            cells = list(map(repr, sizes_of(subjects).tolist()))
        else:
            raise _no_column(asked, name, records, [*in_frame, *own_names])
        values = _as_values(cells, names, name, kind, lambda text: option(option_name, text))
        found[wanted if name in found else name] = values
    return found


def subject_column(
    subject: str | Literal[False] | None, shapes: Sequence[Item], table: Table | None
) -> str | None:
    """The name of the column that says whose each shape is, or None if the shapes are unrelated.

    Unless `subject` names the column or is False, it is looked for, and a warning says if it is
    found.

    Raises:
        ValueError: If subjects seem to repeat, but it is in doubt what is meant.
    """
    if subject is not None:
        return subject or None
    own, cells = list(map(_own_columns, shapes)), dict[str, Sequence[object]]()
    for name in own[0]:
        if all(len(each.get(name, ())) == 1 for each in own):
            cells[name] = [each[name][0] for each in own]
    if isinstance(table, str | os.PathLike):
        cells |= io.read_records(table, words=True).columns
    elif is_frame(table):
        cells |= {str(label): list(table[label]) for label in table.columns}
    found = {}
    for name, column in cells.items():
        if _names_people(name) and len(set(column)) < len(column):
            counts = np.unique(read_subjects(name, shapes, table) or [], return_counts=True)[1]
            if 1 < len(counts) < len(shapes):
                found[name] = counts
    if not found:
        return None
    name, counts = next(iter(found.items()))
    seen = f"By the column {name!r}, {len(shapes)} shapes are of only {len(counts)} subjects."
    pooled = f"To take the shapes for unrelated, give {option('subject', False)}."
    if len(found) > 1 or np.mean(counts > 1) < 0.5:
        choices = " or ".join(option("subject", each) for each in found)
        raise ValueError(f"{seen} If some are visits of one subject, give {choices}. {pooled}")
    warn(f"{seen} They are taken for visits, as with {option('subject', name)}. {pooled}")
    return name


def read_subjects(
    subject: SubjectColumn, shapes: Sequence[Item], table: Table | None
) -> list[str] | list[float] | None:
    """Whose each shape is, as given or by `subject_column`; or None if the shapes are unrelated."""
    if not (subject is None or subject is False or isinstance(subject, str)):
        names = [shape.name or f"#{index}" for index, shape in enumerate(shapes)]
        return as_column(subject, names, option("subject")).tolist()  # type: ignore[arg-type]
    if (name := subject_column(subject, shapes, table)) is None:
        return None
    wanted = f"{name.removesuffix(':group')}:group"
    (column,) = read_covariates([wanted], shapes, table=table, option_name="subject").values()
    return column.tolist()


def _names_people(heading: str) -> bool:
    return _PEOPLE.fullmatch(re.sub(r"[\W_]", "", heading.casefold())) is not None


def _rows_in(
    table: Mapping[str, Iterable[object]], wanted: str, names: Sequence[str], fail: MakeError
) -> list[int]:
    """Each subject's row. The column `wanted` is being read, and helps only if it holds names."""
    unused = None if _names_people(wanted) else wanted
    columns = {key: list(map(str, cells)) for key, cells in table.items() if key != unused}
    return find_rows(columns, names, fail)


def _from_frame(frame: DataFrame, label: Hashable, names: Sequence[str]) -> ArrayLike:
    """A data frame's column in the order of the subjects, named by its index or another column."""

    def fail(message: str, row: int | None = None) -> ValueError:
        return ValueError(f"table: {message}")

    if all(map(is_unnamed, names)):
        return frame[label]
    columns = {str(other): frame[other] for other in frame.columns}
    if row_labels(frame):
        for level, name in enumerate(frame.index.names):
            columns[str(name or f"index {level}")] = frame.index.get_level_values(level)
    return frame[label].array[_rows_in(columns, str(label), names, fail)]


def _own_columns(subject: Item) -> dict[str, tuple[str, ...]]:
    """The distinct values that a subject has in each column of the tables that it was read from."""
    columns: dict[str, tuple[str, ...]] = {}
    for origin in map(origin_of, shapes_of(subject).values()):
        for name, values in origin.columns if origin else ():
            columns[name] = tuple(dict.fromkeys(columns.get(name, ()) + values))
    return columns


def _match(wanted: str, names: Iterable[str]) -> str | None:
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def _one_value(asked: str, subject: str, values: Sequence[str]) -> str:
    if len(values) > 1:
        raise ValueError(
            f"{asked}: the column varies within the subject {subject!r}, which has both "
            f"{values[0]!r} and {values[1]!r}. It must have one value for each subject. If it "
            "tells visits apart, add a column 'landmark' that numbers the points of each visit."
        )
    return values[0] if values else ""


def _no_column(asked: str, name: str, records: io.Records | None, own: list[str]) -> ValueError:
    known = [*(records.names if records else []), *own, "size"]
    known = list(dict.fromkeys(filter(None, known)))
    close = difflib.get_close_matches(name, known, 1)
    message = (
        f"{asked}: there is no column {name!r}."
        + (f" Did you mean {close[0]!r}?" if close else "")
        + f" Choose from {some(known, 20)}"
    )
    if records is not None:
        return records.error(f"{message}.")
    return ValueError(f"{message}; or give {option('table')}, a file with a row for each subject.")


def _as_values(
    cells: list[str], names: list[str], column: str, kind: str, spell: Callable[[str], str]
) -> Column:
    """Read the cells as numbers or as groups: as `kind` says, or else as most of them look.

    `spell` turns the name of a column into the option that asks for it, for messages.
    """
    if empty := [repr(name) for name, cell in zip(names, cells, strict=True) if not cell]:
        raise ValueError(
            f"{spell(column)}: the column {column!r} has no value for the "
            f"subject{'s' * (len(empty) > 1)} {some(empty)}. Fill it in, or leave those "
            "subjects out."
        )
    numbers = np.array(list(map(_number, cells)))
    are_numbers = np.isfinite(numbers)
    as_groups = spell(f"{column}:group")
    if kind == "group" or (not kind and 2 * are_numbers.sum() <= len(cells)):
        cells = io.unify_spellings(cells)
        _warn_of_spellings(cells, column)
        return np.array(cells)
    if not are_numbers.all():
        odd = int(np.argmin(are_numbers))
        raise ValueError(
            f"{spell(column)}: the subject {names[odd]!r} has {cells[odd]!r}, which is not a "
            f"finite number. Correct it; or if the column holds groups, give {as_groups}."
        )
    codes = np.unique(numbers)
    few = 3 <= len(codes) < _MOST_CODES and 2 * len(codes) <= len(numbers)
    if not kind and few and (codes == np.round(codes)).all():
        warn(
            f"The column {column!r} is taken for a quantity, but has only the values "
            f"{some([f'{code:g}' for code in codes])}. If they stand for groups, give {as_groups}; "
            f"if not, {spell(f'{column}:number')}."
        )
    return numbers


def _number(cell: str) -> float:
    """The cell's value, or NaN for text. Python would read the name 1_2 as twelve."""
    try:
        return math.nan if "_" in cell else float(cell)
    except ValueError:
        return math.nan


def _warn_of_spellings(cells: list[str], column: str) -> None:
    first: dict[str | float, str] = {}
    for cell in dict.fromkeys(cells):
        key = cell.casefold().rstrip(".") if math.isnan(_number(cell)) else _number(cell)
        if first.setdefault(key, cell) != cell:
            warn(
                f"In the column {column!r}, {first[key]!r} and {cell!r} are taken for two groups. "
                "If they are one, spell them alike."
            )
