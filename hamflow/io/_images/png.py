"""PNG images, through Pillow."""

import dataclasses
import io
import struct
import warnings

import numpy as np

from ..._errors import HamflowWarning
from ..._shapes import Image, Origin, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .pixels import MAX_PIXELS, brightness, check_pixels

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _PngOrigin(Origin):
    white: int


def read(source: Source) -> list[Image]:
    """Grey values from 0 to 1."""
    from PIL import PngImagePlugin

    if not source.data.startswith(_START) or len(source.data) < len(_START) + 8:
        raise source.error("this is not a PNG file. Export it as PNG, or correct its suffix.")
    check_pixels(source, struct.unpack_from(">II", source.data, len(_START)))
    try:
        with PngImagePlugin.PngImageFile(io.BytesIO(source.data)) as picture:
            fits = picture.width * picture.height <= MAX_PIXELS  # a second IHDR may differ
            picture.verify()
        if not fits:
            raise OSError("it has two sizes")
        with PngImagePlugin.PngImageFile(io.BytesIO(source.data)) as picture:
            white = 65535 if picture.mode.startswith("I") else 255
            grey = white > 255 or (picture.mode == "L" and not picture.has_transparency_data)
            pixels = np.asarray(picture if grey else picture.convert("RGBA"))
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
        raise source.error(f"the image cannot be decoded ({error}). {RECOPY}") from None
    notes = ["values run from 0 (black) to 1 (white)"]
    values = (pixels if grey else brightness(source, pixels[..., :3])) / white
    if not grey and (pixels[..., 3] < 255).any():
        opacity = pixels[..., 3] / 255
        dark = bool((values * opacity).sum() < opacity.sum() / 2)
        values = values * opacity + dark * (1 - opacity)
        notes.append(f"what is transparent is {'white' if dark else 'black'}")
    origin = _PngOrigin(suffix=".png", notes=tuple(notes), white=white)
    return [origin.image(values, source.name)]


def write(image: Image, suffix: str) -> bytes:
    """Grey, with the depth that the image came in, or else 16 bits."""
    import PIL.Image

    if image.values.ndim != 2:
        raise ValueError("PNG holds 2-D images only. Use .npy for a volume.")
    origin = origin_of(image)
    white = origin.white if isinstance(origin, _PngOrigin) else 65535
    if np.abs(image.values - 0.5).max() > 0.5 + 0.5 / white:
        message = "PNG holds values from 0 to 1, so others are clipped. Use .npy to keep them."
        warnings.warn(message, HamflowWarning, stacklevel=4)
    levels = np.rint(image.values.clip(0, 1) * white).astype(np.min_scalar_type(white))
    buffer = io.BytesIO()
    PIL.Image.fromarray(levels).save(buffer, "PNG")
    return buffer.getvalue()


FORMAT = Format(suffixes=(".png",), read=read, write_image=write)
