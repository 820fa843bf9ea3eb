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

from .._base import checks
from .._base.errors import some
from .labels import displaced, rows_by_label, rows_of_shared
from .shapes import Image, Origin, Shape, origin_of
from .space import Space, space_of, unit_in_words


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


class Stated(NamedTuple):
    """What a file or a model says of its coordinates, and the name by which messages call it."""

    name: str
    space: Space


def reconcile(
    shape: Shape, reference: Shape | Image, name: str, other: str, *, matched: bool = False
) -> Reconciled:
    """Put a shape in the terms of a `reference` of its dimension, and warn where that is in doubt.

    Messages call them `name` and `other`. `matched` says that their points correspond.
    """
    rows, columns = map(np.arange, shape.points.shape)
    origin, own, theirs = origin_of(shape), space_of(shape), space_of(reference)
    if origin is None or own is None or theirs is None:
        return Reconciled(shape, (), 1.0, rows, columns)

    factor, columns, notes = conversion(Stated(name, own), Stated(other, theirs), len(columns))
    labels = getattr(origin_of(reference), "point_names", ())
    absent: list[int] = []
    if matched and len(origin.point_names) == len(rows):
        rows, absent = _matched_rows(origin.point_names, labels, name, other)
    if absent or (np.diff(rows) < 0).any():
        notes.append(f"the points are matched by label, since {other} has them in another order.")
    if notes:
        shape = _converted(shape, origin, factor, rows, columns)
        shape.points[absent] = np.nan
    if not theirs.in_pixels:
        warn_of_unmarked([Stated(name, own), Stated(other, theirs)])
        notes += _assumptions(own, theirs, other)
    return Reconciled(shape, tuple(notes), factor, rows, columns)


def conversion(
    given: Stated, wanted: Stated, dim: int
) -> tuple[float, Int[np.ndarray, " d"], list[str]]:
    """How to put coordinates in another's terms: `factor * points[:, columns]`, and notes on it."""
    own, theirs, notes = given.space, wanted.space, []
    factor, columns = own.factor_to(theirs), own.columns_for(theirs)
    if own.unit and theirs.unit and factor != 1:
        units = unit_in_words(own.unit), unit_in_words(theirs.unit)
        notes.append(f"converted from {units[0]} to {units[1]}, as in {wanted.name}.")
    if columns:
        notes.append(f"the axes are taken as {', '.join(theirs.axes)}, the order in {wanted.name}.")
    return factor, np.array(columns or range(dim)), notes


def warn_of_unmarked(files: Sequence[Stated]) -> None:
    """Warn where some of the files state an unusual unit or system, and others state none."""
    _check_spaces(files)
    _check_unmarked_units(files)


def _matched_rows(
    labels: Sequence[str], wanted: Sequence[str], name: str, other: str
) -> tuple[Int[np.ndarray, " n"], list[int]]:
    """The order of rows that pairs off the labels, and the places in it that have no partner."""
    found = rows_by_label(labels, wanted) or rows_of_shared(labels, wanted)
    if found is None:
        if moved := displaced(labels, wanted):
            checks.warn(
                f"{name} and {other} have the labels {some(moved)} in different rows, but are "
                "matched row by row. To match by label, give both the same labels, each once."
            )
        return np.arange(len(labels)), []
    absent = [place for place, row in enumerate(found) if row is None]
    spare = sorted(set(range(len(labels))) - set(found))
    if absent:
        checks.warn(
            f"{name} has nothing to pair with the labels {some([wanted[k] for k in absent])} of "
            f"{other}, so these count as missing, and its own {some([labels[k] for k in spare])} "
            "are left out. If they are the same landmarks, give them the same labels."
        )
    return np.array([spare.pop(0) if row is None else row for row in found]), absent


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


def _check_spaces(files: Sequence[Stated]) -> None:
    converted = [name for name, space in files if space.ras]
    unmarked = [name for name, space in files if not (space.has_space or space.ras)]
    if converted and unmarked:
        checks.warn(
            f"RAS coordinates were converted to LPS in {some(converted)}, but not in "
            f"{some(unmarked)}, where no coordinate system is stated. If those are RAS too, negate "
            "their x and y, or save them in a format that says so."
        )


def _check_unmarked_units(files: Sequence[Stated]) -> None:
    unusual = [(name, s.unit) for name, s in files if s.unit and not math.isclose(s.unit, 1)]
    unmarked = [name for name, space in files if space.unit is None]
    if unusual and unmarked:
        name, unit = unusual[0]
        checks.warn(
            f"The unit of {name} is {unit_in_words(unit)}, but none is stated in {some(unmarked)}, "
            "so nothing is converted. If the units differ, rescale one file, or state both."
        )


def _assumptions(own: Space, theirs: Space, other: str) -> list[str]:
    """A note of the usual facts that only one file states. The unusual ones get warnings."""
    pair = own, theirs
    facts = []
    if own.has_space != theirs.has_space and not (own.ras or theirs.ras):
        facts.append("in LPS")
    if {own.unit, theirs.unit} == {None, 1.0}:
        facts.append("in mm")
    if len(headers := [space.axes for space in pair if space.axes]) == 1:
        letters = list(headers[0])
        if set(letters) <= set("xyz") and letters != sorted(letters):
            facts.append(f"in the order {', '.join(headers[0])}")
    if not facts:
        return []
    return [f"this and {other} are taken to be {' and '.join(facts)}, which only one states."]
