"""Ctrl-C, SIGTERM and SIGHUP: keep what is worth keeping, leave promptly, and say what was written.

The first signal raises `KeyboardInterrupt`, unless it is deferred because work is at stake. Python
runs no handler while it waits for XLA to compile or to compute, so a thread watches as well. It
ends the process if the command is slow to go with nothing at stake, or after a second Ctrl-C.
"""

import contextlib
import dataclasses
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator

from ..._base.atomic import Ledger, accounting
from ..._base.errors import some
from ..output import INTERRUPTED, say

_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_GRACE = 2.0  # seconds that the command gets to leave by itself, before the watcher ends it
_ECHO = 0.05  # seconds within which a second signal is an echo, as `timeout` sends one
_TICK = 0.1  # seconds between the watcher's looks at the state


@dataclasses.dataclass
class _State:
    """What the handler of signals and the watching thread know of the running command.

    Attributes:
        ledger: The files that the command has written, and those that it is writing.
        tidying: What to call if the watcher ends the process.
        is_asked: Whether a signal has asked the command to stop.
        is_deferred: Whether work is at stake, so that a first signal must wait.
        has_a_point: Whether a fit has evaluated a point, and so has a best result to keep.
    """

    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    tidying: list[Callable[[], None]] = dataclasses.field(default_factory=list)
    is_asked: bool = False
    is_deferred: bool = False
    has_a_point: bool = False


_state = _State()


def is_asked() -> bool:
    """Whether a signal has asked the command to stop."""
    return _state.is_asked


def account() -> str:
    """The last message of an interrupted command, which says which files it wrote."""
    written = [str(file) for file in dict.fromkeys(_state.ledger.written) if file.exists()]
    return "interrupted; " + (
        f"wrote only {some(written, 4)}" if written else "no file was written"
    )


def before_leaving(tidy: Callable[[], None]) -> None:
    """Have `tidy` called if the watcher ends the process, which skips every `finally`."""
    _state.tidying.append(tidy)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish despite a first signal. The caller must then consult `is_asked`."""
    before, _state.is_deferred = _state.is_deferred, True
    try:
        yield
    finally:
        _state.is_deferred = before


@contextlib.contextmanager
def indivisible() -> Iterator[None]:
    """Let a brief block finish despite any signal: the watcher waits for the ledger's lock."""
    with deferred(), _state.ledger.lock:
        yield


@contextlib.contextmanager
def keeping_the_best() -> Iterator[Callable[[], None]]:
    """Let a signal end a fit early, so that the block can still save the best point so far.

    The fit must call the yielded function after each evaluation. From the first call on, a signal
    waits for the next call, which raises `KeyboardInterrupt` once to end the search. The rest of
    the block then runs undisturbed.
    """
    has_stopped = False

    def evaluated() -> None:
        nonlocal has_stopped
        _state.is_deferred = _state.has_a_point = True
        if _state.is_asked and not has_stopped:
            has_stopped = True
            raise KeyboardInterrupt

    try:
        yield evaluated
    finally:
        _state.is_deferred = _state.has_a_point = False


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Handle the signals within the block, apart from those that are ignored, as under `nohup`."""
    global _state
    with accounting() as ledger, contextlib.ExitStack() as undo:
        _state = _State(ledger)
        if threading.current_thread() is threading.main_thread():  # as `signal` requires
            reader, writer = socket.socketpair()
            watcher = threading.Thread(target=_watch, args=[reader], daemon=True)
            watcher.start()
            undo.callback(watcher.join)
            undo.enter_context(writer).setblocking(False)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
            for number in _SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, _on_signal))
        yield


def _on_signal(*_: object) -> None:
    was_asked, _state.is_asked = _state.is_asked, True
    if not (was_asked or _state.is_deferred):
        raise KeyboardInterrupt


def _watch(reader: socket.socket) -> None:
    """Wait for a signal, and end the process if the command does not leave in time.

    Python writes each signal's number to the socket at once, even while the main thread is inside
    XLA. The socket closes when the command ends.
    """
    with reader:
        while (received := reader.recv(1)) and received[0] not in _SIGNALS:
            pass
        if not received:
            return
        first = last_at_stake = time.monotonic()
        is_urgent = False
        if _state.has_a_point:
            say("stopping, and keeping the best so far. Press Ctrl-C again to leave without it.")
        reader.settimeout(_TICK)
        while time.monotonic() < last_at_stake + _GRACE:
            with contextlib.suppress(TimeoutError):
                if not (received := reader.recv(1)):
                    return
                is_urgent |= received[0] == signal.SIGINT and time.monotonic() > first + _ECHO
            if _state.is_deferred and not is_urgent:
                last_at_stake = time.monotonic()
    _leave()


def _leave() -> None:
    """End the process from the watcher's thread, after tidying up and saying what was written."""

    def farewell() -> None:
        with _state.ledger.lock:
            for scratch in list(_state.ledger.scratch):
                scratch.unlink(missing_ok=True)
            for tidy in _state.tidying:
                tidy()
            say(account())
            sys.stderr.flush()
            sys.stdout.flush()
            os._exit(INTERRUPTED)

    threading.Thread(target=farewell, daemon=True).start()
    time.sleep(_GRACE)  # this runs out only if a disk or a pipe blocks the farewell
    os._exit(INTERRUPTED)
