"""The distance from points to a shape: to its segments or triangles, not only to their corners."""

import numpy as np
import scipy.spatial
from jaxtyping import Float

from .shapes import Shape

_FIRST = 8  # cells tried for each point, before four times as many are
_PAIRS = 200_000  # of a point and a cell, that are in memory at once

_Vectors = Float[np.ndarray, "n d"]
_Distances = Float[np.ndarray, " n"]


def distances_to(shape: Shape, points: _Vectors) -> _Distances:
    """From each point to the nearest point on the shape's cells, or else among its points.

    A missing point gets NaN. What is missing from the shape is left out.
    """
    cells = np.empty((0, 2), int) if shape.cells is None else shape.cells
    cells = cells[~np.isnan(shape.points[cells, 0]).any(axis=1)]
    vertices = shape.points[np.unique(cells)] if len(cells) else shape.points
    vertices, kept = vertices[~np.isnan(vertices[:, 0])], ~np.isnan(points[:, 0])
    # In units of the size, no square overflows.
    centre, size = vertices.mean(axis=0), np.ptp(vertices, axis=0).max() or 1.0
    x, corners = (points[kept] - centre) / size, (shape.points[cells] - centre) / size
    best = scipy.spatial.KDTree((vertices - centre) / size).query(x)[0]
    radii = np.linalg.norm(corners - corners.mean(axis=1, keepdims=True), axis=2).max(axis=1)
    # Cells of a like size are searched together, so that one large cell does not widen the search.
    classes = np.frexp(np.maximum(radii, radii.sum() / max(len(radii), 1)))[1]
    for each in np.unique(classes):
        best = _lowered(best, x, corners[classes == each], radii[classes == each])
    distances = np.full(len(points), np.nan)
    distances[kept] = size * best
    return distances


def rms_distance_to(shape: Shape, points: _Vectors) -> float:
    """The root mean square of `distances_to`, over the points that are not missing."""
    return float(np.sqrt(np.nanmean(distances_to(shape, points) ** 2)))


def rms_distance_to_points(vertices: _Vectors, points: _Vectors) -> float:
    """The root mean square of the distances from `points` to the nearest of `vertices`."""
    return float(np.sqrt(np.mean(scipy.spatial.KDTree(vertices).query(points)[0] ** 2)))


def _lowered(
    bounds: _Distances,
    x: _Vectors,
    corners: Float[np.ndarray, "m corners d"],
    radii: Float[np.ndarray, " m"],
) -> _Distances:
    """The least of `bounds` and the distances to these cells.

    A cell is no nearer than its centre is, less its radius. So cells are tried in the order of
    their centres, until none that is left can be nearer.
    """
    tree, best = scipy.spatial.KDTree(corners.mean(axis=1)), bounds.copy()
    to_cells = _to_segments if corners.shape[1] == 2 else _to_triangles
    undecided, count = np.arange(len(x)), _FIRST
    while len(undecided):
        count, left = min(count, len(corners)), []
        for rows in np.array_split(undecided, -(-len(undecided) * count // _PAIRS)):
            gaps, near = (a.reshape(len(rows), count) for a in tree.query(x[rows], count))
            i, j = np.nonzero(gaps - radii[near] < best[rows, None])
            np.minimum.at(best, rows[i], to_cells(x[rows[i]], corners[near[i, j]]))
            left.append(rows[(gaps[:, -1] - radii.max() < best[rows]) & (count < len(corners))])
        undecided, count = np.concatenate(left), 4 * count
    return best


def _to_segments(x: _Vectors, ends: Float[np.ndarray, "n 2 d"]) -> _Distances:
    offset, along = x - ends[:, 0], ends[:, 1] - ends[:, 0]
    share = _coefficient(offset, along).clip(0, 1)
    return np.linalg.norm(offset - share * along, axis=1)


def _to_triangles(x: _Vectors, corners: Float[np.ndarray, "n 3 d"]) -> _Distances:
    """To the foot of the perpendicular if that is inside, or else to the nearest side."""
    offset, u, v = (end - corners[:, 0] for end in (x, corners[:, 1], corners[:, 2]))
    t = _coefficient(offset, v - _coefficient(v, u) * u)
    s = _coefficient(offset - t * v, u)
    is_inside = ((s >= 0) & (t >= 0) & (s + t <= 1))[:, 0]
    to_foot = np.where(is_inside, np.linalg.norm(offset - s * u - t * v, axis=1), np.inf)
    to_sides = [_to_segments(x, corners[:, side]) for side in ([0, 1], [1, 2], [2, 0])]
    return np.min([to_foot, *to_sides], axis=0)


def _coefficient(a: _Vectors, b: _Vectors) -> Float[np.ndarray, "n 1"]:
    """The multiple of each b that is nearest to a. It is 0 where b is."""
    products, squares = np.einsum("nd,nd->n", a, b), np.einsum("nd,nd->n", b, b)
    return np.divide(products, squares, out=np.zeros_like(products), where=squares > 0)[:, None]
