"""NRRD images, through pynrrd."""

import io
import re

import numpy as np
from jaxtyping import Float, Shaped

from ..._grids import Grid, Matrix
from .extra import library

SUFFIXES = (".nrrd",)


def write_vectors(vectors: Float[np.ndarray, "*grid d"], grid: Grid, suffix: str) -> bytes:
    """Components along the fastest axis."""
    return _encode(np.moveaxis(vectors, -1, 0), grid.affine)


def _encode(array: Shaped[np.ndarray, "..."], affine: Matrix, unit: str | None = None) -> bytes:
    """An array with one axis more than its space has vectors along the first."""
    dim = len(affine) - 1
    extra = array.ndim - dim
    header = {
        **({"space": "left-posterior-superior"} if dim == 3 else {"space dimension": dim}),
        "kinds": ["vector"] * extra + ["domain"] * dim,
        "space directions": np.vstack([np.full((extra, dim), np.nan), affine[:-1, :-1].T]),
        "space origin": affine[:-1, -1],
        **({"space units": [unit] * dim} if unit else {}),
    }
    buffer = io.BytesIO()
    library("nrrd", "NRRD").write(buffer, array, header, compression_level=1)
    return re.sub(rb"(#.*\n)+", b"", buffer.getvalue(), count=1)  # its comments hold the time
