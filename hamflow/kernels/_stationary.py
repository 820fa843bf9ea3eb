"""Kernels that depend on (x − y)/width alone."""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from .._base.types import Points, Scalar
from .._sums import Formula
from ._base import AbstractKernel
from ._digits import check_width
from ._interfaces import KernelSums
from ._pairwise import StationarySums, mean


class AbstractStationaryKernel(AbstractKernel):
    """Its sums are taken about a centre and in widths, which keeps their digits in any units."""

    width: eqx.AbstractVar[Scalar]

    @abc.abstractmethod
    def _formula(self, dtype: np.dtype) -> Formula:
        """The kernel at a width of 1."""

    def _centre(self, q: Points) -> Points:
        """A point near q, as one row, to take as the origin."""
        return mean(q)

    def _has_tolerance(self) -> bool:
        """Whether its sums may come from a lattice, and so differ from its formula."""
        return False

    def _sums(self) -> KernelSums:
        return StationarySums(self.evaluate, self._formula, self.width, self._centre)

    def _length(self, q: Points) -> Scalar:
        return jnp.abs(self.width)

    def _check(self, name: str, x: Points) -> None:
        super()._check(name, x)
        check_width(self.width, name, x)
