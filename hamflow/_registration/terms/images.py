"""Images compared on a pyramid, through a grid of nodes: by difference, correlation or information.

Scales are lengths in space. At a scale, both images are reduced to voxels of a quarter of it, and
the windows of a correlation are Gaussians of that width.
"""

import abc
import dataclasses
import functools
import math
from typing import ClassVar, Self, final

import jax.numpy as jnp
import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jax import Array
from jaxtyping import Bool, Float

from ... import losses
from ..._base.spelling import option
from ..._data.grids import Grid
from ..._data.shapes import Image, grid_of
from ..._data.specimens import Item
from ..._imaging import pyramid
from ..._imaging.pyramid import VOXELS_IN_A_SCALE
from ..._imaging.sampling import are_inside
from ..image_pairs import check_overlap, in_unit_of, require_comparable
from ..masks import coverage, mask_on, masked
from ..nodes import Nodes, as_given
from ..options import Options
from ..poses import best_pose
from .base import DataTerm

Voxels = Float[np.ndarray, "*grid"]

_WIDTH = {2: 0.053, 3: 0.08}  # of the anatomy's radius; a volume could not afford the finer one
_LEAST_WIDTH = 2.0  # voxels
_LOSS_WIDTH = 1.5  # widths
_STAGES = (4.0, 2.0)  # loss widths
_FLOOR = 0.02  # of the anatomy's variance, below which a window counts as flat
_PADDING = 16  # voxels: targets of about one size share their compiled code


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScanTerm(DataTerm):
    """The source is `Nodes`, one kernel's width apart.

    Attributes:
        box: The source's voxels that count.
        width: The kernel's.
        loss_width: The scale of the last stage.
        mask: Which of the source's voxels count.
        target_mask: Where it is 0 in a target's space, nothing is compared.
    """

    box: tuple[slice, ...]
    width: float
    loss_width: float
    mask: Bool[np.ndarray, "*grid"] | None = None
    target_mask: Image | None = None

    takes_images = True
    has_width = True
    tol = 5e-3
    _SOFTNESS: ClassVar[float]
    _IGNORES_FLAT_REGIONS: ClassVar[bool] = False

    @classmethod
    def of(cls, image: Image, options: Options, key: str, *, is_template: bool) -> Self:
        """The term of the object `key`. A template's content changes, so all of it counts."""
        require_comparable(image, image, "The source")
        grid, inside = grid_of(image), pyramid.foreground(image)
        voxel = grid.voxel_volume ** (1 / len(grid.shape))
        size = pyramid.moments(inside, grid)[1]
        width = options.width or max(_WIDTH[len(grid.shape)] * size, _LEAST_WIDTH * voxel)
        is_cropped = cls._IGNORES_FLAT_REGIONS and not is_template
        box = pyramid.box_around(inside, grid) if is_cropped else (slice(None),) * inside.ndim
        nodes = _nodes(pyramid.cropped(image, box), width, voxel).points()
        return cls(
            Nodes(nodes, name=image.name, image=image),
            box=box,
            width=width,
            loss_width=options.loss_width_of(key) or _LOSS_WIDTH * max(width, voxel),
            mask=None if options.mask is None else mask_on(image, options.mask, "mask"),
            target_mask=options.target_mask,
        )

    @property
    def image(self) -> Image:
        assert isinstance(self.source, Nodes)
        return self.source.image

    @functools.cached_property
    def nodes(self) -> Grid:
        voxel = grid_of(self.image).voxel_volume ** (1 / self.image.values.ndim)
        return _nodes(self._boxed, self.width, voxel)

    @property
    def power(self) -> int:
        return self.image.values.ndim

    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.AbstractLoss:
        assert isinstance(target, Image) and scale is not None
        return self.loss_at(self.nodes, target, scale, dtype)

    def loss_at(self, nodes: Grid, target: Image, scale: float, dtype: str) -> losses.AbstractLoss:
        """The loss of where these nodes go. The target is in the source's frame."""

        def array(values: np.ndarray | float) -> Array:
            return jnp.asarray(np.asarray(values, dtype))

        source = self._level(scale)
        small = pyramid.reduced(self.normalised(target), scale / VOXELS_IN_A_SCALE)
        grid, padding = grid_of(source), [(0, -size % _PADDING) for size in small.values.shape]
        pullback = losses.Pullback(
            array(np.pad(small.values, padding, "edge")),
            array(np.linalg.inv(grid_of(small).affine)),
            list(map(array, pyramid.splines(nodes, grid))),
        )
        weights = self._voxel_weight(grid) * self._counted(grid, target)
        return self._loss(array(source.values), array(weights), pullback, grid, scale)

    @abc.abstractmethod
    def brightness(self, image: Image) -> tuple[float, float]:
        """The values that the loss takes for 0 and for a step of 1."""

    def normalised(self, image: Image) -> Image:
        """With the values that the loss compares."""
        zero, unit = self.brightness(image)
        return Image((image.values - zero) / unit, affine=image.affine)

    def pulled(self, target: Image, ends: Float[np.ndarray, "n d"]) -> Voxels:
        """The normalised target where the voxels in `box` go as the nodes do, or NaN outside it."""
        seen, splines = grid_of(target), pyramid.splines(self.nodes, grid_of(self._boxed))
        at = seen.indices_of(ends).reshape(*self.nodes.shape, -1)
        for spline in splines:
            at = np.tensordot(at, spline, (0, 1))
        values = scipy.ndimage.map_coordinates(self.normalised(target).values, at, mode="nearest")
        is_seen = are_inside(at.reshape(len(at), -1).T, seen.shape)
        return np.where(is_seen.reshape(values.shape), values, np.nan)

    @abc.abstractmethod
    def _loss(
        self, source: Array, weights: Array, pullback: losses.Pullback, grid: Grid, scale: float
    ) -> losses.AbstractLoss: ...

    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        """Moving a region by its own width costs a fixed share of what its voxels can lose.

        A coarse stage is stiffer, since it is to move whole regions and leave their details.
        """
        assert scale is not None
        dim = self.image.values.ndim
        region = (math.sqrt(math.pi) * width) ** dim
        stiffness = (scale / self.loss_width) ** 2
        return self._SOFTNESS * region * self._stake() / width**2 * stiffness

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        return [factor * self.loss_width for factor in _STAGES]

    def gap(self, moved: Item, target: Item) -> None:
        return None

    def travel(self, target: Item) -> float:
        return 0.0

    def check(self, item: Item, name: str) -> None:
        image = as_given(item)
        super().check(image, name)
        assert isinstance(image, Image)
        require_comparable(image, self.image, name)

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        assert isinstance(target, Image)
        image, notes = in_unit_of(target, self.image)
        return image if self.target_mask is None else masked(image, self.target_mask), notes

    def alignment(self, target: Item, how: str) -> Float[np.ndarray, "d+1 d+1"]:
        assert isinstance(target, Image)
        return best_pose(self._boxed, target, how, self.loss_width, self.loss_at)

    def obstacle(self, target: Item) -> str | None:
        assert isinstance(target, Image)
        return check_overlap(self.image, target)

    def is_poor(self, loss: float, at_rest: float) -> bool:
        return False

    def in_unit(self, source: Item, length: float) -> Self:
        width, loss_width = self.width / length, self.loss_width / length
        return dataclasses.replace(self, source=source, width=width, loss_width=loss_width)

    @functools.cached_property
    def _boxed(self) -> Image:
        return pyramid.cropped(self.normalised(self.image), self.box)

    @property
    def _volume(self) -> float:
        """The anatomy's."""
        return len(_anatomy(self.image)) * grid_of(self.image).voxel_volume

    def _level(self, scale: float) -> Image:
        if scale not in self._levels:
            self._levels[scale] = pyramid.reduced(self._boxed, scale / VOXELS_IN_A_SCALE)
        return self._levels[scale]

    @functools.cached_property
    def _levels(self) -> dict[float, Image]:
        return {}

    def _counted(self, grid: Grid, target: Image) -> Voxels:
        """From 0 to 1: how far each voxel is within the target's field of view, and the masks.

        That is judged before the deformation. Otherwise a fit would gain by hiding what differs.
        """
        masks = [(self.image, self.mask), (target, getattr(target, "mask", None))]
        counted = np.prod([coverage(image, mask, grid) for image, mask in masks], axis=0)
        if not counted.max() > 0.1 and any(mask is not None for _, mask in masks):
            raise ValueError(
                f"{option('mask')} and {option('target_mask')} leave nothing that both images "
                "show. Make them larger, or align the images first."
            )
        return counted

    def _voxel_weight(self, grid: Grid) -> float:
        return grid.voxel_volume

    def _stake(self) -> float:
        """About what a unit of volume can lose."""
        return 1.0


