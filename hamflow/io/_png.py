"""PNG images, through Pillow."""

import dataclasses
import io
import struct
import warnings

import numpy as np

from .._errors import HamflowWarning
from .._shapes import Image, Origin
from ._source import MAX_PIXELS, RECOPY, Source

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
    return [Image(values, source.name, _origin=origin)]


def check_pixels(source: Source, shape: tuple[int, ...]) -> None:
    """Refuse an array that is too large before it is decoded."""
    if np.prod(shape, dtype=float) > MAX_PIXELS:
        size = " × ".join(map(str, shape))
        raise source.error(f"{size} values exceed the limit of {MAX_PIXELS:,}. Crop or thin it.")


def brightness(source: Source, colours: np.ndarray) -> np.ndarray:
    """The luma (ITU-R BT.601) of `(H, W, 3)` colours."""
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    source.warn("the colours are read as their brightness. To choose, save the image in grey.")
    return 0.299 * colours[..., 0] + 0.587 * colours[..., 1] + 0.114 * colours[..., 2]


def write(image: Image) -> bytes:
    """Grey, with the depth that the image came in, or else 16 bits."""
    import PIL.Image

    if image.values.ndim != 2:
        raise ValueError("PNG holds 2-D images only. Use .npy for a volume.")
    white = image._origin.white if isinstance(image._origin, _PngOrigin) else 65535
    if np.abs(image.values - 0.5).max() > 0.5 + 0.5 / white:
        message = "PNG holds values from 0 to 1, so others are clipped. Use .npy to keep them."
        warnings.warn(message, HamflowWarning, stacklevel=4)
    levels = np.rint(image.values.clip(0, 1) * white).astype(np.min_scalar_type(white))
    buffer = io.BytesIO()
    PIL.Image.fromarray(levels).save(buffer, "PNG")
    return buffer.getvalue()
