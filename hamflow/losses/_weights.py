"""The weights of the rows in a mean."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base import checks
from .._base.labelled import unmasked
from .._base.types import PerPoint

_LEAST_WEIGHT = 1e-18


def checked_weights(name: str, weights: object, rows: int) -> np.ndarray:
    """One weight for each row, none negative and not all zero, in float64."""
    try:
        w = np.asarray(unmasked(weights), float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, one for each row.") from None
    _require_one_each(name, w.shape, rows)
    if len(bad := np.flatnonzero(~(np.isfinite(w) & (w >= 0)))):
        raise ValueError(
            f"{name} must be finite and not negative, but row {bad[0]} (from 0) has {w[bad[0]]}."
        )
    if not w.any():
        raise ValueError(f"Every entry of {name} is zero. Give some row a weight above zero.")
    return w


def _require_one_each(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape != (rows,):
        raise ValueError(
            f"{name} must have one entry for each row, and so the shape ({rows},), not {shape}."
        )


def normalised(weights: ArrayLike, y: Array) -> PerPoint:
    """Weights with the mean 1. The solvers divide by them, so zero becomes far below round-off."""
    if checks.is_traced(weights):
        w = jnp.asarray(weights, y.dtype)
        _require_one_each("weights", w.shape, len(y))
        w = checks.nan_unless(w >= 0, w)
    else:
        known = checked_weights("weights", weights, len(y))
        w = jnp.asarray(known / known.max(), y.dtype)
    return w / jnp.mean(w) + _LEAST_WEIGHT
