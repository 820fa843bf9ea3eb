"""The images of a template, as the mean of the subjects' images brought back onto its voxels."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float

from ..._data.specimens import Item, consecutive, images_of, with_objects
from ..._registration.terms.base import Seen

FlatVoxels = Float[np.ndarray, " voxels"]
"""The values of all of a template's images, one image after the other."""


def voxels_of(template: Item) -> FlatVoxels:
    """The values of a template's images. There are none if it has only shapes."""
    return np.concatenate([[], *(image.values.ravel() for image in images_of(template).values())])


def with_voxels(template: Item, voxels: FlatVoxels) -> Item:
    """The template with these values in its images."""
    images = images_of(template)
    rows = consecutive({key: image.values.size for key, image in images.items()})
    changed = {
        key: dataclasses.replace(image, values=voxels[rows[key]].reshape(image.values.shape))
        for key, image in images.items()
    }
    return with_objects(template, changed)


def mean_voxels(template: Item, subjects: Iterable[Mapping[str, Seen]]) -> FlatVoxels:
    """The mean of the subjects, at their mean brightness. Only one is in memory at a time.

    Each subject counts alike, however bright it is. A voxel that no subject shows stays as it was.
    """
    before, images = voxels_of(template), images_of(template)
    total, count, brightness = np.zeros_like(before), np.zeros_like(before), []
    for seen in subjects:
        values = np.concatenate([seen[key].values.ravel() for key in images])
        total += np.nan_to_num(values)
        count += ~np.isnan(values)
        brightness.append([seen[key].brightness for key in images])
    sizes = [image.values.size for image in images.values()]
    zero, unit = np.repeat(np.mean(brightness, axis=0), sizes, axis=0).T
    return np.where(count > 0, zero + unit * total / np.maximum(count, 1), before)
