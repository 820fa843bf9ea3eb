"""What PNG, JPEG and TIFF share: rows and columns, and how viewers show them."""

import dataclasses
import itertools
import struct
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ..._errors import HamflowWarning
from ..._grids import Matrix
from ..._shapes import Image, grid_of, has_place, is_picture, origin_of
from .._source import Source
from .numbers import TypedOrigin

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

ORIENTATION = 0x0112  # the tag in EXIF


@dataclasses.dataclass(frozen=True, kw_only=True)
class PictureOrigin(TypedOrigin):
    """The origin of a JPEG or TIFF image."""


def picture_affine(spacing: Sequence[float]) -> Matrix:
    """For pages, rows and columns, from the spacing along x, y and z."""
    dim = len(spacing)
    return np.diag([*spacing, 1.0])[:, [*reversed(range(dim)), dim]]


def picture_note(spacing: Sequence[float], unit: str | None) -> str:
    """What to tell the user of such an affine. Without a `unit`, the file states no spacing."""
    axes = "x runs along the columns, y down the rows" + ", z through the pages" * (
        len(spacing) > 2
    )
    if unit is None:
        return f"{axes}; the file states no spacing, so it is 1"
    return f"{axes}; the spacing is {' × '.join(f'{step:.6g}' for step in spacing)} {unit}".strip()


def upright(image: Image) -> tuple[Float[np.ndarray, "*grid"], Matrix | None]:
    """The values as pages, rows and columns that follow z, y and x most nearly, and their affine.

    An image without a place in space is in that order already.
    """
    if image.affine is None or not has_place(image):
        return image.values, None
    dim = image.values.ndim
    cosines = np.abs(image.affine[:dim, :dim]) / grid_of(image).spacing
    orders = itertools.permutations(range(dim))
    order = max(orders, key=lambda order: cosines[::-1][range(dim), order].sum())
    values, affine = image.values.transpose(order), image.affine[:, [*order, dim]]
    for axis in range(dim):
        if affine[dim - 1 - axis, axis] < 0:
            values = np.flip(values, axis)
            affine[:, dim] += (values.shape[axis] - 1) * affine[:, axis]
            affine[:, axis] *= -1
    return values, affine


def stated_spacing(affine: Matrix, kind: str) -> list[float]:
    """The spacing along x, y and z of an `upright` image, with a warning if it has more to it."""
    spacing = np.linalg.norm(affine[:-1, :-1], axis=0)[::-1].tolist()
    if not is_picture(affine):
        message = (
            f"{kind} holds an image's spacing, but not its origin and directions, so it loses its "
            "place in space. Use .nii.gz or .nrrd to keep it."
        )
        warnings.warn(message, HamflowWarning, stacklevel=5)
    return spacing


def full_scale(image: Image) -> int | None:
    """White, if the values are the levels of a JPEG or TIFF image of 8 or 16 bits."""
    origin = origin_of(image)
    if isinstance(origin, PictureOrigin):
        return {"uint8": 255, "uint16": 65535}.get(origin.dtype)
    return None


def orientation_of(picture: "ImageFile") -> int:
    """How EXIF tells viewers to turn or mirror the picture. 1 is not at all."""
    try:
        with warnings.catch_warnings(action="ignore"):
            orientation = picture.getexif().get(ORIENTATION)
    except (SyntaxError, ValueError, TypeError, struct.error):  # viewers ignore damaged EXIF too
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def warn_of_display(
    source: Source, frames: int, density: tuple[float, float] | None, orientation: int
) -> None:
    """Say where a viewer shows something other than the pixels that are read."""
    if frames > 1:
        source.warn(f"only the first of {frames} frames is read. Save each to a file of its own.")
    if orientation != 1:
        source.warn(
            f"viewers turn or mirror this image (its EXIF orientation is {orientation}), and it is "
            "read as stored, not turned. To use it as shown, export it from a viewer without EXIF."
        )
    if density and min(density) > 0 and max(density) > 1.01 * min(density):
        source.warn(
            f"the pixels are not square, but {density[1] / density[0]:.3g} times as wide as high, "
            "and are read as if they were square. Resample the image to square pixels."
        )
