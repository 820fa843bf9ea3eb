"""Estimate the Jacobian of the map that moved a mesh, from its points before and after.

This serves where no flow is at hand: for an atlas's template, the frames of a series, or points
that a user has moved. The points of a surface or a curve say nothing of the directions across it,
so these are taken to turn rigidly with it, and by as little as they can.
"""

import numpy as np
from jaxtyping import Float

from ..._data.grids import Points

Jacobians = Float[np.ndarray, "n 3 3"]
Groups = Float[np.ndarray, "n k 3"]

_NEIGHBOURS = 12  # a vertex's first ring and part of its second, in a usual mesh
_CHUNK = 2**16  # neighbourhoods in memory at once
# Points show how a direction changes only if they spread along it by this share of their greatest
# spread. The bar is higher for neighbours, whose spread across a surface is mere curvature.
_WHOLE_SPREAD, _LOCAL_SPREAD = 0.02, 0.3
_TIE_BREAK = 1e-8  # enough to choose among equally good rotations, and too little to bias one
_ROUND_OFF = 1e-12  # of the mesh's size


def estimated_jacobians(before: Points, after: Points) -> Jacobians:
    """The affine map that best fits all points, corrected by one that fits each neighbourhood.

    A point that is missing before or after has NaN.
    """
    jacobians = np.full((len(before), 3, 3), np.nan)
    is_known = ~np.isnan(before[:, 0]) & ~np.isnan(after[:, 0])
    if not is_known.any():
        return jacobians
    x, y = _normalised(before[is_known]), _normalised(after[is_known])
    (whole,) = _fitted(x[None], y[None], _WHOLE_SPREAD)
    x = x @ whole.T
    is_affine = np.abs(y - x).max() <= _ROUND_OFF
    jacobians[is_known] = whole if is_affine else _local(x, y) @ whole
    return jacobians


def nearest_rotations(matrices: Jacobians, *, mirrors: bool) -> Jacobians:
    """The rotation nearest to each matrix. With `mirrors` it may include a reflection."""
    left, _, right = np.linalg.svd(matrices)
    if not mirrors:
        left[:, :, -1] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right


def _normalised(points: Points) -> Points:
    """The points about their centre, within ±1, where no square overflows."""
    points = points / (np.abs(points).max() or 1.0)
    points = points - points.mean(axis=0)
    return points / (np.abs(points).max() or 1.0)


def _local(x: Points, y: Points) -> Jacobians:
    """The linear map that fits the neighbours of each point. Repeated points count once."""
    import scipy.spatial  # which reading a file should not wait for

    x, first, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
    y, tree, count = y[first], scipy.spatial.KDTree(x), min(_NEIGHBOURS + 1, len(x))
    parts = []
    for start in range(0, len(x), _CHUNK):
        near = tree.query(x[start : start + _CHUNK], count)[1].reshape(-1, count)
        parts.append(_fitted(x[near], y[near], _LOCAL_SPREAD))
    return np.concatenate(parts)[inverse.ravel()]


def _fitted(x: Groups, y: Groups, least_spread: float) -> Jacobians:
    """For each group of points, the linear map that takes x to y in the least squares.

    Along any direction in which x hardly spreads, it is the nearest rotation and scaling instead.
    """
    x, y = (points - points.mean(axis=1, keepdims=True) for points in (x, y))
    variances, axes = np.linalg.eigh(x.transpose(0, 2, 1) @ x)
    is_shown = variances > least_spread**2 * variances[:, -1:]
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=is_shown)
    shown = y.transpose(0, 2, 1) @ x @ (axes * weights[:, None]) @ axes.transpose(0, 2, 1)
    unshown = (axes * ~is_shown[:, None]) @ axes.transpose(0, 2, 1)
    squares = np.sum(shown**2, axis=(1, 2)) / is_shown.sum(axis=1).clip(1)
    scales = np.sqrt(np.where(squares > 0, squares, 1))[:, None, None]
    rotations = nearest_rotations(shown / scales + _TIE_BREAK * unshown, mirrors=False)
    across = rotations @ unshown
    across -= shown @ np.linalg.pinv(shown, _TIE_BREAK) @ across  # the tie-break has tilted it
    return shown + scales * across
