"""Rigid and similarity alignment."""

import itertools
import operator
from typing import NamedTuple

import numpy as np
import scipy.spatial

from .._data.shapes import PointsLike, as_points

# Unmatched alignment is by iterated closest points (ICP). It only gives the fit a start, so a
# sample of each shape is enough.
_SAMPLE = 2000
_ITERATIONS = 100
_SETTLED = 1e-5  # the share of the error that an iteration must gain for another to follow

# A pose that turns the shape is taken only if its error is below this share of the unturned error.
_CLEAR_GAIN = 0.8

# ICP finds only a nearby minimum. It therefore runs briefly from many rotations, and for a part
# from many centres and magnifications too. Only the best few poses are run to the end.
_CENTRES = 6
_MAGNIFICATIONS = (1.0, 1.5, 2.25)  # of the source's size over the part's
_ROUGH_SAMPLE = 100
_ROUGH_ITERATIONS = 12
_FINALISTS = 8


_error = operator.attrgetter("error")


def align(
    source: PointsLike, target: PointsLike, *, scale: bool = False, matched: bool = True
) -> np.ndarray:
    """Find the rigid motion that takes the source nearest to the target.

    The motion never reflects. It is found in NumPy, as a step before fitting, and cannot be traced.

    Args:
        source: Points of the shape (N, d), or a shape. A row of NaN is a missing landmark.
        target: The points or the shape to align it with.
        scale: Whether to allow a change of scale too, by the ratio of the shapes' sizes.
        matched: Whether the rows correspond, as in Procrustes analysis. If they do not, the method
            is iterated closest points, from the present orientation and from each orientation that
            matches the principal axes.

    Returns:
        A (d + 1, d + 1) affine matrix, which `GeodesicFlow` takes as its `alignment`.

    Examples:
        >>> triangle = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 1.0]])
        >>> print(hf.align(triangle, triangle + [3.0, 4.0])[:2, 2].round(6))  # the shift
        [3. 4.]
    """
    x, y = _points("source", source), _points("target", target)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"The source is {x.shape[1]}-D and the target {y.shape[1]}-D.")
    if matched and len(x) != len(y):
        raise ValueError(
            f"The source has {len(x)} points and the target {len(y)}. "
            "If they do not correspond, give matched=False."
        )
    in_x, in_y = ~np.isnan(x[:, 0]), ~np.isnan(y[:, 0])
    x, y = (x[in_x & in_y], y[in_x & in_y]) if matched else (x[in_x], y[in_y])
    _require_extent(x, y)
    # The ratio of sizes, unlike least squares, does not shrink a shape for fitting badly.
    factor = radius(y) / radius(x) if scale else 1.0
    linear, shift = _procrustes(factor * x, y) if matched else _closest_points(factor * x, y)
    return _matrix(factor * linear, shift)


def align_to_part(source: np.ndarray, part: np.ndarray, *, scale: bool) -> np.ndarray:
    """Align unmatched points, none missing, with a target that is only a part of the source.

    Only the distances from the part to the source count. The part's centre, axes and size differ
    from those of the whole, so they only suggest poses to start from.
    """
    _require_extent(source, part)
    y = part[np.random.default_rng(0).permutation(len(part))[:_SAMPLE]]
    tree, identity = scipy.spatial.KDTree(source), np.eye(y.shape[1])
    factors = [radius(y) / radius(source) * m for m in _MAGNIFICATIONS] if scale else [1.0]
    centres = _candidate_centres(source)

    def starts(rotations: list[np.ndarray]) -> list[_Pose]:
        return [
            _Pose(np.inf, factor, rotation, y.mean(axis=0) - factor * rotation @ centre)
            for factor, rotation, centre in itertools.product(factors, rotations, centres)
        ]

    def best(poses: list[_Pose]) -> _Pose:
        rough = [
            _refined(pose, tree, y[:_ROUGH_SAMPLE], scale, _ROUGH_ITERATIONS) for pose in poses
        ]
        finalists = sorted(rough, key=_error)[:_FINALISTS]
        refined = [_refined(pose, tree, y, scale, _ITERATIONS) for pose in finalists]
        return min(refined, key=_error)

    found = best([_Pose(np.inf, 1.0, identity, np.zeros(y.shape[1]))])
    for rotations in filter(None, [[identity], _axis_rotations(source, y)]):
        # A part fits about as well in many places, so a greater change must be clearly better.
        if (other := best(starts(rotations))).error < _CLEAR_GAIN * found.error:
            found = other
    return _matrix(found.factor * found.rotation, found.shift)


def radius(x: np.ndarray) -> float:
    """The root mean square distance of points from their centre."""
    return float(np.sqrt(np.sum(np.var(x, axis=0))))


def _points(name: str, shape: PointsLike) -> np.ndarray:
    x = np.asarray(as_points(shape), float)
    if x.ndim != 2 or not x.size:
        raise ValueError(f"The {name} must have the shape (N, d), not {x.shape}.")
    if not np.all(np.isfinite(x).all(axis=1) | np.isnan(x).all(axis=1)):
        raise ValueError(f"Each row of the {name} must be finite, or NaN throughout if missing.")
    return x


