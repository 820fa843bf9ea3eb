"""Tell an image of labels, whose values must never be blended, from one of grey values."""

import numpy as np

from .._data.shapes import Image, origin_of
from .content import sample_of

_MOST_LABELS = 4096  # an image with more distinct values is taken for a measurement
_FLAT = 0.6  # the least share of neighbouring voxels that have the same label, in a map of labels


def is_segmentation(image: Image) -> bool:
    """Whether its file names segments, and its values are still whole numbers that label them."""
    origin = origin_of(image)
    return bool(origin and origin.segments) and np.array_equal(image.values, np.rint(image.values))


def segments_of(image: Image) -> dict[str, float]:
    """The label of each segment that the image's file names."""
    origin = origin_of(image)
    fields = dict(origin.segments if origin else ())
    return {
        name: float(fields.get(key.removesuffix("Name") + "LabelValue", 1))
        for key, name in fields.items()
        if key.endswith("_Name")
    }


def has_labels(image: Image) -> bool:
    """Whether it is a segmentation or a mask, or has few whole values in flat regions."""
    voxels = image.values
    low, high = voxels.min(), voxels.max()
    if is_segmentation(image) or ((voxels == low) | (voxels == high)).all():
        return bool(low < high)
    # A sample settles most grey images, which would be slow to sort whole.
    found, counts = np.unique(sample_of(voxels, np.ones(voxels.shape, bool)), return_counts=True)
    is_marked, same, pairs = voxels != found[np.argmax(counts)], 0, 0
    for axis in range(voxels.ndim):
        along, marked = np.moveaxis(voxels, axis, 0), np.moveaxis(is_marked, axis, 0)
        both = marked[1:] & marked[:-1]
        same += int(np.count_nonzero(both & (along[1:] == along[:-1])))
        pairs += int(np.count_nonzero(both))
    if same < _FLAT * pairs or len(found := np.unique(voxels[is_marked])) > _MOST_LABELS:
        return False
    # The whole numbers of a PNG are read as shares of 255 or of 65,535, which 255 divides.
    numbers = found * 65535 if low >= 0 and high <= 1 else found
    return bool(np.abs(numbers - np.round(numbers)).max() <= 1e-6)
