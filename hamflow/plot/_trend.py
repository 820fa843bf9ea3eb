"""The picture of a geodesic regression."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from .._data.specimens import Item, shapes_of
from .._populations.regression.trend import Trend
from ._axes import (
    GRID,
    MOVED,
    add_axes,
    add_legend,
    bounds_of,
    frame,
    labelled_entries,
    sized_figure,
)
from ._shapes import shape

_MOST_SHAPES = 12  # that are overlaid in one panel


def trend(result: Trend, *, figure: Figure | None = None) -> Figure:
    """Draw a regression's subjects, its fitted shapes and its residuals; return the figure.

    The observed and the fitted shapes are each overlaid in a panel, and coloured by time. At most
    twelve subjects are shown there, and of surfaces only the earliest and the latest. The third
    panel has every subject's distance to the trend, and its distance to a constant shape.

    Args:
        result: What `regress` returned.
        figure: An empty figure to draw on. By default a new one is made.

    Examples:
        >>> square = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
        >>> result = hf.regress([square * [w, 1] for w in (1.0, 1.1, 1.2)], [2020, 2021, 2022])
        >>> hf.plot.trend(result).savefig("trend.png")
    """
    dim = result.fitted[0].points.shape[1]
    if dim > 3:
        raise ValueError(f"Shapes in {dim} dimensions cannot be drawn. Plot result.residuals.")
    figure = sized_figure(figure, 14, 5)
    colours = ScalarMappable(Normalize(result.times.min(), result.times.max()), "viridis")
    panels, shown = [add_axes(figure, position, dim) for position in (131, 132)], _shown(result)
    box = bounds_of(*(item.points for item in [*result.shapes, *result.fitted]), margin=0.05)
    for ax, items, title in zip(
        panels, [result.shapes, result.fitted], ["Observed", "Fitted"], strict=True
    ):
        _overlay(ax, [items[k] for k in shown], colours.to_rgba(result.times[shown]))
        if dim > 1:
            frame(ax, *box)
        ax.set_title(title)
    figure.colorbar(colours, ax=panels, label="time", location="bottom", shrink=0.5, aspect=40)
    _residuals(result, figure.add_subplot(133))
    return figure


def _shown(result: Trend) -> np.ndarray:
    """The indices of the subjects to draw, spread evenly over their order in time."""
    parts = shapes_of(result.fitted[0]).values()
    has_surface = any(part.cells is not None and part.cells.shape[1] == 3 for part in parts)
    order = np.argsort(result.times, kind="stable")
    count = min(len(order), 2 if has_surface else _MOST_SHAPES)
    return order[np.linspace(0, len(order) - 1, count).round().astype(int)]


def _overlay(ax: Axes, items: Sequence[Item], colours: np.ndarray) -> None:
    for item, colour in zip(items, colours, strict=True):
        for part in shapes_of(item).values():
            shape(part, ax=ax, color=tuple(colour))


def _residuals(result: Trend, ax: Axes) -> None:
    ax.vlines(result.times, result.residuals, result.constant_residuals, color=GRID, linewidth=0.6)
    ax.plot(result.times, result.constant_residuals, "o", color=GRID, label="to a constant shape")
    ax.plot(result.times, result.residuals, "o", color=MOVED, label="to the trend")
    ax.set(xlabel="time", ylabel="RMS distance", title=f"$R^2$ = {result.r2:.3f}")
    ax.set_ylim(bottom=0)
    add_legend(ax, labelled_entries(ax))
