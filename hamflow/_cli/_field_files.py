"""The deformation of a registration of images, in files that other programs can apply."""

import dataclasses
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _registration, io
from .._shapes import grid_of, suffix_of
from ._output import say

if TYPE_CHECKING:
    from .._registration import Registration

_NAMES = "field_source_onto_target", "field_target_onto_source", "jacobian_on_source"


def field_files(folder: Path, stem: str, source: io.Image) -> list[Path]:
    """What `write_fields` will write."""
    suffix = ".nrrd" if suffix_of(source) == ".nrrd" else ".nii.gz"
    if suffix != ".nrrd" and importlib.util.find_spec("nibabel") is None:
        return []
    return [folder / f"{stem}{name}{suffix}" for name in _NAMES]


def write_fields(
    folder: Path, stem: str, result: "Registration", source: io.Image, target: io.Image
) -> None:
    """Write both displacement fields and det Dφ, under names that begin with `stem`."""
    if not (files := field_files(folder, stem, source)):
        return say(
            "note: the displacement fields and the Jacobian are not written, since NIfTI files "
            "need the extra 'images': pip install nibabel"
        )
    onto_target, onto_source, jacobian = files
    grid = grid_of(source)
    io.write_field(onto_target, _registration.field_onto(result, target), grid_of(target))
    io.write_field(onto_source, _registration.field_on(result.flow, grid), grid)
    determinants = _registration.jacobians_on(result.flow, grid)
    io.write(jacobian, dataclasses.replace(source, values=determinants))
