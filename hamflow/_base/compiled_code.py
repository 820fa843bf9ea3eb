"""Keep a bound on the compiled code that a process holds, however many sizes of input it meets.

JAX compiles every function, even one addition outside `jit`, for each new size, and keeps the code.
One registration leaves about 40 MB and 400 memory mappings, and Linux kills a process that needs
over 65,530 mappings. JAX's only public way to free the code of its own operations is to clear all
its caches. So we listen to JAX's reports of compiling, and clear them once enough has piled up.

Nothing here runs during a call that compiles nothing, and only a compilation that hamflow asked for
can lead to a release. After one, whatever is still in use is compiled once more.
"""

import contextlib
import ctypes
import gc
import platform
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import final

import equinox as eqx
import jax

ALLOWANCE = 6_000
"""The mappings that may pile up. They come with about 600 MB, or 15 sizes of a registration."""

_COMPILED = "/jax/core/compile/backend_compile_duration"  # the name of JAX's report
_MAPS = Path("/proc/self/maps")
# Assumed where mappings cannot be counted. On Linux the mean is 25 for landmarks.
_MAPPINGS_OF_A_PROGRAM = 30
# Seconds of compiling between two counts of the mappings. A count takes a few milliseconds.
_SECONDS_BETWEEN_COUNTS = 0.25
_SECONDS_TO_WAIT = 5.0  # for other threads to pause, which is longer than most compilations take
# Each postponed release adds a quarter of the allowance. This many make 42,000 mappings, which is
# well short of Linux's limit.
_POSTPONEMENTS = 24


@final
class _Keeper:
    """Counts what has been compiled since the last release, and releases it when that is due."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holds = 0  # how many blocks of `kept` are running
        self._programs = 0  # that hamflow has had compiled
        self._seconds = 0.0  # of compiling since the mappings were last counted
        self._least: int | None = None  # the fewest mappings since the last release
        self._postponements = 0

    def on_report(self, event: str, duration_secs: float, **_: str | int) -> None:
        """JAX calls this on the thread that has just traced, lowered or compiled something."""
        with self.lock:  # any report makes its thread wait here while another thread releases
            if event == _COMPILED and "hamflow" in _packages(sys._getframe(1)):
                self._programs += 1
                self._seconds += duration_secs
                if self._seconds >= _SECONDS_BETWEEN_COUNTS:
                    self.release_if_due()

    def release_if_due(self) -> None:
        self._seconds, mappings = 0.0, self._mappings()
        self._least = mappings if self._least is None else min(self._least, mappings)
        if self.holds or mappings - self._least <= ALLOWANCE * (1 + self._postponements / 4):
            return
        if not _others_pause() and self._postponements < _POSTPONEMENTS:
            self._postponements += 1
            return
        _clear_caches()
        self._programs = self._postponements = 0
        self._least = self._mappings()

    def _mappings(self) -> int:
        try:
            return _MAPS.read_bytes().count(b"\n")
        except OSError:  # only Linux lists them
            return self._programs * _MAPPINGS_OF_A_PROGRAM


_keeper = _Keeper()


def keep_bounded() -> None:
    """Start listening to JAX. Call this once in a process."""
    jax.monitoring.register_event_duration_secs_listener(_keeper.on_report)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Keep all compiled code during the block, so that calls in it can be timed.

    Any release that is already due happens first.
    """
    with _keeper.lock:
        _keeper.release_if_due()
        _keeper.holds += 1
    try:
        yield
    finally:
        with _keeper.lock:
            _keeper.holds -= 1


def _clear_caches() -> None:
    # Freeing a program can let other threads run, so we hold them all until the caches are empty.
    programs = jax.local_devices()[0].client.live_executables()
    eqx.clear_caches()
    jax.clear_caches()
    del programs
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # which would keep the freed pages, ever more scattered
        ctypes.CDLL(None).malloc_trim(0)


def _others_pause() -> bool:
    """Wait until no other thread is computing, and tell whether that happened in time.

    JAX can crash if its caches are cleared while another thread is looking something up in them.
    A thread that is tracing or compiling soon makes a report, and then waits for the keeper's lock.
    """
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while any(map(_is_computing, sys._current_frames().values())):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _is_computing(frame: FrameType) -> bool:
    """Whether the thread that is at this frame is inside JAX or hamflow, and not waiting."""
    if frame.f_globals.get("__name__") in (__name__, "threading"):
        return False
    return not _packages(frame).isdisjoint({"hamflow", "equinox", "jax"})


def _packages(frame: FrameType) -> set[str]:
    """The packages whose functions have led to this frame."""
    modules = (str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
    return {module.partition(".")[0] for module in modules}
