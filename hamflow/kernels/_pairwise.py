"""The sums of kernels that have a formula and no features. `_sums` chooses how to compute them."""

import abc
from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._base.types import Points, Scalar, Vectors
from .._sums import Family, Formula, RadialFormula, TileFormula, choose, derivatives
from ._exp import gaussian_profile
from ._interfaces import KernelMatrix, KernelSums, all_pairs

GaussianTerms = list[tuple[ArrayLike, Scalar]]
"""The weight and the width of each of a sum of Gaussians."""


class _Normalised(NamedTuple):
    """A kernel as `_sums` takes it: a formula, and points that have been divided by `unit`."""

    formula: Formula
    points: tuple[Points, ...]
    unit: Scalar | float


class AbstractPairwiseSums(KernelSums):
    """Sums that pass a formula and normalised points to `_sums`."""

    @abc.abstractmethod
    def _normalised(self, *points: Points) -> _Normalised: ...

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        formula, (x, y), _ = self._normalised(x, y)
        return derivatives.apply(choose(formula, x, y, p), x, y, p)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        formula, (q,), _ = self._normalised(q)
        return derivatives.energy(choose(formula, q, q, p), q, p)

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        formula, (q,), unit = self._normalised(q)
        in_q, in_p = derivatives.gradient(choose(formula, q, q, p), q, p)
        return in_q / unit, in_p

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        formula, (x, y), _ = self._normalised(x, y)
        return derivatives.pairing(choose(formula, x, y, p), x, a, y, p)


@final
class GeneralSums(AbstractPairwiseSums):
    """The sums of any kernel, from its value at one pair of points."""

    evaluate: Callable[[Array, Array], Array]

    def _normalised(self, *points: Points) -> _Normalised:
        point = jnp.zeros(points[0].shape[1:], points[0].dtype)
        # Arrays that the kernel only closes over become leaves, so that they get gradients too.
        closed = eqx.filter_closure_convert(lambda x, y: self.evaluate(x, y), point, point)
        return _Normalised(TileFormula(_Tile(closed)), points, 1.0)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return all_pairs(self.evaluate, x, y)


@final
class _Tile(eqx.Module):
    evaluate: Callable[[Array, Array], Array]

    def __call__(self, x: Points, y: Points, p: Vectors) -> Vectors:
        values = all_pairs(self.evaluate, x, y)
        product = "ij,jb->ib" if values.ndim == 2 else "ijab,jb->ia"
        return jnp.einsum(product, values, p, precision="highest")


@final
class StationarySums(AbstractPairwiseSums):
    """The sums of a kernel that depends only on (x − y)/width.

    Attributes:
        evaluate: The kernel at one pair of points.
        formula: Gives the kernel at a width of 1, for a floating type.
        width: The width. It only scales the points, so its gradient costs no further sum.
        centre: A point near the sources, which is taken as the origin to keep their digits.
    """

    evaluate: Callable[[Array, Array], Array]
    formula: Callable[[np.dtype], Formula]
    width: Scalar
    centre: Callable[[Points], Points]

    def _normalised(self, *points: Points) -> _Normalised:
        scaled = _in_widths(points, self.centre(points[-1]), self.width)
        return _Normalised(self.formula(points[0].dtype), scaled, self.width)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return all_pairs(self.evaluate, x, y)


@final
class MixtureSums(AbstractPairwiseSums):
    """The sums of several Gaussians as one profile, so one pass over the pairs serves them all."""

    terms: GaussianTerms

    def _normalised(self, *points: Points) -> _Normalised:
        weights, widths = jnp.array(self.terms, points[0].dtype).T
        rates = (widths[0] / widths) ** 2
        formula = RadialFormula(gaussian_profile, Family.GAUSSIAN, jnp.stack([rates, weights], 1))
        return _Normalised(formula, _in_widths(points, mean(points[-1]), widths[0]), widths[0])

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        formula, (x, y), _ = self._normalised(x, y)
        assert isinstance(formula, RadialFormula)
        return all_pairs(lambda a, b: formula(jnp.sum((a - b) ** 2)), x, y)


def mean(q: Points) -> Points:
    """The points' centre, as one row."""
    return jnp.mean(q, axis=0, keepdims=True)


def _in_widths(points: tuple[Points, ...], centre: Points, width: Scalar) -> tuple[Points, ...]:
    return tuple((x - lax.stop_gradient(centre)) / width for x in points)
