"""What hamflow raises and warns. Bad input is a plain `ValueError`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class SolveError(RuntimeError):
    """A computation failed on valid input: a flow blew up, or an iteration diverged."""


class BoundsError(SolveError):
    """Particles left the box of a `LowRankGaussian`.

    Attributes:
        bounds: `(lower, upper)` for a box to use instead, if one was found.
        flow: From `fit`, the best flow so far.
    """

    bounds: "tuple[np.ndarray, np.ndarray] | None" = None
    flow: Any = None  # of the class that was given to `fit`


class HamflowWarning(UserWarning):
    """A result was produced, but something about it needs the user's attention."""


def some(names: Sequence[str], most: int = 8) -> str:
    """A list of names for a message, cut to a readable length."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
