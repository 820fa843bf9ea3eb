"""What all formats of images share: limits on size and values, grey, and the type to store."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Real, Shaped

from ..._base.errors import HamflowWarning
from ..._data.shapes import Image, Origin, origin_of
from .._source import Source

MAX_PIXELS = 2**27  # 1 GiB as float64
_LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in ITU-R BT.601

_LARGEST_EXACT = 2**53  # beyond it, float64 lacks some whole numbers
_WHOLE_TYPES = ("uint8", "int16", "uint16", "int32")  # which every program reads


def check_pixels(source: Source, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large before it is decoded."""
    if np.prod(shape, dtype=float) > MAX_PIXELS:
        size = " × ".join(map(str, shape))
        raise source.error(f"{size} values exceed the limit of {MAX_PIXELS:,}. Crop or thin it.")


def is_grey(colours: Real[np.ndarray, "... 3"]) -> bool:
    """Whether red, green and blue are equal throughout."""
    return bool((colours == colours[..., :1]).all())


def brightness(source: Source, colours: Real[np.ndarray, "*grid 3"]) -> Real[np.ndarray, "*grid"]:
    """The brightness of red, green and blue, with a warning unless they are all grey."""
    if is_grey(colours):
        return colours[..., 0]
    source.warn(
        "the colours are read as their brightness for a fit, and are kept when the picture is "
        "warped. To choose what a fit compares, save the image in grey."
    )
    return luma(colours)


def luma(colours: Real[np.ndarray, "*grid 3"]) -> Real[np.ndarray, "*grid"]:
    """The brightness of red, green and blue."""
    return sum((_LUMA[i] * colours[..., i] for i in (1, 2)), _LUMA[0] * colours[..., 0])


def warn_of_place(kind: str) -> None:
    """Warn that the format `kind` holds an image's values, but not its place in space."""
    message = (
        f"{kind} holds no spacing, origin or directions, so the image loses its place in space. "
        "Use .nii.gz or .nrrd to keep it."
    )
    warnings.warn(message, HamflowWarning, stacklevel=5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TypedOrigin(Origin):
    """The origin of values that the file held as NumPy's `dtype`."""

    dtype: str


def check_values(source: Source, values: Shaped[np.ndarray, "..."]) -> None:
    """Refuse values that an `Image` cannot hold."""
    if values.dtype.kind == "f" and (bad := values.size - np.isfinite(values).sum()):
        raise source.error(
            f"{bad:,} of the {values.size:,} voxels are NaN or infinite. Replace them with the "
            "value of the background, as `fslmaths -nan` or numpy.nan_to_num does."
        )
    wide = values.dtype.kind != "f" and values.dtype.itemsize == 8
    if wide and max(-int(values.min()), int(values.max())) > _LARGEST_EXACT:
        raise source.error("whole numbers beyond 2⁵³ cannot be told apart. Renumber the labels.")


def stored_values(image: Image, types: Sequence[str] | None = None) -> Shaped[np.ndarray, "..."]:
    """Convert the values to a type for a file, in which whole numbers stay exact.

    The type is that of the image's own file if it suits the values, or else the smallest type that
    does. `types` limits the choice.
    """
    values, origin = image.values, origin_of(image)
    own = [origin.dtype] if isinstance(origin, TypedOrigin) else []
    whole = np.array_equal(values, np.rint(values))
    low, high = float(values.min()), float(values.max())

    def suits(name: str) -> bool:
        if np.dtype(name).kind != "f":
            return whole and np.iinfo(name).min <= low and high <= np.iinfo(name).max
        in_range = max(-low, high) <= float(np.finfo(name).max)
        return in_range and (not whole or np.array_equal(values.astype(name), values))

    for name in [*own, *_WHOLE_TYPES, "float32", "float64"]:
        if (types is None or name in types) and suits(name):
            return values.astype(name)
    raise ValueError(f"This format cannot hold values from {low:g} to {high:g}. Use .nii.gz.")
