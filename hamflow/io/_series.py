"""Write a moving shape as a series that ParaView plays."""

import dataclasses
import json
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._base.atomic import store
from .._data.shapes import Shape, first_bad_point, real_array
from ._write import write


def write_series(
    folder: str | os.PathLike[str], shape: Shape, frames: ArrayLike, times: ArrayLike
) -> Path:
    """Write one .vtk file for each time, and the index `path.vtk.series` for ParaView.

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
