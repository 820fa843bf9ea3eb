"""How a message names an option: as a Python argument, or under the command as a flag."""

import contextlib
import contextvars
import shlex
from collections.abc import Iterator, Mapping, Sequence

_flags: contextvars.ContextVar[Mapping[str, str] | None] = contextvars.ContextVar(
    "flags", default=None
)


Value = str | float | Sequence[str | int] | Mapping[str, object]


def option(name: str, value: Value | None = None) -> str:
    """Spell an option for a message: `align='rigid'` in Python, `--align rigid` in the command.

    As flags, `header=False` is `--no-header`, `subject=False` is `--subject none`, and
    `columns=[1, 2]` is `--columns 1,2`. A dictionary is `--weights a=1,b=2`.
    """
    flag = (_flags.get() or {}).get(name)
    if flag is None:
        return name if value is None else f"{name}={value!r}"
    if value is None or value is True:
        return flag
    if value is False:
        return f"{flag} none" if name == "subject" else flag.replace("--", "--no-", 1)
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    typed = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"{flag} {shlex.quote(typed)}"


@contextlib.contextmanager
def spelled_as(flags: Mapping[str, str]) -> Iterator[None]:
    """In this block, messages name each of these arguments by its flag."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)
