"""`DataTerm`: the interface between the pipeline and each way of comparing specimens."""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy.spatial
from jaxtyping import Float

from ... import losses
from ..._base.spelling import option
from ..._data.grids import Matrix, Points
from ..._data.nearest import distances_to, rms_distance_to, rms_distance_to_points
from ..._data.objects import Objects
from ..._data.reconcile import reconcile
from ..._data.shapes import Image, Shape
from ..._data.specimens import (
    FlowPoints,
    Item,
    objects_of,
    present,
    present_points,
    require_dimension,
    with_objects,
    without_missing,
)
from ..._fitting import Draft
from ..._flows import ImageGrids, align, radius
from ..._imaging.interpolation import Voxels
from ..._imaging.pyramid import moved_back
from ..control_points import ControlPoints, thinned
from ..options import Options
from ..summing import Work

_WIDTH = 0.4  # of the source's radius, so that a few bumps of the kernel span the shape
_COARSE_WIDTH = 2.0  # of the radius or of the travel, so that one bump holds the whole journey
_LOSS_WIDTH = 0.5  # of the kernel's width, so that the loss sees all that the flow can make
_MOST_CONTROL_POINTS = 2000  # beyond which exact sums take too long, and the points are thinned
_FAR = 3.0  # radii between the centres, from which the shapes no longer overlap
_POOR = 0.1  # of the source's radius: a distance that is plain to see in a picture
_NO_MISFIT = 0.01  # of the radius, so that two perfect alignments are not told apart by round-off
_SAMPLE = 1000  # points, which are enough for a mean over pairs
_UNIT_STEP = 16  # binary digits from one unit to the next, so that ordinary data keep their own
_MOST_DIGITS = 800  # binary digits of the loss's unit, which leaves float64 room for the loss


class Units(NamedTuple):
    """What a fit counts in, as multiples of the data's own units.

    A surface's loss goes as the fourth power of its size, and so leaves the range of a floating
    type long before its points do. A fit therefore counts in units in which the source's size is
    near 1. They are powers of two, so that changing them rounds nothing.
    """

    length: float
    loss: float

    @property
    def nu(self) -> float:
        """The unit of ν, the price by which an energy becomes a loss."""
        return self.loss / self.length**2


class Score(NamedTuple):
    """How well a fit matches, from 0 to 1, and whether that is so low that it has failed."""

    value: float
    is_poor: bool


