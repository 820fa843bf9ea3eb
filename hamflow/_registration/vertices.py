"""What a registration did at each of the source's points, by which it can be judged."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float

from .. import io
from .._data.grids import transformed
from .._data.nearest import distances_to
from .._data.objects import Objects
from .._data.shapes import Image, Shape, grid_of
from .._data.specimens import Item, parts_of, present, refill, rows_of
from .._flows import GeodesicFlow
from .._imaging.fields import field_on, jacobians_on
from .._imaging.moving import alignment_of
from .nodes import leaves_of

PerPoint = Float[np.ndarray, " n"]
Points = Float[np.ndarray, "n d"]


def displacements_of(flow: GeodesicFlow, source: Item, end: Points) -> Points:
    """From where the alignment alone puts each of the source's points, to its `end`."""
    return end - transformed(source.points, alignment_of(flow))


def voxel_displacements(flow: GeodesicFlow, image: Image) -> Points:
    """`displacements_of` each voxel, for a flow that has other points."""
    grid = grid_of(image)
    points = grid.points()
    end = points + field_on(flow, grid).reshape(points.shape)
    return end - transformed(points, alignment_of(flow))


def voxel_log_jacobians(flow: GeodesicFlow, image: Image) -> PerPoint:
    """`log_jacobians_of` each voxel, likewise."""
    return _log(jacobians_on(flow, grid_of(image)).ravel() / np.linalg.det(alignment_of(flow)))


def residuals_of(
    source: Item, end: Points, target: Item, loss: str | Mapping[str, str]
) -> PerPoint:
    """From the `end` of each point to its own landmark, or else to its object in the target."""
    targets, found = leaves_of(target), np.empty(len(end))
    for name, rows in rows_of(source).items():
        if isinstance(own := targets[name], Image):
            found[rows] = np.nan
        elif (loss if isinstance(loss, str) else loss[name]) == "landmarks":
            found[rows] = np.linalg.norm(end[rows] - own.points, axis=1)
        else:
            found[rows] = distances_to(own, end[rows])
    return found


def log_jacobians_of(flow: GeodesicFlow, source: Item, known: PerPoint | None) -> PerPoint:
    """log det Dφ before any alignment, which takes a shot unless det Dφ is `known`.

    It is NaN where the map folds.
    """
    if known is None:
        with jax.enable_x64(flow.points.dtype == np.float64):
            known = np.asarray(flow.jacobian_determinant(flow.points), float)
        known = known / np.linalg.det(alignment_of(flow))
    return _log(refill(np.asarray(known)[:, None], present(source))[:, 0])


def _log(factors: PerPoint) -> PerPoint:
    return np.log(np.where(factors > 0, factors, np.nan))


def measured(warped: Item, measures: io.Measures) -> Shape | Objects:
    """A warped shape, or each of several objects, with its rows of the measures."""
    parts = parts_of(warped)
    shapes = {
        name: io.with_measures(parts[name], io.Measures(*(each[rows] for each in measures)))
        for name, rows in rows_of(warped).items()
    }
    return Objects(shapes, warped.name) if isinstance(warped, Objects) else shapes[""]
