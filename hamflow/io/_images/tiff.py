"""TIFF images, through tifffile. Several pages are a volume."""

import contextlib
import dataclasses
import io
import logging
import math
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Real

from ..._data.shapes import Image, origin_of
from .._format import Format
from .._source import RECOPY, Source
from .pictures import (
    PictureOrigin,
    are_labels,
    as_shown,
    flattened,
    in_colour,
    orientation_notes,
    picture_affine,
    picture_note,
    stated_spacing,
    swaps_axes,
    upright,
    upright_colours,
)
from .pixels import brightness, check_pixels, check_values, is_grey, stored_values
from .scans import is_regular
from .tiff_scale import Scale, ome_pixels, scale_of, scale_options

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

_ITK_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32")  # all that it reads
_IN_PLANES = 2  # the code in the tag PlanarConfiguration for one colour after another
_JPEG = (6, 7)  # the codes in the tag Compression for its old and its new form
_MOST_PAGES = 100_000  # each is an object in memory, however few pixels it has

# tifffile's complaints that concern no pixel and no calibration: text that is not ASCII, a maker's
# private tag (from 32768 on), and a description of the shape that an editor has left outdated.
_HARMLESS = re.compile(r"invalid ASCII|TiffTag (3[3-9]|[4-6]\d)\d{3} |GDAL_NODATA|match page shape")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TiffOrigin(PictureOrigin):
    """The origin of a TIFF image, with how viewers show its numbers.

    Attributes:
        palette: All the reds, greens and blues of its lookup table, as 16-bit numbers, if any.
        is_inverted: Whether 0 is shown as white, as in ImageJ's masks.
    """

    palette: bytes = b""
    is_inverted: bool = False


def read(source: Source) -> list[Image]:
    """The file's numbers, or the brightness of its colours, turned as viewers show them."""
    import tifffile

    # An OME file may name other files as parts of itself. They are not opened.
    with _decoding(source), tifffile.TiffFile(io.BytesIO(source.data), _multifile=False) as tiff:
        page, samples = _samples(source, tiff)
        values, origin, colours, opacity = _values(source, page, samples)
        scale = scale_of(source, tiff, page, values.ndim)
        orientation = int(page.tags.valueof("Orientation", 1))
    check_values(source, values)
    spacing = scale.spacing
    if swaps_axes(orientation):
        spacing = [spacing[1], spacing[0], *spacing[2:]]
    if not is_regular(affine := picture_affine(spacing, scale.first)):
        raise source.error(f"the spacing {spacing} and the origin make no grid. {RECOPY}")
    notes = (picture_note(spacing, scale.unit_name), *origin.notes, *orientation_notes(orientation))
    if any(scale.first):
        notes += (f"the first pixel is at ({', '.join(f'{x:g}' for x in scale.first)})",)
    axes = tuple("xyz"[: values.ndim])
    origin = dataclasses.replace(origin, notes=notes, unit=scale.unit, axes=axes)
    image = origin.image(as_shown(values, orientation), source.name, affine)
    return [in_colour(image, colours, orientation, opacity=opacity)]


@contextlib.contextmanager
def _decoding(source: Source) -> Iterator[None]:
    """Refuse the file if tifffile raises an exception or logs a fault.

    It only logs that pages or strips are missing, and then leaves them out or fills them with 0.
    """
    faults: list[str] = []
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        is_fault = record.thread == thread and record.levelno >= logging.WARNING
        if is_fault and not _HARMLESS.search(record.getMessage()):
            faults.append(record.getMessage())
        return not is_fault

    logger = logging.getLogger("tifffile")
    logger.addFilter(passes)
    try:
        yield
    except Exception as error:  # damaged tags lead to errors of every type in tifffile and codecs
        if not faults and str(error).startswith(str(source.path)):
            raise  # one of our own refusals
        faults.append(str(error) or type(error).__name__)
    finally:
        logger.removeFilter(passes)
    if faults:
        cause = re.sub(r"^<.*?> ", "", faults[0])  # without the name of tifffile's object
        raise source.error(f"the image cannot be decoded ({cause}). {RECOPY}")


