"""What a registration did at each of the source's points, by which it can be judged."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float

from .. import io
from .._flows import GeodesicFlow
from .._shapes import Shape
from ._nearest import distances_to
from ._objects import Objects
from ._specimens import Item, parts_of, present, refill, rows_of

PerPoint = Float[np.ndarray, " n"]
Points = Float[np.ndarray, "n d"]


def displacements_of(flow: GeodesicFlow, source: Item, end: Points) -> Points:
    """From where the alignment alone puts each of the source's points, to its `end`."""
    if flow.alignment is None:
        return end - source.points
    matrix = np.asarray(flow.alignment, float)
    return end - (source.points @ matrix[:-1, :-1].T + matrix[:-1, -1])


def residuals_of(
    source: Item, end: Points, target: Item, loss: str | Mapping[str, str]
) -> PerPoint:
    """From the `end` of each point to its own landmark, or else to its object in the target."""
    targets, found = parts_of(target), np.empty(len(end))
    for name, rows in rows_of(source).items():
        if (loss if isinstance(loss, str) else loss[name]) == "landmarks":
            found[rows] = np.linalg.norm(end[rows] - targets[name].points, axis=1)
        else:
            found[rows] = distances_to(targets[name], end[rows])
    return found


def log_jacobians_of(flow: GeodesicFlow, source: Item, known: PerPoint | None) -> PerPoint:
    """log det Dφ before any alignment, which takes a shot unless det Dφ is `known`.

    It is NaN where the map folds.
    """
    if known is None:
        with jax.enable_x64(flow.points.dtype == np.float64):
            known = np.asarray(flow.jacobian_determinant(flow.points), float)
        if flow.alignment is not None:
            known = known / np.linalg.det(np.asarray(flow.alignment, float)[:-1, :-1])
    factors = refill(np.asarray(known)[:, None], present(source))[:, 0]
    return np.log(np.where(factors > 0, factors, np.nan))


def measured(warped: Item, measures: io.Measures) -> Shape | Objects:
    """A warped shape, or each of several objects, with its rows of the measures."""
    parts = parts_of(warped)
    shapes = {
        name: io.with_measures(parts[name], io.Measures(*(each[rows] for each in measures)))
        for name, rows in rows_of(warped).items()
    }
    return Objects(shapes, warped.name) if isinstance(warped, Objects) else shapes[""]
