"""Kernels that depend on the distance alone."""

import abc
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks
from . import _radial_sums
from ._base import AbstractKernel
from ._exp import decay


class AbstractRadialKernel(AbstractKernel):
    """k(x, y) = profile(|x − y|²/width²).

    To make one, subclass this and write `profile`, which must have a finite slope at 0.
    """

    width: Array = eqx.field(converter=lambda width: _checks.positive("width", width))

    @abc.abstractmethod
    def profile(self, s: Array) -> Array:
        """The kernel at each squared distance in `s`, which is in units of the width."""

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.profile(jnp.sum(((x - y) / self.width) ** 2))

    def _normalised(self, *points: Array) -> tuple[AbstractKernel, tuple[Array, ...], Any]:
        # The width acts only here, so its gradient costs no further sum over pairs.
        # A steep kernel needs a centre without round-off, so it takes one of the points.
        y = lax.stop_gradient(points[-1])
        centre = y[:1] if self._is_steep() else jnp.mean(y, axis=0, keepdims=True)
        one = jnp.ones((), points[0].dtype)
        unit: AbstractKernel
        if isinstance(self, Gaussian | Cauchy | Matern):
            unit = eqx.tree_at(lambda kernel: kernel.width, self, one)
        else:
            unit = _Closed(one, eqx.filter_closure_convert(lambda s: self.profile(s), one))
        return unit, tuple((x - centre) / self.width for x in points), self.width

    def _sum(self, x: Array, y: Array, p: Array) -> Array:
        return _radial_sums.values(self.profile, x, y, p)

    def _pull(self, x: Array, a: Array, y: Array, p: Array) -> tuple[Array, Array]:
        def both(s: Array) -> tuple[Array, Array]:
            return jax.jvp(self.profile, (s,), (jnp.ones_like(s),))

        return _radial_sums.values_and_gradient(
            both, x, a, y, p, ratio=self._slope_ratio(), steep=self._is_steep()
        )

    def _length(self, q: Array) -> Array:
        return jnp.abs(self.width)

    def _is_stationary(self) -> bool:
        return True

    def _slope_ratio(self) -> float | None:
        return None

    def _is_steep(self) -> bool:
        return False


@final
class _Closed(AbstractRadialKernel):
    """A user's profile with all that it reads in view: fields, closures, and even the width."""

    function: Callable[[Array], Array]

    def profile(self, s: Array) -> Array:
        return jnp.vectorize(self.function)(s)


@final
class Gaussian(AbstractRadialKernel):
    """exp(−r²/2w²), with r = |x − y| and the width w.

    Deformetrica and the KeOps tutorial write exp(−r²/s²), so w = s/√2.
    """

    def __init__(self, width: ArrayLike) -> None:
        self.width = _checks.positive("width", width)

    def profile(self, s: Array) -> Array:
        return decay(0.5 * s)

    def _slope_ratio(self) -> float:
        return -0.5


@final
class Cauchy(AbstractRadialKernel):
    """1/(1 + r²/w²), with r = |x − y| and the width w."""

    def __init__(self, width: ArrayLike) -> None:
        self.width = _checks.positive("width", width)

    def profile(self, s: Array) -> Array:
        return 1 / (1 + s)


@final
class Matern(AbstractRadialKernel):
    """e^−u, (1 + u)e^−u or (1 + u + u²/3)e^−u for a smoothness of 0.5, 1.5 or 2.5.

    Here u = √(2·smoothness)·|x − y|/width. At 0.5 the kernel has a corner at r = 0, where its
    slope is taken as 0.
    """

    smoothness: float = eqx.field(static=True)

    def __init__(self, width: ArrayLike, *, smoothness: float = 1.5) -> None:
        if smoothness not in tuple(_MATERN):
            raise ValueError(f"smoothness must be 0.5, 1.5 or 2.5, not {smoothness!r}.")
        self.width = _checks.positive("width", width)
        self.smoothness = float(smoothness)

    def profile(self, s: Array) -> Array:
        return _MATERN[self.smoothness](2 * self.smoothness * s)

    def _is_steep(self) -> bool:
        return self.smoothness == 0.5


# As functions of t = u², each Matérn kernel's slope is a multiple of the next rougher one. Saying
# so keeps derivatives right at t = 0, where differentiating the square root would not.


def _root(t: Array) -> Array:
    # A floor, not a test for zero: XLA may compute t twice, and round it differently each time.
    return jnp.sqrt(jnp.maximum(t, (float(jnp.finfo(t.dtype).eps) / 4) ** 2))


def _matern_half(t: Array) -> Array:
    return decay(_root(t))


@jax.custom_jvp
def _matern_three_halves(t: Array) -> Array:
    return (1 + _root(t)) * _matern_half(t)


@jax.custom_jvp
def _matern_five_halves(t: Array) -> Array:
    return (1 + _root(t) + t / 3) * _matern_half(t)


_matern_three_halves.defjvps(lambda dt, _, t: _matern_half(t) * -0.5 * dt)
_matern_five_halves.defjvps(lambda dt, _, t: _matern_three_halves(t) * (-1 / 6) * dt)
_MATERN: dict[float, Any] = {0.5: _matern_half, 1.5: _matern_three_halves, 2.5: _matern_five_halves}
