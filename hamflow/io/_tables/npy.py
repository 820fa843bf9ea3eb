"""NumPy's .npy: points `(N, d)`, a stack of shapes `(S, N, d)`, or an image."""

import io
import math

import numpy as np
from jaxtyping import Float, Shaped

from ..._base.spelling import option
from ..._data.shapes import Image, Origin, Shape, first_bad_point, has_place
from .._format import Format
from .._images.pixels import brightness, check_pixels, warn_of_place
from .._options import Kind
from .._source import RECOPY, Source
from .columns import chosen_layout, layout_by_values

_ORIGIN = Origin(suffix=".npy")


def read(source: Source) -> list[Shape] | list[Image]:
    """Shapes or an image, by the `kind` option or else by the array's shape."""
    array = read_array(source)
    if (source.options.kind or _find_kind(source, array)) == "image":
        if array.ndim == 3 and array.shape[2] in (1, 3):
            array = array[..., 0] if array.shape[2] == 1 else brightness(source, array)
        if array.ndim == 1 or not np.isfinite(array).all():
            raise source.error("an image needs 2 or 3 axes and finite values. Correct the array.")
        return [_ORIGIN.image(array, source.name)]

    values = array.astype(np.float64).reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    width = values.shape[1]
    columns, dim = list(range(width)), width
    if source.options.columns is not None:
        columns, dim = chosen_layout(source, None, width)
    elif array.ndim < 3:
        columns, dim = layout_by_values(source, columns, values, whole=False)
    points = values[:, columns].reshape(-1, dim)
    if bad := first_bad_point(points):
        raise source.error(f"in point {bad[0]}, {bad[1]}")
    if array.ndim < 3 and dim == len(columns):
        return [_ORIGIN.shape(points, name=source.name)]
    return [
        _ORIGIN.shape(block, name=f"{source.name}_{index}")
        for index, block in enumerate(points.reshape(len(array), -1, dim))
    ]


def read_array(source: Source) -> Shaped[np.ndarray, "..."]:
    """The array, once its header has been checked against the file's size. Never unpickles."""
    stream, npy = io.BytesIO(source.data), np.lib.format
    try:
        first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except Exception:  # NumPy evaluates the header as Python, which fails in many ways
        raise source.error(f"there is no valid .npy header. {RECOPY}") from None
    if dtype.kind not in "biuf":
        raise source.error(f"the array holds {dtype}, not real numbers. Save it as float64.")
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise source.error(f"the array has shape {shape}. Save points as (N, d) or (S, N, d).")
    if math.prod(shape) * dtype.itemsize > len(source.data) - stream.tell():
        raise source.error(f"the file is too small for an array of shape {shape}. {RECOPY}")
    check_pixels(source, shape)
    values = np.frombuffer(source.data, dtype, math.prod(shape), stream.tell())
    return values.reshape([int(size) for size in shape], order="F" if fortran else "C")


def _find_kind(source: Source, array: Shaped[np.ndarray, "..."]) -> Kind:
    """Points or an image, by the array's shape and values. It raises where both are plausible."""
    shape = array.shape
    if source.options.columns is not None or array.ndim == 1 or (array.ndim == 2 and shape[1] <= 3):
        return "points"
    if array.dtype.itemsize == 1 and array.ndim == 3:
        return "image"
    if array.ndim == 2:
        unsure = min(shape) >= 8 and max(shape) <= 4 * min(shape) and source.options.dim is None
    elif shape[2] > 3:
        if min(shape) >= 8:
            return "image"
        unsure = True
    else:
        like_pixels = array.min() >= 0 and array.max() <= (1 if array.dtype.kind == "f" else 255)
        unsure = shape[2] != 2 and min(shape[:2]) >= 16 and like_pixels
    if unsure:
        raise source.error(
            f"an array of shape {shape} may be points or an image. Say which with "
            f"{option('kind', 'points')} or {option('kind', 'image')}."
        )
    return "points"


def _as_bytes(array: Float[np.ndarray, "..."]) -> bytes:
    """The bytes of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def write_image(image: Image, suffix: str) -> bytes:
    """The values as they are."""
    if has_place(image):
        warn_of_place(".npy")
    return _as_bytes(image.values)


def write(shapes: list[Shape], suffix: str) -> bytes:
    """`(N, d)` for one shape, `(S, N, d)` for several."""
    if len({shape.points.shape for shape in shapes}) > 1:
        raise ValueError("The shapes differ in size, so they make no array. Use .csv or .tps.")
    return _as_bytes(np.stack([s.points for s in shapes]) if shapes[1:] else shapes[0].points)


FORMAT = Format(suffixes=(".npy",), read=read, write_image=write_image, write_shapes=write)
