"""Set up JAX for the command, and build a Hamiltonian from its arguments."""

import argparse
import atexit
import contextlib
import gc
import os
from collections.abc import Iterator
from typing import Any

import platformdirs

from .._progress import watching_shots
from ._output import say

_LONG = 2e9  # pairs times evaluations, from which a shot takes seconds


def start(*, float32: bool = False) -> str:
    """Choose the precision and the cache of compiled code, and return the floating type's name."""
    # Equinox's checks would otherwise call back to Python, and such code cannot be cached.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    # Importing and tracing make millions of objects that live on, and looking among those for
    # garbage would take a tenth of a short run.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    import jax

    jax.config.update("jax_enable_x64", not float32)
    _use_cache()
    _report_missing_native_sums()
    return "float32" if float32 else "float64"


def _use_cache() -> None:
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("hamflow") / "jax"
        with contextlib.suppress(OSError):  # a cache only saves time
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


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


def check_digits(args: argparse.Namespace, points: Any, width: float | None) -> None:
    """Refuse float32 where it would round the points by a noticeable part of the width."""
    farthest = abs(points).max()
    if args.float32 and width is not None and farthest > 2000 * width:
        raise ValueError(
            f"The points lie {farthest / width:.2g} widths from the origin, where float32 has too "
            "few digits. Leave out --float32, or centre them."
        )


def watching(description: str, work: float) -> Any:
    """A context that shows the progress of shots, if they have this much `work` to do."""
    return watching_shots(description) if work > _LONG else contextlib.nullcontext()


def kernel(name: str, width: float | None, flag: str = "--width") -> Any:
    from .. import kernels

    radial: dict[str, Any] = {
        "gaussian": kernels.Gaussian,
        "cauchy": kernels.Cauchy,
        "divergence-free": kernels.DivergenceFree,
    }
    if name not in radial and not name.startswith("matern"):
        if width is not None:
            raise ValueError(f"The {name} kernel has no width. Leave out {flag}.")
        return kernels.Linear() if name == "linear" else kernels.Activation(name)
    if width is None:
        raise ValueError(f"The {name} kernel needs a width, in the points' units. Give {flag}.")
    if name in radial:
        return radial[name](width)
    return kernels.Matern(width, smoothness=int(name[-2]) / 2)


def hamiltonian(
    args: argparse.Namespace,
    width: float | None,
    coarse: float | None = None,
    tol: float | None = None,
) -> Any:
    """`tol` is that of each Gaussian."""
    from .. import KernelHamiltonian, kernels

    def part(name: str, width: float | None) -> Any:
        return kernels.Gaussian(width, tol) if width and name == "gaussian" else kernel(name, width)

    total = part(args.kernel, width)
    if coarse is not None:
        total += part(args.kernel if args.kernel == "divergence-free" else "gaussian", coarse)
    mean_field = getattr(args, "mean_field", False)
    return KernelHamiltonian(total, nugget=args.nugget, mean_field=mean_field)
