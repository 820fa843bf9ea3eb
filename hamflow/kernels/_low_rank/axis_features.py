"""Features of the Gaussian of width 1 on an interval, computed once in NumPy.

exp(−(x − y)²/2) = √(2/π) ∫ g(x − z) g(y − z) dz with g(u) = exp(−u²). The trapezoid rule makes that
a sum over nodes, and an SVD of the nodes' values over the interval shortens the sum.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..._base.saved import saved_as

RAMP = 0.25
"""The distance in widths, inside each end, over which the features for outside are turned on."""


@saved_as("AxisFeatures", "nodes", "basis", "outer", "inner")
class AxisFeatures(NamedTuple):
    """The features of one axis, as matrices that act on G(x), the vector g(x − z) over nodes z.

    For x in the interval, the features are φ(x) = basis·G(x). For y in the interval and x anywhere,
    the kernel is k(x, y) = φ(x)·φ(y) + (outer·G(x))·(inner·G(y)).
    """

    nodes: np.ndarray
    basis: np.ndarray
    outer: np.ndarray
    inner: np.ndarray


def estimate(side: float, tol: float) -> int:
    """Estimate how many features an interval of `side` widths needs, without computing them."""
    return math.ceil(side * math.sqrt(2 * math.log(1 / tol)) / math.pi + math.log(1 / tol) / 4)


@functools.lru_cache(maxsize=64)
def for_interval(side: float, tol: float) -> AxisFeatures:
    """Find the fewest features whose measured error is under `tol` on [−side/2, side/2].

    The nodes extend beyond each end by the `reach` at which g has fallen to tol/10. Their spacing h
    makes the trapezoid rule's error, 2 exp(−π²/2h²), equal to tol/20. The rest of the tolerance is
    left for truncating the SVD.
    """
    half, reach = side / 2, math.sqrt(math.log(10 / tol))
    spacing = math.pi / math.sqrt(2 * math.log(40 / tol))
    count = math.ceil(2 * (half + reach) / spacing)
    nodes = spacing * (np.arange(count) - (count - 1) / 2)
    weight = (spacing * math.sqrt(2 / math.pi)) ** 0.5

    def values(x: np.ndarray) -> np.ndarray:
        return weight * np.exp(-(np.subtract.outer(x, nodes) ** 2))

    def kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.exp(-(np.subtract.outer(x, y) ** 2) / 2)

    # Chebyshev's points are dense at the ends of the interval, where the errors peak.
    inside = half * np.cos(np.linspace(0, np.pi, 6 * count + 1))
    within, exact = values(inside), kernel(inside, inside)
    modes = np.linalg.svd(within, full_matrices=False)[2]
    rank = _least_rank(exact, within @ modes.T, within @ modes.T, tol)
    kept, rest = modes[:rank], modes[rank:]

    # The modes that were dropped supply the correction for a point x outside the interval.
    beyond = np.linspace(half - RAMP, half + 3 * reach, 200)
    beyond = np.r_[-beyond, beyond]
    left, right = values(beyond) @ rest.T, within @ rest.T
    missing = kernel(beyond, inside) - values(beyond) @ kept.T @ (within @ kept.T).T
    # The SVD of left·rightᵀ, with both factors expressed by the nodes.
    _, sizes, vt = np.linalg.svd(left @ right.T, full_matrices=False)
    extra = _least_rank(missing, left @ right.T @ vt.T, vt.T, tol)
    outer = vt[:extra] @ right
    inner = outer @ left.T @ left / sizes[:extra, None] ** 2
    balance = np.sqrt(np.linalg.norm(inner, axis=1) / np.linalg.norm(outer, axis=1))[:, None]
    # The sign of a singular vector depends on the library, and saved weights must not.
    signs = np.sign(kept @ values(np.array([half]))[0])[:, None]
    return AxisFeatures(
        nodes,
        weight * signs * kept,
        weight * balance * outer @ rest,
        weight * inner / balance @ rest,
    )


def _least_rank(wanted: np.ndarray, left: np.ndarray, right: np.ndarray, tol: float) -> int:
    """Find by bisection how many leading columns make left·rightᵀ match `wanted`.

    The error must be within 0.9 tol, which leaves a margin for points between those that are
    tested.
    """
    low, high = 0, left.shape[1]
    while low < high:
        middle = (low + high) // 2
        error = np.abs(wanted - left[:, :middle] @ right[:, :middle].T).max()
        low, high = (low, middle) if error <= 0.9 * tol else (middle + 1, high)
    return low
