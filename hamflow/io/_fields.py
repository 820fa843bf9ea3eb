"""Write a displacement field as ITK and ANTs read it."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .._base.atomic import store
from .._data.grids import Grid
from .._data.headers import GridHeader
from ._images import nifti, nrrd
from ._registry import suffix_in

_WRITERS = {suffix: kind.write_vectors for kind in (nifti, nrrd) for suffix in kind.SUFFIXES}

FIELD_SUFFIXES = tuple(_WRITERS)
"""The files to which a displacement field can be written."""


def write_field(
    path: str | os.PathLike[str],
    vectors: ArrayLike,
    grid: Grid,
    header: GridHeader | None = None,
    *,
    across: float = 0.0,
) -> None:
    """Write the map x ↦ x + vectors(x) in single precision, whole or not at all.

    Args:
        path: A file with one of the `FIELD_SUFFIXES`.
        vectors: `(*grid.shape, d)`, along the axes of LPS space and in its unit.
        grid: Where the vectors start.
        header: What the file that the grid came from says of it. With the plane of a slice, the
            field is written in that plane, and its vectors get a third component.
        across: The third component: the distance from that plane to the slice that is pointed at.

    Raises:
        ValueError: The field is not finite or does not suit the grid, or cannot be written there.
    """
    suffix = suffix_in(Path(path))
    with np.errstate(over="ignore"):
        field = np.asarray(vectors, np.float32)
    try:
        if suffix not in _WRITERS:
            raise ValueError(f"A displacement field needs a {' or '.join(_WRITERS)} file.")
        if field.shape != (expected := (*grid.shape, len(grid.shape))):
            raise ValueError(f"The vectors must have shape {expected}, not {field.shape}.")
        if not np.isfinite(field).all():
            raise ValueError("The displacement field has NaN or infinite values.")
        content = _WRITERS[suffix](field, grid, header or GridHeader(), across, suffix)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    store(path, content)
