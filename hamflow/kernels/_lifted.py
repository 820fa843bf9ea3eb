"""Kernels that evaluate an inner kernel K at other points, which are called the lifted points.

`Warped` lifts a point to its image under a map, `Equivariant` to its orbit under a group, and `REM`
lifts an image to its patches. Each describes this by a `Lifting`, from which its sums and features
follow.
"""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Alpha, Points, Scalar, Vectors
from ._base import AbstractKernel, require_kernel, require_points_for
from ._interfaces import FeatureSpace, KernelMatrix, KernelSums, all_pairs
from ._queries import feature_space, in_widths, length_of, shaped_for, sums_of

_SAME_ENTRY = 1e-6  # Matrices of a group are equal if no entry differs by more than this.


class Lifting(eqx.Module):
    """The map behind a kernel Γ(x, y) = Sᵀ K(lift(x), lift(y)) S.

    The linear map S spreads the momentum of each point over that point's lifted points.
    """

    is_pointwise: ClassVar[bool] = False
    """Whether each point has one lift and S is the identity, so that Γ is scalar if K is."""

    @abc.abstractmethod
    def lift(self, x: Points) -> Points:
        """The points at which K is evaluated."""

    @abc.abstractmethod
    def spread(self, p: Vectors, x: Points) -> Vectors:
        """S p, for momenta p at x."""

    @abc.abstractmethod
    def gather(self, v: Vectors, x: Points, pooled: bool = False) -> Vectors:
        """Sᵀ v, for velocities v at the lift of x."""

    def layer(self, inner: FeatureSpace, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        """Split α into a layer's weights and biases, where `inner` is the feature space of K."""
        return alpha, jnp.zeros_like(alpha[:, 0])


def block(sums: KernelSums, x: Array, y: Array) -> Array:
    """Γ(x, y) for one pair of points as a matrix, from the velocity that each momentum makes."""
    columns = jax.jacfwd(lambda p: sums.apply(x[None], y[None], p[None]))(jnp.zeros_like(y))
    return columns.reshape(x.size, y.size)


@final
class LiftedSums(KernelSums):
    """The sums of a lifted kernel. Each is one sum of the inner kernel, and is as fast as that."""

    lifting: Lifting
    inner: KernelSums

    def apply(self, x: Points, y: Points, p: Vectors) -> Vectors:
        return self.lifting.gather(self.inner.apply(self.lifting.lift(x), *self._lifted(y, p)), x)

    def energy(self, q: Points, p: Vectors) -> Scalar:
        return self.inner.energy(*self._lifted(q, p))

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        lifted, pullback = jax.vjp(self.lifting.lift, q)
        in_q, in_p = self.inner.gradient(lifted, self.lifting.spread(p, q))
        return pullback(in_q)[0], self.lifting.gather(in_p, q)

    def pairing(self, x: Points, a: Vectors, y: Points, p: Vectors) -> Scalar:
        return self.inner.pairing(*self._lifted(x, a), *self._lifted(y, p))

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        if self.lifting.is_pointwise:
            return self.inner.matrix(self.lifting.lift(x), self.lifting.lift(y))
        return all_pairs(functools.partial(block, self), x, y)

    def _lifted(self, q: Points, p: Vectors) -> tuple[Points, Vectors]:
        return self.lifting.lift(q), self.lifting.spread(p, q)


@final
class LiftedFeatures(FeatureSpace):
    """The features of the inner kernel, at the lifted points."""

    lifting: Lifting
    inner: FeatureSpace

    @property
    def has_matrix(self) -> bool:
        return self.lifting.is_pointwise and self.inner.has_matrix

    def project(self, q: Points, p: Vectors) -> Alpha:
        return self.inner.project(self.lifting.lift(q), self.lifting.spread(p, q))

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        return self.lifting.gather(self.inner.evaluate(alpha, self.lifting.lift(x)), x, pooled)

    def matrix(self, x: Points) -> Array:
        return self.inner.matrix(self.lifting.lift(x))

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        return self.lifting.layer(self.inner, alpha, x)


class AbstractLiftedKernel(AbstractKernel):
    """The kernel that an inner `kernel` and a `Lifting` make."""

    kernel: eqx.AbstractVar[AbstractKernel]

    @abc.abstractmethod
    def _lifting(self) -> Lifting: ...

    def evaluate(self, x: Array, y: Array) -> Array:
        return block(self._sums(), x, y)

    def _sums(self) -> KernelSums:
        return LiftedSums(self._lifting(), sums_of(self.kernel))

    def _feature_space(self) -> FeatureSpace | None:
        inner = feature_space(self.kernel)
        return None if inner is None else LiftedFeatures(self._lifting(), inner)

    def _length(self, q: Points) -> Scalar:
        return length_of(self.kernel, q)

    def _spaces(self, x: Points) -> list[tuple[Points, Scalar | float]]:
        return [(lifted, 1.0) for lifted in in_widths(self.kernel, self._lifting().lift(x))]


@final
@saved_as("Warped", "kernel", "warp")
class Warped(AbstractLiftedKernel):
    """The kernel K(φ(x), φ(y)), which compares points after a map φ has moved them.

    If φ is a fitted flow, this is the kernel that the flow has learned.

    Args:
        kernel: The kernel K that compares the moved points.
        warp: The map φ: a flow, or any function that maps each row of an array of points.

    Examples:
        Halving all distances doubles the width:

        >>> kernel = hf.kernels.Warped(hf.kernels.Gaussian(1.0), lambda x: x / 2)
        >>> print(kernel.apply([[2.0]], [[0.0]], [[1.0]]).round(3))
        [[0.607]]
    """

    kernel: AbstractKernel
    warp: Callable[[Array], Array]

    def __init__(self, kernel: AbstractKernel, warp: Callable[[Array], Array]) -> None:
        require_kernel("Warped", kernel)
        if not callable(warp):
            raise ValueError(f"Warped needs a flow or a function, not a {type(warp).__name__}.")
        self.kernel = kernel
        self.warp = warp if isinstance(warp, eqx.Module) else jax.tree_util.Partial(warp)

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.kernel.evaluate(*self._lifting().lift(jnp.stack([x, y])))

    def _lifting(self) -> Lifting:
        return _Warping(self.kernel, self.warp)

    def _takes_images(self) -> bool:
        return True

    def _check(self, name: str, x: Points) -> None:
        checks.require_points(name, x, empty=True, images=True)


@final
class _Warping(Lifting):
    """A point is lifted to its image under the warp, which is flattened if the kernel needs it."""

    kernel: AbstractKernel
    warp: Callable[[Array], Array]
    is_pointwise = True

    def lift(self, x: Points) -> Points:
        return shaped_for(self.kernel, self.warp(x)).astype(x.dtype)

    def spread(self, p: Vectors, x: Points) -> Vectors:
        return shaped_for(self.kernel, p)

    def gather(self, v: Vectors, x: Points, pooled: bool = False) -> Vectors:
        return v.reshape(x.shape) if x.ndim > v.ndim and v.size == x.size and not pooled else v


@final
@saved_as("Equivariant", "kernel", "group")
class Equivariant(AbstractLiftedKernel):
    """A kernel whose flows commute with a finite group of rotations and reflections.

    It is the mean of gᵀ Γ(gx, g′y) g′ over all g and g′ in the group.

    Args:
        kernel: The kernel Γ that is averaged.
        group: The group's orthogonal matrices, each once, in an array of the shape (|G|, d, d).

    Examples:
        With a reflection, a particle that moves right makes its mirror image move left:

        >>> kernel = hf.kernels.Equivariant(hf.kernels.Gaussian(0.1), group=[[[1]], [[-1]]])
        >>> print(kernel.apply([[1.0], [-1.0]], [[1.0]], [[2.0]]).ravel().round(3))
        [ 1. -1.]
    """

    kernel: AbstractKernel
    group: Float[Array, "elements d d"]

    def __init__(self, kernel: AbstractKernel, *, group: ArrayLike) -> None:
        require_kernel("Equivariant", kernel)
        matrices = checks.parameter("group", group)
        if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2] or not matrices.size:
            raise ValueError(f"group must have the shape (elements, d, d), not {matrices.shape}.")
        if (known := checks.concrete(matrices)) is not None:
            _require_group(known.astype(float))
        self.kernel, self.group = kernel, matrices

    def _lifting(self) -> Lifting:
        return _Orbits(self.group)

    def _check(self, name: str, x: Points) -> None:
        _require_dimension(self.group, name, x)
        require_points_for(self.kernel, name, jnp.zeros((1, x.shape[1]), x.dtype))