def _nodes(image: Image, width: float, voxel: float) -> Grid:
    """At that spacing, momenta can make nearly every field that the kernel allows."""
    return pyramid.nodes_over(grid_of(image), max(width, voxel))


def _anatomy(image: Image) -> Float[np.ndarray, " n"]:
    return image.values[pyramid.foreground(image)]


def _spread(image: Image) -> float:
    """The standard deviation within the anatomy; or where that is even, a part of its contrast."""
    values = _anatomy(image)
    low, high = np.quantile(values, [0.005, 0.995])
    contrast = abs(float(np.mean(values)) - pyramid.background(image))
    return max(float(np.std(values.clip(low, high))), contrast / 5)


@final
class DifferenceTerm(ScanTerm):
    """The sum of squared differences over the source's voxels."""

    name = "image"
    _SOFTNESS = 0.1

    @property
    def power(self) -> int:
        return 0

    def brightness(self, image: Image) -> tuple[float, float]:
        return 0.0, 1.0

    def _loss(
        self, source: Array, weights: Array, pullback: losses.Pullback, grid: Grid, scale: float
    ) -> losses.AbstractLoss:
        return losses.SquaredDifference(source, weights, pullback)

    def is_poor(self, loss: float, at_rest: float) -> bool:
        return loss > at_rest / 2 and loss > 0.5 * self._stake() * self._volume

    def hint(self) -> str:
        return f"If the images differ in brightness, give {option('loss', 'ncc')}."

    def _voxel_weight(self, grid: Grid) -> float:
        return grid.voxel_volume / grid_of(self.image).voxel_volume

    def _stake(self) -> float:
        return _spread(self.image) ** 2 / grid_of(self.image).voxel_volume


