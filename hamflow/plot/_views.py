"""Shapes as they look from one direction, drawn on plain 2-D axes.

Matplotlib's 3-D axes leave most of their room empty, are slow for a large mesh, and cannot hide one
surface behind another. Here a picture takes three steps: choose among the `principal_views`, call
`draw_view` for each panel, and give all panels one scale with `frame_views`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import TriMesh
from matplotlib.colors import Normalize, to_rgba
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation
from matplotlib.typing import ColorType
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from .._data.grids import Points
from .._data.shapes import Shape
from .._data.specimens import Item, rows_of, shapes_of
from ._axes import GRID, SOURCE, Colours, add_lines, add_points, bounds_of, frame

View = Float[np.ndarray, "d d"]
"""A rotation whose rows point to the right, upwards and, in 3-D, towards the viewer."""

PALE = "0.8"
"""The grey of a template, where it is only the background."""

_LIGHT = np.array([-0.3, 0.4, 1.0]) / np.sqrt(1.25)  # from over the viewer's left shoulder
_AMBIENT = 0.3  # the brightness of a triangle that the light only grazes
_CREASE = 0.15  # the most by which smoothing may change a brightness, so that edges stay sharp
_FINE = 20_000  # with this many triangles, each covers only a few pixels
_FEW = 300  # up to this many points, each has an outline


class PaintedShape(NamedTuple):
    """A 2-D or 3-D shape, in one colour or else coloured by a value at each of its points."""

    shape: Shape
    colour: ColorType = SOURCE
    values: Float[np.ndarray, " n"] | None = None


def by_displacement(shape: Item, template: Item) -> list[PaintedShape]:
    """A shape's objects, coloured by how far each point has moved. The template itself is pale."""
    if shape is template:
        return [PaintedShape(part, PALE) for part in shapes_of(template).values()]
    distances, rows = np.linalg.norm(shape.points - template.points, axis=1), rows_of(shape)
    return [
        PaintedShape(part, values=distances[rows[key]]) for key, part in shapes_of(shape).items()
    ]


