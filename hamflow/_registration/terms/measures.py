"""Data terms for curves, surfaces and clouds, which are compared as measures.

With the option `partial`, every distance is taken from the target to the source and none back,
since a part of the source then has nothing to be near.
"""

import abc
import functools
import itertools
from collections.abc import Sequence
from typing import ClassVar, final

import numpy as np
import scipy.spatial

from ... import kernels, losses
from ..._base.sizes import padded, rounded_up
from ..._base.spelling import option
from ..._data.grids import Matrix, Points
from ..._data.nearest import rms_distance_to_points
from ..._data.shapes import Image, Shape, origin_of
from ..._data.specimens import Item, present_points, without_missing
from ..._data.strays import Cells, sizes_of, without_strays
from ..._flows import align_to_part, radius
from ..summing import Work
from .base import DataTerm

MeasureLoss = losses.Current | losses.Varifold | losses.PointCloud

_SURFACE_SOFTNESS = 0.005  # surfaces bear a closer match than curves and clouds do
_LESS_AREA = 0.95  # of the other's, at one size, from which a plain varifold begins to crush

# A target looks cut if it shows any of these three signs.
_SMALLER = 0.85  # of the source's length or area
_RIM = 0.5  # radii of boundary, beyond what the source has
_ONE_SIDED = 1.5  # times as far from the source to the target as back


def is_mesh(item: Item) -> bool:
    """Whether it is a curve or a surface. Labelled points are landmarks, even on a curve."""
    if not isinstance(item, Shape) or item.cells is None:
        return False
    origin = origin_of(item)
    return origin is None or not origin.point_names


class _MeasureTerm(DataTerm):
    """The squared distance between two measures, in the norm of a Gaussian of the loss's width."""

    has_width = True

    @abc.abstractmethod
    def _whole(self, target: Item, kernel: kernels.Gaussian) -> tuple[MeasureLoss, Points]:
        """The loss for all of the source, and the source's points, padded for the loss."""

    @abc.abstractmethod
    def _atoms(self, item: Item) -> int:
        """How many weighted points make up the item's measure."""

    @abc.abstractmethod
    def _features(self, dim: int) -> int:
        """How many numbers each of the measure's weighted points carries."""

    def _rounded(self, count: int) -> int:
        return rounded_up(count, is_linear=self.gaussian_tol is not None)

    @property
    def _spares_surplus(self) -> bool:
        """Whether the loss lets one shape be where the other has nothing."""
        return self.options.partial

    def _sparing(self, whole: MeasureLoss, points: Points, target: Item) -> losses.AbstractLoss:
        """The loss that does so, from what `_whole` gives for the target."""
        return losses.Partial(whole, points)

    def loss(self, target: Item, scale: float | None) -> losses.AbstractLoss:
        return self._loss(target, scale, is_partial=self._spares_surplus)

    def _own_loss(self, scale: float | None) -> losses.AbstractLoss:
        """Where a partial target has anything, a bump costs what it does in the whole loss."""
        source = without_missing(self.source)
        return self._loss(self.padded(source, [source]), scale, is_partial=False)

    def _loss(self, target: Item, scale: float | None, *, is_partial: bool) -> losses.AbstractLoss:
        assert scale is not None
        whole, points = self._whole(target, kernels.Gaussian(scale, self.gaussian_tol))
        loss = self._sparing(whole, points, target) if is_partial else whole
        return losses.of_rows(loss, slice(0, len(self.points)), len(points))

    def work(self, targets: Sequence[Item]) -> tuple[Work, float]:
        assert self.loss_width is not None
        shapes = self.source, max(targets, key=self._atoms)
        points = np.concatenate([present_points(shape) for shape in shapes])
        atoms, features = sum(map(self._atoms, shapes)), self._features(points.shape[1])
        work = Work.of_loss(atoms, features, points, self.options.dtype)
        if self._spares_surplus:  # its densities cost about one more sum, of a single column
            work = work._replace(sums=[*work.sums, work.sums[0]._replace(columns=1)])
        return work, self.loss_width

    def why_not_partial(self) -> None:
        """Any measure may be cut."""

    def residual(self, moved: Item, target: Item) -> float | None:
        return (super().shortfall if self.options.partial else super().residual)(moved, target)

    def shortfall(self, moved: Item, target: Item) -> float:
        return 0.0 if self.options.partial else super().shortfall(moved, target)

    def travel(self, target: Item) -> float:
        if self.options.partial:  # a cut moves the target's centre, which therefore says nothing
            return rms_distance_to_points(self.body, present_points(target))
        return super().travel(target)

    def alignment(self, target: Item, how: str) -> Matrix:
        if self.options.partial:
            return align_to_part(self.body, present_points(target), scale=how == "similarity")
        return super().alignment(target, how)

    def obstacle(self, target: Item) -> str | None:
        if not self.options.partial:
            return super().obstacle(target)
        if self.travel(target) > radius(self.body) > 0:
            return (
                "lies away from the source, and would be matched to whichever part is nearest. "
                f"Give {option('align', 'rigid')}."
            )
        return None

    def hint(self) -> str:
        if self.options.partial:
            return f"With {option('partial')} the source must be whole; if it is cut, swap the two."
        return ""

    def sign_of_cut(self, target: Item) -> str | None:
        """A whole target can show these signs too, so they only explain a fit that went wrong."""
        sign = None if self.options.partial else _sign_of_cut(self.cleaned_source, target)
        return sign and f"The target {sign}"


