"""TIFF images, through Pillow. Several pages are a volume."""

import contextlib
import dataclasses
import io
import struct
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Shaped

from ..._shapes import Image
from .._format import Format
from .._source import RECOPY, Source
from .numbers import check_values, stored_values
from .pictures import (
    ORIENTATION,
    PictureOrigin,
    picture_affine,
    picture_note,
    stated_spacing,
    upright,
)
from .pixels import brightness, check_pixels
from .scans import is_regular
from .tiff_scale import check_pages, scale_of, scale_tags

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import TiffImageFile

_SUBFILE, _BITS, _COMPRESSION, _SAMPLE_FORMAT = 254, 258, 259, 339
_SIGNED = 2  # a sample format
_TYPES = ("uint8", "int16", "uint16", "int32", "float32")
_MOST_PAGES = 10_000  # Pillow's time to find them grows with the square


class _Layout(NamedTuple):
    """What all the pages of a volume have in common."""

    size: tuple[int, int]
    mode: str
    bits: int
    signed: bool


def read(source: Source) -> list[Image]:
    """The file's numbers, or the brightness of colours, turned as viewers show them."""
    from PIL import TiffImagePlugin

    with _decoding(source):
        picture = TiffImagePlugin.TiffImageFile(io.BytesIO(source.data))
        tags, pages = dict(picture.tag_v2), _pages(picture)
    if len(pages) > _MOST_PAGES:
        raise source.error(f"the pages exceed the limit of {_MOST_PAGES:,}. Crop or thin them.")
    layout, *others = set(pages.values())
    if others:
        raise source.error(
            "the pages differ in size or type, so they make no volume. Save each to its own file."
        )
    check_pixels(source, (len(pages),) * (len(pages) > 1) + layout.size)
    check_pages(source, tags, len(pages), len(picture.getbands()))
    _check_type(source, picture, layout)
    scale = scale_of(source, tags, 2 if len(pages) == 1 else 3)
    spacing, slices = scale.spacing, []
    if tags.get(ORIENTATION) in (5, 6, 7, 8):  # Pillow makes rows of the columns
        spacing = [spacing[1], spacing[0], *spacing[2:]]
    for page in pages:
        with _decoding(source):
            picture.seek(page)
            pixels = _pixels(picture, layout)
        slices.append(pixels if pixels.ndim == 2 else _grey(source, pixels))
    if len({page.shape for page in slices}) > 1 or not is_regular(picture_affine(spacing)):
        raise source.error(f"the pages' orientations or spacings make no grid. {RECOPY}")
    values = np.stack(slices) if slices[1:] else slices[0]
    check_values(source, values)
    notes = (picture_note(spacing, scale.name),)
    if layout.mode == "P":
        source.warn(
            "the values are the indices into the palette, as suits labels and ImageJ's lookup "
            "tables. For the brightness of its colours, save the image as RGB."
        )
    origin = PictureOrigin(
        suffix=source.suffix, notes=notes, unit=scale.unit, dtype=pixels.dtype.name
    )
    return [origin.image(values, source.name, picture_affine(spacing))]


@contextlib.contextmanager
def _decoding(source: Source) -> Iterator[None]:
    """Pillow only warns of a list of pages that is cut short, and would give those before."""
    import PIL.Image

    failures = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            warnings.filterwarnings("ignore", "Metadata Warning")
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
            yield
    except (*failures, ArithmeticError, UserWarning, PIL.Image.DecompressionBombError) as error:
        raise source.error(
            f"the image cannot be decoded ({str(error).strip()}). {RECOPY} Its pixels must be grey "
            "of at most 32 bits, or colours of 8."
        ) from None


def _pages(picture: "TiffImageFile") -> dict[int, _Layout]:
    """The layout of each page that is no thumbnail. It stops just past the limit."""
    from PIL import ImageSequence

    pages: dict[int, _Layout] = {}
    previews: dict[int, _Layout] = {}
    for page, _ in zip(range(_MOST_PAGES + 1), ImageSequence.Iterator(picture), strict=False):
        tags = picture.tag_v2
        signed = _SIGNED in tags.get(_SAMPLE_FORMAT, ())
        layout = _Layout(picture.size, picture.mode, max(tags.get(_BITS, (1,))), signed)
        (previews if tags.get(_SUBFILE, 0) & 1 else pages)[page] = layout
        if page == _MOST_PAGES:
            return pages | previews
    pages = pages or previews
    picture.seek(min(pages))
    return pages


def _check_type(source: Source, picture: "TiffImageFile", layout: _Layout) -> None:
    """Refuse the kinds of pixel that Pillow would change."""
    if len(picture.getbands()) > 1 and layout.bits > 8:
        raise source.error("colours of 16 bits are not read. Save the image in grey, or in 8 bits.")
    is_packed = picture.tag_v2.get(_COMPRESSION, 1) != 1
    if layout.mode in ("I", "F") and is_packed and source.data.startswith(b"MM"):
        raise source.error(
            "signed or floating-point pixels are not read if they are both big-endian and "
            "compressed. Save the image without compression."
        )


def _pixels(picture: "TiffImageFile", layout: _Layout) -> Shaped[np.ndarray, "h w ..."]:
    """One page: its numbers in their own type, or else RGBA."""
    if len(picture.getbands()) > 1:
        return np.asarray(picture.convert("RGBA"))
    pixels = np.asarray(picture)
    if layout.mode == "F":
        return pixels
    if layout.mode == "L" and layout.bits < 8:  # Pillow stretches these to 255
        return pixels // (255 // (2**layout.bits - 1))
    # Pillow has no int8, int16 or uint32, but keeps their bits.
    return pixels.astype(f"{'i' if layout.signed else 'u'}{-(-layout.bits // 8)}")


def _grey(source: Source, colours: Shaped[np.ndarray, "h w 4"]) -> Shaped[np.ndarray, "h w"]:
    if (colours[..., 3] < 255).any():
        source.warn("transparency is ignored. To heed it, flatten the image onto a background.")
    return brightness(source, colours[..., :3])


def write(image: Image, suffix: str) -> bytes:
    """Grey and not compressed, with a page for each slice."""
    import PIL.Image

    values, affine = upright(image)
    values = stored_values(dataclasses.replace(image, values=values), _TYPES)
    tags = {} if affine is None else scale_tags(image, stated_spacing(affine, "TIFF"))
    if values.dtype == np.int16:  # which Pillow would widen
        values, tags = values.view(np.uint16), tags | {_SAMPLE_FORMAT: _SIGNED}
    first, *rest = map(PIL.Image.fromarray, values.reshape(-1, *values.shape[-2:]))
    buffer = io.BytesIO()
    first.save(buffer, "TIFF", save_all=True, append_images=rest, tiffinfo=tags)
    return buffer.getvalue()


FORMAT = Format(suffixes=(".tif", ".tiff"), read=read, write_image=write)