@final
class CorrelationTerm(ScanTerm):
    """Local normalised cross-correlation, integrated over the target."""

    name = "ncc"
    _SOFTNESS = 0.1
    _IGNORES_FLAT_REGIONS = True

    def brightness(self, image: Image) -> tuple[float, float]:
        return pyramid.background(image), _spread(image)

    def _loss(
        self, source: Array, weights: Array, pullback: losses.Pullback, grid: Grid, scale: float
    ) -> losses.AbstractLoss:
        dtype = source.dtype
        windows = [jnp.asarray(window.astype(dtype)) for window in pyramid.windows(grid, scale)]
        steps = [np.linalg.inv(np.asarray(m)[:-1, :-1]) for m in (grid.affine, pullback.to_indices)]
        floor, to_source, from_target = (
            jnp.asarray(np.asarray(x, dtype)) for x in (_FLOOR, *steps)
        )
        return losses.LocalCorrelation(
            source, weights, pullback, windows, floor, to_source, from_target
        )

    def is_poor(self, loss: float, at_rest: float) -> bool:
        """Unrelated images lose about half of the anatomy's volume, and a negative all of it.

        That shows only at rest, since a fit can slide bright stripes onto what were dark ones.
        """
        return loss > 0.3 * self._volume or at_rest > 0.8 * self._volume

    def hint(self) -> str:
        return f"If the images are different kinds of scan, give {option('loss', 'mi')}."


@final
class InformationTerm(ScanTerm):
    """Mutual information, times the source's volume."""

    name = "mi"
    _SOFTNESS = 0.5

    def brightness(self, image: Image) -> tuple[float, float]:
        """Its range, but for a few extreme voxels, which would leave the rest only a few bins."""
        ends = [*np.quantile(_anatomy(image), [0.002, 0.998]), pyramid.background(image)]
        return float(min(ends)), float(np.ptp(ends))

    def _loss(
        self, source: Array, weights: Array, pullback: losses.Pullback, grid: Grid, scale: float
    ) -> losses.AbstractLoss:
        return losses.MutualInformation(source, weights, pullback)
