"""Axes, colours and bounds that all pictures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.gridspec import SubplotSpec
from matplotlib.typing import ColorType
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Line3DCollection
from numpy.typing import ArrayLike

SOURCE, TARGET, MOVED, GRID, MOMENTA = "#2166ac", "#d6604d", "#1b7837", "#9aa5b1", "#e08214"

Corner = Float[np.ndarray, " d"]
Polylines = Float[np.ndarray, "lines points d"]


def new_figure(size: tuple[float, float] | None = None) -> Figure:
    import matplotlib.pyplot as plt  # which chooses a window system, so only when needed

    return plt.figure(layout="constrained", figsize=size)


def sized_figure(figure: Figure | None, width: float, height: float) -> Figure:
    """The figure given, or else a new one, at this size in inches."""
    figure = new_figure() if figure is None else figure
    figure.set_size_inches(width, height)
    return figure


def axes_for(ax: Axes | None, dim: int) -> Axes:
    """The axes given, which must suit points of this dimension, or else new ones."""
    if ax is None:
        return add_axes(new_figure(), 111, dim)
    if isinstance(ax, Axes3D) != (dim == 3):
        need = "with" if dim == 3 else "without"
        raise ValueError(f"This picture needs axes {need} projection='3d'.")
    return ax


def add_axes(figure: FigureBase, position: int | SubplotSpec, dim: int) -> Axes:
    """New axes for points of this dimension, at a position as `add_subplot` takes it."""
    return figure.add_subplot(position, projection="3d" if dim == 3 else None)


def add_lines(
    ax: Axes,
    lines: Polylines,
    *,
    color: ColorType,
    linewidth: float,
    alpha: float | None = None,
    label: str | None = None,
    zorder: float = 2,
) -> LineCollection:
    """Draw polylines in 2-D or 3-D, make room for them, and return their collection."""
    kind = Line3DCollection if isinstance(ax, Axes3D) else LineCollection
    collection = kind(
        list(lines), color=color, linewidth=linewidth, alpha=alpha, label=label, zorder=zorder
    )
    if isinstance(ax, Axes3D):
        ax.add_collection3d(collection)
    else:
        ax.add_collection(collection)
        ax.autoscale_view()
    return collection


def add_points(ax: Axes, points: Float[np.ndarray, "n d"], **style: object) -> None:
    """`ax.scatter` for the rows of an array, in 2-D or 3-D."""
    ax.scatter(*points.T, **style)  # type: ignore[arg-type]


def distinct_colours(count: int) -> list[ColorType | None]:
    """A colour for each of so many lines. None is the axes' next, where their cycle has enough."""
    if count <= len(matplotlib.rcParams["axes.prop_cycle"]):
        return [None] * count
    spaced = matplotlib.colormaps["turbo"].resampled(count + 2)
    return [spaced(k + 1) for k in range(count)]


def bounds_of(*point_sets: ArrayLike, margin: float = 0.1) -> tuple[Corner, Corner]:
    """The lower and upper corners of a box around the points, whose last axis is the coordinate."""
    x = np.concatenate([np.reshape(z, (-1, np.shape(z)[-1])) for z in point_sets])
    low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    room = margin * (np.max(high - low) or 1.0)
    return low - room, high + room


def frame(ax: Axes, low: Corner, high: Corner) -> None:
    """Show this box without distortion."""
    ax.set(**{f"{name}lim": (a, b) for name, a, b in zip("xyz", low, high, strict=False)})
    if isinstance(ax, Axes3D):
        ax.set_box_aspect(high - low)
        ax.locator_params(nbins=4)
    else:
        ax.set_aspect("equal")


def column(rows: Sequence[Mapping[str, Any]], key: str) -> Float[np.ndarray, "rows ..."]:
    """One column of a study's table, with NaN for what was not measured."""
    return np.array([np.nan if row[key] is None else row[key] for row in rows], float)
