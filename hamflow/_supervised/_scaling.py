"""Standardising a table's columns."""

from typing import NamedTuple

import numpy as np

from .._base.saved import saved_as

_BLOCK = 4096  # rows, so that no second table is made in float64


def _rebuild_scaling(mean: np.ndarray, scale: np.ndarray) -> "Scaling":
    if mean.shape != scale.shape or not np.isfinite([mean, scale]).all():
        raise ValueError("the columns' means and scales do not pair off")
    return Scaling(mean, scale)


@saved_as("Scaling", "mean", "scale", rebuild=_rebuild_scaling)
class Scaling(NamedTuple):
    """x ↦ (x − mean)/scale for each column. A constant one has the scale 0, and goes to 0."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, standardize: bool, weights: np.ndarray | None = None
    ) -> "Scaling":
        """The scaling to mean 0 and variance 1; or the identity, unless `standardize`."""
        if not standardize:
            return cls(np.zeros(values.shape[1:]), np.ones(values.shape[1:]))
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0] / weights.max()
        # Dividing by the largest value first keeps the squares from overflowing.
        size = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny).astype(float)
        shrunk = values / size
        mean = np.average(shrunk, axis=0, weights=weights)
        shrunk -= mean
        spread = np.sqrt(np.average(np.square(shrunk, out=shrunk), axis=0, weights=weights))
        varies = spread > 8 * np.finfo(float).eps
        return cls(np.asarray(size * mean), np.where(varies, size * spread, 0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        scale = np.where(self.scale > 0, self.scale, np.inf)
        scaled = np.empty(values.shape, values.dtype)
        for start in range(0, len(values), _BLOCK):
            rows = slice(start, start + _BLOCK)
            scaled[rows] = (values[rows] - self.mean) / scale
        return scaled

    def ignored(self, values: np.ndarray) -> np.ndarray:
        """The columns that go to 0, although these rows differ from the constant."""
        differs = ~np.isclose(values, self.mean, rtol=1e-6, atol=0)
        return np.flatnonzero(differs.any(axis=0) & (self.scale == 0))
