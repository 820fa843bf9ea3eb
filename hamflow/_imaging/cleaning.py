"""Take out of an image what shows nothing of its subject: a scanner's padding, and hot voxels.

Only the copy that a loss compares is cleaned. Results are resampled from the image as it was given.
"""

import itertools

import numpy as np
import scipy  # which loads its parts when they are first used

from .._data.shapes import Image
from .content import Mask, MaskedImage, mask_of, sample_of
from .interpolation import Voxels

_FENCE = 3.0  # ranges of the usual values; no tissue lies so far beyond all the others
_ALONE = 0.1  # of a hot voxel's excess; optics would spread a real spot more than this

_LEAST_VIEW = 0.4  # of the voxels lie within padding, as in a ball that touches a cube's faces
_LEAST_GAP = 0.1  # of the range of the other values, by which padding stands apart from them
_EVEN = 0.1  # of the step to the padding, within which most of the values beside it agree
_SPAN = 0.9  # of the image's side, over which a round field of view reaches


def cleaned(image: Image, mask: Mask | None = None) -> Image:
    """The image as a loss should see it, which is the image itself if nothing is wrong with it.

    Padding takes the value of the background within it, and is masked. A voxel that the `mask`
    leaves out keeps its value only as far as that is near the range of the other voxels.
    """
    values = image.values
    for corner in np.unique(values[np.ix_(*[[0, -1]] * values.ndim)]):
        if (level := _level_within(values, corner)) is not None:
            in_view = values != corner
            values = np.where(in_view, values, level)
            mask = in_view if mask is None else mask & in_view
    if mask is not None and mask.any() and (span := np.ptp(counted := values[mask])):
        values = values.clip(counted.min() - span, counted.max() + span)
    found = image if mask is None else MaskedImage.of(image, values, mask)
    cooled = _without_hot_voxels(found)
    return found if cooled is None else MaskedImage.of(image, cooled, mask_of(found))


def _level_within(values: Voxels, padding: float) -> float | None:
    """If this value is padding, the value of the background that the padding surrounds.

    A background is constant too, and must not be taken for padding, since its edge is the subject's
    outline. But padding has a value that nothing else comes near, it leaves a box or a convex field
    of view that spans the image, and there is an even background beside it.
    """
    in_view = values != padding
    if not _LEAST_VIEW * values.size <= (count := np.count_nonzero(in_view)) < 0.99 * values.size:
        return None
    low, high = np.quantile(sample_of(values, in_view), [0.002, 0.998], method="nearest")
    if not max(low - padding, padding - high) > _LEAST_GAP * (high - low) > 0:
        return None
    rim = _rim(in_view)
    sides = np.ptp(rim, axis=0) + 1
    if count != sides.prod() and (
        np.sum(sides >= _SPAN * np.array(values.shape)) < 2
        or scipy.spatial.ConvexHull(rim, qhull_options="QJ").volume > count
    ):
        return None
    level = float(np.median(beside := values[tuple(rim.T)]))
    return level if np.median(np.abs(beside - level)) < _EVEN * abs(level - padding) else None


def _rim(inside: Mask) -> np.ndarray:
    """The indices of the first and the last voxel that is inside, in each line along each axis."""
    found = []
    for axis, size in enumerate(inside.shape):
        is_met = inside.any(axis)
        for end in inside.argmax(axis), size - 1 - np.flip(inside, axis).argmax(axis):
            found.append(np.insert(np.argwhere(is_met), axis, end[is_met], axis=1))
    return np.concatenate(found)


def _without_hot_voxels(image: Image) -> Voxels | None:
    """The values with each wild one tamed, or None if there is none.

    A lone wild voxel takes the median of its neighbours. A cluster, such as metal, is only dimmed.
    """
    values, background = image.values, image.background
    if not len(usual := sample_of(values, values != background)):
        return None
    ends = [*np.quantile(usual, [0.01, 0.99], method="nearest"), background]
    low, high = min(ends) - _FENCE * np.ptp(ends), max(ends) + _FENCE * np.ptp(ends)
    if low <= values.min() and values.max() <= high:
        return None
    wild, tamed = np.argwhere((values < low) | (values > high)), values.clip(low, high)
    steps = [step for step in itertools.product([-1, 0, 1], repeat=values.ndim) if any(step)]
    last = np.array(values.shape) - 1
    # The indices are reflected at the image's edges, so that no voxel is its own neighbour.
    around = np.array([values[tuple((last - abs(last - abs(wild + step))).T)] for step in steps])
    middle = np.median(around, axis=0)
    excess = np.abs(values[tuple(wild.T)] - middle)
    is_alone = np.abs(around - middle).max(axis=0) < _ALONE * excess + np.ptp(ends)
    tamed[tuple(wild[is_alone].T)] = middle[is_alone].clip(low, high)
    return tamed
