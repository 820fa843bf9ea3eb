"""The distance between measures, where one shape is only a part of the other.

If the target is the part, each of the source's cells has a weight from 0 to 1, and the loss is
‖Σ_a w_a S_a − T‖². The weights are functions of the end points, and are differentiated with the
rest. Starting from w = 1, each round multiplies them by the ratio of the target's density to that
of the weighted source, and rounds the result off towards 0 and 1:

    w_a ← step(w_a ρ_T(c_a) / ρ_wS(c_a)),    ρ(x) = Σ_b k(x, c_b) |f_b|,    step(r) = r²(3 − 2r).

The step is flat at 1, so where the target is complete the loss is the plain one to second order.
Nothing is gained by leaving the target: all of it that the source does not cover is charged for.
"""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.types import Points, Scalar
from ._base import AbstractLoss
from ._measures import Current, Measure, PointCloud, Varifold

Column = Float[Array, "points 1"]

_ROUNDS = 2  # the second sharpens the weights at a cut, and so halves its pull on the source
_LEAST_WEIGHT = 0.01  # of a cell in a divisor's density, to keep that above the lattice's error
_NO_OVERLAP = 1e-6  # added above and below a ratio of densities, to make 0/0 equal 1


@final
class Partial(AbstractLoss):
    """A loss between measures that does not charge for the source where the target has nothing.

    Args:
        whole: The loss that would match all of the source. Its kernel must be positive and have no
            features, as a Gaussian.
        source: The source's points at rest.
    """

    _whole: Current | Varifold | PointCloud
    _factor: Scalar

    def __init__(self, whole: Current | Varifold | PointCloud, source: ArrayLike) -> None:
        if kernels.feature_space(whole._kernel) is not None:
            raise ValueError("A kernel with features cannot tell where a cut is. Use a Gaussian.")
        self._whole, self._factor = whole, jnp.ones_like(whole._target_energy)
        if isinstance(whole, PointCloud):
            # A part has all of the mass, and would be stiffer by the square of its greater density.
            (x,) = checks.real_arrays(source=source)
            self._factor = (_squared_norm(whole, x) / whole._target_energy) ** 2

    def _value(self, q: Points) -> Scalar:
        whole = self._whole
        assert isinstance(whole._target, tuple)
        c, f = source = whole._measure(q)
        are_clouds = isinstance(whole, PointCloud)
        weights = _weights(whole._kernel, source, whole._target, _step, are_clouds=are_clouds)
        return self._factor * whole._distance(c, weights * f)

    def _cancellation(self, q: Points) -> Scalar:
        return self._factor * self._whole._cancellation(q)


@final
class WithinTarget(AbstractLoss):
    """`Partial` with the roles changed: the target may have cells where the source has none.

    The weights are the plain ratios, capped at 1. The step would take more from the target than the
    source lacks, and the source would then gain by shrinking.

    Attributes:
        whole: The loss that would match all of the target, with a Gaussian for its kernel.
    """

    whole: Varifold

    def _value(self, q: Points) -> Scalar:
        kernel, target = self.whole._kernel, self.whole._target
        assert isinstance(target, tuple)
        c, f = source = self.whole._measure(q)
        kept = _weights(kernel, target, source, _capped) * target[1]
        return kernels.sums_of(kernel).energy(jnp.vstack([c, target[0]]), jnp.vstack([f, -kept]))

    def _cancellation(self, q: Points) -> Scalar:
        return self.whole._cancellation(q)


def _weights(
    kernel: kernels.AbstractKernel,
    larger: Measure,
    part: Measure,
    ratio: Callable[[Column, Column], Column],
    *,
    are_clouds: bool = False,
) -> Column:
    """The weights with which the cells of the larger measure have the density of the part."""
    sums, c, masses = kernels.sums_of(kernel), larger[0], _lengths(larger[1])

    def density(weights: Column) -> Column:
        return jnp.where(masses > 0, sums.apply(c, c, weights * masses), 1)

    wanted, own = sums.apply(c, part[0], _lengths(part[1])), density(jnp.ones_like(masses))
    gain = _density_of_overlap(wanted / own, masses) if are_clouds else 1.0
    weights = ratio(wanted / gain, own)
    for _ in range(_ROUNDS - 1):
        own = density(weights + _LEAST_WEIGHT * (1 - weights))
        weights = ratio(weights * wanted / gain, own)
    return gain * weights


@eqx.filter_jit
def _squared_norm(whole: PointCloud, x: Points) -> Scalar:
    return kernels.sums_of(whole._kernel).energy(*whole._measure(x))


def _lengths(features: Float[Array, "points features"]) -> Column:
    """Each cell's length, area or mass, with a gradient of 0 where it has none."""
    squared = jnp.sum(features**2, axis=1, keepdims=True)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)


def _capped(wanted: Column, own: Column) -> Column:
    """The ratio wanted/own, within 0 and 1."""
    return jnp.clip(wanted, 0, own) / own


def _step(wanted: Column, own: Column) -> Column:
    """A smooth step in wanted/own, from 0 at 0 to 1 at 1."""
    ratio = _capped(wanted, own)
    return ratio**2 * (3 - 2 * ratio)


def _density_of_overlap(ratios: Column, masses: Column) -> Scalar:
    """The ratio of two clouds' densities where both have points, or 1 if they do not overlap.

    The ratio is not 1, since each cloud has a mass of 1 however much of it is cut off. It is a mean
    weighted by ratios³, so the falling ratios at the cut hardly count.
    """
    ratios = jnp.maximum(ratios, 0)
    return (jnp.sum(masses * ratios**4) + _NO_OVERLAP) / (jnp.sum(masses * ratios**3) + _NO_OVERLAP)
