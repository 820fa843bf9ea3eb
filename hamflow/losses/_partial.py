"""The distance between measures, for a target that is only a part of the source.

Each of the source's cells has a weight from 0 to 1, and the loss is ‖Σ_a w_a S_a − T‖². The weights
are functions of the end points, and are differentiated with the rest. Starting from w = 1, each
round multiplies them by the ratio of the target's density to that of the weighted source, and
rounds the result off towards 0 and 1:

    w_a ← step(w_a ρ_T(c_a) / ρ_wS(c_a)),    ρ(x) = Σ_b k(x, c_b) |f_b|,    step(r) = r²(3 − 2r).

The step is flat at 1, so where the target is complete the loss is the plain one to second order.
Nothing is gained by leaving the target: all of it that the source does not cover is charged for.
"""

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
from ._measures import Current, PointCloud, Varifold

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
        whole, sums = self._whole, kernels.sums_of(self._whole._kernel)
        assert isinstance(whole._target, tuple)
        (c, f), (centres, features) = whole._measure(q), whole._target
        masses = _lengths(f)

        def density(weights: Column) -> Column:
            return jnp.where(masses > 0, sums.apply(c, c, weights * masses), 1)

        wanted, own = sums.apply(c, centres, _lengths(features)), density(jnp.ones_like(masses))
        gain = _density_of_overlap(wanted / own, masses) if isinstance(whole, PointCloud) else 1.0
        weights = _step(wanted / gain, own)
        for _ in range(_ROUNDS - 1):
            own = density(weights + _LEAST_WEIGHT * (1 - weights))
            weights = _step(weights * wanted / gain, own)
        return self._factor * whole._distance(c, gain * weights * f)

    def _cancellation(self, q: Points) -> Scalar:
        return self._factor * self._whole._cancellation(q)


@eqx.filter_jit
def _squared_norm(whole: PointCloud, x: Points) -> Scalar:
    return kernels.sums_of(whole._kernel).energy(*whole._measure(x))


def _lengths(features: Float[Array, "points features"]) -> Column:
    """Each cell's length, area or mass, with a gradient of 0 where it has none."""
    squared = jnp.sum(features**2, axis=1, keepdims=True)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)


def _step(wanted: Column, own: Column) -> Column:
    """A smooth step in wanted/own, from 0 at 0 to 1 at 1."""
    ratio = jnp.clip(wanted, 0, own) / own
    return ratio**2 * (3 - 2 * ratio)


def _density_of_overlap(ratios: Column, masses: Column) -> Scalar:
    """The ratio of two clouds' densities where both have points, or 1 if they do not overlap.

    The ratio is not 1, since each cloud has a mass of 1 however much of it is cut off. It is a mean
    weighted by ratios³, so the falling ratios at the cut hardly count.
    """
    ratios = jnp.maximum(ratios, 0)
    return (jnp.sum(masses * ratios**4) + _NO_OVERLAP) / (jnp.sum(masses * ratios**3) + _NO_OVERLAP)
