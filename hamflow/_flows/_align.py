"""Rigid and similarity alignment."""

import itertools

import numpy as np
import scipy.spatial

from .._shapes import PointsLike, as_points

_SAMPLE = 2000  # points of each shape that unmatched alignment uses
_ITERATIONS = 100


def align(
    source: PointsLike, target: PointsLike, *, scale: bool = False, matched: bool = True
) -> np.ndarray:
    """The rigid motion that takes the source nearest to the target, as a (d + 1, d + 1) matrix.

    It never reflects. This runs in NumPy, as a step before fitting.

    Args:
        source: Points of shape (N, d), or a shape. Rows of NaN are missing landmarks.
        target: The same.
        scale: Whether to allow a change of scale too.
        matched: Whether the rows correspond (Procrustes). If not, closest points are paired and
            aligned in turn, from the present orientation and from those of the principal axes.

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
    if min(len(x), len(y)) < 2 or not (np.ptp(x, axis=0).any() and np.ptp(y, axis=0).any()):
        raise ValueError("Alignment needs at least two distinct points that both shapes have.")
    # The ratio of sizes, unlike least squares, does not shrink a shape for fitting badly.
    factor = radius(y) / radius(x) if scale else 1.0
    linear, shift = _procrustes(factor * x, y) if matched else _closest_points(factor * x, y)
    matrix = np.eye(x.shape[1] + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = factor * linear, shift
    return matrix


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


def _procrustes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    u, _, vt = np.linalg.svd((y - y.mean(axis=0)).T @ (x - x.mean(axis=0)))
    u[:, -1] *= np.sign(np.linalg.det(u @ vt))
    return u @ vt, y.mean(axis=0) - u @ vt @ x.mean(axis=0)


def _closest_points(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x, y = (z[rng.permutation(len(z))[:_SAMPLE]] for z in (x, y))
    near_x, near_y = scipy.spatial.KDTree(x), scipy.spatial.KDTree(y)

    def settle(rotation: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shift, error = y.mean(axis=0) - rotation @ x.mean(axis=0), np.inf
        for _ in range(_ITERATIONS):
            a = np.r_[x, x[near_x.query((y - shift) @ rotation)[1]]]
            b = np.r_[y[near_y.query(x @ rotation.T + shift)[1]], y]
            rotation, shift = _procrustes(a, b)
            previous, error = error, float(np.mean((a @ rotation.T + shift - b) ** 2))
            if error >= previous * (1 - 1e-7):
                break
        return error, rotation, shift

    d = x.shape[1]
    axes_x, axes_y = (np.linalg.eigh(np.atleast_2d(np.cov(z.T)))[1] for z in (x, y))
    signs = itertools.product([1, -1], repeat=d) if d <= 3 else []
    turns = [axes_y * np.array(sign) @ axes_x.T for sign in signs]
    as_given = settle(np.eye(d))
    turned = min(
        (settle(t) for t in turns if np.linalg.det(t) > 0), key=lambda r: r[0], default=as_given
    )
    # A nearly symmetric shape fits about as well upside down, so a turn must earn its place.
    return (turned if turned[0] < 0.8 * as_given[0] else as_given)[1:]
