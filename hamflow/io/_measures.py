"""What a registration measured at each point of a warped shape, for a mesh file to hold."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float

from .._data.shapes import Shape, origin_of
from .._data.space import Space, headings_for
from ._space import flip, is_ras


class Measures(NamedTuple):
    """What a registration measured, with a row for each point. Files use the fields' names."""

    displacement: Float[np.ndarray, "n d"]
    residual: Float[np.ndarray, " n"]
    log_jacobian: Float[np.ndarray, " n"]


@final
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class WarpedShape(Shape):
    """A shape whose measures take the place of any that an earlier warp left in its file.

    Attributes:
        measures: The measures to write, or None to write none.
        measured_at: The points at which they were measured, which stay when the shape is moved.
    """

    measures: Measures | None = dataclasses.field(repr=False)
    measured_at: Float[np.ndarray, "n d"] = dataclasses.field(repr=False)

    @property
    def has_moved(self) -> bool:
        """Whether the points are no longer those that were measured."""
        return not np.array_equal(self.points, self.measured_at, equal_nan=True)


@final
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MappedShape(Shape):
    """A shape with a number at each point under each of some names, for a mesh file to hold."""

    arrays: Mapping[str, Float[np.ndarray, " n"]] = dataclasses.field(repr=False)


def with_arrays(shape: Shape, arrays: Mapping[str, Float[np.ndarray, " n"]]) -> MappedShape:
    """The shape with these data, which take the place of all that its file had at its points."""
    return MappedShape(
        shape.points, shape.cells, shape.name, _origin=origin_of(shape), arrays=arrays
    )


def with_measures(shape: Shape, measures: Measures | None) -> WarpedShape:
    """Attach `measures` to the shape. They are written only while its points have not moved."""
    return WarpedShape(
        shape.points,
        shape.cells,
        shape.name,
        _origin=origin_of(shape),
        measures=measures,
        measured_at=shape.points.copy(),
    )


def measures_table(
    shape: Shape, space: Space | None
) -> tuple[list[str], Float[np.ndarray, "n columns"]]:
    """A warped shape's points and measures as named columns, in its file's coordinate system.

    `space` is that of the registration, which gives the order of the axes.
    """
    assert isinstance(shape, WarpedShape) and shape.measures is not None and not shape.has_moved
    (displacement, *scalars), dim = shape.measures, shape.points.shape[1]
    axes = headings_for(space, dim)
    names = [*axes, *(f"displacement_{axis}" for axis in axes), *Measures._fields[1:]]
    vectors = [flip(each, is_ras(shape)) for each in (shape.points, displacement)]
    return names, np.column_stack([*vectors, *scalars])
