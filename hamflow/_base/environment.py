"""The versions and devices that hamflow runs on, for a bug report or the methods of a paper."""

import collections
import importlib.metadata
import platform

import jax

from .._native.loading import native
from .._version import __version__

_LIBRARIES = (
    "jax",
    "jaxlib",
    "diffrax",
    "equinox",
    "optax",
    "llvmlite",
    "numpy",
    "scipy",
    "matplotlib",
)


def versions() -> dict[str, str]:
    """The lines that `show_versions` prints, as a dictionary."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    found = native()
    if found.instruction_set is None:
        sums = f"pure JAX, without the native sums: {found.obstacle}"
    else:
        sums = f"native, {found.instruction_set}"
    return {
        "hamflow": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "devices": ", ".join(f"{count} x {kind}" for kind, count in kinds.items()),
        "sums": sums,
    }


def show_versions() -> None:
    """Print the versions of hamflow and its libraries, and the devices that JAX has found.

    The last line says whether kernel sums use the native C++ code, and if not, why. Include this
    output when you report a fault.

    Examples:
        >>> hf.show_versions()
        hamflow     ...
        devices     ...
        sums        ...
    """
    for name, value in versions().items():
        print(f"{name:<12}{value}")
