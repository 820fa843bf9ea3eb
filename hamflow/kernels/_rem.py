"""Reduced equivariant multichannel kernels, whose flows are convolutional networks."""

import functools
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .. import _checks
from . import _convolution
from ._base import AbstractKernel, require_kernel
from ._features import _ACTIVATIONS, Activation, Function
from ._lifted import AbstractLiftedKernel


@final
class REM(AbstractLiftedKernel):
    """The mean over g, g′ of gᵀ R K(Pgx, Pg′y) R g′, for images of shape (N, H, W, C).

    The group G shifts an image cyclically by multiples of the stride. R picks one pixel, and P the
    patch around it. With K = `Activation(a)` a velocity is a convolution: the circular
    cross-correlation of a(x) with the weights, plus a bias for each channel, over |G|.

    Args:
        kernel: K, a scalar kernel on patches, flattened in the order (row, column, channel).
        patch: The patch's side, or its height and width. An even side reaches further after its
            pixel than before it.
        stride: The shift, which must divide the image's sides. A flow moves only the pixels on
            that lattice, and a `FeatureMap` returns only those.
    """

    kernel: AbstractKernel
    patch: tuple[int, int] = eqx.field(static=True)
    stride: tuple[int, int] = eqx.field(static=True)

    def __init__(
        self,
        kernel: AbstractKernel,
        *,
        patch: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 1,
    ) -> None:
        require_kernel("REM", kernel)
        self.kernel, self.patch, self.stride = (
            kernel,
            _pair("patch", patch),
            _pair("stride", stride),
        )

    def _takes_images(self) -> bool:
        return True

    def _check(self, name: str, x: Array) -> None:
        if x.ndim != 4:
            raise ValueError(
                f"REM needs images of the shape (N, H, W, C), but {name} has {x.shape}. "
                "Give a grey image one channel, with x[..., None]."
            )
        sides = x.shape[1:3]
        if any(patch > side for patch, side in zip(self.patch, sides, strict=True)):
            raise ValueError(
                f"The patch, {self.patch}, is larger than the images, {sides}. Take a smaller one."
            )
        if any(side % stride for stride, side in zip(self.stride, sides, strict=True)):
            raise ValueError(
                f"The stride, {self.stride}, must divide the images' sides, {sides}, for its "
                "shifts to be a group. Pad or crop the images."
            )
        patches = jnp.zeros((1, self.patch[0] * self.patch[1] * x.shape[3]), x.dtype)
        if not self.kernel._is_scalar(patches):
            raise ValueError("REM needs a scalar kernel on its patches, such as Activation.")

    def _lattice(self, x: Array) -> tuple[int, int]:
        return x.shape[1] // self.stride[0], x.shape[2] // self.stride[1]

    def _order(self, x: Array) -> int:
        """|G|."""
        return self._lattice(x)[0] * self._lattice(x)[1]

    def _lift(self, x: Array) -> Array:
        return _convolution.patches(x, self.patch, self.stride)

    def _spread(self, p: Array) -> Array:
        sites = p[:, :: self.stride[0], :: self.stride[1]]
        return sites.reshape(len(p) * self._order(p), p.shape[3]) / self._order(p)

    def _gather(self, v: Array, x: Array, pooled: bool = False) -> Array:
        sites = v.reshape(len(x), *self._lattice(x), v.shape[-1]) / self._order(x)
        return sites if pooled else _convolution.unpooled(sites, self.stride)

    # With an activation there is no need to copy out the patches.

    def _layer(self, alpha: Array, x: Array) -> tuple[Array, Array]:
        weights, biases = self.kernel._layer(alpha / self._order(x), x)
        if isinstance(self.kernel, Activation):
            weights = weights.T.reshape(*self.patch, x.shape[3], len(alpha))
        return weights, biases

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        if not self._convolves():
            return super()._velocity(alpha, x, pooled)
        filters, biases = self._layer(alpha, x)
        sites = _convolution.correlate(self._activation(), x, filters, self.stride)
        sites = sites + biases[None, None, None]
        return sites if pooled else _convolution.unpooled(sites, self.stride)

    def _alpha(self, q: Array, p: Array) -> Array | None:
        if not self._convolves():
            return super()._alpha(q, p)
        sites = p[:, :: self.stride[0], :: self.stride[1]]
        weights = _convolution.filter_gradient(
            self._activation()(q), sites, self.patch, self.stride
        )
        return jnp.column_stack([weights, jnp.sum(sites, axis=(0, 1, 2))]) / self._order(q)

    def _activation(self) -> Function:
        return _ACTIVATIONS[self.kernel.activation]  # type: ignore[attr-defined]

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        if p.shape[1:3] != y.shape[1:3]:
            raise ValueError(f"The momenta, {p.shape}, must have the images' sides, {y.shape}.")
        alpha: Any = self._alpha(y, p) if self._convolves() else None
        return super()._apply(x, y, p) if alpha is None else self._velocity(alpha, x)

    def _energy(self, q: Array, p: Array) -> Array:
        alpha: Any = self._alpha(q, p) if self._convolves() else None
        return super()._energy(q, p) if alpha is None else jnp.sum(alpha**2)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def gradient(q: Array, p: Array) -> tuple[Array, Array]:
            alpha: Any = self._alpha(q, p)
            v, pullback = jax.vjp(lambda q: self._velocity(alpha, q), q)
            return pullback(p)[0], v

        return gradient(q, p) if self._convolves() else super()._gradient(q, p)

    def _convolves(self) -> bool:
        # A function of the user's may mix a patch's entries; a named one acts on each alone.
        return isinstance(self.kernel, Activation) and isinstance(self.kernel.activation, str)


def _pair(name: str, value: Any) -> tuple[int, int]:
    two = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return _checks.count(name, two[0]), _checks.count(name, two[1])
