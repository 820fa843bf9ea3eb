"""A registration that needs no file."""

import numpy as np
from jaxtyping import Float

from .. import kernels, losses
from .._data.shapes import Shape
from .._fitting import FitResult, fit
from .._flows import GeodesicFlow
from .._hamiltonians import KernelHamiltonian


def circle_to_starfish() -> tuple[Shape, Shape, FitResult[GeodesicFlow]]:
    """The two outlines, and the geodesic from the first to the second."""
    circle = _outline("circle", np.ones(120))
    starfish = _outline("starfish", _starfish(_angles(160)))
    flow = GeodesicFlow(KernelHamiltonian(kernels.Gaussian(width=0.3)), circle)
    coarse, fine = (losses.Varifold(circle, starfish, width=width) for width in (0.5, 0.12))
    return circle, starfish, fit(flow, coarse + fine, nu=0.02, tol=1e-3, polish=False)


def _angles(count: int) -> Float[np.ndarray, " n"]:
    return 2 * np.pi * np.arange(count) / count


def _starfish(angle: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """The radius of five uneven arms."""
    arms = (1 + np.cos(5 * (angle - np.pi / 2) + 0.5 * np.sin(2 * angle))) / 2
    return 0.66 + arms**1.5 * (0.8 + 0.12 * np.cos(angle - 0.6))


def _outline(name: str, radii: Float[np.ndarray, " n"]) -> Shape:
    """The closed curve with these radii at equal angles."""
    index, angle = np.arange(len(radii)), _angles(len(radii))
    points = radii[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return Shape(points, np.c_[index, np.roll(index, -1)], name)
