"""Circular cross-correlation of (N, H, W, C) images, with derivatives that are fast on a CPU.

XLA's own gradient in the filters takes some thirty times as long as the convolution, and that of
the gather that wraps the images round is a scatter. Both are replaced here.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from .._sums import tiling
from .._sums.linear_map import linear_map

Pair = tuple[int, int]
Function = Callable[[Array], Array]

_ENTRIES = 2**19  # Entries of the patches that are copied out at one time: 4 MB in float64.


def _before(patch: Sequence[int]) -> Pair:
    """How far a patch reaches before its pixel."""
    return (patch[0] - 1) // 2, (patch[1] - 1) // 2


def patches(x: Array, patch: Pair, stride: Pair) -> Array:
    """The patch at each pixel of the stride's lattice, flattened: (N·sites, height·width·C)."""
    margins = [
        (before, side - 1 - before) for before, side in zip(_before(patch), patch, strict=True)
    ]
    wrapped, (_, height, width, _) = jnp.pad(x, [(0, 0), *margins, (0, 0)], "wrap"), x.shape
    shifted = [
        wrapped[:, i : i + height : stride[0], j : j + width : stride[1]]
        for i in range(patch[0])
        for j in range(patch[1])
    ]
    return jnp.concatenate(shifted, axis=3).reshape(-1, len(shifted) * x.shape[3])


def unpooled(sites: Array, stride: Pair) -> Array:
    """Put the values at the lattice's sites into whole images, with zeros between the sites."""
    gaps = [(0, step - 1, step - 1) for step in stride]
    return lax.pad(sites, jnp.zeros((), sites.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])


def filter_gradient(x: Array, sites: Array, patch: Pair, stride: Pair) -> Array:
    """Σ over the images and the lattice of site ⊗ patch: (out, height·width·C)."""

    def block(x: Array, sites: Array) -> Array:
        return tiling.matmul(sites.reshape(-1, sites.shape[3]).T, patches(x, patch, stride))

    each = sites.shape[1] * sites.shape[2] * patch[0] * patch[1] * x.shape[3]
    return tiling.sized_for_device(
        lambda entries: tiling.sum_blocks(block, x, sites, max(entries // each, 1)), _ENTRIES
    )


def correlate(activation: Function, x: Array, filters: Array, stride: Pair) -> Array:
    """Cross-correlate activation(x) with filters of the shape (height, width, C, out)."""
    return _correlate(activation, stride, _before(filters.shape), x, filters)


def _identity(x: Array) -> Array:
    return x


def _wrapped_correlation(
    activation: Function, stride: Pair, before: Pair, x: Array, filters: Array
) -> Array:
    count, height, width, channels = x.shape
    rows = (np.arange(height + filters.shape[0] - 1) - before[0]) % height
    columns = (np.arange(width + filters.shape[1] - 1) - before[1]) % width
    indices = np.add.outer(rows * width, columns).ravel()
    pixels = x.reshape(count, height * width, channels)[:, indices]
    wrapped = pixels.reshape(count, len(rows), len(columns), channels)
    return lax.conv_general_dilated(
        activation(wrapped),  # applied after the gather, so that XLA fuses the two
        filters,
        stride,
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    )


_correlate = jax.custom_jvp(_wrapped_correlation, nondiff_argnums=(0, 1, 2))


def _tangent(
    activation: Function, stride: Pair, before: Pair, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """The tangent of a correlation, as linear maps whose transposes are written out here."""
    x, filters = primals
    shape, forward = filters.shape, functools.partial(_correlate, _identity, stride, before)
    after = shape[0] - 1 - before[0], shape[1] - 1 - before[1]

    def to_images(fixed: Sequence[Array], sites: Sequence[Array]) -> list[Array]:
        turned = jnp.swapaxes(fixed[0][::-1, ::-1], 2, 3)
        return [_correlate(_identity, (1, 1), after, unpooled(sites[0], stride), turned)]

    def to_filters(fixed: Sequence[Array], sites: Sequence[Array]) -> list[Array]:
        shift = np.subtract(before, _before(shape))
        centred = jnp.roll(fixed[0], shift.tolist(), (1, 2)) if shift.any() else fixed[0]
        return [filter_gradient(centred, sites[0], shape[:2], stride).T.reshape(shape)]

    terms = []
    if type(tangents[0]) is not SymbolicZero:
        active = jax.jvp(activation, (x,), tangents[:1])[1:]
        terms += linear_map(lambda f, v: [forward(v[0], f[0])], to_images, [filters], active)
    if type(tangents[1]) is not SymbolicZero:
        terms += linear_map(
            lambda f, v: [forward(f[0], v[0])], to_filters, [activation(x)], tangents[1:]
        )
    return _correlate(activation, stride, before, x, filters), sum(terms[1:], terms[0])


_correlate.defjvp(_tangent, symbolic_zeros=True)
