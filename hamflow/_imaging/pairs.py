"""Whether two images can be compared, and which of their voxels count when they are."""

import numpy as np
import scipy.spatial

from .._base.spelling import option
from .._data.grids import Grid, Points
from .._data.shapes import Image, grid_of, header_of, in_unit
from .._flows import radius
from .cleaning import cleaned
from .content import Mask, MaskedImage, as_clouds, mask_of
from .interpolation import Voxels, linear
from .pyramid import reduced

_FAR = 0.5  # radii between the centres, from which like parts of the two no longer overlap
_ON = 0.1  # radii, which is more than the gaps in a sample of voxels


def require_comparable(image: Image, source: Image, name: str) -> None:
    """Refuse an image that is blank or flat, or whose coordinates are not like the source's."""
    if np.ptp(image.values) == 0:
        raise ValueError(f"{name} has one grey level throughout, so nothing in it can be matched.")
    if min(image.values.shape) < 2:
        raise ValueError(
            f"{name} is only one voxel thick. Save the slice as a 2-D image, or give a volume."
        )
    require_one_space(image, source, name)


def require_one_space(image: Image, source: Image, name: str) -> None:
    """Refuse to take one image's indices for another's millimetres, or one plane for another."""
    if image.values.ndim != source.values.ndim:
        raise ValueError(
            f"{name} is {image.values.ndim}-D, but the source is {source.values.ndim}-D. "
            "Give images of one dimension."
        )
    if (image.affine is None) != (source.affine is None):
        raise ValueError(
            f"Of {name.replace('The ', 'the ', 1)} and the source, only one lies in physical "
            "space; PNG and .npy files count in pixels. Give both in one kind of format."
        )
    own, theirs = header_of(image).axes, header_of(source).axes
    if own and theirs and own != theirs:
        raise ValueError(
            f"{name} is a slice along {' and '.join(own)}, but the source is one along "
            f"{' and '.join(theirs)}. Give slices in parallel planes."
        )


def in_unit_of(image: Image, source: Image) -> tuple[Image, tuple[str, ...]]:
    """The image in the source's unit of length, if both state theirs, and a note of any change."""
    own, theirs = header_of(image).unit, header_of(source).unit
    converted = in_unit(image, theirs)
    if converted is image or not (own and theirs):
        return image, ()
    return converted, (f"its lengths are multiplied by {own / theirs:g}, to the source's unit.",)


def check_overlap(source: Image, target: Image, reach: float) -> str | None:
    """If the target's content lies far off, the rest of a sentence about the target that says so.

    Content is never far off if it is within `reach`, the distance that the loss can feel.

    Raises:
        ValueError: If its field of view has nothing of the source's content.
    """
    x, y, grid = as_clouds(source).points, as_clouds(target).points, grid_of(target)
    shift, remedy = np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)), option("align", "rigid")
    if np.mean(grid.holds(grid.indices_of(x))) < 0.01:
        raise ValueError(
            f"{target.name or 'The target'} does not overlap the source: their centres are "
            f"{shift:.3g} apart. Check their origins and units, or give {remedy}."
        )
    if shift > max(_FAR * radius(x), reach) and not (_lies_on(x, y) or _lies_on(y, x)):
        return f"has its content far from the source's, where a fit may not find it. Give {remedy}."
    return None


def _lies_on(part: Points, whole: Points) -> bool:
    """Whether one content is a part of the other, which moves its centre though it is in place."""
    return gap_to(whole, part, 0.9) < _ON * radius(part)


def gap_to(content: Points, points: Points, share: float) -> float:
    """The distance from some content within which this share of the points lie."""
    return float(np.quantile(scipy.spatial.KDTree(content).query(points)[0], share))


def prepared(image: Image, mask: Image | None, argument: str) -> Image:
    """The cleaned image, with the mask that the option called `argument` gives."""
    return cleaned(image, None if mask is None else _mask_on(image, mask, argument))


def _mask_on(image: Image, mask: Image, argument: str) -> Mask:
    """The image's voxels at which the mask, which may be on another grid, is not 0."""
    require_one_space(mask, image, option(argument))
    if image.affine is None and mask.values.shape != image.values.shape:
        raise ValueError(
            f"{option(argument)} has the shape {mask.values.shape}, and its image "
            f"{image.values.shape}. Give them the same pixels."
        )
    mask, _ = in_unit_of(mask, image)
    found = coverage(MaskedImage.of(mask, mask.values, mask.values != 0), grid_of(image)) >= 0.5
    if not found.any():
        raise ValueError(
            f"{option(argument)} is 0 throughout {image.name or 'its image'}. Mark the voxels "
            "that count by any other value, and check that both lie in the same space."
        )
    return found


def coverage(image: Image, grid: Grid) -> Voxels:
    """The share, from 0 to 1, of each of the grid's voxels that is in the image and in its mask."""
    points, own = grid.points(), grid_of(image)
    shares = own.holds(own.indices_of(points)).astype(float)
    if (mask := mask_of(image)) is not None:
        soft = reduced(Image(mask, affine=own.affine), grid.spacing.min())
        shares *= linear(soft.values, grid_of(soft).indices_of(points)).clip(0, 1)
    return shares.reshape(grid.shape)
