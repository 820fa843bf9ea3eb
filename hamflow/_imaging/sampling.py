"""An image's values between its voxels, and beyond them."""

import itertools
from collections.abc import Callable

import numpy as np
import scipy  # which loads `ndimage` when that is first used
from jaxtyping import Bool, Float

from .._data.shapes import Image, origin_of
from ..losses import interpolate

Indices = Float[np.ndarray, "n d"]
Values = Float[np.ndarray, " n"]
Voxels = Float[np.ndarray, "*grid"]

_MOST_LABELS = 4096
_FLAT = 0.6  # the share of neighbours with one label, at the least


def sampler(
    image: Image, *, labels: bool, fill: float | None = None
) -> Callable[[Indices], Values]:
    """The image as a function of fractional indices, by the rules in `resample`."""
    voxels = np.ascontiguousarray(image.values)
    between = _by_vote if labels else _cubic if image.affine is None else _linear
    if fill is None and image.affine is None:  # as the loss for plain pictures reads them
        return lambda at: between(voxels, at)
    if fill is None:
        fill = _background_label(image) if labels else image.background
    return lambda at: np.where(are_inside(at, voxels.shape), between(voxels, at), fill)


def is_segmentation(image: Image) -> bool:
    """Whether its file names segments, and its values are still whole numbers that label them."""
    origin = origin_of(image)
    return bool(origin and origin.segments) and np.array_equal(image.values, np.rint(image.values))


def are_inside(at: Indices, shape: tuple[int, ...]) -> Bool[np.ndarray, " n"]:
    """Which fractional indices lie within some voxel."""
    return ((at >= -0.5) & (at < np.array(shape) - 0.5)).all(axis=1)


def looks_like_labels(image: Image) -> bool:
    """Whether it seems to hold labels, though its file does not say so as a segmentation's does.

    That is so if it is a mask, or has few whole values in flat regions, its background apart.
    """
    if is_segmentation(image):
        return False
    voxels = image.values
    found, counts = np.unique(voxels, return_counts=True)
    if len(found) <= 2:
        return len(found) == 2
    # The whole numbers of a PNG are read as shares of 255 or of 65,535, which 255 divides.
    numbers = found * 65535 if found[0] >= 0 and found[-1] <= 1 else found
    if len(found) > _MOST_LABELS or np.abs(numbers - np.round(numbers)).max() > 1e-6:
        return False
    is_marked, same, pairs = voxels != found[np.argmax(counts)], 0, 0
    for axis in range(voxels.ndim):
        along, marked = np.moveaxis(voxels, axis, 0), np.moveaxis(is_marked, axis, 0)
        both = marked[1:] & marked[:-1]
        same += int(np.sum(both & (along[1:] == along[:-1])))
        pairs += int(np.sum(both))
    return bool(same >= _FLAT * pairs)


def _linear(voxels: Voxels, at: Indices) -> Values:
    return scipy.ndimage.map_coordinates(voxels, at.T, order=1, mode="nearest")


def _cubic(voxels: Voxels, at: Indices) -> Values:
    """Cubic interpolation overshoots at sharp edges, so it is clipped to the image's range."""
    return np.clip(np.asarray(interpolate(voxels, at)), voxels.min(), voxels.max())  # type: ignore[arg-type]


def _by_vote(voxels: Voxels, at: Indices) -> Values:
    """The label that has the most weight in linear interpolation."""
    last = np.array(voxels.shape) - 1
    at = np.clip(at, 0, last)
    below = at.astype(int)
    corners = np.array(list(itertools.product([0, 1], repeat=voxels.ndim)))
    found = np.stack([voxels[tuple(np.minimum(below + corner, last).T)] for corner in corners])
    mixed = np.flatnonzero((found != found[0]).any(axis=0))
    rivals, offsets = found[:, mixed], (at - below)[mixed]
    weights = np.prod(np.where(corners[:, None], offsets, 1 - offsets), axis=2)
    votes = [np.sum(weights, axis=0, where=rivals == rival) for rival in rivals]
    found[0, mixed] = rivals[np.argmax(votes, axis=0), np.arange(len(mixed))]
    return found[0]


def _background_label(image: Image) -> float:
    """The label of what lies outside a map of labels.

    By convention that is 0, even where a crop leaves little of it on the border. But if 0 is not on
    the border at all, it is a region like any other, and the commonest label there is used.
    """
    faces = [image.values.take([0, -1], axis).ravel() for axis in range(image.values.ndim)]
    found, counts = np.unique(np.concatenate(faces), return_counts=True)
    return 0.0 if 0 in found or is_segmentation(image) else float(found[np.argmax(counts)])
