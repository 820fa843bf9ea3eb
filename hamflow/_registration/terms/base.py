"""What a registration needs to know about its loss."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import scipy.spatial
from jaxtyping import Float

from ... import losses
from ..._base.spelling import option
from ..._data.objects import Objects
from ..._data.reconcile import reconcile
from ..._data.shapes import Image, Shape
from ..._data.specimens import Item, present, present_points, require_dimension
from ..._flows import align, radius
from ..summing import Work

ROUGH_SOFTNESS = 0.02
"""The fraction in `default_nu` for curves, clouds and images.

With less they wander among many nearly equal minima.
"""

_FAR = 3.0  # radii between the centres
_SAMPLE = 1000


@dataclasses.dataclass(frozen=True)
class DataTerm(abc.ABC):
    """One way to compare a moved source with targets.

    A method's `scale` is the width of a measure's kernel, or the blur of images in pixels. Its
    `tol` is that of the loss's Gaussian.
    """

    source: Item

    name: ClassVar[str]
    """As the option `loss` spells it."""
    takes_images: ClassVar[bool] = False
    has_width: ClassVar[bool] = False
    """Whether the final loss has a scale, which the option `loss_width` gives."""
    has_stages = True
    """Whether short fits at coarser scales can go first."""
    is_matched = False
    """Whether each of the source's points has its own point in the target."""
    tol: ClassVar[float] = 1e-3
    """Where a search stops by default, unless `is_matched`. Later digits only slide points."""

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "n d"]:
        """The source's points that are not missing: those that the flow moves."""
        return present_points(self.source)

    @property
    def power(self) -> int:
        """The power of the unit of length by which the loss changes with it."""
        return 0

    @abc.abstractmethod
    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.AbstractLoss:
        """The loss of `points`, once moved, against this target."""

    @abc.abstractmethod
    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        """A fixed fraction of what the loss charges for a bump in the source of energy 1.

        The whole source moved by δ costs stiffness·δ², and a bump of the kernel's `width` moves a
        share of it. The fraction is about how much of a difference is left after the fit.
        """

    @abc.abstractmethod
    def gap(self, moved: Item, target: Item) -> float | None:
        """The residual: the RMS distance from the source, in some position, to a target.

        It is None for images.
        """

    def shortfall(self, moved: Item, target: Item) -> float:
        """The RMS distance back from the target, which shows a part that nothing has reached.

        It is 0 where it could show nothing that `gap` does not.
        """
        return 0.0

    @abc.abstractmethod
    def travel(self, target: Item) -> float:
        """About how far the source's points must go."""

    def check(self, item: Item, name: str) -> None:
        """Refuse a source or a target, called `name`, that this term cannot compare."""
        if isinstance(item, Objects) != isinstance(self.source, Objects):
            raise ValueError(
                f"Of {name} and the source, only one consists of named objects. Give both as "
                f"dictionaries, or as folders with {option('objects', True)}."
            )
        if isinstance(item, Image) != self.takes_images:
            raise ValueError(
                f"{name} is {'not an' if self.takes_images else 'an'} image, but the loss is "
                f"'{self.name}'. Give two images or two shapes; {option('loss')} and, for an array "
                f"or a .npy file, {option('kind')} say which."
            )
        require_dimension(item, self.source.points.shape[1], name, "the source")
        if isinstance(item, Shape) and not present(item).any():
            raise ValueError(f"{name} has only missing points.")

    def matches(self, key: str) -> bool:
        """Whether the points of the object with this name correspond to the targets'."""
        return self.is_matched

    def compliance(self) -> Float[np.ndarray, " n"]:
        """How far a pull of 1 holds each of `points` from its match. It is 0 without one."""
        return np.zeros(len(self.points))

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        """A target in the source's unit and order of axes and labels, and notes on what changed."""
        if not (isinstance(target, Shape) and isinstance(self.source, Shape)):
            return target, ()
        found = reconcile(target, self.source, name, "the source", matched=self.is_matched)
        return found.shape, found.notes

    def alignment(self, target: Item, how: str) -> Float[np.ndarray, "d+1 d+1"]:
        """The map of this kind, one of `ALIGNMENTS`, that best takes the source to the target."""
        scale = how == "similarity"
        return align(self.source.points, target.points, scale=scale, matched=self.is_matched)

    def settings(self, loss_width: float | None) -> dict[str, object]:
        """The options that name this loss."""
        return {"loss": self.name, "loss_width": loss_width}

    def in_unit(self, source: Item, length: float) -> Self:
        """The term of a source whose lengths are multiples of `length`."""
        return dataclasses.replace(self, source=source)

    def obstacle(self, target: Item) -> str | None:
        """What will make this target hard to reach, as the rest of a sentence about it."""
        shift = np.linalg.norm(self.points.mean(axis=0) - present_points(target).mean(axis=0))
        if shift > _FAR * radius(self.points) > 0:
            remedy = option("align", "rigid")
            return f"lies far from the source, and the way there distorts it. Give {remedy}."
        return None

    def is_poor(self, loss: float, at_rest: float) -> bool:
        """Whether this loss is that of a bad match, for a term that has no `gap`."""
        return loss > at_rest / 2 > 0

    def hint(self) -> str:
        """A sentence on what else to try after a bad fit, or nothing."""
        return ""

    def resolution(self, item: Item) -> float:
        """The distance below which the loss sees how the item was sampled, and not its form."""
        return 0.0

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        """The scales of the short fits that go first, from the coarsest."""
        return []

    def work(self, targets: Sequence[Item], dtype: str) -> Work | None:
        """The Gaussian sums that the loss takes, if any."""
        return None

    def padded(self, target: Item, targets: Sequence[Item]) -> Item:
        """The target, filled to the size of the largest with what counts for nothing.

        Losses of one size share their compilation.
        """
        return target

    def _share(self, width: float) -> float:
        """How much of the source one bump of a kernel of this width moves, from 0 to 1."""
        sample = self.points[np.random.default_rng(0).permutation(len(self.points))[:_SAMPLE]]
        squares = scipy.spatial.distance.cdist(sample, sample, "sqeuclidean")
        return float(np.mean(np.exp(-squares / width**2)))

    def _shifted(self, delta: float, dtype: str) -> Float[np.ndarray, "axes n d"]:
        """Copies of `points`, moved by δ along each of the first three axes."""
        return (self.points + delta * np.eye(self.points.shape[1])[:3, None]).astype(dtype)
