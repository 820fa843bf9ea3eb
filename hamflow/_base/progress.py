"""Progress on standard error, for work that turns out to be long.

A loop with a count has a `bar`. Any other work names itself by `doing`, and a thread then shows
that name and the time so far, so that nothing is silent even while it compiles. The command shows
all this wherever its standard error goes. From Python it is shown only to someone who is watching.
"""

import contextlib
import contextvars
import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, SupportsFloat, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

_DELAY = 2.0  # Seconds before a bar appears, so that short work shows none.
_SILENCE = 4.0  # Seconds without a bar, after which the work in hand is named.
_LOGGED_EVERY = 4.0  # Seconds between updates, where standard error is not a terminal.
_TICK = 0.25  # Seconds between two looks at what is going on.
_SHARE = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"

Item = TypeVar("Item")


@dataclasses.dataclass(eq=False)
class _Work:
    description: str
    detail: str = ""


_showing = contextvars.ContextVar("showing", default=False)
_watching = contextvars.ContextVar("watching", default=False)
# These are shared by all threads, and each has its innermost entry last.
_works: list[_Work] = []
_bars: "list[tqdm]" = []
_shots: "list[tqdm]" = []


@contextlib.contextmanager
def showing() -> Iterator[None]:
    """Show progress in the block even if nobody is watching, as the command does for its logs."""
    token = _showing.set(True)
    try:
        with doing("working"):
            yield
    finally:
        _showing.reset(token)


def is_wanted() -> bool:
    """Whether anyone is there to see progress."""
    return _showing.get() or _is_terminal() or "ipykernel" in sys.modules


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _tqdm(description: str, *, show: bool, delay: float, **options: object) -> "tqdm":
    """In a log file, where a bar cannot redraw itself, it writes seldom."""
    from tqdm import tqdm

    interval = 0.1 if _is_terminal() else _LOGGED_EVERY
    settings = {"delay": delay, "mininterval": interval, "miniters": 0, "leave": False}
    return tqdm(desc=description, disable=not show, **settings, **options)


@contextlib.contextmanager
def bar(
    description: str, *, total: float | None, show: bool = True, **options: str
) -> Iterator["tqdm"]:
    """A tqdm bar. In a block of `doing`, its clock runs on while nothing advances it."""
    position = {} if _bars else {"position": 0}  # the line of `doing` gives way to it
    with _tqdm(description, show=show, delay=_DELAY, total=total, **position, **options) as shown:
        _bars.extend([shown] * show)
        try:
            yield shown
        finally:
            _bars[:] = [other for other in _bars if other is not shown]


def counted(items: Sequence[Item]) -> Iterator[Item]:
    """Yield the items, with the share that is done as the detail of the work in hand."""
    for done, item in enumerate(items):
        add_detail(f"{done / len(items):.0%}")
        yield item


def add_detail(detail: str) -> None:
    """Say how far the innermost work of `doing` has come."""
    for work in _works[-1:]:
        work.detail = detail


@contextlib.contextmanager
def doing(description: str) -> Iterator[None]:
    """Name the work of a block or of a function."""
    work, is_over = _Work(description), threading.Event()
    ticker = None
    if not _works and is_wanted():
        ticker = threading.Thread(target=_tick, args=(is_over,), daemon=True)
    _works.append(work)
    try:
        if ticker is not None:
            ticker.start()
        yield
    finally:
        _works.remove(work)
        is_over.set()
        if ticker is not None and ticker.is_alive():
            ticker.join()


class _Line:
    """The line that names the work in hand, once nothing has been shown for a while."""

    def __init__(self) -> None:
        self._lock, self._due = threading.RLock(), 0.0
        self._shown: tqdm | None = None

    def hide(self, seconds: float) -> None:
        """Erase the line, and keep it away for so long."""
        with self._lock:
            self._due, shown, self._shown = time.monotonic() + seconds, self._shown, None
            if shown is not None:
                shown.close()

    def show(self, text: str) -> None:
        with self._lock:
            if time.monotonic() < self._due:
                return
            if self._shown is None:
                self._shown = _tqdm(text, show=True, delay=0, bar_format="{desc}", position=0)
            self._shown.set_description_str(text, refresh=False)
            self._shown.update(0)


_line = _Line()


def make_way() -> None:
    """Erase the name of the work in hand, so that other text is not printed on its line."""
    _line.hide(_SILENCE)


def _tick(is_over: threading.Event) -> None:
    """Keep the innermost bar's clock running, or where there is none, name the work in hand."""
    began = time.monotonic()
    make_way()
    while not is_over.wait(_TICK):
        if bars := _bars[-1:]:
            _line.hide(_DELAY)
            bars[0].update(0)
        elif works := _works[-1:]:
            minutes, seconds = divmod(int(time.monotonic() - began), 60)
            name = ", ".join(filter(None, [works[0].description, works[0].detail]))
            _line.show(f"{name} [{minutes:02}:{seconds:02}]")
    make_way()


@contextlib.contextmanager
def watching_shots(description: str) -> Iterator[None]:
    """Show how far each shot in the block has come.

    Such shots call back to the host, which keeps them out of the persistent compilation cache.
    """
    token = _watching.set(True)
    with bar(description, total=1.0, bar_format=_SHARE) as shown:
        _shots.append(shown)
        try:
            yield
        finally:
            _shots.pop()
            _watching.reset(token)


def current_report() -> Callable[[SupportsFloat], None] | None:
    """The function to which a shot reports its progress, or None if no bar is shown."""
    return _report if _watching.get() else None


def _report(fraction: SupportsFloat) -> None:
    for shown in _shots[-1:]:
        shown.update(max(min(float(fraction), 1.0) - shown.n, 0.0))
