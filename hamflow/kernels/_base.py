"""The base class of kernels, and the kernels that `+` and `*` make."""

import abc
from typing import final

import equinox as eqx
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Points, Scalar, Vectors
from ._combined import AddedSums, JoinedFeatures, ScaledFeatures, ScaledSums, add_values
from ._interfaces import FeatureSpace, KernelSums
from ._low_rank.boxes import within_domains
from ._pairwise import GaussianTerms, GeneralSums, MixtureSums


class AbstractKernel(eqx.Module):
    """The base class of all kernels: a symmetric positive semi-definite function Γ(x, y).

    To make a kernel, subclass this class and write `evaluate` for one pair of points. Sums over
    many points, and their derivatives in forward and reverse mode, are then computed a tile of
    pairs at a time. Subclass `AbstractRadialKernel` instead if the kernel depends only on the
    distance, or `AbstractFeatureKernel` if it is an inner product of features: their sums are
    faster.

    Examples:
        >>> import jax.numpy as jnp
        >>> class Periodic(hf.kernels.AbstractKernel):
        ...     def evaluate(self, x, y):
        ...         return jnp.exp(-jnp.sum(jnp.sin(x - y) ** 2))
        >>> print(Periodic().apply([[np.pi]], [[0.0]], [[2.0]]))
        [[2.]]
    """

    @abc.abstractmethod
    def evaluate(self, x: Array, y: Array) -> Array:
        """Evaluate Γ(x, y) for two points of the shape (d,).

        The result is a (d, d) matrix, or a scalar k that stands for k times the identity.
        """

    def apply(self, x: ArrayLike, y: ArrayLike, p: ArrayLike) -> Vectors:
        """Compute the velocities v_i = Σ_j Γ(x_i, y_j) p_j, without forming an N×M array.

        `x` holds the N points at which the velocity is wanted, with the shape (N, d). `y` holds the
        M points that carry momenta, (M, d), and `p` holds those momenta, (M, m). The result has the
        shape (N, m). For a scalar kernel, m need not equal d.
        """
        x_, y_, p_ = checks.real_arrays(x=x, y=y, p=p)
        require_points_for(self, "y", y_)
        checks.require_like("x", x_, y_)
        checks.require_points("p", p_, images=y_.ndim > 2)
        if len(p_) != len(y_):
            raise ValueError(f"y has {len(y_)} points and p has {len(p_)}. Give one p for each y.")
        return within_domains("A point of y is outside", _apply, self, x_, y_, p_)

    def __add__(self, other: "AbstractKernel") -> "AbstractKernel":
        return Sum(self, other) if isinstance(other, AbstractKernel) else NotImplemented

    def __radd__(self, other: int) -> "AbstractKernel":
        return self if type(other) is int and other == 0 else NotImplemented  # for sum()

    def __mul__(self, factor: ArrayLike) -> "AbstractKernel":
        return NotImplemented if isinstance(factor, AbstractKernel) else Multiple(factor, self)

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__

    # What a built-in kernel may override. Other parts see it through `_queries`.

    def _sums(self) -> KernelSums:
        return GeneralSums(self.evaluate)

    def _feature_space(self) -> FeatureSpace | None:
        return None

    def _terms(self) -> tuple["AbstractKernel", ...]:
        """The kernels of which this kernel is a weighted sum."""
        return (self,)

    def _gaussians(self) -> GaussianTerms | None:
        """The weight and width of each term, if the kernel is a sum of exact Gaussians."""
        return None

    def _length(self, q: Points) -> Scalar | float:
        """The distance over which the kernel changes, for particles at q."""
        return 1.0

    def _spaces(self, x: Points) -> list[tuple[Points, Scalar | float]]:
        """The points x in each space where the kernel fades with distance, and its length there.

        For most kernels the only such space is that of x. For `Warped` it is the space after the
        warp, and a kernel of features has none.
        """
        return [(x, self._length(x))]

    def _takes_images(self) -> bool:
        return False

    def _check(self, name: str, x: Points) -> None:
        """Refuse points that this kernel cannot take."""
        checks.require_points(name, x, empty=True)


def require_kernel(owner: str, kernel: object) -> None:
    """Refuse anything but a kernel, in the name of the function or class that needs one."""
    if not isinstance(kernel, AbstractKernel):
        raise ValueError(
            f"{owner} needs a kernel, such as hf.kernels.Gaussian(width=1.0), not {kernel!r}."
        )


def require_points_for(kernel: AbstractKernel, name: str, x: Points) -> None:
    """Refuse an array of no points, or of points that do not suit the kernel."""
    if x.size == 0:
        checks.require_points(name, x)
    for term in kernel._terms():
        term._check(name, x)


@eqx.filter_jit
def _apply(kernel: AbstractKernel, x: Points, y: Points, p: Vectors) -> Vectors:
    return checks.cast(kernel, x.dtype)._sums().apply(x, y, p)


@final
@saved_as("Sum", "first", "second", rebuild=lambda first, second: first + second)
class Sum(AbstractKernel):
    """Γ₁ + Γ₂, made by `first + second`. Its features are those of both, if both have them."""

    first: AbstractKernel
    second: AbstractKernel

    def evaluate(self, x: Array, y: Array) -> Array:
        return add_values(self.first.evaluate(x, y), self.second.evaluate(x, y))

    def _sums(self) -> KernelSums:
        gaussians = self._gaussians()
        together = None if gaussians is None else MixtureSums(gaussians)
        return AddedSums(self.first._sums(), self.second._sums(), together)

    def _feature_space(self) -> FeatureSpace | None:
        first, second = self.first._feature_space(), self.second._feature_space()
        return None if first is None or second is None else JoinedFeatures(first, second)

    def _terms(self) -> tuple[AbstractKernel, ...]:
        return self.first._terms() + self.second._terms()

    def _gaussians(self) -> GaussianTerms | None:
        first, second = self.first._gaussians(), self.second._gaussians()
        return None if first is None or second is None else first + second


@final
@saved_as("Multiple", "factor", "kernel", rebuild=lambda factor, kernel: kernel * factor)
class Multiple(AbstractKernel):
    """c·Γ for c ≥ 0, made by `c * kernel`. Its features are √c times the kernel's."""

    factor: Scalar
    kernel: AbstractKernel

    def __init__(self, factor: ArrayLike, kernel: AbstractKernel) -> None:
        self.factor = checks.positive("A kernel's factor", factor, or_zero=True)
        self.kernel = kernel

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.factor * self.kernel.evaluate(x, y)

    def _sums(self) -> KernelSums:
        return ScaledSums(self.factor, self.kernel._sums())

    def _feature_space(self) -> FeatureSpace | None:
        space = self.kernel._feature_space()
        return None if space is None else ScaledFeatures(self.factor, space)

    def _terms(self) -> tuple[AbstractKernel, ...]:
        return self.kernel._terms()

    def _gaussians(self) -> GaussianTerms | None:
        terms = self.kernel._gaussians()
        if terms is None:
            return None
        return [(self.factor * weight, width) for weight, width in terms]
