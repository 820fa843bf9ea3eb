"""The errors and warnings of hamflow. Bad input raises a plain `ValueError`."""

import errno
import re
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

_XLA_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|Cannot allocate memory")


class SolveError(RuntimeError):
    """A computation failed on valid input, as when a flow blows up or an iteration diverges."""


class BoundsError(SolveError):
    """Particles left the box inside which the features of a `LowRankGaussian` hold.

    Attributes:
        bounds: The corners `(lower, upper)` of a box to use instead, if one was found.
        flow: If `fit` raised the error, the best flow that it had found.
    """

    bounds: "tuple[np.ndarray, np.ndarray] | None" = None
    flow: Any = None  # of the class that was given to `fit`


class WorkerError(SolveError):
    """A worker was lost or could not work. That ends a run, since no subject is to blame."""


class HamflowWarning(UserWarning):
    """A result was produced, but something about it needs the user's attention."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, comes from a lack of memory.

    XLA's errors are known by their words, since a computation that was waiting for the failed one
    repeats its message under another code.
    """
    if error is None:
        return False
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(_XLA_OUT_OF_MEMORY.search(str(error))))
        or is_out_of_memory(error.__cause__)
    )


def warn(message: str) -> None:
    """Issue a `HamflowWarning` that points to the user's own line of code."""
    frame, level = sys._getframe(), 1
    inner = "hamflow", "equinox", "contextlib"  # the last has the frame of a decorated function
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inner):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HamflowWarning, stacklevel=level)


def some(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message. Beyond the first `most`, only their number is given."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
