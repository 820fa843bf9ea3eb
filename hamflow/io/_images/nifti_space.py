"""Which of the two affines in a NIfTI header counts. The rules are ITK's, and so those of ANTs."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._data.grids import Grid, Matrix
from .._source import Source
from .scans import completed, is_regular

if TYPE_CHECKING:
    from nibabel import Nifti1Header

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS

_SCANNER = 1  # the code of an sform that outranks the qform
_ITK_TOLERANCE = 1e-4  # within which ITK takes the entries of two forms to be equal
# Two forms agree within this many voxels. A qform near a half turn is rounded by a good part of
# that.
_SAME_PLACE = 0.25


class Choice(NamedTuple):
    """The affine that a header is taken to mean.

    Attributes:
        affine: From indices to LPS, in the file's unit.
        code: The code of the form that it comes from, or 0 if the header has neither.
        is_ambiguous: Whether ITK may take the other form, which puts the voxels elsewhere.
    """

    affine: Matrix
    code: int
    is_ambiguous: bool = False


def is_square(affine: Matrix) -> bool:
    """Whether the axes are at right angles, as those of a qform are."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return np.allclose(directions @ directions.T, np.eye(3), rtol=0, atol=1e-4)


def affine_of(source: Source, header: "Nifti1Header", shape: tuple[int, ...]) -> Choice:
    """Choose between the forms, with a warning if other programs would put the voxels elsewhere."""
    given = header["pixdim"][1:4].astype(np.float64)
    is_long = np.array(shape) > 1
    is_stated = np.isfinite(given) & (given != 0)
    spacing = np.where(is_stated, given, 1)
    sform = _sform(header, shape) if header["sform_code"] > 0 else None
    qform = _qform(header, np.abs(spacing)) if header["qform_code"] > 0 else None

    if sform is not None and (qform is None or not is_regular(qform)):
        if not (is_regular(sform) and is_square(sform)):
            # ITK refuses a shear, which has only one meaning all the same.
            return Choice(sform, int(header["sform_code"]))
        name, chosen = "sform", sform
    elif qform is None:
        name, chosen = "spacing", np.diag([*np.abs(spacing), 1])
    elif sform is None or not (is_regular(sform) and is_square(sform)):
        name, chosen = "qform", qform
    elif header["sform_code"] == _SCANNER or _agree_but_for_mirrors(sform, qform, shape):
        name, chosen = "sform", sform
    else:
        name, chosen = "qform", qform
    code = 0 if name == "spacing" else int(header[f"{name}_code"])
    if not is_regular(chosen):
        return Choice(chosen, code)

    affine = chosen.copy()
    affine[:3, :3] *= spacing / Grid(shape, chosen).spacing
    is_ambiguous = False
    if sform is not None and qform is not None and not _agree(sform, qform, shape):
        is_upright = np.count_nonzero(sform[:3, :3]) == np.count_nonzero(np.diag(sform)[:3])
        is_ambiguous = name == "sform" and code != _SCANNER and not is_upright
        others = "as nibabel does, though ITK may take either" if is_ambiguous else "as ITK does"
        source.warn(
            f"the sform and the qform put the voxels in different places, and the {name} is used, "
            f"{others}. If the other is right, copy it over this one, as `fslorient` can."
        )
    if not _agree(affine, chosen, shape) or (name != "sform" and not is_stated[is_long].all()):
        source.warn(
            f"the header's pixdim is {_listed(given)}, which is not positive or is at odds with "
            f"its sform. The spacing is taken as {_listed(spacing)}, as ITK does. Correct pixdim."
        )
    return Choice(affine, code, is_ambiguous)


def _sform(header: "Nifti1Header", shape: tuple[int, ...]) -> Matrix:
    sform = FLIP @ header.get_sform()
    for axis in range(3):
        if shape[axis] == 1 and not sform[:3, axis].any():  # as 2-D files may leave it
            sform = completed(sform, axis)
    return sform


def _qform(header: "Nifti1Header", spacing: np.ndarray) -> Matrix:
    """The qform as an affine to LPS. It is NaN if its quaternion is not a rotation."""
    mended = header.copy()
    mended["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
    try:
        return FLIP @ mended.get_qform()
    except ValueError:
        return np.full((4, 4), np.nan)


def _agree(one: Matrix, other: Matrix, shape: tuple[int, ...]) -> bool:
    """Whether both put every voxel in the same place."""
    ends = np.array(list(np.ndindex(2, 2, 2))) * (np.array(shape) - 1)
    gaps = np.c_[ends, np.ones(len(ends))] @ (one - other).T
    steps = Grid(shape, one).spacing[np.array(shape) > 1]
    return bool(np.linalg.norm(gaps, axis=1).max() <= _SAME_PLACE * steps.min(initial=np.inf))


def _agree_but_for_mirrors(sform: Matrix, qform: Matrix, shape: tuple[int, ...]) -> bool:
    """Whether the forms agree, or differ only in that some axes run the other way.

    ITK compares only the offsets, the singular values and the left singular vectors of the two, so
    it takes such an sform, as nibabel does. That is certain if the matrices are diagonal. For
    others, ITK's choice turns on the arbitrary signs of those vectors.
    """
    signs = np.sign(np.sum(sform[:3, :3] * qform[:3, :3], axis=0))
    is_mirror = np.allclose(sform, qform * [*signs, 1], rtol=0, atol=_ITK_TOLERANCE)
    return is_mirror or _agree(sform, qform, shape)


def _listed(numbers: np.ndarray) -> str:
    return " × ".join(f"{number:g}" for number in numbers)
