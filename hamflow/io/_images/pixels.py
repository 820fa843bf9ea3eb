"""What all formats of images share: the limit on their size, grey, and losing a place in space."""

import warnings

import numpy as np
from jaxtyping import Shaped

from ..._errors import HamflowWarning
from .._source import Source

MAX_PIXELS = 2**27  # 1 GiB as float64


def check_pixels(source: Source, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large before it is decoded."""
    if np.prod(shape, dtype=float) > MAX_PIXELS:
        size = " × ".join(map(str, shape))
        raise source.error(f"{size} values exceed the limit of {MAX_PIXELS:,}. Crop or thin it.")


def brightness(source: Source, colours: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "h w"]:
    """The luma (ITU-R BT.601) of `(H, W, 3)` colours."""
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    source.warn("the colours are read as their brightness. To choose, save the image in grey.")
    return 0.299 * colours[..., 0] + 0.587 * colours[..., 1] + 0.114 * colours[..., 2]


def warn_of_place(kind: str) -> None:
    """Say that a format holds the values of an image, and not its affine."""
    message = (
        f"{kind} holds no spacing, origin or directions, so the image loses its place in space. "
        "Use .nii.gz or .nrrd to keep it."
    )
    warnings.warn(message, HamflowWarning, stacklevel=5)
