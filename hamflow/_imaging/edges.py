"""How well the edges of two images agree. No loss looks at edges, so they can judge any fit."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .interpolation import Voxels

Vectors = Float[np.ndarray, "d *grid"]


class Agreement(NamedTuple):
    """What the edges of two images on one grid have in common.

    Attributes:
        score: 1 if every edge lies along an edge of the other image, and 0 if only by chance.
        polarity: 1 if both images grow brighter across each edge in the same direction, and −1 if
            one is like the other's negative.
    """

    score: float
    polarity: float


def agreement(
    first: Voxels, second: Voxels, weights: Voxels, spacing: Float[np.ndarray, " d"]
) -> Agreement:
    """Compare the directions of the gradients, at voxels that count by their `weights`."""
    a, b = (_normals(values, weights, spacing) for values in (first, second))
    along, of_a, of_b = (np.sum(u * v, axis=0) for u, v in [(a, b), (a, a), (b, b)])
    if not (parallel := np.vdot(weights, along**2)) > 0:
        return Agreement(0.0, 0.0)
    # Two random directions in d dimensions have a mean squared cosine of 1/d.
    by_chance = np.vdot(weights, of_a * of_b) / len(a)
    most = (1 - 1 / len(a)) * np.sqrt(np.vdot(weights, of_a**2) * np.vdot(weights, of_b**2))
    score = np.clip((parallel - by_chance) / most, 0, 1)
    return Agreement(float(score), float(np.vdot(weights, along * np.abs(along)) / parallel))


def _normals(values: Voxels, weights: Voxels, spacing: Float[np.ndarray, " d"]) -> Vectors:
    """The gradient, with a length near 1 at an edge of any contrast, and near 0 in flat regions."""
    slopes = np.array(np.gradient(values, *(spacing / spacing.min())))
    lengths = np.sqrt(np.sum(slopes**2, axis=0))
    # This mean weights each slope by itself, so the amount of flat background does not matter.
    usual = np.vdot(weights, lengths**2) / (np.vdot(weights, lengths) or 1.0)
    return slopes / np.hypot(lengths, usual / 2 or 1.0)
