"""Kernels that depend only on the distance between two points."""

import abc
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Points, Scalar
from .._sums import Family, RadialFormula, least_tolerance, nodes_per_width
from ._exp import decay, gaussian_profile
from ._pairwise import GaussianTerms
from ._stationary import AbstractStationaryKernel, warn_of_tolerance


class AbstractRadialKernel(AbstractStationaryKernel):
    """The base class of kernels k(x, y) = profile(|x − y|²/width²).

    To make such a kernel, subclass this class and write `profile`, whose slope at 0 must be finite.
    The width is an array, so it can be differentiated and learned.

    Examples:
        >>> class Multiquadric(hf.kernels.AbstractRadialKernel):
        ...     def profile(self, s):
        ...         return (1 + s) ** -0.5
        >>> print(Multiquadric(width=4.0).apply([[3.0]], [[0.0]], [[1.0]]))
        [[0.8]]
    """

    width: Scalar = eqx.field(converter=lambda width: checks.positive("width", width))

    @abc.abstractmethod
    def profile(self, s: Array) -> Array:
        """Evaluate the kernel at each entry of `s`, a squared distance divided by width²."""

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.profile(jnp.sum(((x - y) / self.width) ** 2))

    def _formula(self, dtype: np.dtype) -> RadialFormula:
        one = jnp.ones((), dtype)
        return RadialFormula(
            _ClosedProfile(eqx.filter_closure_convert(lambda s: self.profile(s), one))
        )


@final
class _ClosedProfile(eqx.Module):
    """A user's profile, with every array that it reads made a leaf of this module.

    The sums can then differentiate in those arrays, be they fields or values in a closure.
    """

    function: Callable[[Array], Array]

    def __call__(self, s: Array) -> Array:
        return jnp.vectorize(self.function)(s)


@final
@saved_as("Gaussian", "width", "tol", added={"tol": 3})
class Gaussian(AbstractRadialKernel):
    """The Gaussian kernel exp(−r²/2w²), where r = |x − y| and w is the width.

    Deformetrica and the KeOps tutorial write exp(−r²/s²), so w = s/√2.

    Args:
        width: The distance w over which the kernel fades, in the units of the points.
        tol: None for exact sums, which take O(N²) time. Otherwise the largest error allowed in the
            kernel, from 1e-12 to 0.1. Sums over many points in one to three dimensions then take
            O(N) time, and the flow is still exactly Hamiltonian.

    Examples:
        The velocity at 0 and at one width from a particle at 0 with momentum 1:

        >>> kernel = hf.kernels.Gaussian(width=2.0)
        >>> print(kernel.apply([[0.0], [2.0]], [[0.0]], [[1.0]]).ravel().round(3))
        [1.    0.607]
    """

    tol: float | None = eqx.field(static=True, default=None)

    def __init__(self, width: ArrayLike, tol: float | None = None) -> None:
        self.width = checks.positive("width", width)
        self.tol = None if tol is None else checks.not_negative("tol", tol)
        if self.tol is not None and not least_tolerance("float64") <= self.tol <= 0.1:
            raise ValueError(
                f"The kernel's tol must be from 1e-12 to 0.1, not {self.tol:g}. "
                "Leave it out for exact sums."
            )

    def profile(self, s: Array) -> Array:
        return gaussian_profile(s)

    def _formula(self, dtype: np.dtype) -> RadialFormula:
        return RadialFormula(gaussian_profile, Family.GAUSSIAN, tol=self.tol)

    def _centre(self, q: Points) -> Points:
        if self.tol is None:
            return super()._centre(q)
        # A node of the lattice, so that the lattice stays where it is. The median of three points
        # is near the rest even if one point is very far away.
        a, b, c = q[:1], q[len(q) // 2][None], q[-1:]
        median = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
        spacing = self.width / nodes_per_width(self.tol, q.dtype)
        return jnp.round(median / spacing) * spacing

    def _has_tolerance(self) -> bool:
        return self.tol is not None

    def _gaussians(self) -> GaussianTerms | None:
        return [(1.0, self.width)] if self.tol is None else None

    def _check(self, name: str, x: Points) -> None:
        super()._check(name, x)
        if self.tol is not None:
            warn_of_tolerance(self.tol, least_tolerance(x.dtype), x)


@final
@saved_as("Cauchy", "width")
class Cauchy(AbstractRadialKernel):
    """The Cauchy kernel 1/(1 + r²/w²), where r = |x − y| and w is the width.

    Its tail is much heavier than the Gaussian's, so a particle also moves points many widths away.

    Examples:
        >>> print(hf.kernels.Cauchy(width=2.0).apply([[2.0]], [[0.0]], [[1.0]]))
        [[0.5]]
    """

    def __init__(self, width: ArrayLike) -> None:
        self.width = checks.positive("width", width)

    def profile(self, s: Array) -> Array:
        return _cauchy(s)

    def _formula(self, dtype: np.dtype) -> RadialFormula:
        return RadialFormula(_cauchy, Family.CAUCHY)


@final
@saved_as("Matern", "width", "smoothness")
class Matern(AbstractRadialKernel):
    """The Matérn kernel, whose fields are rougher than those of the Gaussian.

    With u = √(2·smoothness)·|x − y|/width, the kernel is e^−u for a smoothness of 0.5, (1 + u)e^−u
    for 1.5, and (1 + u + u²/3)e^−u for 2.5. At a smoothness of 0.5 it has a corner at x = y, where
    its slope is taken to be 0.

    Examples:
        >>> kernel = hf.kernels.Matern(width=2.0, smoothness=0.5)
        >>> print(kernel.apply([[2.0]], [[0.0]], [[1.0]]).round(3))
        [[0.368]]
    """

    smoothness: float = eqx.field(static=True)

    def __init__(self, width: ArrayLike, *, smoothness: float = 1.5) -> None:
        if smoothness not in tuple(_MATERN):
            raise ValueError(f"smoothness must be 0.5, 1.5 or 2.5, not {smoothness!r}.")
        self.width = checks.positive("width", width)
        self.smoothness = float(smoothness)

    def profile(self, s: Array) -> Array:
        return _MATERN[self.smoothness][0](s)

    def _formula(self, dtype: np.dtype) -> RadialFormula:
        return RadialFormula(*_MATERN[self.smoothness])

    def _centre(self, q: Points) -> Points:
        # A corner needs a centre without round-off, so it takes one of the points.
        return q[:1] if self.smoothness == 0.5 else super()._centre(q)


def _cauchy(s: Array) -> Array:
    return 1 / (1 + s)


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
_MATERN: dict[float, tuple[Callable[[Array], Array], Family]] = {
    0.5: (_matern_half, Family.MATERN_12),
    1.5: (lambda s: _matern_three_halves(3 * s), Family.MATERN_32),
    2.5: (lambda s: _matern_five_halves(5 * s), Family.MATERN_52),
}
