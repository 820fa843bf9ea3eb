"""What PNG, JPEG and TIFF share: spacing, orientation, transparency and palettes."""

import dataclasses
import itertools
import math
import struct
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Integer, Real, Shaped

from ..._base.errors import HamflowWarning
from ..._data.grids import Matrix
from ..._data.shapes import Colours, Image, colours_of, grid_of, has_place, origin_of, with_colours
from .._source import Source
from .pixels import TypedOrigin, is_grey, luma

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

INCH, CENTIMETRE = 25.4, 10.0  # in millimetres

_ORIENTATION = 0x0112  # the number of the tag in EXIF

# The dots per inch of screens and printers. Cameras and editors write one of them into a picture
# of anything, and some programs write 1 where they were given none.
_DEVICE_DPI = (1, 72, 75, 96, 100, 120, 144, 150, 180, 192, 200, 240, 300, 350, 360, 400, 600, 1200)
_DPI_TOLERANCE = 5e-4  # a picture that has passed through PNG's dots per metre says 72.009 for 72

# No photograph or smooth drawing is saved in as few colours as this.
_FEW_COLOURS = 16
# A region that is five pixels wide has this share of its pixels followed by one of the same colour.
# The colours of a photograph, and those on the smoothed edges of a drawing, lie more scattered.
_SOLID_SHARE = 0.8


@dataclasses.dataclass(frozen=True, kw_only=True)
class PictureOrigin(TypedOrigin):
    """The origin of a JPEG or TIFF image."""


def is_calibration(density: Sequence[float], length: float) -> bool:
    """Whether a resolution measures the subject, and is not just that of a screen or a printer.

    Args:
        density: The number of pixels in one `length`, along x and along y.
        length: `INCH` or `CENTIMETRE`.
    """
    usual = [dpi * length / INCH for dpi in _DEVICE_DPI]
    usual += [round(dots) for dots in usual]  # JPEG holds whole dots per centimetre
    return min(density) > 0 and not any(
        all(math.isclose(own, dots, rel_tol=_DPI_TOLERANCE) for own in density) for dots in usual
    )


def picture_affine(spacing: Sequence[float], first: Sequence[float] | float = 0.0) -> Matrix:
    """The affine of pages, rows and columns, from the spacing and the first pixel's x, y and z."""
    dim = len(spacing)
    affine = np.diag([*spacing, 1.0])[:, [*reversed(range(dim)), dim]]
    affine[:dim, dim] = first
    return affine


def picture_note(spacing: Sequence[float], unit: str | None) -> str:
    """Tell the user where the pixels lie. A `unit` of None says that the file has no spacing."""
    pages = ", z through the pages" if len(spacing) > 2 else ""
    axes = f"x runs along the columns, y down the rows{pages}"
    if unit is None:
        return f"{axes}; the file has no calibration, so the spacing is 1"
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


def stated_spacing(affine: Matrix, kind: str, *, holds_origin: bool) -> list[float]:
    """The spacing along x, y and z of an `upright` image that is to be written as a `kind` of file.

    There is a warning if the image is tilted, or has an origin that the format does not hold.
    """
    spacing = np.linalg.norm(affine[:-1, :-1], axis=0)[::-1].tolist()
    kept = picture_affine(spacing, affine[:-1, -1] * holds_origin)
    if np.abs(affine - kept).max() > 1e-6 * min(spacing):  # more than single precision explains
        lost = "the tilt of its axes" if holds_origin else "its origin and directions"
        message = (
            f"{kind} holds an image's spacing, but not {lost}, so it loses its place in space. "
            "Use .nii.gz or .nrrd to keep it."
        )
        warnings.warn(message, HamflowWarning, stacklevel=5)
    return spacing


def full_scale(image: Image) -> int | None:
    """The value of white, if the image came from a JPEG or TIFF file of 8 or 16 bits."""
    origin = origin_of(image)
    if isinstance(origin, PictureOrigin):
        return {"uint8": 255, "uint16": 65535}.get(origin.dtype)
    return None


