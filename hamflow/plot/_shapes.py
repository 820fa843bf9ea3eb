"""Pictures of shapes and images, and of the grid that shows a deformation."""

from collections.abc import Callable, Mapping

import numpy as np
from jax import Array
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.typing import ColorType
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from numpy.typing import ArrayLike

from .._data.shapes import Image, PointsLike, Shape, as_points
from .._flows import AbstractFlow, GeodesicFlow, HostedFlow
from .._imaging.moving import precision_of
from ._axes import (
    GRID,
    SOURCE,
    Corner,
    Polylines,
    add_legend,
    add_lines,
    add_points,
    axes_for,
    bounds_of,
    frame,
    label_axes,
    labelled_entries,
    name_axes,
)
from ._planes import planes_through

PointMap = Callable[[np.ndarray], ArrayLike]
Drawable = PointsLike | Mapping[str, PointsLike]
"""One shape or image, or a dictionary of several objects by name."""

_LINES = 21  # across the longest side of a grid
_ALONG = 60  # points on each line of a grid, so that it looks smooth when it is bent
_UNSEEN = 1e-3  # widths: an error in a line that no picture shows


def shape(
    shape: Drawable,
    *,
    ax: Axes | None = None,
    color: ColorType = SOURCE,
    label: str | None = None,
) -> Axes:
    """Draw landmarks, a curve, a surface or an image, and return the axes.

    An image with an affine is drawn in its physical coordinates. Of a volume, one axial plane is
    shown; without an affine, that is the middle slice along the array's first axis.

    Args:
        shape: A shape or an image from `hf.io`, an array of points of shape (N, d) with d ≤ 3, or a
            dictionary of several such objects.
        ax: The axes to draw on, which need `projection="3d"` for 3-D points. By default a new
            figure is made.
        color: The colour of the points, segments or triangles. Images are always grey.
        label: The shape's name in a legend. Without a label, no legend is added.

    Examples:
        >>> triangle = hf.io.Shape([[0, 0], [1, 0], [0, 1]], cells=[[0, 1], [1, 2], [2, 0]])
        >>> ax = hf.plot.shape(triangle)
        >>> ax.figure.savefig("triangle.png")
    """
    first, *others = objects_in(shape)
    ax = _draw(first, ax, color, label)
    for other in others:
        _draw(other, ax, color, None)
    return ax


def shapes_in(given: Drawable) -> list[Shape]:
    """Each of the given objects as a `Shape`."""
    return [Shape(np.asarray(as_points(each)), _cells_of(each)) for each in objects_in(given)]


def objects_in(given: Drawable) -> list[PointsLike]:
    """The objects of a dictionary, or else the one object, as they were given."""
    if not isinstance(given, Mapping):
        return [given]
    if not given:
        raise ValueError("There is nothing to draw. Give a dict with one or more shapes.")
    return list(given.values())


def _draw(shape: PointsLike, ax: Axes | None, color: ColorType, label: str | None) -> Axes:
    if isinstance(shape, Image):
        ax = axes_for(ax, 2)
        plane = planes_through(shape)[0]
        plane.show(ax, plane.cut(shape), cmap="gray", label=label)
        return ax
    x, cells = np.asarray(as_points(shape), float), _cells_of(shape)
    if x.ndim != 2 or not 1 <= x.shape[1] <= 3:
        raise ValueError(f"Only points of shape (N, d) with d ≤ 3 can be drawn, not {x.shape}.")
    ax, on_a_line = axes_for(ax, x.shape[1]), x.shape[1] == 1
    if on_a_line:  # each shape gets a row of its own
        x = np.c_[x, np.full(len(x), -len(ax.collections))]
        ax.set_yticks([])
        ax.margins(y=0.5)
        label_axes(ax, "$x$")
    else:
        name_axes(ax, "x")
    if cells is None:
        size = float(np.clip(2000 / len(x), 2, 30))
        add_points(ax, x, s=size, color=color, label=label, alpha=0.8, linewidths=0, zorder=3)
    elif cells.shape[1] == 2:
        add_lines(ax, x[cells], color=color, label=label, linewidth=1.6, zorder=3)
    elif x.shape[1] == 2:
        add_lines(ax, x[cells[:, [0, 1, 2, 0]]], color=color, label=label, linewidth=0.5, zorder=3)
    else:
        assert isinstance(ax, Axes3D)
        ax.add_collection3d(
            Poly3DCollection(
                x[cells], facecolors=color, shade=True, alpha=0.45, linewidths=0, rasterized=True
            )
        )
        ax.plot([], [], [], color=color, label=label, linewidth=6, alpha=0.6)
    ax.set_aspect("auto" if on_a_line else "equal")
    add_legend(ax, labelled_entries(ax) if label else [])
    return ax


