"""The loss for a flow that moves every pixel of an image, for use with `hf.fit`."""

from typing import final

from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._data.shapes import Image as GreyImage
from .._imaging.interpolation import cubic
from ._base import AbstractSquaresLoss, require_shape


@final
class Image(AbstractSquaresLoss):
    """Σ over the source's pixels x of (target(φ(x)) − source(x))².

    The flow must move the source's pixels, as array indices in C order: `hf.io.Image(...).points`.
    The target is interpolated by cubic convolution, which has the continuous gradient that a line
    search needs, and goes on beyond its edges with the values there. `hf.register` is much faster
    on all but small images, since its flow moves only a coarse grid.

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

    def __init__(self, source: GreyImage | ArrayLike, target: GreyImage | ArrayLike) -> None:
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
        return cubic(self.target, q) - self.source.ravel()


def _values(image: GreyImage | ArrayLike) -> ArrayLike:
    return image.values if isinstance(image, GreyImage) else image
