"""The options with which a user settles how a file is read."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .._base.spelling import option

Kind = Literal["points", "image"]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The keywords of `read`, which explains them. None leaves the choice to the reader."""

    columns: tuple[str | int, ...] | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dim: int | None = None
    kind: Kind | None = None
    missing: float | None = None


def checked_options(
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dim: int | None = None,
    kind: Kind | None = None,
    missing: float | None = None,
) -> ReadOptions:
    """Check and gather the keywords of `read`. A `ValueError` names any bad keyword."""

    def require(valid: bool, name: str, value: object, expected: str) -> None:
        if not valid and value is not None:
            raise ValueError(f"{option(name)} takes {expected}, not {value!r}.")

    if isinstance(columns, str):
        columns = [column.strip() for column in columns.split(",")]
    chosen = tuple(columns) if columns is not None and np.iterable(columns) else ()
    valid = bool(chosen) and all(isinstance(c, str | numbers.Integral) for c in chosen)
    require(valid, "columns", columns, "a list of names or positions")
    require(isinstance(header, bool), "header", header, "True or False")
    if isinstance(delimiter, str):
        delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    valid = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n.-'
    require(valid, "delimiter", delimiter, "one character, 'tab' or 'space'")
    require(decimal in (".", ","), "decimal", decimal, "'.' or ','")
    require(isinstance(dim, numbers.Integral) and int(dim) > 0, "dim", dim, "a positive integer")
    require(kind in ("points", "image"), "kind", kind, "'points' or 'image'")
    require(_is_code(missing), "missing", missing, "a number, such as 9999")
    code = None if missing is None else float(missing)
    return ReadOptions(chosen or None, header, delimiter, decimal, dim, kind, code)


def _is_code(value: object) -> bool:
    """Whether `value` is a finite number or NaN."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    try:
        return not math.isinf(value)
    except OverflowError:  # an integer beyond every float
        return False