def _samples(source: Source, tiff: "TiffFile") -> tuple["TiffPage", Real[np.ndarray, "... h w s"]]:
    """The first page of the image, and the numbers of all its pages with each pixel's last."""
    stated = [
        math.prod(int(pixels[f"Size{axis}"]) for axis in "ZCT") for pixels in ome_pixels(tiff)
    ]
    if max(len(tiff.pages), sum(stated)) > _MOST_PAGES:
        raise source.error(f"the pages exceed the limit of {_MOST_PAGES:,}. Crop or thin them.")
    # Thumbnails, and the smaller levels of a pyramid, are marked as reduced.
    series = [one for one in tiff.series if not one.keyframe.is_reduced] or tiff.series[:1]
    page, axes, shape = series[0].keyframe, series[0].axes, series[0].shape
    if series[1:]:  # as when a volume was saved one page at a time
        kinds = {(one.keyframe.shape, one.dtype) for one in series}
        if len(kinds) > 1 or tiff.is_ome or any(one.is_truncated for one in series):
            raise source.error(
                "the pages differ in size or type, or are separate images, so they make no volume. "
                "Save each image to its own file."
            )
        found = [each for one in series for each in one.pages if each is not None]
        pages = sorted(found, key=lambda each: each.index)
        axes, shape = "I" + page.axes, (len(pages), *page.shape)
    sizes = list(zip(axes, shape, strict=True))
    stack = [(axis, size) for axis, size in sizes if axis not in "YXS" and size > 1]
    # Z is depth. I and Q are tifffile's letters for pages of which the file says nothing.
    if stack[1:] or any(axis not in "ZIQ" for axis, _ in stack):
        raise source.error(
            "the pages are a time series or several channels, and not the slices of one volume. "
            "Save one channel at one time. If they are slices, say so in ImageJ's Properties."
        )
    grid = (*(size for _, size in stack), page.imagelength, page.imagewidth)
    check_pixels(source, grid[::-1])
    if not math.prod(grid) or page.dtype is None or page.dtype.kind == "c":
        raise source.error(
            "the pixels are missing, or are no real numbers. Save the image in grey."
        )
    if page.samplesperpixel > _colour_count(page) + _has_alpha(page):
        raise source.error("each pixel has several channels. Save one channel, or save it as RGB.")
    held, listed = math.prod(grid[:-2]), (tiff.imagej_metadata or {}).get("images", 1)
    if listed > held * page.samplesperpixel:  # tifffile does not compare these
        raise source.error(f"the file has {held} of its {listed} pages. {RECOPY}")
    if page.is_tiled:  # a tile is decoded whole, even if it is larger than the image
        check_pixels(source, (page.tilewidth, page.tilelength, page.tiledepth))
    if series[1:]:
        samples = np.stack([each.asarray(maxworkers=1) for each in pages])
    else:
        samples = series[0].asarray(maxworkers=1)
    if page.samplesperpixel > 1 and page.planarconfig == _IN_PLANES:
        planes = samples.reshape(-1, page.samplesperpixel, *page.shaped[1:4])
        samples = np.moveaxis(planes, 1, -1)
    return page, samples.reshape(*grid, page.samplesperpixel)


def _colour_space(page: "TiffPage") -> str:
    """The name of what a pixel's numbers mean. A file that does not say is grey, with 0 black."""
    import tifffile

    return tifffile.PHOTOMETRIC(page.tags.valueof("PhotometricInterpretation", 1)).name


