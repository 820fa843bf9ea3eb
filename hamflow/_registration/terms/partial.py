"""Targets that are cut or broken: only what they have is matched."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import final

import numpy as np
from jaxtyping import Float

from ... import losses
from ..._base.spelling import option
from ..._data.nearest import rms_distance_to_points
from ..._data.specimens import Item, present_points
from ..._flows import align_to_part, radius
from ..summing import Work
from .base import DataTerm

_FAR = 1.0  # radii from the target to the source


def for_partial_targets(term: DataTerm) -> DataTerm:
    """The term that matches a target to as much of the source as it has.

    Landmarks keep theirs, which leaves out those that are missing.
    """
    if term.takes_images:
        raise ValueError(
            f"{option('partial')} is for surfaces, curves and clouds, not for images. Leave it "
            f"out, and mark the region that they share by {option('mask')}."
        )
    return term if term.is_matched else PartialTerm(term.source, type(term))


@final
@dataclasses.dataclass(frozen=True)
class PartialTerm(DataTerm):
    """A measure's term, with every distance taken from the target to the source and none back.

    Attributes:
        kind: The term that would match all of the source.
    """

    kind: type[DataTerm]

    has_width = True

    @functools.cached_property
    def whole(self) -> DataTerm:
        return self.kind(self.source)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.kind.name

    @property
    def power(self) -> int:
        return self.whole.power

    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.Partial:
        whole = self.whole.loss(target, scale, tol, dtype)
        assert isinstance(whole, losses.Current | losses.Varifold | losses.PointCloud)
        return losses.Partial(whole, self.points.astype(dtype))

    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        """Where there is a target, a bump costs what it does in the plain loss."""
        return self.whole.default_nu(width, scale, tol, dtype)

    def gap(self, moved: Item, target: Item) -> float:
        """From the target to the source, since part of the source has nothing to be near."""
        return self.whole.shortfall(moved, target)

    def travel(self, target: Item) -> float:
        """A cut moves the target's centre, so that says nothing."""
        return rms_distance_to_points(self.points, present_points(target))

    def alignment(self, target: Item, how: str) -> Float[np.ndarray, "d+1 d+1"]:
        return align_to_part(self.points, present_points(target), scale=how == "similarity")

    def obstacle(self, target: Item) -> str | None:
        if self.travel(target) > _FAR * radius(self.points) > 0:
            return (
                "lies away from the source, and would be matched to whichever part is nearest. "
                f"Give {option('align', 'rigid')}."
            )
        return None

    def hint(self) -> str:
        swap = f"With {option('partial')} the source must be whole; if it is cut, swap the two."
        return f"{swap} {self.whole.hint()}".rstrip()

    def work(self, targets: Sequence[Item], dtype: str) -> Work:
        """The densities together cost about as much as one more sum, of a single column."""
        work = self.whole.work(targets, dtype)
        assert work is not None
        return work._replace(sums=[*work.sums, work.sums[0]._replace(columns=1)])

    def check(self, item: Item, name: str) -> None:
        self.whole.check(item, name)

    def resolution(self, item: Item) -> float:
        return self.whole.resolution(item)

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        return self.whole.default_stages(width, loss_width, travel)

    def padded(self, target: Item, targets: Sequence[Item]) -> Item:
        return self.whole.padded(target, targets)
