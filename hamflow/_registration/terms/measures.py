"""Curves, surfaces and clouds whose points do not correspond, compared as measures."""

import abc
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import numpy as np
import scipy.spatial
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ... import kernels, losses
from ..._base.spelling import option
from ..._data.nearest import rms_distance_to, rms_distance_to_points
from ..._data.shapes import Shape
from ..._data.specimens import Item, present_points, without_missing
from ..summing import Work
from .base import ROUGH_SOFTNESS, DataTerm

Mesh = tuple[ArrayLike, ArrayLike | None]
"""Points, and any cells."""

_SURFACE_SOFTNESS = 0.005


class _MeasureTerm(DataTerm):
    """The squared distance between two measures in a Gaussian kernel's norm."""

    has_width = True

    @staticmethod
    @abc.abstractmethod
    def between(source: Mesh, target: Mesh, kernel: kernels.Gaussian) -> losses.AbstractLoss:
        """The loss of arrays that may be traced."""

    @abc.abstractmethod
    def _atoms(self, item: Item) -> int:
        """How many weighted points make up the item's measure."""

    @abc.abstractmethod
    def _features(self, dim: int) -> int:
        """How many numbers each of those carries."""

    def _softness(self) -> float:
        return ROUGH_SOFTNESS

    def _arrays(self, item: Item, dtype: str) -> Mesh:
        """The item as `between` takes it."""
        return item.points.astype(dtype), item.cells

    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.AbstractLoss:
        assert scale is not None
        moving, fixed = (self._arrays(item, dtype) for item in (self.source, target))
        return self.between(moving, fixed, kernels.Gaussian(scale, tol))

    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        assert scale is not None
        delta, mesh = scale / 4, self._arrays(without_missing(self.source), dtype)
        costs = _costs(type(self), mesh, kernels.Gaussian(scale, tol), self._shifted(delta, dtype))
        return self._softness() * self._share(width) * float(np.mean(np.asarray(costs))) / delta**2

    def gap(self, moved: Item, target: Item) -> float:
        """From the source's points to the target's triangles or segments, or else its points."""
        return rms_distance_to(without_missing(target), moved.points)

    def shortfall(self, moved: Item, target: Item) -> float:
        return rms_distance_to(without_missing(moved), target.points)

    def travel(self, target: Item) -> float:
        """Overlapping shapes can have further to go than to each other's nearest points."""
        x, y = self.points, present_points(target)
        shift = float(np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)))
        return max(shift, rms_distance_to_points(x, y), rms_distance_to_points(y, x))

    def resolution(self, item: Item) -> float:
        """The median size of a cell, or else gap between points."""
        shape = without_missing(item)
        x, cells = shape.points, shape.cells
        if cells is not None:
            return float(np.median(np.linalg.norm(x[cells[:, 1]] - x[cells[:, 0]], axis=1)))
        return float(np.median(scipy.spatial.KDTree(x).query(x, 2)[0][:, 1])) if len(x) > 1 else 0.0

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        """The loss's width, doubled until it bridges the travel."""
        assert loss_width is not None
        doublings = int(np.log2(max(travel / loss_width, 1)) + 1)
        return [loss_width * 2.0**k for k in range(doublings, 0, -1)]

    def work(self, targets: Sequence[Item], dtype: str) -> Work:
        shapes = self.source, max(targets, key=self._atoms)
        points = np.concatenate([present_points(shape) for shape in shapes])
        features = self._features(points.shape[1])
        return Work.of_loss(sum(map(self._atoms, shapes)), features, points, dtype)


@eqx.filter_jit
def _costs(
    term: type[_MeasureTerm],
    mesh: Mesh,
    kernel: kernels.Gaussian,
    copies: Float[np.ndarray, "k n d"],
) -> Float[Array, " k"]:
    """The loss between a shape and each moved copy of it, in one compilation."""
    return jax.lax.map(term.between(mesh, mesh, kernel), copies)


@final
class CloudTerm(_MeasureTerm):
    """Points alone. Any cells are ignored."""

    name = "cloud"

    @staticmethod
    def between(source: Mesh, target: Mesh, kernel: kernels.Gaussian) -> losses.PointCloud:
        return losses.PointCloud(target[0], kernel=kernel)

    def padded(self, target: Item, targets: Sequence[Item]) -> Shape:
        """With missing points."""
        spare = max(len(other.points) for other in targets) - len(target.points)
        return Shape(np.pad(target.points, [(0, spare), (0, 0)], constant_values=np.nan))

    def _atoms(self, item: Item) -> int:
        return len(item.points)

    def _features(self, dim: int) -> int:
        return 1


class _MeshTerm(_MeasureTerm):
    """Segments or triangles."""

    @property
    def power(self) -> int:
        """That of a length squared, or of an area squared."""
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
        """With unused points, and cells of no size."""
        target = without_missing(target)
        points = max(len(other.points) for other in targets) - len(target.points)
        cells = max(map(self._atoms, targets)) - self._atoms(target)
        return Shape(
            np.pad(target.points, [(0, points), (0, 0)], "edge"),
            np.pad(_cells(target), [(0, cells), (0, 0)]),
        )

    def _arrays(self, item: Item, dtype: str) -> Mesh:
        """A flow moves only the points that are not missing, so the cells must count those."""
        return super()._arrays(without_missing(item), dtype)

    def _atoms(self, item: Item) -> int:
        return len(_cells(item))

    def _softness(self) -> float:
        return _SURFACE_SOFTNESS if _cells(self.source).shape[1] == 3 else ROUGH_SOFTNESS


@final
class VarifoldTerm(_MeshTerm):
    """Cells with their directions, whichever way they face."""

    name = "varifold"

    @staticmethod
    def between(source: Mesh, target: Mesh, kernel: kernels.Gaussian) -> losses.Varifold:
        return losses.Varifold(source, target, kernel=kernel)

    def _features(self, dim: int) -> int:
        return dim * (dim + 1) // 2


@final
class CurrentTerm(_MeshTerm):
    """Cells with their orientations."""

    name = "current"

    @staticmethod
    def between(source: Mesh, target: Mesh, kernel: kernels.Gaussian) -> losses.Current:
        return losses.Current(source, target, kernel=kernel)

    def hint(self) -> str:
        return f"A current needs shapes oriented alike; try {option('loss', 'varifold')}."

    def _features(self, dim: int) -> int:
        return dim


def _cells(item: Item) -> np.ndarray:
    assert item.cells is not None  # as `check` has found
    return item.cells