def _colour_count(page: "TiffPage") -> int:
    """How many numbers give the colour of a pixel."""
    counts = {"RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
    return counts.get(_colour_space(page), 1)


def _has_alpha(page: "TiffPage") -> bool:
    """Whether opacity or padding follows the colour. Beside grey, padding is another channel."""
    is_named = any(page.extrasamples[:1])
    return page.samplesperpixel > _colour_count(page) and (is_named or _colour_count(page) > 1)


def _values(
    source: Source, page: "TiffPage", samples: Real[np.ndarray, "... h w s"]
) -> tuple[Real[np.ndarray, "... h w"], _TiffOrigin, np.ndarray | None, np.ndarray | None]:
    """One number for each pixel, an origin that says how it was found, any RGB, and any opacity."""
    kind, values, rgb, opacity = _colour_space(page), samples[..., 0], None, None
    white = 1 if samples.dtype.kind == "f" else 2 ** int(np.max(page.bitspersample)) - 1
    dtype = "uint8" if samples.dtype == bool else samples.dtype.name
    origin = _TiffOrigin(suffix=source.suffix, dtype=dtype, is_inverted=kind == "MINISWHITE")
    if kind == "RGB" or (kind == "YCBCR" and page.compression in _JPEG):
        values = brightness(source, rgb := samples[..., :3])  # JPEG's decoder turns YCbCr into RGB
    elif kind == "SEPARATED":  # cyan, magenta, yellow and black
        light = (white - samples[..., :3]) * (1 - samples[..., 3:4] / white)
        values, rgb = brightness(source, light), light.astype(samples.dtype)
    elif kind in ("YCBCR", "CIELAB"):  # whose first number is the brightness
        source.warn("the colours are read as their brightness. To choose, save the image in grey.")
    elif kind == "PALETTE" and page.colormap is not None:
        colours = page.colormap.T.astype(np.uint16)
        # In ImageJ, a palette only shows the numbers in false colours.
        if page.is_imagej or is_grey(colours) or are_labels(values):
            note = "values are the indices into the file's palette"
            origin = dataclasses.replace(origin, palette=colours.T.tobytes(), notes=(note,))
        else:
            values = brightness(source, rgb := (colours >> 8).astype(np.uint8)[values])
    if _has_alpha(page) and any(page.extrasamples[:1]) and (samples[..., -1] < white).any():
        opacity = samples[..., -1] / white
        is_multiplied = page.extrasamples[0] == 1  # TIFF calls this "associated alpha"
        values, note = flattened(values if is_multiplied else values * opacity, opacity, white)
        origin = dataclasses.replace(origin, notes=(note,), palette=b"")
        if rgb is not None and is_multiplied:
            rgb = (
                (rgb / np.where(opacity > 0, opacity, 1)[..., None])
                .clip(0, white)
                .astype(rgb.dtype)
            )
    return values, origin, rgb, opacity


def write(image: Image, suffix: str) -> bytes:
    """Grey, in colour or with the image's palette, not compressed, with a page for each slice."""
    import tifffile

    (values, affine), origin = upright(image), origin_of(image)
    own = origin if isinstance(origin, _TiffOrigin) else _TiffOrigin(suffix=suffix, dtype="")
    # ITK reads no pixels of 64 bits, so they are written only if the image came from such a TIFF,
    # or if nothing smaller holds its whole numbers or its range.
    ordered = dataclasses.replace(image, values=values)
    try:
        values = stored_values(ordered, (*_ITK_TYPES, own.dtype))
    except ValueError:
        values = ordered.values
    scale = None
    if affine is not None:
        spacing = stated_spacing(affine, "TIFF", holds_origin=True)
        scale = Scale(spacing, affine[:-1, -1].tolist(), origin.unit if origin else None)
    colormap = None
    if own.palette and values.dtype.name == own.dtype:
        colours = np.frombuffer(own.palette, np.uint16).reshape(3, -1)
        colormap = np.zeros((3, 256**values.itemsize), np.uint16)
        colormap[:, : colours.shape[1]] = colours
    grey = "miniswhite" if own.is_inverted else "minisblack"
    kind = grey if colormap is None else "palette"
    rgb = upright_colours(image)
    tifffile.imwrite(
        buffer := io.BytesIO(),
        values if rgb is None else rgb,
        photometric=kind if rgb is None else "rgb",
        colormap=colormap,
        metadata=None,
        **scale_options(values.shape, scale),
    )
    return buffer.getvalue()


FORMAT = Format(suffixes=(".tif", ".tiff"), read=read, write_image=write)
