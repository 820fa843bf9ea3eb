"""Where an image's content lies: its foreground, and the centre, the size and the box of that.

Nothing here needs JAX, so a command can check its inputs before it starts JAX.
"""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from .._data.grids import Grid, transformed
from .._data.shapes import Image, Shape, grid_of, origin_of
from .._data.specimens import Item, images_of, with_objects

Mask = Bool[np.ndarray, "*grid"]

_FAINT = 0.02  # of the image's usual contrast, below which a voxel counts as background
_MARGIN = 0.1  # of the foreground's longest side, so that a box leaves its edge room to move
_SLENDER = 1.5  # times the radius of a ball of the same volume, as a strip of 4 by 1 has
_MANY = 2**19  # voxels, which give a quantile to many more digits than it needs
_SAMPLE = 2000  # voxels, which give a centre and a radius to about 2%


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MaskedImage(Image):
    """An image with a mask of the voxels that count, or with None if all do.

    The mask is on the image's voxels, so it follows any alignment.
    """

    mask: Mask | None = dataclasses.field(repr=False)

    @classmethod
    def of(cls, image: Image, values: Float[np.ndarray, "*grid"], mask: Mask | None) -> Self:
        """The image with these values and this mask."""
        return cls(values, image.name, affine=image.affine, mask=mask, _origin=origin_of(image))


def mask_of(image: Image) -> Mask | None:
    """Which of the image's voxels count, or None if all do."""
    return image.mask if isinstance(image, MaskedImage) else None


def foreground(image: Image) -> Mask:
    """The voxels that differ from the image's background: in a scan, the anatomy.

    What a mask leaves out is no part of it. But a mask that leaves out most of it marks a region of
    interest, whose place and size are not those of the anatomy.
    """
    found = _stand_out(image.values, _differing(image), image.background)
    if (mask := mask_of(image)) is None:
        return found
    kept = found & mask
    return kept if 2 * np.count_nonzero(kept) > np.count_nonzero(found) else found


def foreground_values(image: Image) -> Float[np.ndarray, " n"]:
    """The values in the `foreground`; or if they are millions, enough for their statistics."""
    values = _differing(image)
    return values[_stand_out(values, values, image.background)]


def _differing(image: Image) -> Float[np.ndarray, " n"]:
    """The values that count and are not the background's, or a sample of them."""
    is_other, mask = image.values != image.background, mask_of(image)
    counts = is_other if mask is None or not (is_other & mask).any() else is_other & mask
    return sample_of(image.values, counts)


def sample_of(values: Float[np.ndarray, "*grid"], chosen: Mask) -> Float[np.ndarray, " n"]:
    """The chosen values, or a random sample if they are many. A stride could fall on stripes."""
    if (count := np.count_nonzero(chosen)) <= _MANY:
        return values[chosen]
    drawn = np.random.default_rng(0).integers(values.size, size=_MANY * values.size // count)
    return values.ravel()[drawn[chosen.ravel()[drawn]]]


def _stand_out(values: np.ndarray, differing: Float[np.ndarray, " n"], background: float) -> Mask:
    faint = _FAINT * np.quantile(np.abs(differing - background), 0.99) if differing.size else 0.0
    return (values > background + faint) | (values < background - faint)


def moments(inside: Mask, grid: Grid) -> tuple[Float[np.ndarray, " d"], float]:
    """The centre in space of the voxels that are `inside`, and their RMS distance from it."""
    means, variances = _along_each_axis(inside)
    return transformed(means, grid.affine), float(np.sqrt(variances @ grid.spacing**2))


def girth(inside: Mask, grid: Grid) -> float:
    """The RMS radius of the voxels that are `inside`; or less, if they form a strip or a sheet.

    The details of such a shape go with its volume, and not with its length.
    """
    squares = _along_each_axis(inside)[1] * grid.spacing**2
    as_a_ball = len(squares) * np.exp(np.mean(np.log(squares)))
    return float(np.sqrt(min(squares.sum(), _SLENDER**2 * as_a_ball)))


def _along_each_axis(inside: Mask) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each index of the voxels that are `inside`."""
    means, variances = [], []
    for profile in _profiles(inside):
        index = np.arange(len(profile))
        means.append(np.average(index, weights=profile))
        # A voxel is no point: its own variance along an axis is a twelfth.
        variances.append(np.average((index - means[-1]) ** 2, weights=profile) + 1 / 12)
    return np.array(means), np.array(variances)


def extent_of(image: Image) -> tuple[Float[np.ndarray, " d"], float]:
    """The centre of an image's foreground, and the foreground's RMS distance from that centre."""
    return moments(foreground(image), grid_of(image))


def as_clouds(item: Item) -> Item:
    """The specimen with each image replaced by a sample of the voxels in its foreground."""
    clouds = {}
    for key, image in images_of(item).items():
        voxels = np.flatnonzero(foreground(image))
        voxels = np.random.default_rng(0).choice(voxels if len(voxels) else [0], _SAMPLE)
        indices = np.stack(np.unravel_index(voxels, image.values.shape), axis=1)
        clouds[key] = Shape(transformed(indices, grid_of(image).affine), name=image.name)
    return with_objects(item, clouds) if clouds else item


def box_around(inside: Mask, grid: Grid) -> tuple[slice, ...]:
    """The box of voxels that holds all that are `inside`, with a margin."""
    ends = np.array([np.flatnonzero(profile)[[0, -1]] for profile in _profiles(inside)])
    margin = np.ceil(_MARGIN * np.max((np.ptp(ends, axis=1) + 1) * grid.spacing) / grid.spacing)
    first, after = np.maximum(ends[:, 0] - margin, 0), ends[:, 1] + margin + 1
    return tuple(map(slice, first.astype(int).tolist(), after.astype(int).tolist()))


def _profiles(inside: Mask) -> list[np.ndarray]:
    """For each axis, how many voxels are inside at each index along it."""
    axes = set(range(inside.ndim))
    return [inside.sum(axis=tuple(axes - {axis})) for axis in sorted(axes)]
