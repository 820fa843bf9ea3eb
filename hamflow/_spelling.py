"""How a message names an option: as a Python argument, or under the command as a flag."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping

_flags: contextvars.ContextVar[Mapping[str, str] | None] = contextvars.ContextVar(
    "flags", default=None
)


def option(name: str, value: str | float | None = None) -> str:
    """`align` or `align='rigid'`; under the command, `--align` or `--align rigid`.

    A switch is `header=True` or `header=False`; under the command, `--header` or `--no-header`.
    """
    flag = (_flags.get() or {}).get(name)
    if flag is None:
        return name if value is None else f"{name}={value!r}"
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-", 1)
    return flag if value is None else f"{flag} {value}"


@contextlib.contextmanager
def spelled_as(flags: Mapping[str, str]) -> Iterator[None]:
    """In this block, messages name each of these arguments by its flag."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)
