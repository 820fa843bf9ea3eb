"""Signs that a target is cut or broken, from its geometry and the source's."""

import itertools
import math

import numpy as np
import scipy.spatial
from jaxtyping import Float, Int

from .._data.shapes import Shape
from .._data.specimens import Item, parts_of, present_points
from .._flows import radius
from .terms import DataTerm, ObjectsTerm

_SMALLER = 0.85  # of the source's length or area
_RIM = 0.5  # radii of boundary, beyond what the source has
_ONE_SIDED = 1.5  # times as far from the source to the target as back


def sign_of_cut(term: DataTerm, target: Item) -> str | None:
    """A sentence, without its stop, on why the target may be only a part of the source.

    A whole target can show any of these signs, so they only explain a fit that has gone wrong.
    """
    terms = term.parts if isinstance(term, ObjectsTerm) else {"": term}
    for key, source in parts_of(term.source).items():
        if terms[key].is_matched or terms[key].takes_images:
            continue
        if sign := _sign(source, parts_of(target)[key]):
            return f"The target's {key} {sign}" if key else f"The target {sign}"
    return None


def _sign(source: Shape, target: Shape) -> str | None:
    x, y, own, other = source.points, target.points, source.cells, target.cells
    if own is None or other is None or own.shape[1] != other.shape[1]:
        x, y = present_points(source), present_points(target)
        there, back = (scipy.spatial.KDTree(b).query(a)[0] for a, b in [(x, y), (y, x)])
        is_one_sided = np.mean(there**2) > _ONE_SIDED**2 * np.mean(back**2)
        return "has no points near a part of the source" if is_one_sided else None
    is_curve = own.shape[1] == 2
    if (size := _size(y, other)) < _SMALLER * (whole := _size(x, own)):
        return f"has {size / whole:.0%} of the source's {'length' if is_curve else 'area'}"
    rim = _size(y, _boundary(other)) - _size(x, _boundary(own))
    if is_curve:
        return "has more loose ends than the source" if rim > 0 else None
    return "has an open edge that the source lacks" if rim > _RIM * radius(x) else None


def _size(points: Float[np.ndarray, "n d"], cells: Int[np.ndarray, "m corners"]) -> float:
    """The area of triangles, the length of segments, or the number of single points."""
    sides = points[cells[:, 1:]] - points[cells[:, :1]]
    squares = np.linalg.det(sides @ sides.transpose(0, 2, 1))
    return float(np.sum(np.sqrt(np.maximum(squares, 0)))) / math.factorial(sides.shape[1])


def _boundary(cells: Int[np.ndarray, "m corners"]) -> Int[np.ndarray, "k corners-1"]:
    """The sides of triangles, or the ends of segments, that belong to only one."""
    corners = cells.shape[1]
    faces = np.sort(cells, axis=1)[:, list(itertools.combinations(range(corners), corners - 1))]
    distinct, counts = np.unique(faces.reshape(-1, corners - 1), axis=0, return_counts=True)
    return distinct[counts == 1]
