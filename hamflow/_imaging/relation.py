"""How the values of two images relate, as far as that shows before they are aligned."""

import numpy as np

from .._data.shapes import Image, grid_of
from .content import foreground_values
from .pyramid import reduced

_ALIKE = 0.1  # of a contrast or a slope, within which two images have the same one
_LEVEL = 0.02  # of a contrast, within which the inside of a mask is level
_SLOPES = 2**16  # voxels, which are enough for the quartiles of a slope


def are_alike(first: Image, second: Image) -> bool:
    """Whether their backgrounds and their extremes have the same values."""
    own, theirs = _levels(first), _levels(second)
    return bool(np.abs(own - theirs).max() <= _ALIKE * np.ptp(own))


def are_negatives(first: Image, second: Image) -> bool:
    """Whether one is bright on a dark background, and the other dark on a bright one."""
    return bool(_side(first) * _side(second) < -0.5)


def are_distance_maps(first: Image, second: Image) -> bool:
    """Whether both have one and the same slope nearly everywhere."""
    quartiles = np.array([np.quantile(_slopes(image), [0.25, 0.75]) for image in (first, second)])
    return bool(np.ptp(quartiles) < 2 * _ALIKE * quartiles.max())


def is_mask(image: Image) -> bool:
    """Whether it has one level inside and another outside, though its edges may be soft."""
    heights = foreground_values(image) - image.background
    heights /= np.quantile(heights, 0.5, method="nearest")
    return bool(np.mean(np.abs(heights - 1) < _LEVEL) > 0.5 and np.abs(heights - 0.5).max() < 0.7)


def texture_of(image: Image, fine: float, coarse: float) -> float:
    """The variance of the detail below the length `fine`, over that from there up to `coarse`."""
    small = reduced(image, fine)
    whole, shown, smooth = (x.values.var() for x in (image, small, reduced(small, coarse)))
    return float((whole - shown) / max(shown - smooth, 1e-6 * whole))


def is_flat(image: Image) -> bool:
    """Whether it is a drawing or has labels: most of its foreground has no slope to correlate."""
    values, background = image.values, image.background
    inside, same = values[1:] != background, values[1:] == values[:-1]
    same[:, 1:] &= values[1:, 1:] == values[1:, :-1]
    return bool(2 * np.count_nonzero(same & inside) > np.count_nonzero(inside))


def _levels(image: Image) -> np.ndarray:
    ends = [*np.quantile(foreground_values(image), [0.01, 0.99]), image.background]
    return np.array([min(ends), image.background, max(ends)])


def _side(image: Image) -> float:
    """1 if the background is the darkest of the image, −1 if the brightest, and else in between."""
    low, background, high = _levels(image)
    return float((high + low - 2 * background) / (high - low))


def _slopes(image: Image) -> np.ndarray:
    """The length of the gradient at a sample of the voxels that are not the background."""
    values, rng = image.values, np.random.default_rng(0)
    at = rng.integers(0, np.array(values.shape) - 1, (_SLOPES, values.ndim))
    here = values[tuple(at.T)]
    rises = [values[tuple((at + step).T)] - here for step in np.eye(values.ndim, dtype=int)]
    lengths = np.linalg.norm(np.transpose(rises) / grid_of(image).spacing, axis=1)
    is_inside = here != image.background
    return lengths[is_inside] if is_inside.any() else lengths
