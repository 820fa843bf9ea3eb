"""What hamflow raises and warns. Bad input is a plain `ValueError`."""

from collections.abc import Sequence


class SolveError(RuntimeError):
    """A computation failed on valid input: a flow blew up, or an iteration diverged."""


class HamflowWarning(UserWarning):
    """A result was produced, but something about it needs the user's attention."""


def some(names: Sequence[str], most: int = 8) -> str:
    """A list of names for a message, cut to a readable length."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
