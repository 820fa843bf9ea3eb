"""Rows of numbers that may differ in length, held as their lengths and one flat array."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, Real, Shaped

Rows = tuple[Int[np.ndarray, " rows"], Shaped[np.ndarray, " values"]]


def ranks(lengths: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " values"]:
    """The position of each value within its own row."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def even(values: Shaped[np.ndarray, "rows ..."]) -> Rows:
    """Convert a rectangular array to `Rows`."""
    return np.broadcast_to(np.prod(values.shape[1:], dtype=int), len(values)), values.ravel()


def side_by_side(tables: Sequence[Rows]) -> Rows:
    """Each row of the first table followed by the same row of the others. All have one type."""
    totals = np.sum([lengths for lengths, _ in tables], axis=0)
    if all((lengths == lengths[:1]).all() for lengths, _ in tables):
        return totals, np.hstack([values.reshape(len(totals), -1) for _, values in tables]).ravel()
    result, starts = np.empty(totals.sum(), tables[0][1].dtype), np.cumsum(totals) - totals
    for lengths, values in tables:
        result[np.repeat(starts, lengths) + ranks(lengths)] = values
        starts += lengths
    return totals, result


def printable(values: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    """The values in a type that prints as numbers, and with no more digits than they have."""
    if values.dtype == np.float32:
        return values.astype(str).astype(np.float64)
    return values.astype(np.uint8) if values.dtype == bool else values


def as_text(rows: Rows, prefix: str = "") -> str:
    """One line a row, with the shortest digits that give each number back exactly."""
    lengths = rows[0].tolist()
    lines = {length: prefix + " ".join(["%r"] * length) + "\n" for length in set(lengths)}
    return "".join(map(lines.__getitem__, lengths)) % tuple(printable(rows[1]).tolist())


def columns_as_text(columns: Sequence[Rows]) -> str:
    """Print the columns side by side, each in its own type, so integers get no decimal point."""
    numbers = [(lengths, printable(values).astype(object)) for lengths, values in columns]
    return as_text(side_by_side(numbers))


def in_type(values: Float[np.ndarray, " n"], dtype: np.dtype) -> Real[np.ndarray, " n"]:
    """Numbers from text in the type that their file declares, unless that cannot hold them."""
    cast = values.astype(dtype)
    holds = np.isinf(cast) == np.isinf(values) if dtype.kind == "f" else cast == values
    return cast if holds.all() else values
