"""The deformation of a registration of images, in files that other programs can apply."""

import dataclasses
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import io
from .._base.progress import doing
from .._data.grids import Grid
from .._data.headers import GridHeader
from .._data.shapes import grid_of, header_of, on_grid, suffix_of
from .output import say

if TYPE_CHECKING:
    from .._registration.result import Registration

_NAMES = "field_source_onto_target", "field_target_onto_source", "jacobian_on_source"
_PICTURES = ".tif", ".tiff"  # as `suffix_of` names any picture that has an affine, even a JPEG


def field_files(folder: Path, stem: str, source: io.Image) -> list[Path]:
    """What `write_fields` will write."""
    suffix = ".nrrd" if suffix_of(source) == ".nrrd" else ".nii.gz"
    if suffix != ".nrrd" and importlib.util.find_spec("nibabel") is None:
        return []
    return [folder / f"{stem}{name}{suffix}" for name in _NAMES]


@doing("writing the fields")
def write_fields(
    folder: Path, stem: str, result: "Registration", source: io.Image, target: io.Image
) -> None:
    """Write both displacement fields and det Dφ, under names that begin with `stem`."""
    from .._imaging.fields import jacobians_and_field_on
    from .._registration.result import field_onto

    if not (files := field_files(folder, stem, source)):
        return say(
            "note: the displacement fields and the Jacobian are not written, since NIfTI files "
            "need the extra 'images': pip install nibabel"
        )
    onto_target, onto_source, jacobian = files
    of_source, of_target = _headers(source, target)
    planes = of_source.plane, of_target.plane
    across = planes[1].position - planes[0].position if planes[0] and planes[1] else 0.0

    field, grid = _as_itk_orders(field_onto(result, target), target)
    io.write_field(onto_target, field, grid, of_target, across=-across)
    on_source = jacobians_and_field_on(result.flow, grid_of(source))
    field, grid = _as_itk_orders(next(on_source), source)
    io.write(jacobian, on_grid(io.Image(field), field, grid.affine, of_source))
    field, grid = _as_itk_orders(next(on_source), source)
    io.write_field(onto_source, field, grid, of_source, across=across)


def _headers(source: io.Image, target: io.Image) -> tuple[GridHeader, GridHeader]:
    """The headers of both grids, changed so that all files are in the unit of the warped image.

    The registration has put both images in one unit, which either or both of them state.
    """
    of_source, of_target = header_of(source), header_of(target)
    unit, file_unit = of_target.unit or of_source.unit, of_target.file_unit

    def shared(header: GridHeader) -> GridHeader:
        # A field is of no use unless ITK is sure to put it where we did.
        forms = None if header.forms and header.forms.is_ambiguous else header.forms
        return dataclasses.replace(header, unit=unit, file_unit=file_unit, forms=forms)

    return shared(of_source), shared(of_target)


def _as_itk_orders(array: np.ndarray, image: io.Image) -> tuple[np.ndarray, Grid]:
    """An array on the image's voxels, and its grid, with the axes that ITK finds in its file.

    We index a picture by its rows and then its columns, but ITK's first axis is always the fastest.
    """
    grid = grid_of(image)
    if suffix_of(image) not in _PICTURES:
        return array, grid
    dim = len(grid.shape)
    order = [*reversed(range(dim))]
    reordered = Grid(grid.shape[::-1], grid.affine[:, [*order, dim]])
    return array.transpose(*order, *range(dim, array.ndim)), reordered
