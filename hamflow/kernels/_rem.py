"""Reduced equivariant multichannel kernels, whose flows are convolutional networks."""

import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Alpha, Points, Vectors
from . import _convolution
from ._base import AbstractKernel, require_kernel
from ._feature_sums import AbstractFeatureSums
from ._features import ACTIVATIONS, Activation
from ._interfaces import FeatureSpace, KernelMatrix, KernelSums, all_pairs
from ._lifted import AbstractLiftedKernel, Lifting, block
from ._queries import is_scalar


@final
@saved_as("REM", "kernel", "patch", "stride")
class REM(AbstractLiftedKernel):
    """A reduced equivariant multichannel kernel, whose flows are convolutional networks.

    Its points are images, in an array of the shape (N, H, W, C). The kernel is the mean of
    gᵀ R K(Pgx, Pg′y) R g′ over all g and g′ in a group G.

    The group G shifts an image cyclically by multiples of the stride. R picks one pixel, and P the
    patch around it. With K = `Activation(a)` a velocity is a convolution: the circular
    cross-correlation of a(x) with the weights, plus a bias for each channel, over |G|.

    Args:
        kernel: K, a scalar kernel on patches, flattened in the order (row, column, channel).
        patch: The patch's side, or its height and width. An even side reaches further after its
            pixel than before it.
        stride: The shift, which must divide the image's sides. A flow moves only the pixels on
            that lattice, and a `FeatureMap` returns only those.

    Examples:
        Shifting every image shifts the velocities:

        >>> kernel = hf.kernels.REM(hf.kernels.Activation("tanh"), patch=3)
        >>> x, p = np.random.default_rng(0).normal(size=(2, 2, 4, 4, 1))
        >>> shifted = kernel.apply(np.roll(x, 1, axis=1), x, p)
        >>> np.allclose(shifted, np.roll(kernel.apply(x, x, p), 1, axis=1))
        True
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
        self.kernel = kernel
        self.patch, self.stride = _pair("patch", patch), _pair("stride", stride)

    def _takes_images(self) -> bool:
        return True

    def _check(self, name: str, x: Points) -> None:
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
        if not is_scalar(self.kernel, patches):
            raise ValueError("REM needs a scalar kernel on its patches, such as Activation.")

    def _lifting(self) -> "_Patches":
        return _Patches(self.patch, self.stride, has_filters=isinstance(self.kernel, Activation))

    def _sums(self) -> KernelSums:
        convolution = self._as_convolution()
        return super()._sums() if convolution is None else _ConvolutionSums(convolution)

    def _feature_space(self) -> FeatureSpace | None:
        convolution = self._as_convolution()
        return super()._feature_space() if convolution is None else convolution

    def _as_convolution(self) -> "_Convolution | None":
        # A function of the user's may mix a patch's entries; a named one acts on each alone.
        if isinstance(self.kernel, Activation) and isinstance(self.kernel.activation, str):
            return _Convolution(self._lifting(), self.kernel.activation)
        return None


@final
class _Patches(Lifting):
    """An image is lifted to its patches, one at each site: a pixel of the stride's lattice."""

    patch: tuple[int, int] = eqx.field(static=True)
    stride: tuple[int, int] = eqx.field(static=True)
    has_filters: bool = eqx.field(static=True)  # whether a feature stands for an entry of a patch

    def lattice(self, x: Points) -> tuple[int, int]:
        """The numbers of sites down and across an image."""
        return x.shape[1] // self.stride[0], x.shape[2] // self.stride[1]

    def order(self, x: Points) -> int:
        """|G|, the number of sites."""
        return self.lattice(x)[0] * self.lattice(x)[1]

    def at_sites(self, p: Vectors, x: Points) -> Array:
        if p.shape[1:3] != x.shape[1:3]:
            raise ValueError(f"The momenta, {p.shape}, must have the images' sides, {x.shape}.")
        return p[:, :: self.stride[0], :: self.stride[1]]

    def lift(self, x: Points) -> Points:
        return _convolution.patches(x, self.patch, self.stride)

    def spread(self, p: Vectors, x: Points) -> Vectors:
        return self.at_sites(p, x).reshape(len(p) * self.order(x), p.shape[3]) / self.order(x)

    def gather(self, v: Vectors, x: Points, pooled: bool = False) -> Vectors:
        sites = v.reshape(len(x), *self.lattice(x), v.shape[-1]) / self.order(x)
        return sites if pooled else _convolution.unpooled(sites, self.stride)

    def layer(self, inner: FeatureSpace, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        weights, biases = inner.layer(alpha / self.order(x), x)
        return self.as_filters(weights) if self.has_filters else weights, biases

    def as_filters(self, weights: Array) -> Array:
        """Reshape weights from (out, height·width·in) to (height, width, in, out)."""
        return weights.T.reshape(*self.patch, -1, len(weights))


@final
class _Convolution(FeatureSpace):
    """The features of a named activation on patches, computed by convolving the whole image."""

    patches: _Patches
    activation: str = eqx.field(static=True)

    def project(self, q: Points, p: Vectors) -> Alpha:
        patches, sites = self.patches, self.patches.at_sites(p, q)
        active = ACTIVATIONS[self.activation](q)
        weights = _convolution.filter_gradient(active, sites, patches.patch, patches.stride)
        return jnp.column_stack([weights, jnp.sum(sites, axis=(0, 1, 2))]) / patches.order(q)

    def evaluate(self, alpha: Alpha, x: Points, pooled: bool = False) -> Vectors:
        (filters, biases), stride = self.layer(alpha, x), self.patches.stride
        sites = _convolution.correlate(ACTIVATIONS[self.activation], x, filters, stride)
        sites = sites + biases[None, None, None]
        return sites if pooled else _convolution.unpooled(sites, stride)

    def layer(self, alpha: Alpha, x: Points) -> tuple[Array, Array]:
        alpha = alpha / self.patches.order(x)
        return self.patches.as_filters(alpha[:, :-1]), alpha[:, -1]


@final
class _ConvolutionSums(AbstractFeatureSums):
    space: _Convolution

    def gradient(self, q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def gradient(q: Points, p: Vectors) -> tuple[Vectors, Vectors]:
            v, pullback = jax.vjp(
                functools.partial(self.space.evaluate, self.space.project(q, p)), q
            )
            return pullback(p)[0], v

        return gradient(q, p)

    def matrix(self, x: Points, y: Points) -> KernelMatrix:
        return all_pairs(functools.partial(block, self), x, y)


def _pair(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    two = value if isinstance(value, tuple | list) and len(value) == 2 else [value, value]
    return checks.count(name, two[0]), checks.count(name, two[1])
