"""Which voxels of an image count in a loss."""

import dataclasses

import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jaxtyping import Bool, Float

from .._base.spelling import option
from .._data.grids import Grid
from .._data.shapes import Image, grid_of
from .._imaging.pyramid import reduced
from .._imaging.sampling import are_inside
from .image_pairs import in_unit_of, require_one_space

Mask = Bool[np.ndarray, "*grid"]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Masked(Image):
    """A target, which takes its mask along into any frame."""

    mask: Mask = dataclasses.field(repr=False)


def masked(target: Image, mask: Image) -> Masked:
    fields = {field.name: getattr(target, field.name) for field in dataclasses.fields(Image)}
    return Masked(**fields, mask=mask_on(target, mask, "target_mask"))


def mask_on(image: Image, mask: Image, argument: str) -> Mask:
    """The image's voxels at which the mask, which may be on another grid, is not 0."""
    require_one_space(mask, image, option(argument))
    if image.affine is None and mask.values.shape != image.values.shape:
        raise ValueError(
            f"{option(argument)} has the shape {mask.values.shape}, and its image "
            f"{image.values.shape}. Give them the same pixels."
        )
    mask, _ = in_unit_of(mask, image)
    found = coverage(mask, mask.values != 0, grid_of(image)) >= 0.5
    if not found.any():
        raise ValueError(
            f"{option(argument)} is 0 throughout {image.name or 'its image'}. Mark the voxels "
            "that count by any other value, and check that both lie in the same space."
        )
    return found


def coverage(image: Image, mask: Mask | None, grid: Grid) -> Float[np.ndarray, "*grid"]:
    """From 0 to 1: how much of each of the grid's voxels is in the image, and in its mask."""
    points, own = grid.points(), grid_of(image)
    shares = are_inside(own.indices_of(points), own.shape).astype(float)
    if mask is not None:
        soft = reduced(Image(mask, affine=own.affine), grid.spacing.min())
        at = grid_of(soft).indices_of(points).T
        shares *= scipy.ndimage.map_coordinates(soft.values, at, order=1, mode="nearest").clip(0, 1)
    return shares.reshape(grid.shape)
