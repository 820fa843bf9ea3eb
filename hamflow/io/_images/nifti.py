"""NIfTI images, through nibabel."""

import gzip

import numpy as np
from jaxtyping import Float, Shaped

from ..._grids import Grid, Matrix
from .extra import library

SUFFIXES = (".nii", ".nii.gz")

_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS
_LONGEST_AXIS = 2**15 - 1  # in NIfTI-1


def write_vectors(vectors: Float[np.ndarray, "*grid d"], grid: Grid, suffix: str) -> bytes:
    """Components along the fifth axis. With the intent "vector", ITK takes them as LPS."""
    shape = (*grid.shape, 1, 1)[:4]
    return _encode(vectors.reshape(*shape, -1), grid.affine, suffix, intent="vector")


def _encode(
    array: Shaped[np.ndarray, "..."],
    affine: Matrix,
    suffix: str,
    *,
    unit: str = "unknown",
    intent: str = "none",
) -> bytes:
    nibabel = library("nibabel", "NIfTI")
    kind = nibabel.Nifti1Image if max(array.shape) <= _LONGEST_AXIS else nibabel.Nifti2Image
    stored, kept = np.eye(4), [*range(len(affine) - 1), 3]
    stored[np.ix_(kept, kept)] = affine
    stored = _FLIP @ stored + 0.0
    image = kind(array, stored, dtype=array.dtype)
    image.set_sform(stored, "scanner")
    image.set_qform(stored, "scanner" if _is_square(stored) else "unknown", update_affine=False)
    image.header.set_xyzt_units(unit)
    image.header.set_intent(intent)
    content = image.to_bytes()
    return gzip.compress(content, compresslevel=1, mtime=0) if suffix.endswith(".gz") else content


def _is_square(affine: Matrix) -> bool:
    """Whether the axes are at right angles, as those of a qform are."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return np.allclose(directions @ directions.T, np.eye(3), rtol=0, atol=1e-4)
