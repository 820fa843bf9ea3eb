"""The images of a template, as the mean of its subjects' where their flows take its voxels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._data.specimens import Item, present, refill, rows_of
from ..._registration.nodes import images_of, voxels_of
from ..._registration.terms import DataTerm, scans_of

Voxels = Float[np.ndarray, " voxels"]
"""Those of all the template's images in turn."""


class Seen(NamedTuple):
    """One subject on the template's voxels.

    Attributes:
        values: As the loss compares them, or NaN outside the subject's field of view.
        brightness: For each image, the subject's own values for 0 and for a step of 1.
    """

    values: Voxels
    brightness: Float[np.ndarray, "images 2"]


def seen_from(term: DataTerm, subject: Item, ends: Float[np.ndarray, "n d"]) -> Seen:
    """`ends` are where the subject's flow takes the term's points, in the template's frame."""
    ends, rows, images = (
        refill(ends, present(term.source)),
        rows_of(term.source),
        images_of(subject),
    )
    scans = scans_of(term).items()
    values = [scan.pulled(images[key], ends[rows[key]]).ravel() for key, scan in scans]
    brightness = [scan.brightness(images[key]) for key, scan in scans]
    return Seen(np.concatenate(values), np.array(brightness))


class MeanImages:
    """Adds up subjects one at a time. Each counts alike, however bright it is."""

    def __init__(self, template: Item) -> None:
        self._before = voxels_of(template)
        self._sizes = [image.values.size for image in images_of(template).values()]
        self._total, self._count = np.zeros_like(self._before), np.zeros_like(self._before)
        self._brightness: list[np.ndarray] = []

    def add(self, seen: Seen) -> None:
        self._total += np.nan_to_num(seen.values)
        self._count += ~np.isnan(seen.values)
        self._brightness.append(seen.brightness)

    def voxels(self) -> Voxels:
        """At the subjects' mean brightness. What none of them shows stays as it was."""
        zero, unit = np.repeat(np.mean(self._brightness, axis=0), self._sizes, axis=0).T
        mean = zero + unit * self._total / np.maximum(self._count, 1)
        return np.where(self._count > 0, mean, self._before)
