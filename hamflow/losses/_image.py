"""The loss for images."""

import math
from typing import final

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._data import shapes as _shapes
from .._sums.tiling import map_rows
from ._base import AbstractSquaresLoss, require_shape

_PIXELS = 2**14  # interpolated at one time


@final
class Image(AbstractSquaresLoss):
    """Σ over the source's pixels x of (target(φ(x)) − source(x))².

    The flow must move the source's pixels, as array indices in C order: `hf.io.Image(...).points`.
    The target is interpolated by cubic convolution, which has the continuous gradient that a line
    search needs, and goes on beyond its edges with the values there.

    Args:
        source: A 2-D or 3-D array, or an `hf.io.Image`.
        target: Another of the same dimension, and of any size.

    Examples:
        >>> source = hf.io.Image(np.eye(4))
        >>> print(hf.losses.Image(source, 2 * np.eye(4))(source.points))
        4.0
    """

    source: Array
    target: Array

    def __init__(
        self, source: _shapes.Image | ArrayLike, target: _shapes.Image | ArrayLike
    ) -> None:
        self.source, self.target = checks.real_arrays(
            source=_values(source), target=_values(target)
        )
        shapes = self.source.shape, self.target.shape
        if {len(shape) for shape in shapes} not in ({2}, {3}) or 0 in shapes[0] + shapes[1]:
            raise ValueError(
                f"The images must be both 2-D or both 3-D, not of the shapes {shapes}."
            )

    def _residuals(self, q: Array) -> Array:
        remedy = "The flow must move the source's pixels: hf.io.Image(source).points."
        require_shape(self, q, (self.source.size, self.source.ndim), remedy)
        return interpolate(self.target, q) - self.source.ravel()


def _values(image: _shapes.Image | ArrayLike) -> ArrayLike:
    return image.values if isinstance(image, _shapes.Image) else image


@jax.jit
def interpolate(image: Array, points: Array) -> Array:
    """The image at fractional indices, by Keys's cubic, which is exact for quadratics."""

    def at(point: Array) -> Array:
        indices, weights = [], []
        for x, size in zip(point, image.shape, strict=True):
            x = jnp.clip(x, -2, size + 1)
            t = x - jnp.floor(x)
            s = 1 - t
            indices.append(jnp.clip(jnp.floor(x).astype(int) + jnp.arange(-1, 3), 0, size - 1))
            cubics = [-t * s * s, s * (2 + t * (2 - 3 * t)), t * (2 + s * (2 - 3 * s)), -s * t * t]
            weights.append(jnp.stack(cubics) / 2)
        return jnp.sum(
            image[jnp.ix_(*indices)] * math.prod(jnp.meshgrid(*weights, indexing="ij", sparse=True))
        )

    return map_rows(jax.vmap(at), points, _PIXELS)
