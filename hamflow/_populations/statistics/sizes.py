"""How large a subject is, before any alignment."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ..._data.shapes import Image, Shape
from ..._data.specimens import Item, objects_of
from ..._imaging.content import extent_of


def size_of(item: Item) -> float:
    """The centroid size of landmarks, or for anything else the RMS distance from the centre.

    The centroid size is the root of the sum of the squared distances from the centre. Missing
    landmarks are taken to lie as far out as the rest. A curve is weighted by length and a surface
    by area, so that the meshing does not matter. Several objects count equally.
    """
    radius = _radius(item)
    return radius * len(item.points) ** 0.5 if _is_landmarks(item) else radius


def sizes_of(items: Sequence[Item]) -> Float[np.ndarray, " subjects"]:
    """The size of each subject, measured so that the sizes can be compared.

    This is `size_of`, with two exceptions. Clouds of unequally many points get their RMS radius,
    since a centroid size grows with the number of points. And if a subject lacks landmarks, the
    size of those that it has is divided by their share of the size in the complete subjects.
    """
    if not all(map(_is_landmarks, items)) or len({item.points.shape for item in items}) > 1:
        return np.array([_radius(item) for item in items])
    points = np.stack([item.points for item in items])
    present = ~np.isnan(points[..., 0])
    complete = points[present.all(axis=1)]
    sizes = np.array([size_of(item) for item in items])
    for subject in np.flatnonzero(~present.all(axis=1)) if len(complete) else ():
        kept = present[subject]
        share = _centroid_sizes(complete[:, kept]).sum() / _centroid_sizes(complete).sum()
        if share > 0:
            sizes[subject] = _centroid_sizes(points[None, subject, kept])[0] / share
    return sizes


def _is_landmarks(item: Item) -> bool:
    return isinstance(item, Shape) and item.cells is None


def _centroid_sizes(points: Float[np.ndarray, "subjects n d"]) -> Float[np.ndarray, " subjects"]:
    return np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=(1, 2))


def _radius(item: Item) -> float:
    centres, spreads = zip(*map(_moments, objects_of(item).values()), strict=True)
    return float(np.sqrt(np.mean(spreads) + np.var(centres, axis=0).sum()))


def _moments(shape: Shape | Image) -> tuple[Float[np.ndarray, " d"], float]:
    """The centre and the mean squared distance from it, integrated exactly over any cells."""
    if isinstance(shape, Image):
        centre, radius = extent_of(shape)
        return centre, radius**2
    corners = shape.points[:, None] if shape.cells is None else shape.points[shape.cells]
    corners = corners[~np.isnan(corners).any(axis=(1, 2))]
    if not len(corners):
        raise ValueError(f"{shape.name or 'A subject'} has no size, since its points are missing.")
    edges = corners[:, 1:] - corners[:, :1]
    weights = np.sqrt(np.abs(np.linalg.det(edges @ edges.swapaxes(1, 2))))  # 1 for a point
    weights = weights if weights.any() else np.ones(len(corners))
    middles = corners.mean(axis=1)
    centre = np.average(middles, axis=0, weights=weights)
    count = corners.shape[1]
    within = ((corners - middles[:, None]) ** 2).sum(axis=(1, 2)) / (count * (count + 1))
    between = ((middles - centre) ** 2).sum(axis=1)
    return centre, float(np.average(within + between, weights=weights))
