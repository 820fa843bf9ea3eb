"""Where an image's content lies: its foreground, and the centre, the size and the box of that.

Nothing here needs JAX, so a command can check its inputs before it starts JAX.
"""

import numpy as np
from jaxtyping import Bool, Float

from .._data.grids import Grid, transformed
from .._data.shapes import Image, Shape, grid_of
from .._data.specimens import Item, images_of, with_objects

Mask = Bool[np.ndarray, "*grid"]

_FAINT = 0.02  # of the image's usual contrast, below which a voxel counts as background
_MARGIN = 0.1  # of the foreground's longest side, so that a box leaves its edge room to move
_SAMPLE = 2000  # voxels, which give a centre and a radius to about 2%


def foreground(image: Image) -> Mask:
    """The voxels that differ from the image's background: in a scan, the anatomy."""
    contrast = np.abs(image.values - image.background)
    usual = np.quantile(contrast[contrast > 0], 0.99) if contrast.any() else 0.0
    return contrast > _FAINT * usual


def moments(inside: Mask, grid: Grid) -> tuple[Float[np.ndarray, " d"], float]:
    """The centre in space of the voxels that are `inside`, and their RMS distance from it."""
    means, variances = [], []
    for profile in _profiles(inside):
        index = np.arange(len(profile))
        means.append(np.average(index, weights=profile))
        # A voxel is no point: its own variance along an axis is a twelfth.
        variances.append(np.average((index - means[-1]) ** 2, weights=profile) + 1 / 12)
    return transformed(np.array(means), grid.affine), float(np.sqrt(variances @ grid.spacing**2))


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