@final
class _Orbits(Lifting):
    """A point is lifted to its orbit. Each image gx gets the momentum gp/|G|."""

    group: Float[Array, "elements d d"]

    def lift(self, x: Points) -> Points:
        _require_dimension(self.group, "The array", x)
        turned = jnp.einsum("gab,nb->nga", self.group.astype(x.dtype), x, precision="highest")
        return turned.reshape(len(x) * len(self.group), x.shape[1])

    def spread(self, p: Vectors, x: Points) -> Vectors:
        return self.lift(p) / len(self.group)

    def gather(self, v: Vectors, x: Points, pooled: bool = False) -> Vectors:
        _require_dimension(self.group, "The output", v)
        orbits = v.reshape(len(x), *self.group.shape[:2])
        back = jnp.einsum("gab,nga->nb", self.group.astype(v.dtype), orbits, precision="highest")
        return back / len(self.group)


def _require_dimension(group: Array, name: str, x: Points) -> None:
    checks.require_points(name, x, empty=True)
    if x.shape[1] != group.shape[1]:
        raise ValueError(
            f"{name} has {x.shape[1]} coordinates a point, but the group acts on "
            f"{group.shape[1]}. Give matrices of the points' dimension."
        )


def _require_group(matrices: np.ndarray) -> None:
    """Refuse matrices unless they are orthogonal, distinct and closed under multiplication."""
    identity = np.eye(matrices.shape[1])
    for index, g in enumerate(matrices):
        if (error := np.abs(g.T @ g - identity).max()) > _SAME_ENTRY:
            raise ValueError(
                f"Matrix {index} of the group is not orthogonal: gᵀg differs from I by "
                f"{error:.1e}. Give rotations and reflections, with all their digits."
            )
    elements = scipy.spatial.KDTree(matrices.reshape(len(matrices), -1))
    if twins := elements.query_pairs(_SAME_ENTRY, p=np.inf):
        first, second = min(twins)
        raise ValueError(f"Matrices {first} and {second} of the group are equal. Give each once.")
    for index, g in enumerate(matrices):
        gaps = elements.query((g @ matrices).reshape(len(matrices), -1), p=np.inf)[0]
        if gaps.max() > 4 * _SAME_ENTRY:
            raise ValueError(
                f"The matrices are not a group: the product of {index} and {gaps.argmax()} is not "
                "among them. Give every element, the identity too, and not only generators."
            )