def orientation_of(picture: "ImageFile") -> int:
    """The EXIF code for how viewers turn or mirror the picture. The code 1 leaves it as it is."""
    try:
        with warnings.catch_warnings(action="ignore"):
            orientation = picture.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, TypeError, struct.error):  # viewers ignore damaged EXIF too
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def swaps_axes(orientation: int) -> bool:
    """Whether viewers show the stored rows as columns, under this orientation of EXIF or TIFF."""
    return orientation in (5, 6, 7, 8)


def as_shown(values: Shaped[np.ndarray, "... h w"], orientation: int) -> Shaped[np.ndarray, "..."]:
    """Turn and mirror stored rows and columns as viewers do under this orientation."""
    if swaps_axes(orientation):
        values = values.swapaxes(-1, -2)
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return values[..., :: -1 if down else 1, :: -1 if across else 1]


def in_colour(
    image: Image,
    colours: Real[np.ndarray, "*grid 3"] | None,
    orientation: int,
    *,
    scale: float = 1.0,
    opacity: Float[np.ndarray, "*grid"] | None = None,
) -> Image:
    """The image that was read, with the file's colours unless they are grey.

    `colours` and `opacity` are as the file stores them, and `scale` is as in `Colours`.
    """
    if colours is None or is_grey(colours):
        return image
    pixels = as_shown(np.moveaxis(colours, -1, 0), orientation)
    if opacity is not None and (opacity < 1).any():  # the values have the background already
        tints = as_shown(opacity * (np.moveaxis(colours, -1, 0) - luma(colours)), orientation)
        pixels = Colours(pixels, scale, 0).stored(scale * image.values + tints)
    return with_colours(image, pixels, scale)


def upright_colours(image: Image, *types: str) -> Real[np.ndarray, "*grid 3"] | None:
    """The image's colours in the order of `upright`, if it has any, and of one of any `types`."""
    if (found := colours_of(image)) is None or (types and found.pixels.dtype.name not in types):
        return None
    channels = (upright(dataclasses.replace(image, values=each))[0] for each in found.pixels)
    return np.stack([each.astype(found.pixels.dtype) for each in channels], axis=-1)


def orientation_notes(orientation: int) -> tuple[str, ...]:
    """Tell the user if `as_shown` has changed the picture."""
    note = f"the picture is turned or mirrored as viewers show it (orientation {orientation})"
    return (note,) if orientation in range(2, 9) else ()


def warn_of_aspect(source: Source, density: Sequence[float]) -> None:
    """Say if a picture without a calibration has more pixels to a length along one axis."""
    if min(density) > 0 and max(density) > 1.01 * min(density):
        source.warn(
            f"the pixels are not square, but {density[1] / density[0]:.3g} times as wide as high, "
            "and are read as if they were square. Resample the image to square pixels."
        )


def flattened(
    inked: Real[np.ndarray, "*grid"], opacity: Float[np.ndarray, "*grid"], white: float
) -> tuple[Float[np.ndarray, "*grid"], str]:
    """Lay a picture on a background against which it stays visible.

    Args:
        inked: The brightness of each pixel times its opacity.
        opacity: From 0, which is transparent, to 1.
        white: The brightness of white.

    Returns:
        The brightness on white if the picture is dark, or else on black; and a note that says so.
    """
    is_dark = bool(inked.sum() < white * opacity.sum() / 2)
    note = f"what is transparent is {'white' if is_dark else 'black'}"
    return inked + is_dark * white * (1 - opacity), note


def are_labels(indices: Integer[np.ndarray, "... w"]) -> bool:
    """Whether these indices into a palette mark regions, and not the shades of a photograph.

    A file does not say which it holds. They are labels if they are few, or if most of them fill
    solid regions.
    """
    counts = np.bincount(indices.ravel())
    if np.count_nonzero(counts) <= _FEW_COLOURS:
        return True
    left, right = indices[..., :-1], indices[..., 1:]
    repeats = np.bincount(left[left == right], minlength=len(counts))
    return bool(np.median(repeats[counts > 0] / counts[counts > 0]) >= _SOLID_SHARE)
