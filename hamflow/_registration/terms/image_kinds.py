"""The data terms for images: by difference, overlap, correlation or mutual information."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self, cast, final

import numpy as np
import scipy  # which loads its parts when they are first used

from ... import losses
from ..._base.spelling import option
from ..._data.grids import Grid, Matrix
from ..._data.shapes import Image, Shape, grid_of
from ..._data.specimens import Item
from ..._imaging import content, pairs, pyramid, relation
from ..options import Options
from .base import unit_near
from .images import LEAST_WIDTH, Common, ImageTerm

_FLAT = 0.02  # of the anatomy's variance, below which a window counts as flat
_ONE_SUBJECT = (0.2, 0.4), (1.0, 5.0)  # scores before the flow, and the factors of the width
_WIDTHS_OF_TRAVEL = 5.0  # over which one geodesic can carry a part of a mask
_LEAST_OVERLAP_WIDTH = 5.0  # voxels, so that each voxel grows about as its neighbours do
_LEAST_LABEL_WIDTH = 4.0  # voxels; 2 takes five times as long, for 0.004 more of Dice
_OVERLAP_BLUR = 1.25  # voxels


def allows_overlap(source: Image, options: Options) -> bool:
    """Whether the kernel is wide enough for the overlap loss to measure how voxels grow."""
    least = _LEAST_OVERLAP_WIDTH * grid_of(source).voxel_size
    return options.width is None or options.width >= least * (1 - 1e-9)


def _more_tolerant_loss(term: ImageTerm, targets: Sequence[Image]) -> str | None:
    """What to take instead of a loss that expects one contrast, and feels only what is near."""
    if not all(map(relation.is_mask, [term.shown, *targets])):
        return "mi" if any(map(term.has_another_contrast, targets)) else None
    reach = _WIDTHS_OF_TRAVEL * term.detail
    is_far = any(_farthest_part(term.shown, target) > reach for target in targets)
    return "overlap" if is_far and allows_overlap(term.source, term.options) else None


def _farthest_part(first: Image, second: Image) -> float:
    """The distance from either mask to the farthest part of the other."""
    x, y = (content.as_clouds(image).points for image in (first, second))
    return max(pairs.gap_to(x, y, 0.98), pairs.gap_to(y, x, 0.98))


def _spread(image: Image) -> float:
    """The standard deviation within the anatomy, or if that is even, a fifth of its contrast."""
    values = content.foreground_values(image)
    low, high = np.quantile(values, [0.005, 0.995])  # a few extreme voxels must not set it
    contrast = abs(float(np.mean(values)) - image.background)
    return max(float(np.std(values.clip(low, high))), contrast / 5)


@final
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DifferenceTerm(ImageTerm):
    """The sum of squared differences over the source's voxels.

    It is the one loss that depends on the scale of the values, so a search counts them in a unit.

    Attributes:
        grey: The unit in which this term counts the values.
        search_grey: The unit for a search. It is fixed by the first source, so that the loss keeps
            its balance with ν while an atlas's template changes.
    """

    grey: float = 1.0
    search_grey: float = 1.0

    name = "image"
    power = 0  # it is a sum over voxels, and no integral

    @classmethod
    def of(cls, source: Shape | Image, options: Options, *, is_template: bool) -> Self:
        term = super().of(source, options, is_template=is_template)
        unit = unit_near(float(np.ptp(term.shown.values)), 2, "grey values span")
        return dataclasses.replace(term, search_grey=unit)

    def brightness(self, image: Image) -> tuple[float, float]:
        return 0.0, self.grey

    def _compared(
        self, common: Common, grid: Grid, scale: float, target: Image
    ) -> losses.AbstractLoss:
        return losses.SquaredDifference(*common)

    def loss_unit(self, length: float) -> float:
        return self.search_grey**2

    def in_units_of(self, length: float) -> Self:
        return dataclasses.replace(super().in_units_of(length), grey=self.search_grey)

    def alignment(self, target: Item, how: str) -> Matrix:
        """The search for a pose must count in the same unit of grey as any other search."""
        if self.grey != self.search_grey:
            return dataclasses.replace(self, grey=self.search_grey).alignment(target, how)
        return super().alignment(target, how)

    @property
    def _weight_by_volume(self) -> float:
        return 1 / grid_of(self.source).voxel_volume

    @functools.cached_property
    def _loss_by_volume(self) -> float:
        return (_spread(self.shown) / self.grey) ** 2 * self._weight_by_volume

    def better_loss(self, targets: Sequence[Item]) -> str | None:
        return _more_tolerant_loss(self, cast(list[Image], targets))

    def adapted_to(self, targets: Sequence[Item]) -> Self:
        """A finer flow would fit only the steps in a segmentation's outline, at a great cost."""
        if self.shown.values.ndim < 3 or not relation.is_flat(self.shown):
            return self
        return self._at_least(_LEAST_LABEL_WIDTH * grid_of(self.source).voxel_size)


