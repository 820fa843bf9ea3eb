"""Progress bars on standard error, for work that turns out to be long."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, SupportsFloat, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

_DELAY = 2.0  # Seconds before a bar appears, so that short work shows none.
_LOGGED_EVERY = 10.0  # Seconds between updates, where standard error is not a terminal.
_SHARE = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"

Item = TypeVar("Item")

_showing = contextvars.ContextVar("showing", default=False)
_watching = contextvars.ContextVar("watching", default=False)
_bars: "list[tqdm]" = []  # compiled code reports from its own threads, with their own context


def bar(description: str, *, total: float | None, show: bool = True, **options: str) -> "tqdm":
    """A tqdm bar. In a log file, where it cannot redraw itself, it writes seldom."""
    from tqdm import tqdm

    return tqdm(
        desc=description,
        total=total,
        disable=not show,
        delay=_DELAY,
        mininterval=0.1 if sys.stderr.isatty() else _LOGGED_EVERY,
        miniters=0,
        leave=False,
        **options,
    )


def counted(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items. In a block of `showing`, a bar counts them if they take long."""
    with bar(description, total=len(items), show=_showing.get(), bar_format=_SHARE) as shown:
        for item in items:
            yield item
            shown.update()


@contextlib.contextmanager
def showing() -> Iterator[None]:
    """Let the library's long loops show their progress in the block, as the command does."""
    token = _showing.set(True)
    try:
        yield
    finally:
        _showing.reset(token)


@contextlib.contextmanager
def watching_shots(description: str) -> Iterator[None]:
    """Show how far each shot in the block has come.

    Such shots call back to the host, which keeps them out of the persistent compilation cache.
    """
    token = _watching.set(True)
    with bar(description, total=1.0, bar_format=_SHARE) as shown:
        _bars.append(shown)
        try:
            yield
        finally:
            _bars.pop()
            _watching.reset(token)


def current_report() -> Callable[[SupportsFloat], None] | None:
    """The function to which a shot reports its progress, or None if no bar is shown."""
    return _report if _watching.get() else None


def _report(fraction: SupportsFloat) -> None:
    for shown in _bars[-1:]:
        shown.update(max(min(float(fraction), 1.0) - shown.n, 0.0))
