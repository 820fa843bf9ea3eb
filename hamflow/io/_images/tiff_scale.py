"""Where the pixels of a TIFF file lie, by its resolution tags and by ImageJ's or OME's metadata.

tifffile parses all three. This module decides what they mean together.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._landmarks.common import MILLIMETRES, stated_unit
from .._source import Source
from .pictures import CENTIMETRE, INCH, is_calibration, warn_of_aspect

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

Metadata = Mapping[str, Any]

_LENGTHS = {2: INCH, 3: CENTIMETRE}  # by the code in the tag ResolutionUnit
_MICRON = MILLIMETRES["um"]
_NO_UNIT = ("", "pixel", "pixels", "reference frame")
# The names that ImageJ and OME have for units, beyond those that other formats share.
_OWN_UNITS = {
    **dict.fromkeys(["microns", "\\u00B5m"], _MICRON),
    **dict.fromkeys(["Å", "\\u00C5", "angstrom"], 1e-7),
    "pm": 1e-9,
    "meter": 1e3,
    "inches": INCH,
}

# ITK and ImageJ agree on a file only if its lengths are in certain units: see `scale_options`. This
# key of ImageJ's metadata holds the millimetres in the image's own unit, or 0 if it had none.
_OWN_UNIT_KEY = "hamflow_unit"


class Scale(NamedTuple):
    """Where a picture's pixels lie.

    Attributes:
        spacing: The step along x, y and, for a volume, z.
        first: The centre of the first pixel.
        unit: How many millimetres the unit of both is, if that is known.
        is_stated: Whether the file has a calibration. If not, the spacing is 1.
    """

    spacing: list[float]
    first: list[float]
    unit: float | None
    is_stated: bool = True

    @property
    def unit_name(self) -> str | None:
        """The unit's name for a note: empty if it is unknown, and None without a calibration."""
        names = {size: name for name, size in MILLIMETRES.items()} | {INCH: "inch"}
        if self.unit is None:
            return "" if self.is_stated else None
        return names.get(self.unit, f"units of {self.unit:g} mm")


class _Step(NamedTuple):
    """The distance between pixels along one axis, and the millimetres in its unit."""

    size: float
    unit: float | None


def ome_pixels(tiff: "TiffFile") -> list[Metadata]:
    """The attributes of the element Pixels, for each image in the file's OME metadata."""
    import tifffile

    if not tiff.ome_metadata:
        return []
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image", [])
    return [image["Pixels"] for image in (images if isinstance(images, list) else [images])]


def scale_of(source: Source, tiff: "TiffFile", page: "TiffPage", dim: int) -> Scale:
    """The calibration of a picture or a volume that starts with `page`, in the unit of its x."""
    imagej, ome = tiff.imagej_metadata or {}, next(iter(ome_pixels(tiff)), {})
    if "PhysicalSizeX" in ome:
        steps = _ome_steps(source, ome)
    else:
        steps = _tagged_steps(source, page, imagej)
    is_stated = bool(steps)
    steps = steps[:dim] or [_Step(1.0, None)] * dim
    if len(steps) < dim:
        source.warn(
            "the file states the size of a pixel, but not the distance between pages, which is "
            f"taken as {f'{steps[0].unit:g} mm' if steps[0].unit else 1}. Set the voxel's depth in "
            "ImageJ's Properties."
        )
        steps.append(_Step(1.0, steps[0].unit))
    unit = steps[0].unit
    if _OWN_UNIT_KEY in imagej:
        unit = abs(float(imagej[_OWN_UNIT_KEY])) or None
    target = unit or 1.0
    spacing = [_tidy(step.size * (step.unit or target) / target) for step in steps]
    # ImageJ's origin is the index, in pixels, at which the coordinate is 0.
    zeros = [float(imagej.get(f"{axis}origin", 0)) for axis in "xyz"[:dim]]
    first = [_tidy(-zero * step) for zero, step in zip(zeros, spacing, strict=True)]
    return Scale(spacing, first, unit, is_stated)


def _ome_steps(source: Source, pixels: Metadata) -> list[_Step]:
    """The steps that OME states, whose unit is the micron unless it names another."""
    sizes = {"PhysicalSizeY": pixels["PhysicalSizeX"], **pixels}
    keys = [key for axis in "XYZ" if sizes.get(key := f"PhysicalSize{axis}")]
    return [_Step(float(sizes[key]), _unit(source, sizes.get(f"{key}Unit", "um"))) for key in keys]


