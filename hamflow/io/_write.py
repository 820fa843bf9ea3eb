"""Write shapes or an image to a file, or a moving shape to a series of files."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._base.atomic import store
from .._base.progress import doing
from .._data.shapes import Image, Shape, first_bad_point, real_array
from ._registry import FORMATS, IMAGE_SUFFIXES, SHAPE_SUFFIXES, suffix_in


def write(path: str | os.PathLike[str], shapes: Shape | Image | Iterable[Shape | Image]) -> None:
    """Write shapes or an image to a file, in the format that its suffix names.

    The file is written whole or not at all, and missing folders are made. Tables, .npy, .tps and
    .mrk.json files can hold several shapes. Only the mesh formats hold cells, and they hold one
    shape in each file.

    A shape that was read from the same format keeps its labels, column names and coordinate system.
    For the `warped` shape of a registration, VTK and PLY files also get the displacement, residual
    and log-Jacobian at each point.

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
        with doing(f"writing {Path(path).name}"):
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


def write_series(
    folder: str | os.PathLike[str], shape: Shape, frames: ArrayLike, times: ArrayLike
) -> Path:
    """Write a moving shape as one .vtk file for each time, with an index that ParaView plays.

    The frames of an earlier series in the folder are replaced, or removed if there were more.

    Args:
        folder: Where the files go. It is made if it is missing.
        shape: Gives the cells, and the data of the file it came from, which all frames share.
            Vectors, normals and tensors are turned as each frame's points have moved.
        frames: The shape's points at each time, `(T, N, d)`.
        times: The `T` times.

    Returns:
        The index, which is written last and so never lists a frame that is not there.

    Examples:
        >>> line = hf.io.Shape([[0, 0], [1, 0]], cells=[[0, 1]])
        >>> index = hf.io.write_series("movie", line, [line.points, 2 * line.points], times=[0, 1])
        >>> sorted(file.name for file in index.parent.iterdir())
        ['path.vtk.series', 'path_000.vtk', 'path_001.vtk']
    """
    if not isinstance(shape, Shape):
        raise ValueError("A series needs a Shape. Wrap an array as hamflow.io.Shape(points).")
    frames, times = real_array(frames, "frames"), real_array(times, "times")
    if times.ndim != 1 or not times.size or not np.isfinite(times).all():
        raise ValueError("times must be a list of one or more finite numbers.")
    expected = (len(times), *shape.points.shape)
    if frames.shape != expected:
        raise ValueError(f"frames must have shape (times, N, d) = {expected}, not {frames.shape}.")
    if bad := first_bad_point(frames.reshape(-1, expected[2])):
        raise ValueError(f"In frames[{bad[0] // expected[1]}], {bad[1]}")
    digits = max(3, len(str(len(times) - 1)))
    names = [f"path_{index:0{digits}}.vtk" for index in range(len(times))]
    index = Path(folder, "path.vtk.series")
    for name, points in zip(names, frames, strict=True):
        write(Path(folder, name), dataclasses.replace(shape, points=points))
        if name == names[0] and index.is_file():  # only now, when the shape is known to be writable
            _remove_series(index, but=name)
    files = [{"name": n, "time": t} for n, t in zip(names, times.tolist(), strict=True)]
    store(index, json.dumps({"file-series-version": "1.0", "files": files}, indent=2) + "\n")
    return index


def _remove_series(index: Path, but: str) -> None:
    """Remove an index and the frames that it lists, so that old frames never pass for new ones."""
    listed = re.findall(r'"(path_[0-9]+\.vtk)"', index.read_text("latin-1"))
    index.unlink()
    for name in set(listed) - {but}:
        index.with_name(name).unlink(missing_ok=True)