@final
class OverlapTerm(ImageTerm):
    """The volume in which two masks differ, whichever two values each of them has."""

    name = "overlap"
    softness = 0.01  # a mask has no noise to be fitted
    ignores_flat_regions = True
    default_crushing = 3.0  # a part that is outside the target would gain by vanishing

    @classmethod
    def of(cls, source: Shape | Image, options: Options, *, is_template: bool) -> Self:
        term = super().of(source, options, is_template=is_template)
        if not allows_overlap(term.source, options):
            least = _LEAST_OVERLAP_WIDTH * grid_of(term.source).voxel_size
            raise ValueError(
                f"The overlap loss cannot follow a flow that bends within a few voxels. Give a "
                f"{option('width')} of at least {least:.3g}, or give {option('loss', 'image')}."
            )
        least = _LEAST_OVERLAP_WIDTH / LEAST_WIDTH * term.detail
        return term._at_least(least)

    def brightness(self, image: Image) -> tuple[float, float]:
        inside = float(np.median(content.foreground_values(image)))
        return image.background, inside - image.background

    def _softened(self, image: Image) -> Image:
        """Blur the mask. At a sharp edge a fit could inflate the last voxel and count it all."""
        values = scipy.ndimage.gaussian_filter(image.values, _OVERLAP_BLUR, mode="nearest")
        return Image(values, affine=image.affine)

    def travel(self, target: Item) -> float:
        assert isinstance(target, Image)
        return _farthest_part(self.shown, target)

    def adapted_to(self, targets: Sequence[Item]) -> Self:
        travel = max(map(self.travel, targets))
        return self._at_least(travel / _WIDTHS_OF_TRAVEL)

    def coarse_scales(self, travel: float) -> list[float]:
        """The usual stages, after any that are needed to feel the farthest part."""
        scales = super().coarse_scales(travel)
        while scales[0] < travel / 2:
            scales.insert(0, 2 * scales[0])
        return scales

    def _compared(
        self, common: Common, grid: Grid, scale: float, target: Image
    ) -> losses.AbstractLoss:
        of_the_target = np.sum(target.values**2) * grid_of(target).voxel_volume
        return losses.Overlap(*common, self._array(of_the_target))


@final
class CorrelationTerm(ImageTerm):
    """Local normalised cross-correlation, integrated over the target."""

    name = "ncc"
    default_crushing = 10.0  # an integral over the target gains by crushing what matches nothing
    ignores_flat_regions = True
    is_over_the_target = True

    def brightness(self, image: Image) -> tuple[float, float]:
        return image.background, _spread(image)

    def _compared(
        self, common: Common, grid: Grid, scale: float, target: Image
    ) -> losses.AbstractLoss:
        windows, floor = list(map(self._array, pyramid.windows(grid, scale))), self._array(_FLAT)
        return losses.LocalCorrelation(*common, windows, floor)

    def better_loss(self, targets: Sequence[Item]) -> str | None:
        return _more_tolerant_loss(self, cast(list[Image], targets))


@final
class InformationTerm(ImageTerm):
    """Mutual information, times the source's volume."""

    name = "mi"
    softness = 0.5

    def adapted_to(self, targets: Sequence[Item]) -> Self:
        """A fine flow can raise the information by false matches, so it is used only if needed.

        The better the edges agree already, the more surely both images show one subject, and
        differ only by a smooth warp.
        """
        score = min(self.agreement(target, self.points, self.grain).score for target in targets)
        return self._at_least(self.detail * float(np.interp(score, *_ONE_SUBJECT)))

    def brightness(self, image: Image) -> tuple[float, float]:
        """The range, but for a few extreme voxels, which would leave the rest only a few bins."""
        ends = [*np.quantile(content.foreground_values(image), [0.002, 0.998]), image.background]
        return float(min(ends)), float(np.ptp(ends))

    def _compared(
        self, common: Common, grid: Grid, scale: float, target: Image
    ) -> losses.AbstractLoss:
        return losses.MutualInformation(*common)
