"""Check groups and covariates as a caller gives them, and make a linear model's columns of them."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from ..._base.errors import some
from ..._base.labelled import Labelled, index_labels, is_labelled, row_labels, unmasked
from .rows import find_rows, is_unnamed, whole_matches

Column = Shaped[np.ndarray, " subjects"]
"""A value for each subject: floats for a covariate, and text for groups."""


def by_name(
    values: ArrayLike | Mapping[str, float | str], names: Sequence[str], what: str
) -> ArrayLike:
    """Put the values in the order of `names`, if a dictionary's keys or a pandas index name them.

    Keys and labels are matched to the names as the rows of a table are, by `find_rows`. Any other
    values are taken to be in order already, and are returned as they are. `what` names the values
    at the start of a message.
    """
    if isinstance(values, Mapping):
        cells: list[Any] = list(values.values())
        return [cells[row] for row in _rows_of(list(map(str, values)), names, what, "its keys")]
    if is_labelled(values) and _names_subjects(values, names):
        return values.iloc[_rows_of(index_labels(values), names, what, "its index")]
    return values  # type: ignore[return-value]


def _names_subjects(values: Labelled, names: Sequence[str]) -> bool:
    """Whether a pandas index is meant to name these subjects, rather than to count the rows."""
    if all(map(is_unnamed, names)):
        return False
    labels = index_labels(values)
    counts_rows = set(labels) == set(map(str, range(len(labels))))
    return bool(row_labels(values)) or (not counts_rows and all(whole_matches(labels, names)))


def _rows_of(labels: Sequence[str], names: Sequence[str], what: str, where: str) -> list[int]:
    """The position of each name among the labels. `what` and `where` are for messages."""

    def fail(message: str, row: int | None = None) -> ValueError:
        return ValueError(f"{what}, by {where}: {message}")

    def lack(absent: Sequence[str]) -> ValueError:
        return ValueError(
            f"{what} lacks the subject {some(absent)} in {where}. Give a value for each, or a "
            "plain list in the order of the subjects."
        )

    places = {label: row for row, label in enumerate(labels)}
    if len(places) == len(labels) and all(name in places for name in names):
        return [places[name] for name in names]
    return find_rows({"name": labels}, names, fail, lack)


def as_column(values: ArrayLike, names: Sequence[str], what: str) -> Column:
    """Convert values to a `Column`: floats for numbers, and text for everything else.

    Truth values and the categories of pandas count as text, and so as groups.

    Args:
        values: A value for each subject, none of them missing or masked. A dictionary or a pandas
            series is matched to the subjects by name.
        names: The subjects' names.
        what: How a message starts, such as "The column 'sex'".
    """
    values = by_name(values, names, what)
    cells = np.asarray(unmasked(values), dtype=object)
    if cells.shape != (len(names),):
        has = f"{len(cells)} values" if cells.ndim == 1 else f"the shape {cells.shape}"
        raise ValueError(f"{what} has {has}, for {len(names)} subjects. Give one value for each.")
    if gaps := [repr(name) for name, cell in zip(names, cells, strict=True) if _is_gap(cell)]:
        raise ValueError(
            f"{what} has a missing or infinite value for {some(gaps)}. Fill it in, or leave those "
            "subjects out."
        )
    are_numbers = [isinstance(cell, numbers.Real) and not isinstance(cell, bool) for cell in cells]
    if not any(are_numbers) or str(getattr(values, "dtype", "")) == "category":
        return cells.astype(str)
    if not all(are_numbers):
        raise ValueError(
            f"{what} holds both {cells[are_numbers.index(True)]!r} and "
            f"{cells[are_numbers.index(False)]!r}. Give all numbers for a covariate, or all "
            "strings for groups."
        )
    return cells.astype(float)


def _is_gap(cell: object) -> bool:
    if isinstance(cell, numbers.Real):
        return not np.isfinite(float(cell))
    return cell is None or str(cell) in ("", "<NA>", "NaT")


def are_groups(column: Column) -> bool:
    """Whether the column holds groups, and not a covariate."""
    return column.dtype.kind == "U"


def check_values(values: ArrayLike, names: Sequence[str], what: str) -> Column:
    """Convert values with `as_column`, and refuse any that cannot be tested."""
    column = as_column(values, names, what)
    levels, first, counts = np.unique(column, return_index=True, return_counts=True)
    if len(levels) == 1:
        holds = "a single group" if are_groups(column) else "a constant"
        raise ValueError(
            f"{what} holds {holds}, {levels[0].item()!r}, so there is nothing to compare. Test "
            "something in which the subjects differ."
        )
    if are_groups(column) and (counts == 1).any():
        alone = zip(levels[counts == 1].tolist(), first[counts == 1], strict=True)
        raise ValueError(
            f"{what} has a group of one subject: "
            f"{some([f'{level!r} has only {names[row]!r}' for level, row in alone], 4)}. A group "
            "needs two or more: merge it with another, or leave its subject out."
        )
    if len(column) < 3:
        raise ValueError(f"{what} cannot be tested on {len(column)} subjects. Give three or more.")
    return column


def design_of(column: Column) -> Float[np.ndarray, "subjects terms"]:
    """The columns of a design matrix: an indicator for each group, or else the covariate.

    Each column is centred and has the length 1, unless it is constant and so becomes 0.
    """
    if are_groups(column):
        design = (column[:, None] == np.unique(column)).astype(float)
    else:
        design = (column - column[0])[:, None]  # so that a constant is exactly 0
        design /= np.abs(design).max() or 1
    design -= design.mean(axis=0)
    lengths = np.linalg.norm(design, axis=0)
    return design / np.where(lengths > 0, lengths, 1)