def _cells_of(shape: PointsLike) -> np.ndarray | None:
    return shape.cells if isinstance(shape, Shape) else None


def grid_lines(low: Corner, high: Corner, lines: int) -> Polylines:
    """A grid of square cells over a box, with `lines` lines across the box's longest side.

    In 3-D the grid lies in the middle plane of the box's two longest sides.
    """
    centre, sides = (low + high) / 2, high - low
    spacing = sides.max() / (lines - 1)
    # A shorter side repeats its last line, so that every grid has one shape and one compilation.
    counts = np.ceil(sides / spacing - 1e-9)
    ticks = [(np.minimum(np.arange(lines), n) - n / 2) * spacing for n in counts]
    result = np.tile(centre, (2, lines, _ALONG, 1))
    plane = np.sort(np.argsort(-sides, kind="stable")[:2])
    for family, (across, along) in zip(result, [plane, plane[::-1]], strict=True):
        family[..., across] += ticks[across][:, None]
        family[..., along] += np.linspace(ticks[along][0], ticks[along][-1], _ALONG)
    return result.reshape(-1, _ALONG, len(centre))


def grid(
    flow: PointMap, *, bounds: ArrayLike | None = None, lines: int = _LINES, ax: Axes | None = None
) -> Axes:
    """Draw a square grid as a flow deforms it, and return the axes.

    Args:
        flow: A flow, or any function that maps (M, d) points to (M, d) points, with d = 2 or 3. In
            3-D the grid starts in the middle plane of the box's two longest sides.
        bounds: The corners `(lower, upper)` of the box that the straight grid covers. The default
            surrounds the flow's points; for a plain function it must be given.
        lines: The number of lines across the box's longest side.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> ax = hf.plot.grid(lambda x: x + 0.2 * np.sin(x[:, ::-1]), bounds=([0, 0], [6, 6]))
    """
    points = flow.points if isinstance(flow, AbstractFlow) else None
    if bounds is not None:
        low, high = np.asarray(bounds, float)
    elif points is not None:
        low, high = bounds_of(points)
    else:
        raise ValueError("Give bounds=(lower, upper) for a function that is not a flow.")
    if np.shape(low) not in [(2,), (3,)] or not np.all(high > low) or lines < 2:
        raise ValueError("A grid needs two or more lines in a box of 2 or 3 dimensions.")
    bent = deformed(grid_lines(low, high, lines), flow)
    ends = None if points is None or len(low) == 2 else np.asarray(flow(np.asarray(points)))
    return draw_grid(bent, ends, axes_for(ax, len(low)))


def grid_around(points: Float[Array | np.ndarray, "n d"]) -> Polylines:
    """The straight lines that `grid` deforms by default, for a flow of the given points."""
    return grid_lines(*bounds_of(points), _LINES)


def deformed(lines: Polylines, flow: PointMap) -> Polylines:
    """Move the lines by a flow, in the flow's own precision, or by any function of points."""
    points = lines.reshape(-1, lines.shape[2])
    if isinstance(flow, GeodesicFlow):
        with precision_of(flow):
            return HostedFlow(flow).moved(points, tol=_UNSEEN).reshape(lines.shape)
    if isinstance(flow, AbstractFlow):
        points = points.astype(flow.points.dtype)
    return np.asarray(flow(points)).reshape(lines.shape)


def draw_grid(bent: Polylines, ends: Float[np.ndarray, "n d"] | None, ax: Axes) -> Axes:
    """Draw a grid that is already deformed. In 3-D the limits also take in the points `ends`."""
    add_lines(ax, bent, color=GRID, linewidth=0.6, zorder=1)
    shown = [bent] if ends is None or bent.shape[2] == 2 else [bent, ends]
    frame(ax, *bounds_of(*shown, margin=0.02))
    name_axes(ax, "x")
    return ax
