"""Kernels and Hamiltonians from their names."""

import numpy as np
from jaxtyping import Float

from .. import kernels
from .._base.spelling import option
from .._hamiltonians import KernelHamiltonian
from .names import SHAPE_KERNELS

_MATERN = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
_FLOAT32_REACH = 2000  # widths from the origin, where float32's steps reach 2e-4 of a width
_FLOAT32_RANGE = 1e15  # of a width or its reciprocal, whose square must leave room for an energy


def named_kernel(
    name: str, width: float | None, *, tol: float | None = None, argument: str = "width"
) -> kernels.AbstractKernel:
    """One of `KERNELS`. Only a Gaussian takes `tol`, and messages call the width `argument`."""
    if name not in SHAPE_KERNELS:
        if width is not None:
            raise ValueError(f"The {name} kernel has no width. Leave out {option(argument)}.")
        return kernels.Linear() if name == "linear" else kernels.Activation(name)
    if width is None:
        raise ValueError(
            f"The {name} kernel needs a width, in the points' units. Give {option(argument)}."
        )
    if name == "gaussian":
        return kernels.Gaussian(width, tol)
    if name in _MATERN:
        return kernels.Matern(width, smoothness=_MATERN[name])
    return kernels.Cauchy(width) if name == "cauchy" else kernels.DivergenceFree(width)


def named_hamiltonian(
    kernel: str,
    width: float | None,
    *,
    coarse_width: float | None = None,
    tol: float | None = None,
    nugget: float = 0.0,
    mean_field: bool = False,
) -> KernelHamiltonian:
    """The Hamiltonian of a named kernel, plus a second one if there is a `coarse_width`.

    The second is a Gaussian, unless the first is divergence-free: then the sum must be so too.
    """
    total = named_kernel(kernel, width, tol=tol)
    if coarse_width is not None:
        coarse = kernel if kernel == "divergence-free" else "gaussian"
        total += named_kernel(coarse, coarse_width, tol=tol)
    return KernelHamiltonian(total, nugget=nugget, mean_field=mean_field)


def check_range(width: float) -> None:
    """Refuse to make a flow in float32 that could not be shot in it."""
    if not 1 / _FLOAT32_RANGE <= width <= _FLOAT32_RANGE:
        raise ValueError(
            f"The width, {width:.2g}, is beyond the range in which float32 holds squared lengths. "
            f"Leave out {option('float32', True)}, or rescale the points."
        )


def check_digits(points: Float[np.ndarray, "n d"], width: float) -> None:
    """Refuse to compute in float32 where it does not suit the points."""
    if np.abs(points).max() > _FLOAT32_REACH * width:
        raise ValueError(
            f"The points lie {np.abs(points).max() / width:.2g} widths from the origin, where "
            f"float32 has too few digits. Leave out {option('float32', True)}, or centre them."
        )
