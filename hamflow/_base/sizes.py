"""Round sizes up to a few, so that arrays of about one size share their compiled code.

XLA compiles for exact shapes, and compiling takes longer than most fits. So the arrays that go to
compiled code are padded on the host with rows that have no weight, and the results are cut again.
"""

from typing import Literal

import numpy as np

Padding = Literal["edge", "zeros"]

_SMALLEST, _SMALL = 8, 256
_LARGE = {False: 1024, True: 8192}


def rounded_up(count: int, *, is_linear: bool = False) -> int:
    """The next size that has only a few leading binary digits.

    Small arrays cost nothing beside compiling, so they get two sizes in each doubling. Large arrays
    get eight, which adds 4% to their rows on average. Where the work `is_linear` in the size, and
    not its square, arrays count as large only later.
    """
    digits = 2 if count <= _SMALL else 3 if count <= _LARGE[is_linear] else 4
    step = 1 << max(count.bit_length() - digits, 0)
    return max(-(-count // step) * step, _SMALLEST)


def padded(rows: np.ndarray, count: int, mode: Padding) -> np.ndarray:
    """The array with copies of its last row, or with rows of zeros, up to `count` rows."""
    if len(rows) == count:
        return rows
    whole = np.empty((count, *rows.shape[1:]), rows.dtype)  # `np.pad` takes ten times as long
    whole[: len(rows)] = rows
    whole[len(rows) :] = rows[-1] if mode == "edge" else 0
    return whole
