"""The Gaussian to within a tolerance, in O(N), on an infinite lattice.

With B the centred B-spline of an even order and h the spacing, the kernel along each axis is

    k(x, y) = Σ_mn B(x/h − m) C_{m−n} B(y/h − n).

The filter C is the Gaussian with the spline divided out twice. Its transform is not negative, so
this is a symmetric positive kernel in its own right, and its flow is exactly Hamiltonian.
"""

import functools
from typing import NamedTuple, final

import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from ._interface import Formula, HostPoints, RadialFormula, Sizes
from ._native_sums import NativeSums
from ._radial_tiles import RadialTiles

MOST_BYTES = 2**28
"""The most memory that the lattice takes at once. If points need more, the C++ works in parts."""

_BRICK = 8  # nodes along a side of the pieces in which the C++ holds the lattice


class Design(NamedTuple):
    """A lattice whose kernel, and its slope per width, are within `error` of the Gaussian's.

    `tap_count` is for a lattice so coarse that the exact filter rings on for dozens of nodes.
    """

    error: float
    order: int
    nodes_per_width: float
    tap_count: int | None = None


# The slope's error is about ten times the value's. Bounding it too keeps a shot within the
# tolerance even where few points meet, so that their errors do not average out.
DESIGNS = (
    Design(3e-3, 6, 1.5, 5),
    Design(4e-4, 6, 2.0),
    Design(1e-4, 6, 2.5),
    Design(1e-5, 8, 2.25),
    Design(1e-6, 8, 3.0),
    Design(1e-7, 8, 4.0),
    Design(1e-8, 12, 2.75),
    Design(1e-9, 12, 3.25),
    Design(1e-10, 12, 4.0),
    Design(1e-11, 12, 5.0),
    Design(1e-12, 12, 6.0),
)


def least_tolerance(dtype: DTypeLike) -> float:
    """The finest tolerance that a floating type can meet."""
    return DESIGNS[-1].error if np.dtype(dtype).itemsize >= 8 else 1e-6


def _design(tol: float, dtype: DTypeLike) -> Design:
    """The cheapest lattice that meets the tolerance, or the best that the type allows."""
    return next(design for design in DESIGNS if design.error <= max(tol, least_tolerance(dtype)))


def nodes_per_width(tol: float, dtype: DTypeLike) -> float:
    """1/h, for the lattice that meets `tol`. Shifting by a multiple of h changes no sum."""
    return _design(tol, dtype).nodes_per_width


@functools.cache
def taps(design: Design) -> Float[np.ndarray, " taps"]:
    """The half C_0, C_1, … of the symmetric filter, cut where it is far below the error."""
    count, sigma = 256, design.nodes_per_width
    frequencies = 2 * np.pi * np.fft.rfftfreq(count)
    gaussian = np.sqrt(2 * np.pi) * sigma * np.exp(-((sigma * frequencies) ** 2) / 2)
    spline = np.sinc(frequencies / (2 * np.pi)) ** design.order
    if design.tap_count is None:
        whole = np.fft.irfft(gaussian / spline**2)[: count // 2]
        kept = whole[: np.argmax(np.abs(whole) < design.error / 300)]
    else:  # the splines hide the ringing, so a few taps that fit the kernel itself do as well
        offsets = np.arange(design.tap_count)
        waves = np.cos(np.outer(frequencies, offsets)) * np.where(offsets, 2, 1)
        kept = np.linalg.lstsq(waves * spline[:, None] ** 2, gaussian)[0]
    # Cutting the tail makes the transform dip below zero. Raising C_0 lifts all of it as much.
    dip = np.fft.hfft(kept, 64 * count).min()
    return np.r_[kept[0] - min(1.01 * dip, 0), kept[1:]]


class _AbstractLattice(NativeSums):
    """Spreads the weights to nearby nodes, convolves there, and interpolates at the targets."""

    @classmethod
    def supports(cls, formula: Formula, sizes: Sizes) -> bool:
        has_tolerance = isinstance(formula, RadialFormula) and formula.tol is not None
        return has_tolerance and super().supports(formula, sizes)

    def _pays_in_xla(self, sizes: Sizes) -> bool:
        return XlaLattice.cost(self.formula, sizes) < RadialTiles.cost(self.formula, sizes)

    def _handler(self, dtype: np.dtype) -> tuple[str, dict[str, int | float], ArrayLike]:
        assert self.formula.tol is not None
        design = _design(self.formula.tol, dtype)
        attributes = {
            "order": design.order,
            "nodes_per_width": design.nodes_per_width,
            "most_bytes": MOST_BYTES,
        }
        return "lattice", attributes, taps(design)[None]


@final
class Lattice(_AbstractLattice):
    """By the C++. Only nodes near points exist, so it does not matter how far apart they are."""

    name = "the lattice"

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        assert isinstance(formula, RadialFormula) and formula.tol is not None
        design, d = _design(formula.tol, sizes.dtype), sizes.dimensions
        side = _BRICK / design.nodes_per_width  # of a brick, in widths
        if points is None:
            bricks = (6 / side + 2) ** d  # of a shape that is six widths across
        else:
            corners = np.unique(np.floor(points / side), axis=0)[:, None]
            touched = corners + np.indices((2,) * d).reshape(d, -1).T[None]
            bricks = len(np.unique(touched.reshape(-1, d), axis=0))
        scale = sizes.columns * sizes.dtype.itemsize / 8
        point = 40 + 0.9 * scale * design.order**d
        brick = 1000 + 0.6 * scale * d * len(taps(design)) * _BRICK**d
        return point * (sizes.targets + sizes.sources) + brick * bricks


@final
class XlaLattice(_AbstractLattice):
    """By `DenseLattice`, on any device."""

    name = "the lattice in XLA"
    is_native = False

    @classmethod
    def cost(cls, formula: Formula, sizes: Sizes, points: HostPoints | None = None) -> float:
        assert isinstance(formula, RadialFormula) and formula.tol is not None
        touched = _design(formula.tol, sizes.dtype).order ** sizes.dimensions
        point = 2000 + 15 * touched * (sizes.columns + 2)
        return (1e7 + point * (sizes.targets + sizes.sources)) * sizes.dtype.itemsize / 8
