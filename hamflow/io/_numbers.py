"""Read numbers from text as people and programs spell them, and write them back."""

import contextlib
import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Real

MISSING = frozenset({"", "na", "nan", "-nan", "n/a", "#n/a", "<na>", "null", "none", "?"})

# What may separate thousands, besides the point or comma that is not the decimal mark.
_GAP = "[ '’\u00a0\u202f]"
_SPELLINGS = {
    decimal: re.compile(
        rf"[-+−]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{group}]|{_GAP})[0-9]{{3}})+)"
        rf"(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[ed][-+−]?[0-9]+)?|[-+−]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for decimal, group in (".,", ",.")
}

Fail = Callable[[int, str], ValueError]
"""Makes the error for the item at an index, from its cause and remedy."""


def is_number(text: str, decimals: str = ".,") -> bool:
    """Whether `text` is a number when its decimal mark is one of `decimals`."""
    return any(_SPELLINGS[decimal].fullmatch(text) for decimal in decimals)


def quoted(text: str) -> str:
    """Quote text from a file for a message, and shorten it if it is long."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def to_floats(cells: Sequence[str], fail: Fail, decimal: str = ".") -> Float[np.ndarray, " cells"]:
    """Convert `cells` to float64, with NaN for the usual spellings of a missing value."""
    joined = "\n".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):
        with contextlib.suppress(ValueError):
            plain = cells if decimal == "." or not cells else joined.replace(",", ".").split("\n")
            return np.array(plain, dtype=np.float64)
    group = "," if decimal == "." else "."
    respell = str.maketrans(f"{decimal}−dD", ".-ee", f"{group} '’\u00a0\u202f")
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if _SPELLINGS[decimal].fullmatch(cell) and "ı" not in cell and "İ" not in cell:
            values[index] = float(cell.translate(respell))
        elif cell.lower() not in MISSING:
            raise fail(index, f"{quoted(cell)} is not a number. Correct it.")
    return values


def to_count(text: str) -> int | None:
    """The value of a count such as 12, or None for any other text."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def format_rows(rows: Real[np.ndarray, "rows columns"], prefix: str = "") -> str:
    """Format each row as a line, with the fewest digits that give each number back exactly."""
    line = prefix + " ".join(["%r"] * rows.shape[1]) + "\n"
    return (line * len(rows)) % tuple(rows.ravel().tolist())
