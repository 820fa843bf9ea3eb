"""The axes, legends, colours and bounds that all pictures share."""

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


class LegendEntry(NamedTuple):
    """One line of a legend.

    Attributes:
        mark: The artist that the legend shows.
        name: The words beside the mark.
        is_text: Whether the name comes from the user's data, so that a dollar sign in it must not
            open a formula.
    """

    mark: Artist
    name: str
    is_text: bool = False


def new_figure(size: tuple[float, float] | None = None) -> Figure:
    import matplotlib.pyplot as plt  # imported late, since it chooses a window system

    return plt.figure(layout="constrained", figsize=size)


def sized_figure(figure: Figure | None, width: float, height: float) -> Figure:
    """Resize the figure to `width` by `height` inches, or make a new figure of that size."""
    figure = new_figure() if figure is None else figure
    figure.set_size_inches(width, height)
    return figure


def axes_for(ax: Axes | None, dim: int) -> Axes:
    """Check that the user's axes suit points of dimension `dim`, or make new axes that do."""
    if ax is None:
        return add_axes(new_figure(), 111, dim)
    if isinstance(ax, Axes3D) != (dim == 3):
        need = "with" if dim == 3 else "without"
        raise ValueError(f"This picture needs axes {need} projection='3d'.")
    return ax


def add_axes(figure: FigureBase, position: int | SubplotSpec, dim: int) -> Axes:
    """Add axes for points of dimension `dim`, at a position as `add_subplot` takes it."""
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
    """Call `ax.scatter` for the rows of an array, in 2-D or 3-D."""
    ax.scatter(*points.T, **style)  # type: ignore[arg-type]


def add_legend(ax: Axes, entries: Sequence[LegendEntry], **style: object) -> None:
    """Add a legend, unless there are no entries. `style` is passed to `ax.legend`."""
    if not entries:
        return
    defaults = {"loc": "best", "fontsize": "small", "framealpha": 0.9}
    # Matplotlib hides a label that starts with an underscore, so the text is set afterwards.
    marks, blanks = [entry.mark for entry in entries], ["-"] * len(entries)
    legend = ax.legend(marks, blanks, **defaults | style)  # type: ignore[call-overload]
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        text.set(text=entry.name, parse_math=not entry.is_text)


def add_legend_beside(ax: Axes, entries: Sequence[LegendEntry], title: str | None = None) -> None:
    """Add a legend to the right of the axes, in two columns if it has over ten entries."""
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + (len(entries) > 10)}
    add_legend(ax, entries, title=title, frameon=False, handletextpad=0.1, **place)


def labelled_entries(ax: Axes) -> list[LegendEntry]:
    """The legend's entries for everything that has been drawn on the axes with a label."""
    return list(map(LegendEntry, *ax.get_legend_handles_labels()))


def label_axes(ax: Axes, *labels: str) -> None:
    """Label the x, y and z axes in turn, but keep any label that the user has set."""
    axes = [ax.xaxis, ax.yaxis, *([ax.zaxis] if isinstance(ax, Axes3D) else [])]
    for axis, label in zip(axes, labels, strict=False):
        if not axis.get_label_text():
            axis.set_label_text(label)


def name_axes(ax: Axes, symbol: str) -> None:
    """Label the axes as the coordinates of `symbol`: q₁, q₂ and q₃ for "q"."""
    label_axes(ax, *(f"${symbol}_{k}$" for k in (1, 2, 3)))


def distinct_colours(count: int) -> list[ColorType | None]:
    """A different colour for each of `count` lines.

    If matplotlib's cycle of colours is long enough, each is None, which takes the cycle's next.
    """
    if count <= len(matplotlib.rcParams["axes.prop_cycle"]):
        return [None] * count
    spaced = matplotlib.colormaps["turbo"].resampled(count + 2)
    return [spaced(k + 1) for k in range(count)]


def bounds_of(*point_sets: ArrayLike, margin: float = 0.1) -> tuple[Corner, Corner]:
    """The lower and upper corners of a box around all the points, ignoring NaN.

    The last axis of each array holds the coordinates. On every side the box has room to spare:
    `margin` times the points' largest extent.
    """
    x = np.concatenate([np.reshape(z, (-1, np.shape(z)[-1])) for z in point_sets])
    low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    room = margin * (np.max(high - low) or 1.0)
    return low - room, high + room


def frame(ax: Axes, low: Corner, high: Corner) -> None:
    """Limit the axes to the box from `low` to `high`, with one scale for all coordinates."""
    ax.set(**{f"{name}lim": (a, b) for name, a, b in zip("xyz", low, high, strict=False)})
    if isinstance(ax, Axes3D):
        ax.set_box_aspect(high - low)
        ax.locator_params(nbins=4)
    else:
        ax.set_aspect("equal")


def even_sample(count: int, most: int) -> slice:
    """A slice that takes at most `most` of `count` rows, at equal strides."""
    return slice(None, None, -(-count // most))


def column(rows: Sequence[Mapping[str, Any]], key: str) -> Float[np.ndarray, "rows ..."]:
    """One column of a study's table, with NaN wherever nothing was measured."""
    return np.array([np.nan if row[key] is None else row[key] for row in rows], float)
