"""Use what files say of themselves where they meet: units, coordinate systems, axes and labels.

What both files state is converted, with a note. What only one states cannot be, and gets a warning
if the other file is likely to differ. Points that were made in memory are taken as they are.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from .. import _checks
from .._errors import some
from .._shapes import Image, Origin, Shape, origin_of
from .._spelling import option
from ._labels import displaced, rows_by_label

_UNITS = {1e-6: "nm", 1e-3: "um", 1.0: "mm", 10.0: "cm", 1000.0: "m"}
_LEAST_SIDE = 4  # of a grid of whole numbers that is taken for an image's pixels


class Reconciled(NamedTuple):
    """A shape in the unit, the order of axes and the order of labels of another.

    Attributes:
        shape: If its numbers have changed, it keeps no header that would now be untrue.
        notes: What was done or assumed, as sentences that name no file.
        factor: By which its coordinates were multiplied.
        rows: The row of the given shape that each row came from.
        columns: Likewise.
    """

    shape: Shape
    notes: tuple[str, ...]
    factor: float
    rows: Int[np.ndarray, " n"]
    columns: Int[np.ndarray, " d"]

    def restore(self, points: ArrayLike) -> Float[np.ndarray, "... n d"]:
        """Take points like those of `shape` back to the unit and the orders of its own file."""
        values = np.asarray(points, float) / self.factor
        return values[..., np.argsort(self.rows), :][..., np.argsort(self.columns)]


class _File(NamedTuple):
    name: str
    origin: Origin


def reconcile(
    shape: Shape, reference: Shape | Image, name: str, other: str, *, matched: bool = False
) -> Reconciled:
    """Put a shape in the terms of a `reference` of its dimension, and warn where that is in doubt.

    Messages call them `name` and `other`. `matched` says that their points correspond.
    """
    rows, columns = map(np.arange, shape.points.shape)
    own, theirs = origin_of(shape), origin_of(reference)
    if own is not None and isinstance(reference, Image) and reference.affine is None:
        _check_pixel_order(_File(name, own), other)
    if own is None or theirs is None or getattr(reference, "affine", ()) is None:
        return Reconciled(shape, (), 1.0, rows, columns)

    files = [_File(name, own), _File(other, theirs)]
    _check_spaces(files)
    _check_unmarked_units(files)
    factor, notes = 1.0, []
    if own.unit and theirs.unit and not math.isclose(own.unit, theirs.unit):
        factor = own.unit / theirs.unit
        notes.append(f"converted from {_unit(own.unit)} to {_unit(theirs.unit)}, as in {other}.")
    if (order := _new_order(own.axes, theirs.axes, len(columns))) is not None:
        columns = order
        notes.append(f"the axes are taken as {', '.join(theirs.axes)}, the order in {other}.")
    if (
        matched
        and (order := _new_order(own.point_names, theirs.point_names, len(rows))) is not None
    ):
        rows = order
        notes.append(f"the points are matched by label, since {other} has them in another order.")
    elif matched and (moved := displaced(own.point_names, theirs.point_names)):
        _checks.warn(
            f"{name} and {other} have the labels {some(moved)} in different rows, but are matched "
            "row by row. To match by label, give both the same labels, each once."
        )
    if notes:
        shape = _converted(shape, own, factor, rows, columns)
    return Reconciled(shape, (*notes, *_assumptions(own, theirs, other)), factor, rows, columns)


def check_for_flow(items: Sequence[Shape | Image], fitted_on: Float[np.ndarray, "n d"]) -> None:
    """Warn of shapes that one flow cannot all suit. A flow knows its points, but not their file."""
    shapes = [item for item in items if isinstance(item, Shape)]
    files = [_File(s.name, origin) for s in shapes if (origin := origin_of(s)) is not None]
    _check_spaces(files)
    _check_unmarked_units(files)
    units = {_unit(origin.unit): name for name, origin in files if origin.unit}
    if len(units) > 1:
        _checks.warn(
            f"The units differ: {some([f'{name} is in {unit}' for unit, name in units.items()])}. "
            "A model does not convert them, so give every file the unit that it was fitted in."
        )
    if is_pixel_grid(fitted_on):
        for file in {file.origin.axes: file for file in reversed(files)}.values():
            _check_pixel_order(file, "the model")


def _new_order(own: Sequence[str], wanted: Sequence[str], count: int) -> np.ndarray | None:
    """The order that gives `count` names the wanted one, if that exists and differs from theirs."""
    order = rows_by_label(own, wanted) if len(own) == count else None
    return None if order is None or order == sorted(order) else np.array(order)


def _converted(
    shape: Shape,
    origin: Origin,
    factor: float,
    rows: Int[np.ndarray, " n"],
    columns: Int[np.ndarray, " d"],
) -> Shape:
    """The shape in new terms. What else its format remembers is of the old ones, and is dropped."""
    common = Origin(**{f.name: getattr(origin, f.name) for f in dataclasses.fields(Origin)})
    origin = dataclasses.replace(
        common,
        unit=None if origin.unit is None else origin.unit / factor,
        point_names=_taken(origin.point_names, rows),
        axes=_taken(origin.axes, columns),
    )
    cells = None if shape.cells is None else np.argsort(rows)[shape.cells]
    return origin.shape(factor * shape.points[rows][:, columns], cells, shape.name)


def _taken(names: tuple[str, ...], order: Int[np.ndarray, " n"]) -> tuple[str, ...]:
    return tuple(names[i] for i in order) if len(names) == len(order) else ()


def _check_spaces(files: Sequence[_File]) -> None:
    converted = [name for name, origin in files if origin.ras]
    unmarked = [name for name, origin in files if not (origin.has_space or origin.ras)]
    if converted and unmarked:
        _checks.warn(
            f"RAS coordinates were converted to LPS in {some(converted)}, but not in "
            f"{some(unmarked)}, where no coordinate system is stated. If those are RAS too, negate "
            "their x and y, or save them in a format that says so."
        )


def _check_unmarked_units(files: Sequence[_File]) -> None:
    unusual = [(name, o.unit) for name, o in files if o.unit and not math.isclose(o.unit, 1)]
    unmarked = [name for name, origin in files if origin.unit is None]
    if unusual and unmarked:
        name, unit = unusual[0]
        _checks.warn(
            f"The unit of {name} is {_unit(unit)}, but none is stated in {some(unmarked)}, so "
            "nothing is converted. If the units differ, rescale one file, or state both."
        )


def _assumptions(own: Origin, theirs: Origin, other: str) -> list[str]:
    """A note of the usual facts that only one file states. The unusual ones get warnings."""
    pair = own, theirs
    facts = []
    if own.has_space != theirs.has_space and not (own.ras or theirs.ras):
        facts.append("in LPS")
    if {own.unit, theirs.unit} == {None, 1.0}:
        facts.append("in mm")
    if len(headers := [origin.axes for origin in pair if origin.axes]) == 1:
        letters = [axis.casefold() for axis in headers[0]]
        if set(letters) <= set("xyz") and letters != sorted(letters):
            facts.append(f"in the order {', '.join(headers[0])}")
    if not facts:
        return []
    return [f"this and {other} are taken to be {' and '.join(facts)}, which only one states."]


def _check_pixel_order(file: _File, other: str) -> None:
    """An image's axes are its array's: y before x, where a viewer's tables have x first."""
    name, axes = file.name, list(file.origin.axes)
    wanted = sorted(axes, key=str.casefold, reverse=True)
    if axes != wanted and "".join(wanted).casefold() in ("yx", "zyx"):
        _checks.warn(
            f"{name} has the columns {', '.join(axes)}, but {other} counts pixels in the order "
            f"{', '.join(wanted)}: the row comes before the column. If X runs across the image, "
            f"give {option('columns', ','.join(wanted))}."
        )


def is_pixel_grid(points: Float[np.ndarray, "n d"]) -> bool:
    if not len(points):  # as in a compact flow
        return False
    sides = points[-1] + 1
    if len(sides) not in (2, 3) or sides[-2:].min() < _LEAST_SIDE or sides.min() < 1:
        return False
    if sides.max() > len(points) or math.prod(map(int, sides)) != len(points):
        return False
    return np.array_equal(points, Image(np.zeros(sides.astype(int))).points)


def _unit(millimetres: float) -> str:
    names = (name for size, name in _UNITS.items() if math.isclose(size, millimetres))
    return next(names, f"{millimetres:g} mm")