def _require_extent(x: np.ndarray, y: np.ndarray) -> None:
    if min(len(x), len(y)) < 2 or not (np.ptp(x, axis=0).any() and np.ptp(y, axis=0).any()):
        raise ValueError("Alignment needs at least two distinct points that both shapes have.")


def _matrix(linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    matrix = np.eye(len(shift) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, shift
    return matrix


def _principal_axes(x: np.ndarray) -> np.ndarray:
    """The principal axes, as columns."""
    return np.linalg.eigh(np.atleast_2d(np.cov(x.T)))[1]


def _procrustes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation R and the shift t that minimise Σ|R x_i + t − y_i|², by Kabsch's method."""
    u, _, vt = np.linalg.svd((y - y.mean(axis=0)).T @ (x - x.mean(axis=0)))
    u[:, -1] *= np.sign(np.linalg.det(u @ vt))
    return u @ vt, y.mean(axis=0) - u @ vt @ x.mean(axis=0)


def _closest_points(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation and the shift from x to y, by ICP with closest points in both directions."""
    rng = np.random.default_rng(0)
    x, y = (z[rng.permutation(len(z))[:_SAMPLE]] for z in (x, y))
    near_x, near_y = scipy.spatial.KDTree(x), scipy.spatial.KDTree(y)

    def refine(pose: _Pose, count: int, iterations: int) -> _Pose:
        _, _, rotation, shift = pose
        error, some_x, some_y = np.inf, x[:count], y[:count]
        for _ in range(iterations):
            a = np.r_[some_x, x[near_x.query((some_y - shift) @ rotation)[1]]]
            b = np.r_[y[near_y.query(some_x @ rotation.T + shift)[1]], some_y]
            rotation, shift = _procrustes(a, b)
            previous, error = error, float(np.mean((a @ rotation.T + shift - b) ** 2))
            if error >= previous * (1 - _SETTLED):
                break
        return _Pose(error, 1.0, rotation, shift)

    def best(rotations: list[np.ndarray]) -> _Pose:
        starts = (_Pose(0, 1.0, r, y.mean(axis=0) - r @ x.mean(axis=0)) for r in rotations)
        poses = [refine(pose, _ROUGH_SAMPLE, _ROUGH_ITERATIONS) for pose in starts]
        finalists = sorted(poses, key=_error)[: _FINALISTS // 2]
        poses = [refine(pose, 4 * _ROUGH_SAMPLE, 2 * _ROUGH_ITERATIONS) for pose in finalists]
        return refine(min(poses, key=_error), _SAMPLE, _ITERATIONS)

    still = np.eye(x.shape[1])
    as_given, turned = best([still]), best(_axis_rotations(x, y) or [still])
    # A nearly symmetric shape fits about as well upside down, so a turn must be clearly better.
    return (turned if turned.error < _CLEAR_GAIN * as_given.error else as_given)[2:]


class _Pose(NamedTuple):
    """x ↦ factor·rotation·x + shift, and the mean squared distance between closest points."""

    error: float
    factor: float
    rotation: np.ndarray
    shift: np.ndarray


def _refined(
    pose: _Pose, source: scipy.spatial.KDTree, y: np.ndarray, scale: bool, iterations: int
) -> _Pose:
    """Run ICP from a pose, pairing each of the part's points y with the closest source point.

    The error is measured in the part's unit. In the source's unit, a part would gain by shrinking
    to a point.
    """
    _, factor, rotation, shift = pose
    error = np.inf
    for _ in range(iterations):
        x = source.data[source.query((y - shift) @ rotation / factor)[1]]
        if scale and np.ptp(x, axis=0).any():
            factor = radius(y) / radius(x)
        rotation, shift = _procrustes(factor * x, y)
        previous, error = error, float(np.mean((factor * x @ rotation.T + shift - y) ** 2))
        if abs(error - previous) <= 1e-7 * error:
            break
    return _Pose(error, factor, rotation, shift)


def _candidate_centres(x: np.ndarray) -> list[np.ndarray]:
    """Where a part's centre may lie: at the centre of x, or at the centre of an outlying region."""
    centres = [x.mean(axis=0)]
    for _ in range(_CENTRES - 1):
        farthest = x[np.argmax(scipy.spatial.distance.cdist(x, centres).min(axis=1))]
        centres.append(x[np.linalg.norm(x - farthest, axis=1) <= radius(x)].mean(axis=0))
    return centres


def _axis_rotations(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """The rotations that lay x's principal axes along y's, in any order. None above 3-D."""
    d = x.shape[1]
    if d > 3:
        return []
    axes_x, axes_y = _principal_axes(x), _principal_axes(y)
    orders, signs = itertools.permutations(range(d)), itertools.product([1, -1], repeat=d)
    turns = [axes_y[:, order] * sign @ axes_x.T for order, sign in itertools.product(orders, signs)]
    return [turn for turn in turns if np.linalg.det(turn) > 0]
