"""Kernels that are another kernel at other points: images under a map, or orbits under a group."""

import abc
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from ._base import AbstractKernel, require_kernel

_SAME = 1e-6  # the difference in an entry up to which two matrices are one


class AbstractLiftedKernel(AbstractKernel):
    """Γ(x, y) = Sᵀ K(lift(x), lift(y)) S, where S spreads momenta over the lifted points.

    Every sum is then one of K's own, at K's speed.
    """

    kernel: eqx.AbstractVar[AbstractKernel]

    @abc.abstractmethod
    def _lift(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def _spread(self, p: Array) -> Array:
        """S p."""

    @abc.abstractmethod
    def _gather(self, v: Array, x: Array, pooled: bool = False) -> Array:
        """Sᵀ v, for velocities v at the lift of x."""

    def evaluate(self, x: Array, y: Array) -> Array:
        columns = jax.jacfwd(lambda p: self._apply(x[None], y[None], p[None]))(jnp.zeros_like(y))
        return columns.reshape(x.size, y.size)

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        return self._gather(self.kernel._apply(self._lift(x), self._lift(y), self._spread(p)), x)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        lifted, pullback = jax.vjp(self._lift, q)
        in_q, in_p = self.kernel._gradient(lifted, self._spread(p))
        return pullback(in_q)[0], self._gather(in_p, q)

    def _energy(self, q: Array, p: Array) -> Array:
        return self.kernel._energy(self._lift(q), self._spread(p))

    def _pairing(self, x: Array, a: Array, y: Array, p: Array) -> Array:
        return self.kernel._pairing(self._lift(x), self._spread(a), self._lift(y), self._spread(p))

    def _alpha(self, q: Array, p: Array) -> Array | None:
        return self.kernel._alpha(self._lift(q), self._spread(p))

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        return self._gather(self.kernel._velocity(alpha, self._lift(x)), x, pooled)

    def _length(self, q: Array) -> Any:
        return jnp.min(jnp.array([part._length(q) for part in self.kernel._parts()], q.dtype))


@final
class Warped(AbstractLiftedKernel):
    """K(φ(x), φ(y)): the kernel that a flow φ has learned.

    Args:
        kernel: K.
        warp: A flow, or any function that maps each row of an array of points.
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
        return self.kernel.evaluate(*self._lift(jnp.stack([x, y])))

    def _matrix(self, x: Array, y: Array) -> Array:
        return self.kernel._matrix(self._lift(x), self._lift(y))

    def _phi(self, x: Array) -> Array | None:
        return self.kernel._phi(self._lift(x))

    def _lift(self, x: Array) -> Array:
        return self.kernel._as_points(self.warp(x)).astype(x.dtype)

    def _spread(self, p: Array) -> Array:
        return self.kernel._as_points(p)

    def _gather(self, v: Array, x: Array, pooled: bool = False) -> Array:
        return v.reshape(x.shape) if x.ndim > v.ndim and v.size == x.size and not pooled else v

    def _takes_images(self) -> bool:
        return True

    def _check(self, name: str, x: Array) -> None:
        _checks.require_points(name, x, empty=True, images=True)


@final
class Equivariant(AbstractLiftedKernel):
    """The mean over g, g′ in a group of gᵀ Γ(gx, g′y) g′. Its flows commute with the group.

    Args:
        kernel: Γ.
        group: Every element of a finite group of orthogonal matrices, once: (|G|, d, d).
    """

    kernel: AbstractKernel
    group: Array

    def __init__(self, kernel: AbstractKernel, *, group: ArrayLike) -> None:
        require_kernel("Equivariant", kernel)
        (matrices,) = _checks.real_arrays(group=group)
        if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2] or not matrices.size:
            raise ValueError(f"group must have the shape (elements, d, d), not {matrices.shape}.")
        if (known := _checks.concrete(matrices)) is not None:
            _require_group(known.astype(float))
        self.kernel, self.group = kernel, matrices

    def _lift(self, x: Array) -> Array:
        self._check("The array", x)
        turned = jnp.einsum("gab,nb->nga", self.group.astype(x.dtype), x, precision="highest")
        return turned.reshape(len(x) * len(self.group), x.shape[1])

    def _spread(self, p: Array) -> Array:
        return self._lift(p) / len(self.group)

    def _gather(self, v: Array, x: Array, pooled: bool = False) -> Array:
        self._check("The output", v)
        orbits = v.reshape(len(x), *self.group.shape[:2])
        back = jnp.einsum("gab,nga->nb", self.group.astype(v.dtype), orbits, precision="highest")
        return back / len(self.group)

    def _check(self, name: str, x: Array) -> None:
        super()._check(name, x)
        if x.shape[1] != self.group.shape[1]:
            raise ValueError(
                f"{name} has {x.shape[1]} coordinates a point, but the group acts on "
                f"{self.group.shape[1]}. Give matrices of the points' dimension."
            )
        self.kernel._require_points(name, jnp.zeros((1, x.shape[1]), x.dtype))


def _require_group(matrices: np.ndarray) -> None:
    identity = np.eye(matrices.shape[1])
    for index, g in enumerate(matrices):
        if (error := np.abs(g.T @ g - identity).max()) > _SAME:
            raise ValueError(
                f"Matrix {index} of the group is not orthogonal: gᵀg differs from I by "
                f"{error:.1e}. Give rotations and reflections, with all their digits."
            )
    elements = scipy.spatial.KDTree(matrices.reshape(len(matrices), -1))
    if twins := elements.query_pairs(_SAME, p=np.inf):
        first, second = min(twins)
        raise ValueError(f"Matrices {first} and {second} of the group are equal. Give each once.")
    for index, g in enumerate(matrices):
        gaps = elements.query((g @ matrices).reshape(len(matrices), -1), p=np.inf)[0]
        if gaps.max() > 4 * _SAME:
            raise ValueError(
                f"The matrices are not a group: the product of {index} and {gaps.argmax()} is not "
                "among them. Give every element, the identity too, and not only generators."
            )
