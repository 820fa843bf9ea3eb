"""What all formats of images share: the limit on their size, grey, and losing a place in space."""

import warnings

import numpy as np
from jaxtyping import Real

from ..._base.errors import HamflowWarning
from .._source import Source

MAX_PIXELS = 2**27  # 1 GiB as float64
_LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in ITU-R BT.601


def check_pixels(source: Source, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large before it is decoded."""
    if np.prod(shape, dtype=float) > MAX_PIXELS:
        size = " × ".join(map(str, shape))
        raise source.error(f"{size} values exceed the limit of {MAX_PIXELS:,}. Crop or thin it.")


def is_grey(colours: Real[np.ndarray, "... 3"]) -> bool:
    """Whether red, green and blue are equal throughout."""
    return bool((colours == colours[..., :1]).all())


def brightness(source: Source, colours: Real[np.ndarray, "*grid 3"]) -> Real[np.ndarray, "*grid"]:
    """The brightness of red, green and blue, with a warning if any colour is lost in it."""
    if is_grey(colours):
        return colours[..., 0]
    source.warn("the colours are read as their brightness. To choose, save the image in grey.")
    return sum((_LUMA[i] * colours[..., i] for i in (1, 2)), _LUMA[0] * colours[..., 0])


def warn_of_place(kind: str) -> None:
    """Say that a format holds the values of an image, and not its affine."""
    message = (
        f"{kind} holds no spacing, origin or directions, so the image loses its place in space. "
        "Use .nii.gz or .nrrd to keep it."
    )
    warnings.warn(message, HamflowWarning, stacklevel=5)
