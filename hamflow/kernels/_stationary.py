"""Kernels that depend only on (x − y)/width, and checks that a floating type suits them."""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .._base import checks
from .._base.types import Points, Scalar
from .._sums import LOW_DIMENSION, Formula
from ._base import AbstractKernel
from ._interfaces import KernelSums
from ._pairwise import StationarySums, mean

# The round-off in a squared distance, in squared widths, above which the user is warned.
_NOTICEABLE = 1e-3


class AbstractStationaryKernel(AbstractKernel):
    """A kernel that depends only on (x − y)/width.

    Its sums are computed about a centre near the points and in units of the width, so they keep
    their digits whatever the origin and the units of the data.
    """

    width: eqx.AbstractVar[Scalar]

    @abc.abstractmethod
    def _formula(self, dtype: np.dtype) -> Formula:
        """The kernel at a width of 1."""

    def _centre(self, q: Points) -> Points:
        """A point near q, as one row, to take as the origin."""
        return mean(q)

    def _has_tolerance(self) -> bool:
        """Whether the sums may come from a lattice, and so differ from the formula."""
        return False

    def _sums(self) -> KernelSums:
        return StationarySums(self.evaluate, self._formula, self.width, self._centre)

    def _length(self, q: Points) -> Scalar:
        return jnp.abs(self.width)

    def _check(self, name: str, x: Points) -> None:
        super()._check(name, x)
        check_width(self.width, name, x)


def warn_of_tolerance(tol: float, least: float, x: Points) -> None:
    """Warn if `tol` is below `least`, the finest tolerance that the type of x can meet."""
    if tol < least:
        checks.warn(
            f"{x.dtype} cannot meet the kernel's tol={tol:g}. "
            f"Compute in float64, or give a tol of {least:g} or more."
        )


def check_width(width: Scalar, name: str, x: Points) -> None:
    """Refuse a width that the type of x cannot hold, and warn if distances will lose their digits.

    Above `LOW_DIMENSION`, squared distances are computed as |x|² + |y|² − 2x·y about the points'
    centre. Their round-off is then about ε R², where R is the farthest point's distance from the
    centre.
    """
    known, limits = checks.concrete(width), jnp.finfo(x.dtype)
    if known is None:
        return
    length = abs(float(known))
    if 0 < length < float(limits.tiny) or float(limits.max) < length < np.inf:
        raise ValueError(
            f"{x.dtype} cannot hold the kernel's width of {length:g}. "
            "Compute in float64, or change the units."
        )
    if x.shape[1] <= LOW_DIMENSION or not len(x) or (points := checks.concrete(x)) is None:
        return
    reach = np.linalg.norm((points - points.mean(axis=0)) / length, axis=1).max()
    if (error := float(limits.eps) * float(reach) ** 2) > _NOTICEABLE:
        checks.warn(
            f"{name} reaches {reach:.3g} widths from its centre. In over {LOW_DIMENSION} "
            f"dimensions, {x.dtype} then leaves an error of about {error:.1g} in squared "
            "distances, in widths. Compute in float64, or take far clusters one at a time."
        )
