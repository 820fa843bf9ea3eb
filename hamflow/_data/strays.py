"""Find the points that a file holds beside its shape: unused vertices, and specks far away."""

import dataclasses

import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Bool, Float, Int

from .grids import Points
from .shapes import Shape

Cells = Int[np.ndarray, "m corners"]

_BODY = 0.99  # of the area, the length or the points, which is sure to be the shape itself
_FAR = 2.0  # times the radius of the ball that holds that share


def without_strays(shape: Shape, *, as_cloud: bool = False) -> Shape:
    """The shape with its stray points marked as missing, or itself if it has none."""
    is_present = ~np.isnan(shape.points[:, 0])
    cells = np.arange(len(is_present))[:, None] if as_cloud or shape.cells is None else shape.cells
    if not len(cells := cells[is_present[cells].all(axis=1)]):
        return shape
    is_kept = np.zeros_like(is_present)
    is_kept[cells[~_in_specks(shape.points, cells)]] = True
    if np.array_equal(is_kept, is_present):
        return shape
    return dataclasses.replace(shape, points=np.where(is_kept[:, None], shape.points, np.nan))


def sizes_of(points: Points, cells: Cells) -> Float[np.ndarray, " m"]:
    """The area of each triangle, the length of each segment, or 1 for each single point."""
    sides = points[cells[:, 1:]] - points[cells[:, :1]]
    squares = np.linalg.det(sides @ sides.transpose(0, 2, 1))
    return np.sqrt(np.maximum(squares, 0)) / max(sides.shape[1], 1)


def _in_specks(points: Points, cells: Cells) -> Bool[np.ndarray, " m"]:
    """The cells of each connected piece that lies wholly far from the rest."""
    offsets = points - np.median(points[cells[:, 0]], axis=0)
    offsets /= np.abs(offsets[cells]).max() or 1.0  # so that no power of a length overflows
    gaps = np.linalg.norm(offsets[cells].mean(axis=1), axis=1)
    order = np.argsort(gaps)
    held = np.cumsum(sizes_of(offsets, cells)[order])
    reach = _FAR * gaps[order[np.searchsorted(held, _BODY * held[-1])]]
    is_far = (gaps > reach) & (reach > 0) & (held[-1] > 0)
    if not is_far.any():
        return is_far
    links = np.ones(cells.size), (np.repeat(cells[:, 0], cells.shape[1]), cells.ravel())
    graph = scipy.sparse.coo_array(links, (len(points),) * 2)
    pieces = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][cells[:, 0]]
    return ~np.isin(pieces, pieces[~is_far])