def _tagged_steps(source: Source, page: "TiffPage", imagej: Metadata) -> list[_Step]:
    """The steps that the resolution tags and ImageJ state. There are none without a calibration.

    Tags in inches or centimetres give millimetres, as in ITK. Tags without a unit are in ImageJ's,
    and so is the distance between pages.
    """
    density = [_density(page, tag) for tag in ("XResolution", "YResolution")]
    length = _LENGTHS.get(page.tags.valueof("ResolutionUnit"))
    names = [imagej.get(key, imagej.get("unit", "")) for key in ("unit", "yunit", "zunit")]
    x_unit, y_unit, z_unit = (_unit(source, name) for name in names)
    depth = abs(float(imagej.get("spacing", 1))) or 1.0
    has_depth = "spacing" in imagej or str(names[2]).strip() not in _NO_UNIT  # ImageJ omits a 1
    # ITK writes only true spacings. ImageJ too, except that it keeps any dots per inch that it met.
    is_measured = page.software == "InsightToolkit" or (x_unit and length == CENTIMETRE)
    if length and min(density) > 0:
        if is_measured or is_calibration(density, length):
            plane = [_Step(length / dots, 1.0) for dots in density]
            return [*plane, _Step(depth, z_unit or length)] if has_depth else plane
        if x_unit in (None, INCH):
            return []
    if not has_depth:
        warn_of_aspect(source, density)
        return []
    x, y = (1 / (dots or 1) for dots in density)
    return [_Step(x, x_unit), _Step(y, y_unit), _Step(depth, z_unit)]


def _density(page: "TiffPage", tag: str) -> float:
    """The number of pixels in one unit of length, or 0 if the tag is missing or says nothing."""
    value = page.tags.valueof(tag, 0)
    pixels, length = value[:2] if isinstance(value, tuple) else (value, 1)
    return pixels / length if length and 0 < pixels / length < math.inf else 0.0


def _unit(source: Source, name: object) -> float | None:
    """How many millimetres a unit of ImageJ or OME is."""
    name = str(name).strip()
    return None if name in _NO_UNIT else _OWN_UNITS.get(name) or stated_unit(source, name)


def _tidy(length: float) -> float:
    """Drop the round-off of changing units, so that a spacing of 0.5 is read as exactly that."""
    return float(f"{length:.14g}") + 0.0


def scale_options(shape: Sequence[int], scale: Scale | None) -> dict[str, Any]:
    """The arguments of `tifffile.imwrite` that store an array's calibration.

    ITK reads only the resolution tags, and only if they are per inch or per centimetre. ImageJ
    takes tags per centimetre rightly only if its own unit is the centimetre or the micron. So the
    tags are per centimetre, and ImageJ gets microns for an image in any unit below a millimetre.
    Lengths without a unit are written as millimetres, so that ITK gives the same numbers.
    """
    import tifffile

    if scale is None or (scale.unit is None and set(scale.spacing) == {1} and not any(scale.first)):
        return {}
    steps = [step * (scale.unit or 1) for step in scale.spacing]  # in millimetres
    name = "um" if scale.unit and scale.unit < 1 else "cm"
    metadata: dict[str, Any] = {"unit": name, _OWN_UNIT_KEY: scale.unit or 0}
    if len(steps) == 3:
        metadata["spacing"] = _tidy(steps[2] / MILLIMETRES[name])
    for axis, first, step in zip("xyz", scale.first, scale.spacing, strict=False):
        if first:
            metadata[f"{axis}origin"] = -first / step
    density = [CENTIMETRE / step for step in steps[:2]]
    if not all(2**-32 < dots < 2**32 for dots in density):  # a tag is a ratio of 32-bit numbers
        raise ValueError(
            f"TIFF cannot hold a spacing of {steps[0]:g} × {steps[1]:g} mm. Use .nrrd."
        )
    return {
        "description": tifffile.imagej_description(shape, "ZYX"[-len(shape) :], **metadata),
        "resolution": density,
        "resolutionunit": "CENTIMETER",
    }
