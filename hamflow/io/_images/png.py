"""PNG images, through Pillow."""

import dataclasses
import io
import struct
import warnings
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, UInt8, UInt16

from ..._base.errors import HamflowWarning
from ..._data.shapes import Image, Origin, has_place, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .pictures import (
    are_labels,
    as_shown,
    flattened,
    full_scale,
    in_colour,
    orientation_notes,
    orientation_of,
    swaps_axes,
    upright,
    upright_colours,
    warn_of_aspect,
)
from .pixels import brightness, check_pixels, is_grey, warn_of_place

if TYPE_CHECKING:
    from PIL.PngImagePlugin import PngImageFile

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_START = _SIGNATURE + b"\0\0\0\rIHDR"
_HEADER = struct.Struct(">IIBBxxB")  # width, height, bits a sample, colour type, interlacing
_WIDE_COLOURS = {2: "RGB", 4: "LA", 6: "RGBA"}  # the colour types that Pillow cuts to 8 bits


@dataclasses.dataclass(frozen=True, kw_only=True)
class _PngOrigin(Origin):
    """The origin of a PNG image.

    Attributes:
        white: The stored number that stands for white.
        dpi: The resolution along x and y, which is written back and is no spacing.
        palette: For a label map, the red, green, blue and opacity of each label in turn.
    """

    white: int = 65535
    dpi: tuple[float, float] | None = None
    palette: bytes = b""


def read(source: Source) -> list[Image]:
    """Grey values from 0 to 1, or the labels of a palette, turned as viewers show them."""
    from PIL import PngImagePlugin

    if not source.data.startswith(_START) or len(source.data) < len(_START) + _HEADER.size:
        raise source.error("this is not a PNG file. Export it as PNG, or correct its suffix.")
    width, height, bits, colour_type, interlaced = _HEADER.unpack_from(source.data, len(_START))
    check_pixels(source, (width, height))
    try:
        with PngImagePlugin.PngImageFile(io.BytesIO(source.data)) as picture:
            fits = picture.size == (width, height)  # a second IHDR may differ
            picture.verify()
        if not fits:
            raise OSError("it has two sizes")
        with PngImagePlugin.PngImageFile(io.BytesIO(source.data)) as picture:
            indices = np.asarray(picture) if picture.mode == "P" else None
            if bits == 16 and colour_type in _WIDE_COLOURS:
                pixels = _wide_pixels(source.data, picture, _WIDE_COLOURS[colour_type], interlaced)
            elif bits == 16 or (picture.mode == "L" and not picture.has_transparency_data):
                pixels = np.asarray(picture)
            else:
                pixels = np.asarray(picture.convert("RGBA"))
            picture.apply_transparency()
            palette = bytes(picture.getpalette("RGBA") or ())
            frames, dpi = picture.n_frames, picture.info.get("dpi")
            density, orientation = picture.info.get("aspect", dpi), orientation_of(picture)
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
        raise source.error(f"the image cannot be decoded ({error}). {RECOPY}") from None
    if frames > 1:
        source.warn(f"only the first of {frames} frames is read. Save each to a file of its own.")
    if swaps_axes(orientation):
        density, dpi = density and density[::-1], dpi and dpi[::-1]
    warn_of_aspect(source, density or (1, 1))
    white = 65535 if bits == 16 else 255
    # A grey palette is only a way to pack a grey picture, and programs order it as they please.
    if indices is not None and not is_grey(pixels[..., :3]) and are_labels(indices):
        values, notes = indices, ["values are labels: the indices into the file's palette"]
    else:
        (values, notes), palette = _grey(source, pixels, white), b""
    origin = _PngOrigin(
        suffix=".png",
        notes=(*notes, *orientation_notes(orientation)),
        white=white,
        dpi=dpi,
        palette=palette,
    )
    image = origin.image(as_shown(values, orientation), source.name)
    if palette or pixels.ndim == 2:
        return [image]
    opacity = pixels[..., 3] / white
    return [in_colour(image, pixels[..., :3], orientation, scale=white, opacity=opacity)]


