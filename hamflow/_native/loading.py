"""Find the best library that this processor can run, and register its handlers with XLA."""

import concurrent.futures
import ctypes
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from . import build

_REINSTALL = "Install hamflow again, with pip's -v to see why"


class Native(NamedTuple):
    """Whether the native sums can be used.

    Attributes:
        instruction_set: The instruction set of the library in use, or None if none is.
        obstacle: Why no library is in use, in words for a message.
        is_wanted: False if the user has turned the native sums off.
    """

    instruction_set: str | None
    obstacle: str = ""
    is_wanted: bool = True


def target(handler: str, instruction_set: str) -> str:
    """The name by which XLA knows the handler "pairs", "lattice" or "program"."""
    return f"hamflow_{handler}_{instruction_set}"


def program_target() -> str:
    """The name of the handler that runs what `add_program` was given. `native()` must work."""
    return target("program", str(native().instruction_set))


def add_program(key: int, address: int, scratch_bytes: int, array_bytes: Sequence[int]) -> None:
    """Tell the handler of generated machine code, and of the sizes of the memory that it uses."""
    integer = ctypes.c_int64
    add = library().hamflow_add_program
    sizes = (integer * len(array_bytes))(*array_bytes)
    add(integer(key), ctypes.c_void_p(address), integer(scratch_bytes), sizes, integer(len(sizes)))


def library() -> ctypes.CDLL:
    """The library in use. `native()` must have found one."""
    return _library(str(native().instruction_set))


@functools.cache
def native() -> Native:
    """Find out whether the native sums work here. The first call loads them."""
    if os.environ.get("HAMFLOW_NATIVE") == "0":
        return Native(None, "HAMFLOW_NATIVE is 0", is_wanted=False)
    if not (build.FOLDER / build.library_name("baseline")).exists():
        return Native(None, f"they were not built from these sources. {_REINSTALL}")
    try:
        best = instruction_sets()[-1]
        load(best)
    except (OSError, RuntimeError, ValueError) as error:
        return Native(None, f"their library does not load ({error}). {_REINSTALL}")
    return Native(best)


def instruction_sets() -> list[str]:
    """The instruction sets that were built and that this processor has, the fastest last."""
    level = _library("baseline").hamflow_processor_level()
    names = list(build.INSTRUCTION_SETS)[: level + 1]
    return [name for name in names if (build.FOLDER / build.library_name(name)).exists()]


@functools.cache
def _library(instruction_set: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(build.FOLDER / build.library_name(instruction_set)))


@functools.cache
def load(instruction_set: str) -> None:
    """Register a library's handlers, and raise unless they work."""
    # The caller may be in the middle of tracing. JAX keeps all such state for each thread.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(_register_and_try, instruction_set).result()


def _register_and_try(instruction_set: str) -> None:
    # With the back end already running, a handler that XLA refuses cannot keep it from starting.
    device = jax.local_devices(backend="cpu")[0]
    for handler in ("pairs", "lattice", "program"):
        function = getattr(_library(instruction_set), f"hamflow_{handler}")
        jax.ffi.register_ffi_target(
            target(handler, instruction_set), jax.ffi.pycapsule(function), platform="cpu"
        )
    # XLA reports a library that is too new for it only at the first call.
    one, no_terms = jax.device_put((np.ones((1, 1), "f4"), np.ones((0, 2), "f4")), device)
    call = functools.partial(
        jax.ffi.ffi_call(target("pairs", instruction_set), jax.ShapeDtypeStruct((1, 1), "f4")),
        ends=0,
        force=False,
        tangent=False,
        family=0,
    )
    if (found := jax.jit(call)(no_terms, one, one, one).item()) != 1:
        raise RuntimeError(f"a Gaussian at its centre gave {found}")
