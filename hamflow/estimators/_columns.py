"""Checks that name the column at fault, where scikit-learn's own do not."""

import numbers
from typing import Any

import numpy as np

from .._errors import some


def names_of(table: Any) -> list[Any] | None:
    if not hasattr(table, "columns"):
        return None
    return [name.item() if isinstance(name, np.generic) else name for name in table.columns]


def in_fitted_order(table: Any, fitted: Any) -> Any:
    """A data frame's columns as they were in `fit`."""
    names = names_of(table)
    if names is None or fitted is None:
        return table
    if not all(isinstance(name, str) for name in [*names, *fitted]):  # then others go by position
        return table[fitted] if set(names) == set(fitted) else table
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


def require_numbers(table: Any, what: str) -> None:
    """Refuse text and missing values by column. Any other fault is left to scikit-learn."""
    if not isinstance(table, np.ndarray | list | tuple) and not hasattr(table, "to_numpy"):
        return
    labels = names_of(table) or []
    for name, dtype in zip(labels, getattr(table, "dtypes", []) if labels else [], strict=False):
        if getattr(dtype, "kind", "") in ("M", "m"):
            raise ValueError(f"Column {name!r} of {what} holds times. Convert them to numbers.")
    try:
        values = np.asarray(table)
    except ValueError:
        return
    if values.ndim not in (1, 2) or values.dtype.kind not in "fOUS" or not values.size:
        return
    if values.dtype.kind == "f" and np.isfinite(values).all():
        return
    columns = values.reshape(len(values), -1).T
    names = names_of(table) or range(len(columns))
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
