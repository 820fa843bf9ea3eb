"""Write shapes or an image to a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from .._base.atomic import store
from .._data.shapes import Image, Shape
from ._registry import FORMATS, IMAGE_SUFFIXES, SHAPE_SUFFIXES, suffix_in


def write(path: str | os.PathLike[str], shapes: Shape | Image | Iterable[Shape | Image]) -> None:
    """Write one shape or several, whole or not at all, in the format that the suffix names.

    Only mesh formats hold cells, and they hold one shape a file. A shape that was read from the
    same format keeps its labels, column names and coordinate system. Missing folders are made.
    VTK and PLY files also get what a registration measured at each point of its `warped` shape.

    Raises:
        ValueError: The format cannot hold the shapes, or the file cannot be written.

    Examples:
        >>> triangle = hf.io.Shape([[0, 0, 0], [1, 0, 0], [0, 1, 1]], cells=[[0, 1, 2]])
        >>> hf.io.write("triangle.ply", triangle)
        >>> hf.io.read("triangle.ply")[0].cells.tolist()
        [[0, 1, 2]]
    """
    if isinstance(shapes, Mapping):
        raise ValueError(f"{path}: these are several objects. Write each to a file of its own.")
    try:
        items = list(shapes) if isinstance(shapes, Iterable) else [shapes]
        content = _encode(items, suffix_in(Path(path)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    store(path, content)


def _encode(items: list[Shape | Image], suffix: str) -> str | bytes:
    """The content of a file with this suffix that holds `items`."""
    if not items or not all(isinstance(item, Shape | Image) for item in items):
        raise ValueError("Give one or more shapes. Wrap an array as hamflow.io.Shape(points).")
    shapes = [item for item in items if isinstance(item, Shape)]
    if len(shapes) == len(items):
        return _encode_shapes(shapes, suffix)
    write_image = FORMATS[suffix].write_image if suffix in FORMATS else None
    if write_image and len(items) == 1 and isinstance(items[0], Image):
        return write_image(items[0], suffix)
    raise ValueError(f"An image needs a file of its own, one of {', '.join(IMAGE_SUFFIXES)}.")


def _encode_shapes(shapes: list[Shape], suffix: str) -> str | bytes:
    declared = FORMATS.get(suffix)
    if declared and declared.write_shapes:
        return declared.write_shapes(shapes, suffix)
    if not declared or not declared.write_shape:
        known = ", ".join(SHAPE_SUFFIXES)
        raise ValueError(f"Shapes cannot be written as {suffix!r}. Use one of {known}.")
    if len(shapes) > 1:
        raise ValueError(f"A {suffix} file holds one shape, not {len(shapes)}. Write a file each.")
    return declared.write_shape(shapes[0], suffix)
