"""Set up JAX for the command. Whatever imports JAX must wait for `start`."""

import atexit
import concurrent.futures
import contextlib
import gc
import os
from collections.abc import Iterator

from .._base.resources import usable_cores
from ._cache import use as _use_cache
from ._output import say
from .runs import interrupts


def start(*, float32: bool = False) -> str:
    """Choose the precision and the cache of compiled code, and return the floating type's name."""
    # Equinox's checks would otherwise call back to Python, and such code cannot be cached.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    # On some CPUs XLA logs a false alarm for each piece of code that it loads from the cache
    # (openxla/xla#44565), which would bury our warnings. Its failures arrive as exceptions.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # XLA sizes its own pool by the cores that we may run on, but overlooks a container's quota.
    if (cores := usable_cores()) != os.cpu_count() and "NPROC" not in os.environ:  # XLA reads both
        os.environ.setdefault("PJRT_NPROC", str(cores))
    # Importing and tracing make millions of objects that live on, and looking among those for
    # garbage would take a tenth of a short run.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    import jax

    jax.config.update("jax_enable_x64", not float32)
    _use_cache()
    _report_missing_native_sums()
    return "float32" if float32 else "float64"


def _report_missing_native_sums() -> None:
    from .._native.loading import native

    found = native()
    if found.is_wanted and found.instruction_set is None:
        say(f"note: running on pure JAX, without the faster native sums: {found.obstacle}.")


@contextlib.contextmanager
def compiling_lightly(wanted: bool) -> Iterator[None]:
    """Halve the time to compile, at the price of slower code between the native sums."""
    import jax

    option = "jax_disable_most_optimizations"
    before = jax.config.values[option]
    jax.config.update(option, before or wanted)
    try:
        yield
    finally:
        jax.config.update(option, before)


@contextlib.contextmanager
def other_core() -> Iterator[concurrent.futures.Executor]:
    """A thread for work that can be done ahead. After a signal, nothing waits for it."""
    executor = concurrent.futures.ThreadPoolExecutor(1)
    try:
        yield executor
    finally:
        executor.shutdown(wait=not interrupts.is_asked(), cancel_futures=True)