def _grey(
    source: Source, pixels: UInt8[np.ndarray, "h w ..."] | UInt16[np.ndarray, "h w ..."], white: int
) -> tuple[Float[np.ndarray, "h w"], list[str]]:
    """The brightness of grey or RGBA pixels, from 0 to 1, and notes on how it was found."""
    notes = ["values run from 0 (black) to 1 (white)"]
    values = (pixels if pixels.ndim == 2 else brightness(source, pixels[..., :3])) / white
    if pixels.ndim == 3 and (pixels[..., 3] < white).any():
        opacity = pixels[..., 3] / white
        values, note = flattened(values * opacity, opacity, 1)
        notes.append(note)
    return values, notes


def _wide_pixels(
    data: bytes, picture: "PngImageFile", mode: str, interlaced: int
) -> UInt16[np.ndarray, "h w 4"]:
    """RGBA with all 16 bits, from Pillow's decoder, which gives one byte of a sample at a time."""
    import PIL.Image

    chunks, at = [], len(_SIGNATURE)
    while at + 8 <= len(data) and data[at + 4 : at + 8] != b"IEND":
        size = int.from_bytes(data[at : at + 4])
        if data[at + 4 : at + 8] == b"IDAT":
            chunks.append(data[at + 8 : at + 8 + size])
        at += size + 12  # with the size, the name and the checksum

    def unpacked(into: str, layout: str) -> UInt16[np.ndarray, "h w bands"]:
        image = PIL.Image.frombytes(into, picture.size, b"".join(chunks), "zip", layout, interlaced)
        return np.asarray(image).astype(np.uint16)

    if mode == "LA":  # its four bytes fill an 8-bit RGBA pixel
        both = unpacked("RGBA", "RGBA")
        return both[..., [0, 0, 0, 2]] << 8 | both[..., [1, 1, 1, 3]]
    samples = unpacked(mode, f"{mode};16B") << 8 | unpacked(mode, f"{mode};16L")
    if mode == "RGBA":
        return samples
    clear = (samples == np.array(picture.info.get("transparency", -1))).all(axis=2)
    return np.dstack([samples, np.where(clear, 0, 65535).astype(np.uint16)])


def write(image: Image, suffix: str) -> bytes:
    """Colours, a label map with its palette, or grey with the depth that it came in or 16 bits."""
    import PIL.Image

    if image.values.ndim != 2:
        raise ValueError("PNG holds 2-D images only. Use .nii.gz or .npy for a volume.")
    origin = origin_of(image)
    if not isinstance(origin, _PngOrigin):
        origin = _PngOrigin(suffix=suffix)
    white, values = origin.white, image.values
    if has_place(image):
        values = upright(image)[0]
        warn_of_place("PNG")
    if (colours := upright_colours(image, "uint8", "uint16")) is not None:
        return _in_colour(colours, origin.dpi)
    if scale := full_scale(image):
        white, values = scale, values / scale
    elif origin.palette:
        white = max(len(origin.palette) // 4 - 1, 1)
        values = values / white
    if np.abs(values - 0.5).max() > 0.5 + 0.5 / white:
        held = (
            f"labels from 0 to {white} in this palette" if origin.palette else "values from 0 to 1"
        )
        message = f"PNG holds {held}, so others are clipped. Use .npy to keep them."
        warnings.warn(message, HamflowWarning, stacklevel=4)
    levels = np.rint(values.clip(0, 1) * white).astype(np.min_scalar_type(white))
    buffer, picture = io.BytesIO(), PIL.Image.fromarray(levels)
    if origin.palette:
        picture.putpalette(origin.palette, "RGBA")
    # The default level takes three times as long, for a file that is only a little smaller.
    picture.save(buffer, "PNG", dpi=origin.dpi, compress_level=3)
    return buffer.getvalue()


def _in_colour(colours: np.ndarray, dpi: tuple[float, float] | None) -> bytes:
    import imagecodecs
    import PIL.Image

    if colours.dtype == np.uint16:  # which Pillow cannot write
        return bytes(imagecodecs.png_encode(colours))
    PIL.Image.fromarray(colours).save(buffer := io.BytesIO(), "PNG", dpi=dpi, compress_level=3)
    return buffer.getvalue()


FORMAT = Format(suffixes=(".png",), read=read, write_image=write)
