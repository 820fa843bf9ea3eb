"""JPEG images, through Pillow."""

import io
import struct
import warnings
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import UInt8

from ..._base.errors import HamflowWarning
from ..._data.shapes import Image, has_place, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .pictures import (
    CENTIMETRE,
    INCH,
    PictureOrigin,
    as_shown,
    in_colour,
    is_calibration,
    orientation_notes,
    orientation_of,
    picture_affine,
    picture_note,
    stated_spacing,
    swaps_axes,
    upright,
    upright_colours,
    warn_of_aspect,
)
from .pixels import brightness, check_pixels

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

_RESULT_SUFFIX = ".tif"  # which holds the same coordinates, and loses nothing
_LENGTHS = {1: INCH, 2: CENTIMETRE}  # by the code of JFIF's unit
_FAILURES = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)
_LONGEST_SIDE = 65500  # libjpeg's limit
_MOST_DPI = 65535  # JFIF holds the resolution in two bytes
_MOST_PIXELS_A_BYTE = 8 * 64  # even a blank block of 8 × 8 pixels takes one bit
_END = b"\xff\xd9"  # the marker that follows the last block


def read(source: Source) -> list[Image]:
    """Grey values from 0 to 255, as viewers show them, with the spacing of any calibration."""
    picture = _opened(source, source.data)
    pixels, orientation = _whole_pixels(source, picture), orientation_of(picture)
    density = picture.info.get("jfif_density", (0, 0))[:: -1 if swaps_axes(orientation) else 1]
    length = _LENGTHS.get(picture.info.get("jfif_unit", 0))
    if length and is_calibration(density, length):
        spacing, unit = [length / dots for dots in density], 1.0
    else:
        spacing, unit = [1.0, 1.0], None
        warn_of_aspect(source, density)
    origin = PictureOrigin(
        suffix=_RESULT_SUFFIX,
        notes=(picture_note(spacing, "mm" if unit else None), *orientation_notes(orientation)),
        unit=unit,
        axes=("x", "y"),
        dtype="uint8",
    )
    values = pixels if pixels.ndim == 2 else brightness(source, pixels)
    image = origin.image(as_shown(values, orientation), source.name, picture_affine(spacing))
    return [in_colour(image, None if pixels.ndim == 2 else pixels, orientation)]


def _opened(source: Source, data: bytes) -> "JpegImageFile":
    from PIL import JpegImagePlugin

    try:
        with warnings.catch_warnings(action="ignore"):  # of damaged EXIF
            return JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    except _FAILURES as error:
        raise source.error(f"this is no JPEG image of 8 bits ({error}). {RECOPY}") from None


def _decoded(source: Source, picture: "JpegImageFile") -> UInt8[np.ndarray, "h w ..."]:
    try:
        return np.asarray(picture if picture.mode == "L" else picture.convert("RGB"))
    except _FAILURES as error:
        raise source.error(f"the image cannot be decoded ({error}). {RECOPY}") from None


def _whole_pixels(source: Source, picture: "JpegImageFile") -> UInt8[np.ndarray, "h w ..."]:
    """Decode the picture, and refuse it if its data end before its last pixel.

    The decoder fills such a picture with grey, and says nothing. It also passes over bytes that
    follow the last block, so bytes that are added there change only a picture that lacks blocks.
    """
    check_pixels(source, picture.size)
    width, height = picture.size
    if width * height <= _MOST_PIXELS_A_BYTE * len(source.data):
        pixels = _decoded(source, picture)
        blocks, end, rest = source.data.rpartition(_END)
        padded = blocks + bytes(64) + end + rest if end else rest
        if np.array_equal(pixels, _decoded(source, _opened(source, padded))):
            return pixels
    raise source.error(f"the data do not fill the header's {width} × {height} pixels. {RECOPY}")


def write(image: Image, suffix: str) -> bytes:
    """At the best quality. A grey image without a place in space runs from 0 to 1, as in PNG."""
    import PIL.Image

    if image.values.ndim != 2 or max(image.values.shape) > _LONGEST_SIDE:
        raise ValueError(
            f"JPEG holds 2-D images of up to {_LONGEST_SIDE:,} pixels a side. Use .tif."
        )
    values, affine = upright(image)
    levels = np.rint(values if has_place(image) else 255 * values)
    if (colours := upright_colours(image, "uint8", "uint16")) is not None:
        levels = np.rint(colours * (255 / np.iinfo(colours.dtype).max))
    losses = ["changes the values"]
    if levels.min() < 0 or levels.max() > 255:
        losses.append(f"clips them to the range from 0 to {255 if has_place(image) else 1}")
    dpi = np.zeros(2)  # which Pillow leaves out
    if affine is not None:
        origin = origin_of(image)
        spacing = np.array(stated_spacing(affine, "JPEG", holds_origin=False))
        unit = origin.unit if origin else None
        if unit or (spacing != 1).any():
            exact = INCH / (spacing * (unit or 1))
            dpi = np.rint(exact).clip(1, _MOST_DPI)
            if not is_calibration(dpi.tolist(), INCH):
                losses.append(f"loses the spacing, since {dpi[0]:g} dpi is read as a printer's")
            elif not np.allclose(dpi, exact, rtol=1e-5):
                losses.append("rounds the spacing to whole dots per inch")
    message = f"JPEG {', and '.join(losses)}. Use .tif or .nii.gz to lose nothing."
    warnings.warn(message, HamflowWarning, stacklevel=4)
    buffer, picture = io.BytesIO(), PIL.Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    picture.save(buffer, "JPEG", quality=100, subsampling=0, dpi=tuple(dpi.tolist()))
    return buffer.getvalue()


FORMAT = Format(suffixes=(".jpg", ".jpeg"), read=read, write_image=write)
