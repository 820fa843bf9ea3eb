"""JPEG images, through Pillow."""

import io
import struct
import warnings

import numpy as np

from ..._errors import HamflowWarning
from ..._shapes import Image, has_place, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .pictures import (
    PictureOrigin,
    orientation_of,
    picture_affine,
    picture_note,
    stated_spacing,
    upright,
    warn_of_display,
)
from .pixels import brightness, check_pixels

_RESULT_SUFFIX = ".tif"  # which holds the same coordinates, and loses nothing
_MILLIMETRES = {1: 25.4, 2: 10.0}  # by the code of JFIF's unit
_FAILURES = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)
_LONGEST_SIDE = 65500
_MOST_DPI = 65535


def read(source: Source) -> list[Image]:
    """Grey values from 0 to 255, with the spacing that JFIF's density gives."""
    from PIL import JpegImagePlugin

    try:
        with warnings.catch_warnings(action="ignore"):  # of damaged EXIF
            picture = JpegImagePlugin.JpegImageFile(io.BytesIO(source.data))
    except _FAILURES as error:
        raise source.error(f"this is no JPEG image of 8 bits ({error}). {RECOPY}") from None
    check_pixels(source, picture.size)
    try:
        pixels = np.asarray(picture if picture.mode == "L" else picture.convert("RGB"))
    except _FAILURES as error:
        raise source.error(f"the image cannot be decoded ({error}). {RECOPY}") from None
    density = picture.info.get("jfif_density", (0, 0))
    length = _MILLIMETRES.get(picture.info.get("jfif_unit", 0)) if min(density) > 0 else None
    spacing = [length / dots if length else 1.0 for dots in density]
    warn_of_display(source, 1, None if length else density, orientation_of(picture))
    origin = PictureOrigin(
        suffix=_RESULT_SUFFIX,
        notes=(picture_note(spacing, "mm" if length else None),),
        unit=1.0 if length else None,
        dtype="uint8",
    )
    values = pixels if pixels.ndim == 2 else brightness(source, pixels)
    return [origin.image(values, source.name, picture_affine(spacing))]


def write(image: Image, suffix: str) -> bytes:
    """Grey, at the best quality. An image without a place in space runs from 0 to 1, as in PNG."""
    import PIL.Image

    if image.values.ndim != 2 or max(image.values.shape) > _LONGEST_SIDE:
        raise ValueError(
            f"JPEG holds 2-D images of up to {_LONGEST_SIDE:,} pixels a side. Use .tif."
        )
    values, affine = upright(image)
    levels = np.rint(values if has_place(image) else 255 * values)
    losses = ["changes the values"]
    if levels.min() < 0 or levels.max() > 255:
        losses.append(f"clips them to the range from 0 to {255 if has_place(image) else 1}")
    dpi = np.zeros(2)  # which Pillow leaves out
    if affine is not None:
        origin, spacing = origin_of(image), np.array(stated_spacing(affine, "JPEG"))
        unit = origin.unit if origin else None
        if unit or (spacing != 1).any():
            exact = 25.4 / (spacing * (unit or 1))
            dpi = np.rint(exact).clip(1, _MOST_DPI)
            if not np.allclose(dpi, exact, rtol=1e-5):
                losses.append("rounds the spacing to whole dots per inch")
    message = f"JPEG {', and '.join(losses)}. Use .tif or .nii.gz to lose nothing."
    warnings.warn(message, HamflowWarning, stacklevel=4)
    buffer, picture = io.BytesIO(), PIL.Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    picture.save(buffer, "JPEG", quality=100, dpi=tuple(dpi.tolist()))
    return buffer.getvalue()


FORMAT = Format(suffixes=(".jpg", ".jpeg"), read=read, write_image=write)
