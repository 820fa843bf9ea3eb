"""What a TIFF file says of its axes: in its tags, and in the description that programs leave."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple, SupportsFloat

from ..._shapes import Image, origin_of
from .._landmarks.common import MILLIMETRES, stated_unit
from .._source import RECOPY, Source
from .numbers import unit_name
from .pictures import warn_of_display

Tags = Mapping[int, object]

_DESCRIPTION, _X_RESOLUTION, _Y_RESOLUTION, _UNIT = 270, 282, 283, 296
_NO_UNIT, _INCH, _CENTIMETRE = 1, 2, 3
_LENGTHS: dict[object, float] = {_INCH: 25.4, _CENTIMETRE: 10.0}
_MICRONS = ("micron", "microns", "µm", "\\u00B5m")  # as ImageJ spells them


class Scale(NamedTuple):
    """The spacing along x, y and z; its unit's name, or None if none is stated; and that in mm."""

    spacing: list[float]
    name: str | None
    unit: float | None


def check_pages(source: Source, tags: Tags, pages: int, samples: int) -> None:
    """Refuse pages that are times or channels, and not the slices of one volume."""
    text, imagej = _description(tags), _imagej(tags)
    counts = [_number(source, imagej, key, 1) for key in ("channels", "frames")]
    if "<OME" in text:
        sizes = dict(re.findall(r'\bSize([CT])="([0-9]{1,9})"', text))
        counts += [int(sizes.get("T", 1)), int(sizes.get("C", 1)) / samples]
    if shape := re.match(r'\{"shape": \[([0-9, ]*)\]', text):  # tifffile's
        axes = [size for size in re.findall("[0-9]+", shape[1]) if size != "1"]
        counts.append(len(axes) - (samples > 1) - 2)
    if pages > 1 and max(counts) > 1:
        raise source.error(
            "the pages are a time series or several channels, and not the slices of one volume. "
            "Save one channel at one time. If they are slices, say so in ImageJ's Properties."
        )
    if (stated := _number(source, imagej, "images", pages)) != pages:
        raise source.error(f"the file has {pages} of its {stated:g} pages. {RECOPY}")


def scale_of(source: Source, tags: Tags, dim: int) -> Scale:
    """Inches and centimetres become millimetres, as in ITK. Other units, ImageJ's, are kept."""
    imagej = _imagej(tags)
    x, y = (_positive(tags.get(tag)) for tag in (_X_RESOLUTION, _Y_RESOLUTION))
    length = _LENGTHS.get(tags.get(_UNIT))
    named = {
        _unit_spelled(imagej[key]) for key in ("unit", "yunit", "zunit")[:dim] if key in imagej
    }
    if len(named) > 1:
        raise source.error("the axes have different units. Give all one in ImageJ's Properties.")
    name = next(iter(named - {"", "pixel", "pixels"}), None)
    if "PhysicalSizeX" in _description(tags):
        source.warn("OME's sizes of voxels are not read. Save the image from ImageJ, or as .nrrd.")
    if any(_number(source, imagej, f"{axis}origin", 0) for axis in "xyz"):
        source.warn("ImageJ's origin is not read: the first pixel is at 0. To keep it, use .nrrd.")
    depth = abs(_number(source, imagej, "spacing", 1)) or 1.0
    if length and x and y:
        if dim == 3 and not (name or "spacing" in imagej):
            source.warn(
                "the file states the size of a pixel, but not the distance between pages, which is "
                "taken as 1 mm. Set the voxel's depth in ImageJ's Properties."
            )
            return Scale([length / x, length / y, 1.0], "mm", 1.0)
        return Scale([length / x, length / y, length * depth][:dim], "mm", 1.0)
    if name or "spacing" in imagej:
        spacing = [1 / (x or 1), 1 / (y or 1), depth][:dim]
        return Scale(spacing, name or "", stated_unit(source, name) if name else None)
    warn_of_display(source, 1, (x, y), 1)
    return Scale([1.0] * dim, None, None)


def scale_tags(image: Image, spacing: list[float]) -> dict[int, object]:
    """Tags that ITK and ImageJ read as this spacing. With no unit, it is taken to be in mm."""
    origin = origin_of(image)
    if not (origin and origin.unit) and all(step == 1 for step in spacing):
        return {}
    name = unit_name(image, MILLIMETRES) or "mm"
    if name == "mm":
        name, spacing, code = "cm", [step / 10 for step in spacing], _CENTIMETRE
    else:
        name, code = {"um": "micron", "[in_i]": "inch"}.get(name, name), _NO_UNIT
    # No count of images: given one, ImageJ would expect the pages without a gap between them.
    lines = ["ImageJ=1.11a", f"unit={name}", *(f"spacing={step!r}" for step in spacing[2:])]
    return {
        _DESCRIPTION: "\n".join(lines) + "\n",
        _X_RESOLUTION: 1 / spacing[0],
        _Y_RESOLUTION: 1 / spacing[1],
        _UNIT: code,
    }


def _description(tags: Tags) -> str:
    return str(tags.get(_DESCRIPTION, ""))


def _imagej(tags: Tags) -> dict[str, str]:
    text = _description(tags)
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.M)) if text.startswith("ImageJ=") else {}


def _unit_spelled(name: str) -> str:
    return "um" if name.strip() in _MICRONS else name.strip()


def _number(source: Source, imagej: dict[str, str], key: str, default: float) -> float:
    try:
        number = float(imagej.get(key, default))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise source.error(f"ImageJ's {key} is not a number. {RECOPY}")
    return number


def _positive(value: object) -> float:
    """A resolution, or 0 if there is none."""
    number = float(value) if isinstance(value, SupportsFloat) else 0.0
    return number if 0 < number < math.inf else 0.0