@final
class CloudTerm(_MeasureTerm):
    """Points alone. Any cells are ignored."""

    name = "cloud"
    power = 0  # each point has a weight without a unit

    def _whole(self, target: Item, kernel: kernels.Gaussian) -> tuple[MeasureLoss, Points]:
        dtype, count = self.options.dtype, len(self.points)
        loss = losses.PointCloud(target.points.astype(dtype), kernel=kernel)
        rows = self._rounded(count)
        return losses.of_first_points(loss, count, rows), padded(self.points, rows, "edge").astype(
            dtype
        )

    def padded(self, target: Item, targets: Sequence[Item]) -> Shape:
        """A cloud is filled with missing points."""
        spare = self._rounded(max(len(other.points) for other in targets)) - len(target.points)
        return Shape(np.pad(target.points, [(0, spare), (0, 0)], constant_values=np.nan))

    def cleaned(self, target: Item) -> Shape:
        assert isinstance(target, Shape)
        return without_strays(target, as_cloud=True)

    def _atoms(self, item: Item) -> int:
        return len(item.points)

    def _features(self, dim: int) -> int:
        return 1


class _MeshTerm(_MeasureTerm):
    """A measure that has an atom at the centre of each segment or triangle."""

    kind: ClassVar[type[losses.Current | losses.Varifold]]

    @classmethod
    def suits(cls, item: Shape | Image) -> bool:
        return is_mesh(item)

    @property
    def power(self) -> int:
        """The loss is a length squared for curves, and an area squared for surfaces."""
        return 2 * (_cells(self.source).shape[1] - 1)

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        as_cloud = option("loss", "cloud")
        if item.cells is None:
            raise ValueError(
                f"{name} has no segments or triangles, which a {self.name} needs. "
                f"Give {option('loss', 'landmarks')} or {as_cloud}."
            )
        if item.cells.shape[1] != _cells(self.source).shape[1]:
            raise ValueError(
                f"Of {name} and the source, one is a curve and one a surface. Give {as_cloud}."
            )
        if without_missing(item).cells is None:
            raise ValueError(
                f"Every cell of {name} uses a missing point, so no {self.name} is left. "
                f"Give {as_cloud}."
            )

    def padded(self, target: Item, targets: Sequence[Item]) -> Shape:
        """A mesh is filled with unused points, and with cells of no size."""
        target = without_missing(target)
        points = self._rounded(max(len(other.points) for other in targets))
        cells = self._rounded(max(map(self._atoms, targets)))
        return Shape(padded(target.points, points, "edge"), padded(_cells(target), cells, "zeros"))

    def _whole(self, target: Item, kernel: kernels.Gaussian) -> tuple[MeasureLoss, Points]:
        # A flow moves only the points that are not missing, so the cells must count those.
        shapes = self.padded(self.source, [without_missing(self.source)]), without_missing(target)
        source, goal = (
            (shape.points.astype(self.options.dtype), _cells(shape)) for shape in shapes
        )
        return self.kind(source, goal, kernel=kernel), source[0]

    def cleaned(self, target: Item) -> Shape:
        assert isinstance(target, Shape)
        return without_strays(target)

    def _atoms(self, item: Item) -> int:
        return len(_cells(item))

    @property
    def _is_surface(self) -> bool:
        return _cells(self.source).shape[1] == 3

    def _softness(self) -> float:
        return _SURFACE_SOFTNESS if self._is_surface else self.softness


