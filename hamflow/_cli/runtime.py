"""Set up JAX for the command: its precision, its threads and its cache of compiled code.

JAX, XLA and Equinox read the environment as they are imported, so a command must call `start`
before it imports anything that imports JAX.
"""

import atexit
import concurrent.futures
import contextlib
import contextvars
import gc
import os
import re
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from .._base.progress import doing
from .._base.resources import usable_cores
from .output import say
from .runs import interrupts

CACHE_FAULT = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'"
"""The warning that JAX gives of a faulty entry in its cache, before it goes on without it."""

_CACHE_BYTES = 2**29  # the cache is trimmed to this size, since JAX would let it grow for ever


_wanted_device = contextvars.ContextVar[str | None]("wanted_device", default=None)
_has_named_device = contextvars.ContextVar("has_named_device", default=False)


def choose_device(kind: str | None) -> None:
    """Take note of --device, before JAX is imported. `start` then checks that JAX has it."""
    if kind == "cpu":  # JAX then takes none of a GPU's memory either
        os.environ["JAX_PLATFORMS"] = "cpu"
    _wanted_device.set(kind)
    _has_named_device.set(False)


@doing("starting JAX")
def start(*, float32: bool = False) -> str:
    """Import JAX with the command's settings, and return the name of the floating type."""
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
    _check_device()
    _use_cache()
    from .._native.loading import native

    found = native()
    if found.is_wanted and found.instruction_set is None:
        say(f"note: running on pure JAX, without the faster native sums: {found.obstacle}.")
    return "float32" if float32 else "float64"


def _check_device() -> None:
    """Refuse a device that is missing, and name any but the processor, once."""
    import jax

    device = jax.devices()[0]
    if _wanted_device.get() == "gpu" and device.platform != "gpu":
        raise ValueError(
            '--device gpu: JAX finds no GPU. Install JAX for one, as by pip install "jax[cuda12]", '
            "or leave the option out."
        )
    if device.platform != "cpu" and not _has_named_device.get():
        say(f"computing on {device.device_kind}; give --device cpu for the processor")
        _has_named_device.set(True)


def _use_cache() -> None:
    """Keep compiled code in the user's cache folder, unless JAX has been given another."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("hamflow") / "jax"
        with contextlib.suppress(OSError):  # the command works without a cache
            folder.mkdir(parents=True, exist_ok=True)
            trim_cache(folder, _CACHE_BYTES)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def trim_cache(folder: Path, most_bytes: int) -> None:
    """Delete the least recently used entries of the cache until the rest fit in `most_bytes`.

    JAX has a bound of its own, but that needs a second file beside each entry, and stores nothing
    more once one of those files is missing, as it may be after a kill.
    """
    entries = {file: file.stat() for file in folder.glob("*-cache")}
    total = 0
    for file in sorted(entries, key=lambda file: entries[file].st_atime, reverse=True):
        total += entries[file].st_size
        if total > most_bytes:
            file.unlink(missing_ok=True)


def mend_cache(warning: str) -> bool:
    """If the warning is of a faulty entry in JAX's cache, deal with it and return True.

    JAX never overwrites an entry, but stores the code anew once the damaged entry is gone. The
    warning names only the function, so all of that function's entries are deleted. A failure to
    write an entry costs only time, and is ignored.
    """
    if (fault := re.match(CACHE_FAULT, warning)) is None:
        return False
    if fault[1] == "reading":
        import jax

        with contextlib.suppress(OSError):
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            for file in folder.glob(f"{fault[2]}-*-cache"):
                file.unlink()
    return True


@contextlib.contextmanager
def compiling_lightly(wanted: bool) -> Iterator[None]:
    """If `wanted`, halve the time to compile in the block, at the price of slower code.

    That pays for short runs. The native sums are not compiled by XLA, and keep their speed.
    """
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
    """A thread for work that can be done ahead. After a signal, the block does not wait for it."""
    executor = concurrent.futures.ThreadPoolExecutor(1)
    try:
        yield executor
    finally:
        executor.shutdown(wait=not interrupts.is_asked(), cancel_futures=True)