def principal_views(points: Points) -> list[View]:
    """Views along the principal axes, from the broadest side to the narrowest. None is mirrored.

    Points in the plane have one view, which shows them as they are.
    """
    if points.shape[1] == 2:
        return [np.eye(2)]
    centred = points[~np.isnan(points[:, 0])] - np.nanmean(points, axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    axes *= np.sign(axes[np.arange(3), np.abs(axes).argmax(axis=1)])[:, None]
    pairs = [axes[[0, 1]], axes[[0, 2]], axes[[1, 2]]]
    return [np.array([right, up, np.cross(right, up)]) for right, up in pairs]


def colour_scale(painted: Sequence[PaintedShape], quantile: float = 1.0) -> ScalarMappable:
    """A scale of colours from 0 to the given quantile of all the shapes' values."""
    values = np.concatenate([[], *(each.values for each in painted if each.values is not None)])
    values = values[np.isfinite(values)]
    top = (np.quantile(values, quantile) or values.max()) if values.size else 0.0
    return ScalarMappable(Normalize(0.0, top or 1.0), "YlOrRd")  # light, so that shading shows


def draw_view(
    ax: Axes, painted: Sequence[PaintedShape], view: View, scale: ScalarMappable | None = None
) -> None:
    """Draw the shapes as seen from `view`, with no axis lines. `scale` colours their values.

    Surfaces are opaque, and hide one another. Curves and points are drawn in front of the surfaces.
    A point whose value is NaN is grey.
    """
    scale = colour_scale(painted) if scale is None else scale
    triangles = []
    for item in painted:
        seen, cells = item.shape.points @ view.T, item.shape.cells
        colours = _colours(item, scale)
        if cells is None:
            _draw_points(ax, seen, colours)
        elif cells.shape[1] == 2:
            cells = cells[_far_to_near(seen[cells].mean(axis=1))]
            segments, shades = seen[cells, :2], colours[cells].mean(axis=1)
            if item.values is not None:  # the scale's lightest colours need a dark edge
                add_lines(ax, segments, color="0.3", linewidth=3.5, zorder=3).set_capstyle("round")
            add_lines(ax, segments, color=shades, linewidth=2.2, zorder=3).set_capstyle("round")
        else:
            corners = colours[cells]
            if len(view) == 3:
                corners[..., :3] *= brightness_of(seen, cells)[..., None]
            triangles.append((seen[cells], corners))
    if triangles:
        places, shades = map(np.concatenate, zip(*triangles, strict=True))
        # Whole triangles are sorted, so large ones fray the line along which two surfaces cross.
        while len(triangles) > 1 and len(view) == 3 and len(places) < _FINE:
            places, shades = _quartered(places), _quartered(shades)
        _draw_triangles(ax, places, shades)
    ax.set_aspect("equal")
    ax.set_axis_off()


def frame_views(axes: Sequence[Axes], views: Sequence[View], points: Points) -> None:
    """Set the limits of each panel so that it shows all the points from its own view.

    All panels get ranges of the same size, so panels of one size have one scale.
    """
    boxes = [bounds_of(points @ view[:2].T, margin=0.03) for view in views]
    half = np.max([high - low for low, high in boxes], axis=0) / 2
    for ax, (low, high) in zip(axes, boxes, strict=True):
        frame(ax, (low + high) / 2 - half, (low + high) / 2 + half)


def add_scale_bar(ax: Axes) -> None:
    """Add a bar of a round length below a panel whose limits have been set."""
    left, right = ax.get_xlim()
    length = MaxNLocator(1, steps=[1, 2, 5, 10]).tick_values(0, (right - left) / 5)[1]
    place = {"bbox_to_anchor": (0, 0), "bbox_transform": ax.transAxes, "borderpad": 0}
    ax.add_artist(
        AnchoredSizeBar(ax.transData, length, f"{length:g}", "upper left", frameon=False, **place)
    )


def _colours(item: PaintedShape, scale: ScalarMappable) -> Colours:
    if item.values is None:
        return np.tile(to_rgba(item.colour), (len(item.shape.points), 1))
    return np.where(np.isnan(item.values)[:, None], to_rgba(GRID), scale.to_rgba(item.values))


def _far_to_near(seen: Points) -> Int[np.ndarray, " m"]:
    """The order in which to paint the points, without the missing ones."""
    rows = np.flatnonzero(~np.isnan(seen[:, 0]))
    return rows if seen.shape[1] == 2 else rows[np.argsort(seen[rows, 2], kind="stable")]


def brightness_of(seen: Points, cells: Int[np.ndarray, "m 3"]) -> Float[np.ndarray, "m 3"]:
    """How brightly each corner of each triangle is lit, whichever way the triangle faces.

    A triangle's brightness is |cos| of the angle between its normal and the light. A corner takes
    the mean over the triangles around it, weighted by area, which hides the facets.
    """
    normals = np.cross(*(seen[cells[:, k]] - seen[cells[:, 0]] for k in (1, 2)))
    areas = np.nan_to_num(np.linalg.norm(normals, axis=1))
    lit = np.nan_to_num(np.abs(normals @ _LIGHT))  # the area times the cosine

    def around_corners(values: Float[np.ndarray, " m"]) -> Float[np.ndarray, "m 3"]:
        return np.bincount(cells.ravel(), np.repeat(values, 3))[cells]

    tiny = np.finfo(float).tiny
    flat = (lit / np.maximum(areas, tiny))[:, None]
    smooth = around_corners(lit) / np.maximum(around_corners(areas), tiny)
    return _AMBIENT + (1 - _AMBIENT) * np.clip(smooth, flat - _CREASE, flat + _CREASE).clip(0, 1)


def _quartered(corners: Float[np.ndarray, "m 3 k"]) -> Float[np.ndarray, "4*m 3 k"]:
    """Cut each triangle in four at the middles of its sides, interpolating the corners' values."""
    six = np.concatenate([corners, (corners + np.roll(corners, -1, axis=1)) / 2], axis=1)
    return six[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]].reshape(-1, *corners.shape[1:])


def _draw_triangles(
    ax: Axes, corners: Float[np.ndarray, "m 3 d"], colours: Float[np.ndarray, "m 3 4"]
) -> None:
    order = _far_to_near(corners.mean(axis=1))
    flat = corners[order, :, :2].reshape(-1, 2)
    apart = Triangulation(flat[:, 0], flat[:, 1], np.arange(len(flat)).reshape(-1, 3))
    mesh = TriMesh(apart, facecolors=colours[order].reshape(-1, 4), rasterized=True, zorder=2)
    # To find its limits or its place in a layout, a mesh would make an object of each triangle.
    mesh.set_in_layout(False)
    ax.add_collection(mesh, autolim=False)
    ax.update_datalim(bounds_of(flat, margin=0))
    ax.autoscale_view()


def _draw_points(ax: Axes, seen: Points, colours: Colours) -> None:
    order, are_few = _far_to_near(seen), len(seen) <= _FEW
    colours = colours[order]
    if not are_few and seen.shape[1] == 3:  # darken the far points, to show the cloud's form
        colours[:, :3] *= np.linspace(0.5, 0.95, len(order))[:, None]
    add_points(
        ax,
        seen[order, :2],
        s=float(np.clip(10_000 / len(seen), 3, 50)),
        c=colours,
        edgecolors="0.15",
        linewidths=0.5 if are_few else 0,
        rasterized=not are_few,
        zorder=4,
    )
