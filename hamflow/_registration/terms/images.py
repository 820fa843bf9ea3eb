"""What the data terms for images share. `image_kinds.py` has the terms themselves.

The flow moves only a grid of nodes, and `losses.Pullback` carries their places to every voxel. A
scale is a length in space. At a scale, both images are reduced to voxels of a quarter of it, and
the windows of a correlation are Gaussians of that width. An image without an affine has the
identity for one, and is otherwise like any other.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self, cast

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from ... import losses
from ..._base.spelling import option
from ..._data.grids import Grid, Matrix, Points, transformed
from ..._data.shapes import Image, Shape, grid_of, header_of
from ..._data.specimens import FlowPoints, Item
from ..._fitting import Draft
from ..._flows import ImageGrids
from ..._imaging import content, edges, pairs, pyramid, relation
from ..._imaging.cleaning import cleaned
from ..._imaging.interpolation import (
    Voxels,
    along_axes,
    by_vote,
    cubic_on_host,
    linear,
    spline_matrices,
)
from ..._imaging.labels import has_labels
from ..._imaging.nodes import Nodes, near
from ..control_points import ControlPoints
from ..options import Options
from .base import DataTerm, Score, Seen, specimen_in_units_of
from .image_pose import best_pose

# These defaults were chosen on slices of brains.
_WIDTH = {2: 0.053, 3: 0.08}  # of the anatomy's radius; a volume could not afford the finer one
# Widths between nodes. At 1 the search takes a quarter longer, and overlaps grow by only 0.2%.
_SPACING = 1.125
_TEMPLATE_SPACING = 1.0  # as in every saved atlas, on whose nodes new subjects must be fitted
LEAST_WIDTH = 2.0  # voxels, since an image cannot steer a flow that bends within a voxel
_COARSE_WIDTH = 4.0  # widths, for the Gaussian that moves whole regions together
_LOSS_WIDTH = 1.5  # widths, so that a window holds the neighbourhood that one node moves
_COARSE_SCALES = (4.0, 2.0)  # loss widths; each stage halves the scale, as in a usual pyramid
_REACH = 1.5 * _COARSE_SCALES[0]  # loss widths: about the shift that the first stage can still feel

# Images deform mildly, so very few steps often serve. An error of 1.5% in the objective changes the
# overlap of brains' labels by under 0.3%. A coarse stage need only come near.
_DRAFTS = (
    Draft("midpoint", 1, 0.03),
    Draft("rk4", 1, 0.015),
    Draft("rk4", 2, 0.015),
    Draft("rk4", 3, 0.015),
)
_COARSE_DRAFTS = Draft("midpoint", 1, 0.1), Draft("rk4", 1, 0.1), Draft("rk4", 2, 0.1)

_VOXELS_IN_A_SCALE = 4  # so that a window holds enough voxels for a correlation

# Cells in a section, or noise, are finer than the loss's voxels, and differ between two images.
# What is left of them after reducing must not steer the flow, but it lets a smaller window suffice.
_TEXTURED = (0.2, 1.0)  # `texture_of` for sharp edges alone, and from which an image is all texture
_TEXTURED_STIFFNESS = 25.0
_TEXTURED_LOSS_WIDTH = 1.0

# These are about `edges.Agreement`.
_EDGES_AGREE = 0.3  # the score from which a polarity means something
_SAME_CONTRAST = (0.7, 0.55)  # at `_COARSE_SCALES`; one contrast gives over 0.85 and 0.65
_BY_CHANCE, _BY_STRAIN = 0.03, 1.2  # the second is for each unit of the spread of log det Dφ
_SURE_MATCH = 0.7  # a score that no flow reaches by chance
_PLAIN_MATCH = 0.3  # the least score of a match between images that have no texture
_REACHED = 0.95  # the share of a target mask that must end within a loss width of the source
_NO_SCORE = 0.02  # about what chance gives, so that two failed alignments are not told apart

_PADDING = 16  # voxels; targets of about one size then share their compiled code

Common = tuple[Array, Array, losses.Pullback, losses.Crushing | None]
"""What every loss of voxels takes first: the source's values, their weights, and so on."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ImageTerm(DataTerm):
    """What all the terms for images share.

    Attributes:
        shown: The source as the loss sees it: cleaned, and with any mask.
        box: The part of the source that the flow and the loss cover.
        anatomy: The voxels of the box that show something, or None if all may.
        grain: The loss's width for this image if no option is given, at which fits are judged.
        texture: From 0 to 1, how far the image is made of detail that is too fine for the loss.
        detail: The width of the kernel that this image would have alone.
        spacing: The distance between nodes, in that width.
    """

    source: Image
    shown: Image = dataclasses.field(default_factory=lambda: Image(np.zeros((1, 1))))
    box: tuple[slice, ...] = ()
    anatomy: content.Mask | None = None
    grain: float = math.nan
    texture: float = 0.0
    detail: float = math.nan
    spacing: float = math.nan

    takes_images = True
    has_width = True
    default_tol = 5e-3  # the last steps of a search fit little but the images' noise
    default_kernel_tol = 3e-3  # the coarsest lattice, whose error is still far below the noise
    softness = 0.1
    clear_gain = 0.5
    default_crushing: ClassVar[float] = 0.0
    ignores_flat_regions: ClassVar[bool] = False
    is_over_the_target: ClassVar[bool] = False

    @abc.abstractmethod
    def brightness(self, image: Image) -> tuple[float, float]:
        """The values of an image that the loss takes for 0, and for a step of 1."""

    @abc.abstractmethod
    def _compared(
        self, common: Common, grid: Grid, scale: float, target: Image
    ) -> losses.AbstractLoss:
        """The loss of the reduced source, whose voxels lie on `grid`, and the reduced target."""

    @classmethod
    def of(cls, source: Shape | Image, options: Options, *, is_template: bool) -> Self:
        term = super().of(source, options, is_template=is_template)
        pairs.require_comparable(term.source, term.source, "The source")
        shown = pairs.prepared(term.source, options.mask, "mask")
        grid, inside = grid_of(shown), content.foreground(shown)
        size = content.girth(inside, grid)
        natural = max(_WIDTH[inside.ndim] * size, LEAST_WIDTH * grid.voxel_size)
        detail, grain = options.width or natural, _LOSS_WIDTH * natural
        fine = relation.texture_of(shown, grain / _VOXELS_IN_A_SCALE, 2 * grain)
        texture = float(np.interp(fine, _TEXTURED, [0, 1]))
        widths = float(np.interp(texture, [0, 1], [_LOSS_WIDTH, _TEXTURED_LOSS_WIDTH]))
        # A template's content changes, so all of it must count.
        is_cropped = cls.ignores_flat_regions and not is_template
        box = content.box_around(inside, grid) if is_cropped else (slice(None),) * inside.ndim
        return dataclasses.replace(
            term,
            shown=shown,
            box=box,
            anatomy=inside[box] if is_cropped else None,
            grain=grain,
            texture=texture,
            detail=detail,
            spacing=_TEMPLATE_SPACING if is_template else _SPACING,
            loss_width=options.loss_width or widths * max(detail, grid.voxel_size),  # type: ignore[arg-type]
        )

    @classmethod
    def suits(cls, item: Shape | Image) -> bool:
        return isinstance(item, Image)

    def why_not_partial(self) -> str:
        return (
            "is for surfaces, curves and clouds, not for images. Leave it out, and mark the region "
            f"that they share by {option('mask')}."
        )

    def with_widths(self, width: float, targets: Sequence[Item]) -> Self:
        """The loss's width is known already, since the alignment needs it."""
        return dataclasses.replace(self, width=width)

    def _at_least(self, width: float) -> Self:
        """The term with a kernel that is no narrower than this, unless the user has given one."""
        is_kept = self.options.width is not None or width <= self.detail
        return self if is_kept else dataclasses.replace(self, detail=width)

    def in_units_of(self, length: float) -> Self:
        shown = cast(Image, specimen_in_units_of(self.shown, length))
        changed = super().in_units_of(length)
        return dataclasses.replace(
            changed, detail=self.detail / length, grain=self.grain / length, shown=shown
        )

    def with_source(self, source: Item) -> Self:
        assert isinstance(source, Image)
        return dataclasses.replace(self, source=source, shown=cleaned(source))

    @property
    def may_be_mirrored(self) -> bool:
        """A section can land on its slide either way up, but a scan's header knows its sides."""
        return self.source.values.ndim == 2

    @property
    def power(self) -> int:
        """The loss is an integral over the image."""
        return self.source.values.ndim

    # The nodes, and the defaults.

    @functools.cached_property
    def nodes(self) -> Nodes:
        """A grid over `box`, about a width apart, on which momenta can make any smooth field.

        Where the image shows nothing, no detail can be steered, so most nodes are left out there.
        """
        voxels = grid_of(self._boxed)
        grid = pyramid.nodes_over(voxels, self.spacing * max(self.detail, voxels.voxel_size))
        return Nodes.of(grid, None if self.anatomy is None else near(self.anatomy, voxels, grid))

    @functools.cached_property
    def flow_points(self) -> FlowPoints:
        return FlowPoints(self.source, {"": self.nodes.points()})

    @property
    def body(self) -> Points:
        return self.points

    def moved_to(self, ends: Points) -> Image:
        return self.shown

    def kernel_widths(self, points: Points, travel: float) -> tuple[float, float]:
        return self.detail, self.options.coarse_width or _COARSE_WIDTH * self.detail

    def control_points(self, points: Points) -> ControlPoints:
        """A grid along the image's axes: the nodes, or one that also covers any other objects."""
        spacing = self.options.control_spacing
        if spacing is None and len(points) == len(self.points):
            return ControlPoints(nodes=self.nodes)
        own = self.nodes.grid
        grid = pyramid.nodes_around(points, own, spacing or float(own.spacing.max()))
        return ControlPoints(grid.points(), spacing, Nodes.of(grid))

    def coarse_scales(self, travel: float) -> list[float]:
        return [factor * self._last_scale for factor in _COARSE_SCALES]

    def drafts(self, is_coarse: bool) -> Sequence[Draft]:
        return _COARSE_DRAFTS if is_coarse else _DRAFTS

    def default_nu(self, scale: float | None) -> float:
        """Moving a region by its own width costs the share `softness` of what its voxels can lose.

        A coarse stage is stiffer by the square of its scale, since it is to move whole regions and
        to leave their details.
        """
        assert scale is not None
        region = (math.sqrt(math.pi) * self.width) ** self.source.values.ndim
        stiffness = (scale / self._last_scale) ** 2 * _TEXTURED_STIFFNESS**self.texture
        return self.softness * region * self._loss_by_volume / self.width**2 * stiffness

    def settings(self) -> dict[str, object]:
        return super().settings() | {"crushing": self._crushing}

    # The loss.

    def loss(self, target: Item, scale: float | None) -> losses.AbstractLoss:
        assert isinstance(target, Image) and scale is not None
        return self._loss_at(self.nodes, target, scale)

    def _loss_at(self, nodes: Nodes, target: Image, scale: float) -> losses.AbstractLoss:
        """The loss of where these nodes go. The target is in the source's frame."""
        source = self._reduced_source(scale)
        small = self._normalised(target, pyramid.reduced(target, scale / _VOXELS_IN_A_SCALE))
        source, small = self._softened(source), self._softened(small)
        grid, seen, filling = grid_of(source), grid_of(small), nodes.filling.tocoo()
        pullback = losses.Pullback(
            self._array(np.pad(small.values, [(0, -n % _PADDING) for n in seen.shape], "edge")),
            self._array(np.linalg.inv(seen.affine)),
            losses.Sparse(self._array(filling.data), filling.row, filling.col, filling.shape),
            list(map(self._array, spline_matrices(nodes.grid, grid))),
            self._array(np.linalg.inv(grid.affine[:-1, :-1])),
            self._array(seen.affine[:-1, :-1]),
        )
        weights = self._weights(grid, target)
        crushing = losses.Crushing(self._array(self._prices(weights))) if self._crushing else None
        common = self._array(source.values), self._array(weights), pullback, crushing
        return self._compared(common, grid, scale, small)

    def _softened(self, image: Image) -> Image:
        """A reduced image as the loss takes it."""
        return image

    def penalty(self, target: Item, ends: Points) -> float:
        """NumPy evaluates it, since compiling it for one call would take longer."""
        if not self._crushing:
            return 0.0
        assert isinstance(target, Image)
        grid = grid_of(self._reduced_source(self._last_scale))
        places = along_axes(spline_matrices(self.nodes.grid, grid), self.nodes.filled(ends))
        slopes = np.array([np.gradient(coordinate) for coordinate in places])
        jacobians = np.einsum("ik...,kj->ij...", slopes, np.linalg.inv(grid.affine[:-1, :-1]))
        crushing = losses.Crushing(self._prices(self._weights(grid, target)))  # type: ignore[arg-type]
        return float(crushing(list(map(list, jacobians))))

    def _weights(self, grid: Grid, target: Image) -> Voxels:
        """Each voxel's weight: its volume, as far as it is within the target's view and the masks.

        That is judged before the deformation. Otherwise a fit would gain by hiding what differs.
        """
        counted = pairs.coverage(self.shown, grid) * pairs.coverage(target, grid)
        if not counted.max() > 0.1 and (self.options.mask or self.options.target_mask):
            raise ValueError(
                f"{option('mask')} and {option('target_mask')} leave nothing that both images "
                "show. Make them larger, or align the images first."
            )
        return self._weight_by_volume * grid.voxel_volume * counted

    def _prices(self, weights: Voxels) -> Voxels:
        """What it costs to crush each voxel to nothing."""
        return self._crushing * self._loss_by_volume / self._weight_by_volume * weights

    @property
    def _crushing(self) -> float:
        given = self.options.crushing
        return given if isinstance(given, float) else self.default_crushing

    @property
    def _weight_by_volume(self) -> float:
        """The weight of a unit of volume in the loss."""
        return 1.0

    @functools.cached_property
    def _loss_by_volume(self) -> float:
        """About what a unit of volume adds to the loss if it does not match at all."""
        return 1.0

    @property
    def _last_scale(self) -> float:
        assert self.loss_width is not None
        return self.loss_width

    def _array(self, values: np.ndarray | float) -> Array:
        return jax.device_put(np.asarray(values, self.options.dtype, order="C"))

    def _normalised(self, image: Image, copy: Image | None = None) -> Image:
        """The image, or a smaller copy of it, with the values that the loss compares."""
        (zero, unit), copy = self.brightness(image), copy or image
        return Image((copy.values - zero) / unit, affine=copy.affine)

    @functools.cached_property
    def _boxed(self) -> Image:
        return pyramid.cropped(self.shown, self.box)

    def _reduced_source(self, scale: float) -> Image:
        """The source reduced for this scale. It is kept, since all the targets share it."""
        if scale not in self._pyramid:
            small = pyramid.reduced(self._boxed, scale / _VOXELS_IN_A_SCALE)
            self._pyramid[scale] = self._normalised(self.shown, small)
        return self._pyramid[scale]

    @functools.cached_property
    def _pyramid(self) -> dict[float, Image]:
        return {}

    # Targets.

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        assert isinstance(item, Image)
        pairs.require_comparable(item, self.source, name)

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        assert isinstance(target, Image)
        return pairs.in_unit_of(target, self.source)

    def cleaned(self, target: Item) -> Image:
        assert isinstance(target, Image)
        return pairs.prepared(target, self.options.target_mask, "target_mask")

    def misfit(self, target: Item) -> float:
        """The odds against an edge, which tell high scores apart as well as low ones."""
        score = self.agreement(target, self.points, 2 * self.grain).score
        return (1 - score + _NO_SCORE) / (score + _NO_SCORE)

    def agreement(self, target: Item, ends: Points, scale: float) -> edges.Agreement:
        """How well the images' edges agree at a scale, where the flow's points end here."""
        assert isinstance(target, Image)
        source = self._reduced_source(scale)
        grid, small = grid_of(source), pyramid.reduced(target, scale / _VOXELS_IN_A_SCALE)
        pulled = linear(small.values, self._indices(ends, grid, grid_of(small))).reshape(grid.shape)
        return edges.agreement(source.values, pulled, self._weights(grid, target), grid.spacing)

    def score(self, target: Item, ends: Points) -> Score:
        """The more unevenly a map changes volumes, the more edges it can line up by chance."""
        found = self.agreement(target, ends, self.grain).score
        slopes = np.gradient(self.nodes.filled(ends), axis=tuple(range(ends.shape[1])))
        growth = np.linalg.det(np.stack(slopes, -1)).ravel()[self.nodes.is_kept]
        strain = float(np.std(np.log(np.maximum(np.abs(growth), 1e-3 * np.abs(growth).max()))))
        least = max(_BY_CHANCE + _BY_STRAIN * strain, _PLAIN_MATCH * (1 - self.texture))
        return Score(found, found < min(least, _SURE_MATCH) or self._misses_a_part(target, ends))

    def _misses_a_part(self, target: Item, ends: Points) -> bool:
        """Whether a part of a target mask lies far from the moved source, though within its view.

        Edges cannot show this, since they are compared only where the source's voxels have gone.
        """
        assert isinstance(target, Image)
        if self.options.mask or not (relation.is_mask(self.shown) and relation.is_mask(target)):
            return False
        source, own, theirs = self._reduced_source(self.grain), grid_of(self.shown), grid_of(target)
        indices = self._indices(ends, grid_of(source), theirs)[content.foreground(source).ravel()]
        moved, wanted = transformed(indices, theirs.affine), content.as_clouds(target).points
        in_view = wanted[own.holds(own.indices_of(wanted))]
        return len(in_view) > 0 and pairs.gap_to(moved, in_view, _REACHED) > self.grain

    def has_another_contrast(self, target: Item) -> bool:
        """Whether the coarse edges lie along each other, and yet many of them run the other way."""
        found = (self.agreement(target, self.points, k * self.grain) for k in _COARSE_SCALES)
        coarse = next(found)
        is_mixed = coarse.score > _EDGES_AGREE and coarse.polarity < _SAME_CONTRAST[0]
        return is_mixed and next(found).polarity < _SAME_CONTRAST[1]

    def _indices(self, ends: Points, own: Grid, theirs: Grid) -> Points:
        """The indices in the target's grid to which the voxels of a grid on the source go."""
        at_nodes = self.nodes.filled(theirs.indices_of(ends))
        return (
            along_axes(spline_matrices(self.nodes.grid, own), at_nodes)
            .reshape(len(own.shape), -1)
            .T
        )

    def alignment(self, target: Item, how: str) -> Matrix:
        assert isinstance(target, Image)
        scale, grows = self._last_scale, self.is_over_the_target
        return best_pose(self._boxed, target, how, scale, self._loss_at, grows=grows)

    def obstacle(self, target: Item) -> str | None:
        assert isinstance(target, Image)
        return pairs.check_overlap(self.shown, target, _REACH * self._last_scale)

    def travel(self, target: Item) -> float:
        return 0.0  # which is not known before the fit

    def resolution(self, item: Item) -> float:
        return 0.0

    def distances(self, moved: Item, target: Item) -> dict[str, Float[np.ndarray, " n"]]:
        return {}

    def residual(self, moved: Item, target: Item) -> None:
        return None

    def image_grids(self, target: Item) -> ImageGrids:
        assert isinstance(target, Image)
        headers, in_pixels = (header_of(self.source), header_of(target)), target.affine is None
        return ImageGrids(grid_of(self.source), grid_of(target), in_pixels, headers)

    def seen(self, target: Item, ends: Points) -> dict[str, Seen]:
        assert isinstance(target, Image)
        own, theirs = grid_of(self._boxed), grid_of(target)
        indices = self._indices(ends, own, theirs)

        def in_view(values: Float[np.ndarray, " n"]) -> Voxels:
            return np.where(theirs.holds(indices), values, np.nan).reshape(own.shape)

        values = in_view(cubic_on_host(self._normalised(target).values, indices))
        labels = in_view(by_vote(target.values, indices)) if has_labels(target) else None
        return {"": Seen(values, self.brightness(target), labels)}
