"""Axes, colours and bounds that all pictures share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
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
Colours = Float[np.ndarray, "n 4"]
Polylines = Float[np.ndarray, "lines points d"]


class Entry(NamedTuple):
    """A line of a legend. A name that `is_text` comes from data, so dollars open no formula."""

    mark: Artist
    name: str
    is_text: bool = False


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
    color: ColorType | Colours,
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


def add_legend(ax: Axes, entries: Sequence[Entry], **style: object) -> None:
    """A legend, if there is anything to put in it. The style is as for `ax.legend`."""
    if not entries:
        return
    defaults = {"loc": "best", "fontsize": "small", "framealpha": 0.9}
    # Matplotlib hides a label that starts with an underscore, so the text is set afterwards.
    marks, blanks = [entry.mark for entry in entries], ["-"] * len(entries)
    legend = ax.legend(marks, blanks, **defaults | style)  # type: ignore[call-overload]
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=entry.name, parse_math=not entry.is_text)


def labelled(ax: Axes) -> list[Entry]:
    """An entry for all that has been drawn with a label."""
    return list(map(Entry, *ax.get_legend_handles_labels()))


def label_axes(ax: Axes, *labels: str) -> None:
    """Label the axes in order, apart from any that the user has labelled."""
    axes = [ax.xaxis, ax.yaxis, *([ax.zaxis] if isinstance(ax, Axes3D) else [])]
    for axis, label in zip(axes, labels, strict=False):
        if not axis.get_label_text():
            axis.set_label_text(label)


def name_axes(ax: Axes, symbol: str) -> None:
    """Label the axes as the coordinates of this symbol."""
    label_axes(ax, *(f"${symbol}_{k}$" for k in (1, 2, 3)))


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
