"""The images of a template, as the mean of the subjects' images brought back onto its voxels."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float

from ..._data.specimens import Item, consecutive, images_of, with_objects
from ..._imaging.interpolation import Voxels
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
    """The mean of the subjects. Only one of them is in memory at a time."""
    means = {key: _Mean(image.values) for key, image in images_of(template).items()}
    for seen in subjects:
        for key, mean in means.items():
            mean.add(seen[key])
    return np.concatenate([mean.result().ravel() for mean in means.values()])


class _Mean:
    """The mean of grey values, or each voxel's commonest label if all the subjects have labels.

    Each subject counts alike, however bright it is. A voxel that no subject shows stays as it was.
    """

    def __init__(self, before: Voxels) -> None:
        self._before, self._has_labels = before, True
        self._total, self._count = np.zeros_like(before), np.zeros_like(before)
        self._brightness: list[tuple[float, float]] = []
        self._votes = collections.defaultdict[float, np.ndarray](
            lambda: np.zeros(before.shape, np.uint16)
        )

    def add(self, seen: Seen) -> None:
        self._total += np.nan_to_num(seen.values)
        self._count += ~np.isnan(seen.values)
        self._brightness.append(seen.brightness)
        self._has_labels &= seen.labels is not None
        if seen.labels is not None:
            for label in np.unique(seen.labels[~np.isnan(seen.labels)]).tolist():
                self._votes[label][seen.labels == label] += 1

    def result(self) -> Voxels:
        if not self._has_labels:
            zero, unit = np.mean(self._brightness, axis=0)
            mean = zero + unit * self._total / np.maximum(self._count, 1)
            return np.where(self._count > 0, mean, self._before)
        winners, most = self._before.copy(), np.zeros(self._before.shape)
        for label, votes in sorted(self._votes.items()):
            votes = votes + 0.5 * (self._before == label)  # a tie leaves a voxel as it is
            winners[votes > most], most = label, np.maximum(votes, most)
        return winners
