"""Arrays that say more than their numbers: NumPy's masked arrays, and pandas' series and frames.

`numpy.asarray` drops masks and labels in silence, so what a user passes comes through here first.
hamflow does not depend on pandas, and knows its objects by their attributes.
"""

from collections.abc import Hashable
from typing import Any, Protocol, TypeGuard, TypeVar, runtime_checkable

import numpy as np

Given = TypeVar("Given")


@runtime_checkable
class Labelled(Protocol):
    """A pandas series or data frame. Its own types are `Any` here, since pandas may be absent."""

    index: Any
    iloc: Any
    ndim: int


class DataFrame(Labelled, Protocol):
    """A pandas data frame."""

    columns: Any
    dtypes: Any

    def __getitem__(self, name: Hashable) -> Any: ...

    def to_csv(self, *, index: bool) -> str: ...

    def to_numpy(self, dtype: type, *, na_value: float) -> np.ndarray: ...


def is_labelled(values: object) -> TypeGuard[Labelled]:
    """Whether `values` is a pandas series or data frame."""
    return isinstance(values, Labelled)


def is_frame(values: object) -> TypeGuard[DataFrame]:
    """Whether `values` is a pandas data frame."""
    return is_labelled(values) and values.ndim == 2


def has_mask(values: object) -> bool:
    """Whether any entry is masked, in an array or in any array of a nested list."""
    if isinstance(values, list | tuple):
        containers = list | tuple | np.ma.MaskedArray
        return any(has_mask(item) for item in values if isinstance(item, containers))
    return isinstance(values, np.ma.MaskedArray) and bool(np.ma.is_masked(values))


def unmasked(values: Given, *, whole_rows: bool = False) -> Given | np.ndarray:
    """`values` with NaN for each masked or absent number, and None for each masked word.

    With `whole_rows`, the last axis holds a point's coordinates, and a point that has lost one of
    them is wholly missing. What has no mask and none of pandas' nullable types is returned itself.
    """
    if is_frame(values) and all(dtype.kind in "iuf" for dtype in values.dtypes):
        is_nullable = not all(isinstance(dtype, np.dtype) for dtype in values.dtypes)
        return values.to_numpy(float, na_value=np.nan) if is_nullable else values  # type: ignore[return-value]
    if not has_mask(values):
        return values
    array = _stacked(values)
    mask = np.ma.getmaskarray(array)
    if whole_rows and array.ndim > 1:
        mask = np.asarray(mask.any(axis=-1, keepdims=True))
    return np.where(mask, np.nan if array.dtype.kind in "biuf" else None, array.data)  # type: ignore[arg-type]


def _stacked(values: object) -> np.ma.MaskedArray:
    """Stack nested lists into a masked array. NumPy would keep only the first level's masks."""
    if isinstance(values, list | tuple) and has_mask(values):
        return np.ma.stack(list(map(_stacked, values)))
    return np.ma.asarray(values)


def index_labels(values: Labelled) -> tuple[str, ...]:
    """The labels of the rows as text. The levels of a MultiIndex are joined, as in A_7."""
    parts = (label if isinstance(label, tuple) else (label,) for label in values.index)
    return tuple("_".join(map(str, levels)) for levels in parts)


def row_labels(values: object) -> tuple[str, ...]:
    """What the index of a series or a frame calls its rows, or nothing if it only counts them.

    An index of whole numbers without a name is what sorting and filtering leave of the rows' old
    positions, so it says nothing of what the rows are.
    """
    if not is_labelled(values) or (values.index.dtype.kind in "iu" and values.index.name is None):
        return ()
    return index_labels(values)


def column_labels(values: object) -> tuple[str, ...]:
    """The names of a frame's columns, or nothing unless all of them are text."""
    names = tuple(values.columns) if is_frame(values) else ()
    return names if all(isinstance(name, str) for name in names) else ()


def in_order_of(values: Given, reference: object) -> Given:
    """`values` with its rows, and its columns, in the order in which `reference` has those labels.

    An axis stays as it is unless both have the same labels on it, each once.
    """
    if not is_labelled(values):
        return values
    ordered: Any = values
    for axis, labels_of in enumerate([row_labels, column_labels]):
        places = {label: place for place, label in enumerate(labels_of(values))}
        wanted = labels_of(reference)
        if wanted and sorted(wanted) == sorted(labels_of(values)) == sorted(places):
            ordered = ordered.take([places[label] for label in wanted], axis=axis)
    return ordered
