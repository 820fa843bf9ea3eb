"""Fit in units in which the source's size is near 1.

A surface's loss goes as the fourth power of its size, and so leaves the range of a floating type
long before its points do. The units are powers of two, so that changing them rounds nothing.
"""

import math
from typing import NamedTuple, Self, TypeVar

import numpy as np

from .._data.shapes import Image, Shape
from .._data.specimens import Item
from .._flows import radius
from .._imaging.pyramid import moved_back
from .nodes import Nodes, leaves_of, with_leaves
from .terms import DataTerm

Term = TypeVar("Term", bound=DataTerm)

_STEP = 16  # binary digits from one unit to the next, so that ordinary data keep their own
_MOST_DIGITS = 800  # of the loss's unit, which leaves float64 room for the loss itself


class Units(NamedTuple):
    """What a fit counts in, as multiples of the data's own units."""

    length: float
    grey: float
    loss: float

    @classmethod
    def of(cls, term: DataTerm) -> Self:
        if isinstance(term.source, Image):
            grey = _unit_near(float(np.ptp(term.source.values)), 2, "grey values span")
            return cls(1.0, grey, grey**2)
        length = _unit_near(radius(term.points), max(term.power, 2), "radius is")
        return cls(length, 1.0, length**term.power)

    @property
    def nu(self) -> float:
        """The unit of ν, by which an energy becomes a loss."""
        return self.loss / self.length**2

    def reduced(self, item: Item) -> Item:
        """An item in these units."""
        return with_leaves(item, {key: self._leaf(leaf) for key, leaf in leaves_of(item).items()})

    def reduced_term(self, term: Term) -> Term:
        """A term whose source, widths and weights are in these units."""
        return term.in_unit(self.reduced(term.source), self.length)

    def _leaf(self, leaf: Shape | Image) -> Shape | Image:
        if isinstance(leaf, Image):
            return self._image(leaf)
        if isinstance(leaf, Nodes):
            return Nodes(leaf.points / self.length, name=leaf.name, image=self._image(leaf.image))
        return Shape(leaf.points / self.length, leaf.cells, leaf.name)

    def _image(self, image: Image) -> Image:
        if self.grey != 1:
            return Image(image.values / self.grey, image.name)
        unit = np.diag([*[self.length] * image.values.ndim, 1.0])
        return image if self.length == 1 else moved_back(image, unit)


def _unit_near(size: float, power: int, what: str) -> float:
    digits = math.log2(size or 1.0)
    if power * abs(digits) > _MOST_DIGITS:
        raise ValueError(
            f"The source's {what} {size:.2g}, which puts its loss beyond the range of "
            "float64. Rescale the source and the targets."
        )
    return 2.0 ** (_STEP * round(digits / _STEP))