class VarifoldTerm(_MeshTerm):
    """Cells with their directions, whichever way they face."""

    name = "varifold"
    kind = losses.Varifold

    def better_loss(self, targets: Sequence[Item]) -> str | None:
        """A surface would have to be crushed or blown up to match one with another area."""
        if self.options.partial or self.is_template or not self._is_surface:
            return None  # a template must take on the walls that its subjects have
        own, theirs = self._relative_area, map(_area_at_unit_size, targets)
        is_unlike = any(min(own, area) < _LESS_AREA * max(own, area) for area in theirs)
        return "lenient" if is_unlike else None

    @functools.cached_property
    def _relative_area(self) -> float:
        return _area_at_unit_size(self.cleaned_source)

    def _features(self, dim: int) -> int:
        return dim * (dim + 1) // 2


@final
class LenientTerm(VarifoldTerm):
    """A varifold that lets the surface with more area keep the walls that the other lacks.

    Unlike the option `partial`, it takes the target to be whole when it aligns and when it judges.
    """

    name = "lenient"
    _spares_surplus = True

    def _sparing(self, whole: MeasureLoss, points: Points, target: Item) -> losses.AbstractLoss:
        assert isinstance(whole, losses.Varifold)
        may_be_larger = self._is_surface and not self.options.partial
        if may_be_larger and _area_at_unit_size(target) > self._relative_area:
            return losses.WithinTarget(whole)
        return super()._sparing(whole, points, target)

    def better_loss(self, targets: Sequence[Item]) -> None:
        return None


@final
class CurrentTerm(_MeshTerm):
    """Cells with their orientations."""

    name = "current"
    kind = losses.Current

    def hint(self) -> str:
        remedy = f"A current needs shapes oriented alike; try {option('loss', 'varifold')}."
        return f"{super().hint()} {remedy}".lstrip()

    def _features(self, dim: int) -> int:
        return dim


def _cells(item: Item) -> Cells:
    assert item.cells is not None  # as `check` has found
    return item.cells


def _sign_of_cut(source: Item, target: Item) -> str | None:
    """The rest of a sentence about the target, if its geometry suggests that it is cut."""
    source, target = without_missing(source), without_missing(target)
    x, y, own, other = source.points, target.points, source.cells, target.cells
    if own is None or other is None or own.shape[1] != other.shape[1]:
        there, back = (scipy.spatial.KDTree(b).query(a)[0] for a, b in [(x, y), (y, x)])
        is_one_sided = np.mean(there**2) > _ONE_SIDED**2 * np.mean(back**2)
        return "has no points near a part of the source" if is_one_sided else None
    is_curve = own.shape[1] == 2
    if (size := _size(y, other)) < _SMALLER * (whole := _size(x, own)):
        return f"has {size / whole:.0%} of the source's {'length' if is_curve else 'area'}"
    rim = _size(y, _boundary(other)) - _size(x, _boundary(own))
    if is_curve:
        return "has more loose ends than the source" if rim > 0 else None
    return "has an open edge that the source lacks" if rim > _RIM * radius(x) else None


def _area_at_unit_size(surface: Item) -> float:
    surface = without_missing(surface)
    points, cells = surface.points / (np.ptp(surface.points, axis=0).max() or 1.0), _cells(surface)
    areas, corners = sizes_of(points, cells), points[cells]
    if not areas.any():
        return 0.0
    # These are the moments of the triangles themselves, so they do not depend on how fine they are.
    corners = corners - np.average(corners.mean(axis=1), axis=0, weights=areas)
    squares = (np.sum(corners**2, axis=(1, 2)) + np.sum(corners.sum(axis=1) ** 2, axis=1)) / 12
    return float(areas.sum() / np.average(squares, weights=areas))


def _size(points: Points, cells: Cells) -> float:
    """The area of triangles, the length of segments, or the number of single points."""
    return float(np.sum(sizes_of(points, cells)))


def _boundary(cells: Cells) -> Cells:
    """The sides of triangles, or the ends of segments, that belong to only one."""
    corners = cells.shape[1]
    faces = np.sort(cells, axis=1)[:, list(itertools.combinations(range(corners), corners - 1))]
    distinct, counts = np.unique(faces.reshape(-1, corners - 1), axis=0, return_counts=True)
    return distinct[counts == 1]
