"""What the coordinates of a shape, an image or a model mean: their unit and their axes."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, final

from .._base.saved import saved_as
from .shapes import Image, Shape, dimension_of, origin_of

COMMON_UNITS = {1e-6: "nm", 1e-3: "um", 1.0: "mm", 10.0: "cm", 1000.0: "m"}
"""The symbols of the units that every format with a unit can state, by their millimetres."""

_PIXEL_AXES = {"row": "y", "rows": "y", "col": "x", "column": "x", "columns": "x"}
_UNIT_AT_END = re.compile(r"[(\[][^()\[\]]*[)\]]\s*$|[ _][nuμmc]m$")


def _rebuild(axes: list[str], **facts: Any) -> "Space":
    space = Space(axes=tuple(map(str, axes)), **facts)
    if space.unit is not None and not 0 < space.unit < math.inf:
        raise ValueError(f"the unit must be a positive number of millimetres, not {space.unit}.")
    return space


@final
@saved_as("Space", "unit", "axes", "has_space", "ras", "in_pixels", rebuild=_rebuild)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Space:
    """What a file says about its coordinates, and what a model remembers of its source's file.

    Attributes:
        unit: How many millimetres one unit of the coordinates is, or None if that is not known.
        axes: The name of each coordinate in order, as `axis_names` gives them. It is empty if the
            file does not name its coordinates.
        has_space: Whether the file states its anatomical coordinate system, which is then LPS.
        ras: Whether the file's coordinates were RAS, and were turned into LPS as they were read.
        in_pixels: Whether the coordinates are the indices of an image's array.
    """

    unit: float | None = None
    axes: tuple[str, ...] = ()
    has_space: bool = False
    ras: bool = False
    in_pixels: bool = False

    @classmethod
    def of_pixels(cls, dim: int) -> "Space":
        """The space of an array's indices, in which the row, y, comes before the column, x."""
        return cls(axes=tuple("zyx"[-dim:]), in_pixels=True)

    def factor_to(self, other: "Space") -> float:
        """What turns a length in this space into one in `other`: 1, unless both state a unit."""
        if not (self.unit and other.unit) or math.isclose(self.unit, other.unit):
            return 1.0
        return self.unit / other.unit

    def columns_for(self, other: "Space") -> list[int] | None:
        """The order in which to take this space's coordinates so that they are `other`'s.

        It is None if the order is right already, or if the two do not have the same names of axes.
        """
        own, wanted = self.axes, other.axes
        if own == wanted or sorted(own) != sorted(wanted) or len(set(own)) < len(own):
            return None
        return [own.index(axis) for axis in wanted]


def space_of(item: object) -> Space | None:
    """The space of a shape or an image, or None for points that were not read from a file."""
    if isinstance(item, Image) and item.affine is None:
        return Space.of_pixels(item.values.ndim)
    if not isinstance(item, Shape | Image) or (origin := origin_of(item)) is None:
        return None
    axes = axis_names(origin.axes) if len(origin.axes) == dimension_of(item) else ()
    return Space(unit=origin.unit, axes=axes, has_space=origin.has_space, ras=origin.ras)


def headings_for(space: Space | None, dim: int) -> list[str]:
    """What to call the columns of coordinates in a table, so that they are read back rightly.

    They are x, y and z in the order that the space has them, which for pixels is y and then x.
    """
    usual = list("xyz"[:dim]) if dim <= 3 else [f"x{k + 1}" for k in range(dim)]
    return list(space.axes) if space and sorted(space.axes) == usual else usual


def axis_names(headings: Sequence[str]) -> tuple[str, ...]:
    """The headings of coordinates, in a form that can be compared between files.

    "X (µm)", "pos_x" and an image's "column" all become "x". Headings that do not differ by just
    such a letter are kept, without their case and their unit.
    """
    names = [_UNIT_AT_END.sub("", heading.casefold()).strip() for heading in headings]
    names = [_PIXEL_AXES.get(name, name) for name in names]
    for letter, rest in (slice(1), slice(1, None)), (slice(-1, None), slice(-1)):
        letters = [name[letter] for name in names]
        if set(letters) <= set("xyz") and len({name[rest] for name in names}) == 1:
            return tuple(letters)
    return tuple(names)


def unit_in_words(millimetres: float) -> str:
    """The usual symbol of a unit, such as "um", or else its length, such as "25.4 mm"."""
    names = (name for size, name in COMMON_UNITS.items() if math.isclose(size, millimetres))
    return next(names, f"{millimetres:g} mm")
