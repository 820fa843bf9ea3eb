"""How a model reads a table: its standardised columns, and its classes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from .._base.saved import saved_as
from ._settings import Settings

InputRows = Float[np.ndarray, "n d"]
Targets = Shaped[np.ndarray, "n ..."]
RowWeights = Float[np.ndarray, " n"]

_BLOCK = 4096  # rows that are scaled at once, so that a float32 table is never copied in float64


def _rebuild_scaling(mean: np.ndarray, scale: np.ndarray) -> "Scaling":
    if mean.shape != scale.shape or not np.isfinite([mean, scale]).all():
        raise ValueError("the columns' means and scales do not pair off")
    return Scaling(mean, scale)


@saved_as("Scaling", "mean", "scale", rebuild=_rebuild_scaling)
class Scaling(NamedTuple):
    """The map x ↦ (x − mean)/scale of each column. A constant column has scale 0, and maps to 0."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, standardize: bool, weights: np.ndarray | None = None
    ) -> "Scaling":
        """The scaling to mean 0 and variance 1, or the identity unless `standardize`."""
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
        """The indices of the columns that were taken as constant, but have other values here."""
        differs = ~np.isclose(values, self.mean, rtol=1e-6, atol=0)
        return np.flatnonzero(differs.any(axis=0) & (self.scale == 0))


class Encoding(NamedTuple):
    """How a model reads a table. A regressor has `outputs`, and a classifier has `classes`."""

    inputs: Scaling
    outputs: Scaling | None
    classes: np.ndarray | None

    @classmethod
    def of(
        cls,
        x: InputRows,
        y: Targets,
        settings: Settings,
        classify: bool,
        weights: RowWeights | None,
    ) -> "Encoding":
        """Find the encoding of a table. To classify, y need only hold each label once."""
        inputs = Scaling.of(x, settings.standardize, weights)
        if not classify:
            return cls(inputs, Scaling.of(y, settings.standardize, weights), None)
        classes = np.unique(y)
        if len(classes) < 2:
            raise ValueError(f"There is only one class, {classes.tolist()[0]!r}. Give two or more.")
        return cls(inputs, None, classes)