class Seen(NamedTuple):
    """One image of a subject, brought back onto the voxels of a template.

    Attributes:
        values: The values as the loss compares them, or NaN outside the subject's field of view.
        brightness: The subject's own values for which the loss has 0, and a step of 1.
        labels: Like `values`, but the subject's own labels, if it is an image of labels.
    """

    values: Voxels
    brightness: tuple[float, float]
    labels: Voxels | None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DataTerm(abc.ABC):
    """One way to compare a moved source with targets, with all the defaults that go with it.

    A subclass must give `name`, `power` and `loss`. Everything else has a default that suits shapes
    whose points do not correspond. The pipeline never asks which subclass it has.

    `of` makes a term, which can then check and align targets. `with_widths` and `with_tolerance`
    complete it for a plan, and only then can it give a loss.

    Attributes:
        source: The specimen that is moved, as it was given.
        options: The user's options. Among several objects, they are this object's own.
        width: The width of the flow's kernel.
        loss_width: The width of the loss in the last stage, or None if the loss has no width.
        gaussian_tol: The tolerance of the loss's Gaussian, or None for exact sums.
        is_template: Whether the source will change, as the template of an atlas does.
    """

    source: Item
    options: Options
    width: float = math.nan
    loss_width: float | None = None
    gaussian_tol: float | None = None
    is_template: bool = False

    name: ClassVar[str]
    """The value of the option `loss` that chooses this term."""
    softness: ClassVar[float] = 0.02
    """About the share of a difference that a fit leaves. With less, curves and clouds wander among
    many nearly equal minima."""
    clear_gain: ClassVar[float] = 0.93
    """The share of a `misfit` below which another alignment fits clearly better. The two sides of
    a symmetric skull differ by up to 2%."""

    # What kind of loss it is.

    @property
    def takes_images(self) -> bool:
        """Whether the term compares images."""
        return False

    @property
    def has_width(self) -> bool:
        """Whether the loss has a width, which `loss_width` sets and coarse stages enlarge."""
        return False

    @property
    def is_matched(self) -> bool:
        """Whether each of the source's points has its own point in the target."""
        return False

    @property
    def may_be_mirrored(self) -> bool:
        """Whether the alignment tries the mirror image without being told to."""
        return True

    @property
    @abc.abstractmethod
    def power(self) -> int:
        """The k for which the loss grows by the factor c^k if all lengths grow by the factor c."""

    @abc.abstractmethod
    def loss(self, target: Item, scale: float | None) -> losses.AbstractLoss:
        """The loss of the moved `points` against the target, with `scale` for the loss's width.

        Its arrays must have the type `options.dtype`.
        """

    def padded(self, target: Item, targets: Sequence[Item]) -> Item:
        """The target, filled to a round size that holds the largest, with what counts for nothing.

        Losses of one size share their compiled code.
        """
        return target

    # Making a term, and changing it.

    @classmethod
    def of(cls, source: Shape | Image, options: Options, *, is_template: bool) -> Self:
        """The term for a source."""
        term = cls(source=source, options=options, is_template=is_template)
        term._require_kind(source, "The source")
        if options.partial and (refusal := term.why_not_partial()):
            raise ValueError(f"{option('partial')} {refusal}")
        return term

    @classmethod
    def suits(cls, item: Shape | Image) -> bool:
        """Whether this term is meant for an object, when one loss is named for several objects."""
        return isinstance(item, Shape)

    def why_not_partial(self) -> str | None:
        """The rest of the error for the option `partial`, or None if targets may be cut."""
        return f"is not possible with the {self.name} loss. Leave it out, or give another loss."

    def with_source(self, source: Item) -> Self:
        """The same term for a source of the same kind, such as an atlas's next template."""
        return dataclasses.replace(self, source=source)

    def adapted_to(self, targets: Sequence[Item]) -> Self:
        """The term with the defaults that depend on how the aligned targets relate to it."""
        return self

    def with_widths(self, width: float, targets: Sequence[Item]) -> Self:
        """The term for a kernel of this width, with its `loss_width` given or chosen."""
        loss_width = self.options.loss_width if self.has_width else None
        if self.has_width and loss_width is None:
            detail = min(width, _WIDTH * radius(self.body) or width)  # the kernel may be wide
            loss_width = max(_LOSS_WIDTH * detail, *map(self.resolution, [self.source, *targets]))
        return dataclasses.replace(self, width=width, loss_width=loss_width)  # type: ignore[arg-type]

    def with_tolerance(self, gaussian_tol: float | None) -> Self:
        """The finished term, whose Gaussians are summed to this tolerance."""
        return dataclasses.replace(self, gaussian_tol=gaussian_tol)

    # What the flow moves, and the units that the fit counts in.

    @functools.cached_property
    def flow_points(self) -> FlowPoints:
        """The points that the flow moves for the source, with the rows of each object."""
        return FlowPoints(self.source)

    @property
    def points(self) -> Points:
        """The array of the points that the flow moves."""
        return self.flow_points.points

    @functools.cached_property
    def cleaned_source(self) -> Item:
        """The source without what must not count."""
        return self.cleaned(self.source)

    @functools.cached_property
    def body(self) -> Points:
        """`points` without any strays, which must not set a scale or a pose."""
        return present_points(self.cleaned_source)

    @functools.cached_property
    def units(self) -> Units:
        """The units in which the source's size is near 1."""
        length = unit_near(radius(self.body), max(self.power, 2), "radius is")
        return Units(length, self.loss_unit(length))

    def loss_unit(self, length: float) -> float:
        """The unit of the loss of `in_units_of(length)`."""
        return length**self.power

    def in_units_of(self, length: float) -> Self:
        """The term with its source and its widths as multiples of `length`."""
        return dataclasses.replace(
            self,
            source=specimen_in_units_of(self.source, length),
            width=self.width / length,
            loss_width=self.loss_width and self.loss_width / length,
        )

    # Preparing a target.

    def check(self, item: Item, name: str) -> None:
        """Refuse a source or a target, called `name`, that this term cannot compare."""
        if isinstance(item, Objects) != isinstance(self.source, Objects):
            raise ValueError(
                f"Of {name} and the source, only one consists of named objects. Give both as "
                f"dictionaries, or as folders with {option('objects', True)}."
            )
        if not isinstance(item, Objects):
            self._require_kind(item, name)
        require_dimension(item, self.points.shape[1], name, "the source")
        if isinstance(item, Shape) and not present(item).any():
            raise ValueError(f"{name} has only missing points.")

    def _require_kind(self, item: Item, name: str) -> None:
        if isinstance(item, Image) != self.takes_images:
            raise ValueError(
                f"{name} is {'not an' if self.takes_images else 'an'} image, but the loss is "
                f"'{self.name}'. Give two images or two shapes; {option('loss')} and, for an array "
                f"or a .npy file, {option('kind')} say which."
            )

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        """A target in the source's unit and order of axes and labels, and notes on what changed."""
        assert isinstance(target, Shape) and isinstance(self.source, Shape)
        found = reconcile(target, self.source, name, "the source", matched=self.is_matched)
        return found.shape, found.notes

    def cleaned(self, target: Item) -> Item:
        """The target without what must not count. All methods below take a cleaned target."""
        return target

    def alignment(self, target: Item, how: str) -> Matrix:
        """The map that best takes the source to the target, of the kind that `align` names."""
        source, scale = self.cleaned_source, how == "similarity"
        return align(source.points, target.points, scale=scale, matched=self.is_matched)

    def misfit(self, target: Item) -> float:
        """How badly the unmoved source fits an aligned target, to choose between alignments."""
        source = self.cleaned_source
        gaps = self.residual(source, target) or 0.0, self.shortfall(source, target)
        return math.hypot(*gaps, _NO_MISFIT * radius(self.body))

    def better_loss(self, targets: Sequence[Item]) -> str | None:
        """The name of a loss that suits these aligned targets where this one does not."""
        return None

    def obstacle(self, target: Item) -> str | None:
        """What will make an unaligned target hard to reach, as the rest of a sentence about it."""
        shift = np.linalg.norm(self.body.mean(axis=0) - present_points(target).mean(axis=0))
        if shift > _FAR * radius(self.body) > 0:
            remedy = option("align", "rigid")
            return f"lies far from the source, and the way there distorts it. Give {remedy}."
        return None

    # The defaults. With several objects, the lead's term is asked for `kernel_widths` and
    # `control_points`, and is given the points of all the objects.

    def kernel_widths(self, points: Points, travel: float) -> tuple[float, float | None]:
        """The width of the kernel of a flow of these points, and the width of any coarse kernel."""
        size, options = radius(points) or travel or 1.0, self.options
        width = options.width or _WIDTH * size
        if options.width is None and options.coarse_width is None and travel > width:
            # A narrow kernel moves a whole shape only by crushing it on the way.
            return width, _COARSE_WIDTH * max(size, travel)
        return width, options.coarse_width

    def control_points(self, points: Points) -> ControlPoints:
        """Where the momenta of a flow of these points sit, unless the user has given the places."""
        if self.options.control_spacing is not None:
            return thinned(points, self.options.control_spacing)
        if len(points) > _MOST_CONTROL_POINTS and not self.options.kernel_tol:
            return thinned(points, self.width / 3)  # which is fine enough for any smooth field
        return ControlPoints()

    def coarse_scales(self, travel: float) -> list[float]:
        """The loss's widths in the coarse stages: its own, doubled until it bridges the travel."""
        if self.loss_width is None or self.options.loss_width is not None:
            return []  # a user who gives a width has asked for one loss
        doublings = int(np.log2(max(travel / self.loss_width, 1)) + 1)
        return [self.loss_width * 2.0**k for k in range(doublings, 0, -1)]

    def drafts(self, is_coarse: bool) -> Sequence[Draft] | None:
        """The few steps that a stage tries first, or None to leave that to the flow."""
        return None

    def default_nu(self, scale: float | None) -> float:
        """ν for the loss at this scale: `softness` times what it charges for a bump of energy 1.

        Moving the whole source by δ costs stiffness·δ², and one bump of the kernel moves only a
        share of the source.
        """
        delta = (scale or self.width) / 4
        directions = np.eye(self.points.shape[1])[:3, None]
        copies = (self.points + delta * directions).astype(self.options.dtype)
        loss = losses.evaluator_of(self._own_loss(scale))
        stiffness = float(np.mean([loss(points).value for points in copies])) / delta**2
        return self._softness() * self._share_of_a_bump() * stiffness

    def _own_loss(self, scale: float | None) -> losses.AbstractLoss:
        """The loss against the source itself."""
        return self.loss(self.source, scale)

    def _softness(self) -> float:
        return self.softness

    def _share_of_a_bump(self) -> float:
        """How much of the source one bump of the kernel moves, from 0 to 1."""
        sample = self.body[np.random.default_rng(0).permutation(len(self.body))[:_SAMPLE]]
        squares = scipy.spatial.distance.cdist(sample, sample, "sqeuclidean")
        return float(np.mean(np.exp(-squares / self.width**2)))

    @property
    def default_tol(self) -> float:
        """The relative change at which a search stops. Later digits only slide points along."""
        return 1e-3

    @property
    def default_kernel_tol(self) -> float | None:
        """The tolerance of the flow's Gaussians, or None to leave it to the cost of the sums."""
        return None

    def work(self, targets: Sequence[Item]) -> tuple[Work, float] | None:
        """The Gaussian sums that the loss takes and their width, or None if it takes none."""
        return None

    def settings(self) -> dict[str, object]:
        """The options that give this term again, for a report."""
        return {"loss": self.name, "loss_width": self.loss_width}

    def notes(self) -> list[str]:
        """What may surprise the user about the term's options, each with the option's name."""
        return []

    # Distances.

    def travel(self, target: Item) -> float:
        """About how far the source's points must go.

        Overlapping shapes can have further to go than to each other's nearest points.
        """
        x, y = self.body, present_points(target)
        shift = float(np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)))
        return max(shift, rms_distance_to_points(x, y), rms_distance_to_points(y, x))

    def resolution(self, item: Item) -> float:
        """The distance below which a loss sees how a shape was sampled, and not its form.

        It is the median size of a cell, or else the median gap between points.
        """
        shape = without_missing(item)
        x, cells = shape.points, shape.cells
        if cells is not None:
            return float(np.median(np.linalg.norm(x[cells[:, 1]] - x[cells[:, 0]], axis=1)))
        return float(np.median(scipy.spatial.KDTree(x).query(x, 2)[0][:, 1])) if len(x) > 1 else 0.0

    def distances(self, moved: Item, target: Item) -> dict[str, Float[np.ndarray, " n"]]:
        """For each of the moved source's shapes, how far each of its points is from the target."""
        assert isinstance(target, Shape)
        return {"": distances_to(target, moved.points)}

    def residual(self, moved: Item, target: Item) -> float | None:
        """The RMS distance from the moved source to the target, or None for images."""
        return rms_distance_to(without_missing(target), moved.points)

    def shortfall(self, moved: Item, target: Item) -> float:
        """The RMS distance back from the target, which shows a part that nothing has reached.

        It is 0 where it could show nothing that `residual` does not.
        """
        return rms_distance_to(without_missing(moved), target.points)

    # Judging a fit.

    def penalty(self, target: Item, ends: Points) -> float:
        """The part of the last stage's loss that is a penalty, where the flow's points end here."""
        return 0.0

    def score(self, target: Item, ends: Points) -> Score:
        """How well the source matches the target, where the flow's points end here."""
        moved = self.moved_to(ends)
        visible = _POOR * (radius(self.body) or self.width)  # a single point has no radius
        # The residual looks from the source, and misses a part of the target that was not reached.
        gap = max(self.residual(moved, target) or 0.0, self.shortfall(moved, target))
        return Score(1 / (1 + (gap / visible) ** 2), gap > max(visible, self.resolution(target)))

    def moved_to(self, ends: Points) -> Item:
        """The cleaned source, where the flow's points end here."""
        return self.cleaned(self.flow_points.moved_to(ends))

    def sign_of_cut(self, target: Item) -> str | None:
        """Why the target may be only a part of the source, as a sentence without its full stop."""
        return None

    def doubts(self, target: Item) -> list[str]:
        """Sentences on what looks wrong with the target, however well it is matched."""
        return []

    def hint(self) -> str:
        """A sentence on what else to try after a bad fit, or nothing."""
        return ""

    def image_grids(self, target: Item) -> ImageGrids | None:
        """The grids that a fitted flow must remember, if the term compares images."""
        return None

    # What an atlas needs in order to move its template.

    def matches(self, key: str) -> bool:
        """Whether the points of the object with this name correspond to those of the targets."""
        return self.is_matched

    def goals(self, target: Item) -> Points | None:
        """Where each of `points` is to go, or NaN, if the loss is a plain sum of squares."""
        return None

    def compliance(self) -> Float[np.ndarray, " n"]:
        """How far a force of 1 holds each of `points` from its match, or 0 if it has no match."""
        return np.zeros(len(self.points))

    def seen(self, target: Item, ends: Points) -> dict[str, Seen]:
        """Each of the target's images on the source's voxels, where the flow's points end here."""
        return {}


def specimen_in_units_of(item: Item, length: float) -> Item:
    """A specimen with its lengths as multiples of `length`."""
    if length == 1:
        return item
    objects = {
        key: moved_back(one, np.diag([*[length] * one.values.ndim, 1.0]))
        if isinstance(one, Image)
        else Shape(one.points / length, one.cells, one.name)
        for key, one in objects_of(item).items()
    }
    return with_objects(item, objects)


def unit_near(size: float, power: int, what: str) -> float:
    """A power of two near `size`, for a loss that goes as this power of it."""
    digits = math.log2(size or 1.0)
    if power * abs(digits) > _MOST_DIGITS:
        raise ValueError(
            f"The source's {what} {size:.2g}, which puts its loss beyond the range of "
            "float64. Rescale the source and the targets."
        )
    return 2.0 ** (_UNIT_STEP * round(digits / _UNIT_STEP))
