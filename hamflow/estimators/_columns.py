"""Checks that name the column at fault, where scikit-learn's own do not."""

import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from .._base.errors import some
from .._base.labelled import unmasked


# hamflow depends on no library of data frames, so it knows them by these interfaces.
@runtime_checkable
class _Frame(Protocol):
    @property
    def columns(self) -> Iterable[Hashable]: ...

    @property
    def dtypes(self) -> Iterable[object]: ...

    def __getitem__(self, names: list[Hashable]) -> ArrayLike: ...


@runtime_checkable
class _Series(Protocol):
    @property
    def name(self) -> Hashable: ...


@runtime_checkable
class _FrameOrSeries(Protocol):
    def to_numpy(self) -> np.ndarray: ...


@runtime_checkable
class _NumPyLikeDType(Protocol):
    @property
    def kind(self) -> str: ...


def _names(frame: _Frame) -> list[Hashable]:
    return [name.item() if isinstance(name, np.generic) else name for name in frame.columns]


def input_names(table: ArrayLike) -> list[Hashable] | None:
    """The labels of a data frame's columns, if they are strings or integers, which can be saved."""
    if not isinstance(table, _Frame):
        return None
    names = _names(table)
    return names if all(type(name) in (str, int) for name in names) else None


def target_names(table: ArrayLike) -> list[Hashable] | None:
    """The names of a data frame's columns, or the name of a series, if they are strings."""
    if isinstance(table, _Frame):
        names = _names(table)
    elif isinstance(table, _Series):
        names = [table.name]
    else:
        return None
    return names if all(isinstance(name, str) for name in names) else None


def in_fitted_order(table: ArrayLike, fitted: Sequence[Hashable] | None) -> ArrayLike:
    """Put a data frame's columns in the order that they had in `fit`."""
    if not isinstance(table, _Frame) or fitted is None:
        return table
    names = _names(table)
    if not all(isinstance(name, str) for name in [*names, *fitted]):  # then others go by position
        return table[list(fitted)] if set(names) == set(fitted) else table
    missing = [repr(name) for name in fitted if name not in names]
    unseen = [repr(name) for name in names if name not in set(fitted)]
    if missing or unseen:
        raise ValueError(
            "The columns are not those that the model was fitted on."
            + (f" Missing: {some(missing)}." if missing else "")
            + (f" Not seen in fit: {some(unseen)}." if unseen else "")
            + " Give the same columns, in any order."
        )
    return table[list(fitted)]


def require_numbers(table: ArrayLike, what: str) -> None:
    """Refuse text and missing values by column. Any other fault is left to scikit-learn."""
    if not isinstance(table, np.ndarray | list | tuple | _FrameOrSeries):
        return
    labels: list[Hashable] = []
    if isinstance(table, _Frame):
        labels = _names(table)
        for name, dtype in zip(labels, table.dtypes, strict=True):
            if isinstance(dtype, _NumPyLikeDType) and dtype.kind in ("M", "m"):
                raise ValueError(f"Column {name!r} of {what} holds times. Convert them to numbers.")
    try:
        values = np.asarray(unmasked(table))
    except ValueError:
        return
    if values.ndim not in (1, 2) or values.dtype.kind not in "fOUS" or not values.size:
        return
    if values.dtype.kind == "f" and np.isfinite(values).all():
        return
    columns = values.reshape(len(values), -1).T
    names = labels or range(len(columns))
    for name, column in zip(names, columns, strict=True):
        where = f"Column {name!r} of {what}" if values.ndim == 2 else what
        for row, cell in enumerate(column.tolist()):
            if isinstance(cell, str | bytes):
                try:
                    cell = float(cell)
                except ValueError:
                    raise ValueError(
                        f"{where} holds text, such as {cell!r} in row {row}. Drop it, or encode "
                        "it with OneHotEncoder."
                    ) from None
            absent = cell is None or type(cell).__name__ in ("NAType", "NaTType")
            if absent or (isinstance(cell, numbers.Real) and not np.isfinite(float(cell))):
                raise ValueError(
                    f"{where} has a missing or infinite value (NaN or inf) in row {row}. Drop "
                    "those rows, or fill them with SimpleImputer."
                )
