"""The picture of a geodesic regression."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, FigureBase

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
from ._modes import join_landmarks
from ._shapes import shape
from ._views import by_displacement, colour_scale, draw_view, frame_views, principal_views

_MOST_SHAPES = 12  # that are overlaid in one panel


def trend(result: Trend, *, figure: Figure | None = None) -> Figure:
    """Draw a regression's subjects, its fitted shapes and its residuals; return the figure.

    In the plane, the observed and the fitted shapes are each overlaid in a panel, and coloured by
    time. At most twelve subjects are shown there. In 3-D the trend is shown at its earliest, its
    middle and its latest time, from two sides, and is coloured by how far each point has moved. The
    last panel has every subject's distance to the trend, and its distance to a constant shape.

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
    if dim == 3:
        left, right = figure.subfigures(1, 2, width_ratios=[5, 2], squeeze=False)[0]
        _draw_in_space(result, left)
        _residuals(result, right.add_subplot())
        return figure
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


def _draw_in_space(result: Trend, figure: FigureBase) -> None:
    times = np.linspace(result.times.min(), result.times.max(), 3)
    shapes = result(times)
    painted = [by_displacement(each, shapes[0]) for each in shapes]
    scale = colour_scale([part for parts in painted for part in parts])
    views, axes = principal_views(shapes[0].points)[:2], figure.subplots(2, 3, squeeze=False)
    for (row, k), ax in np.ndenumerate(axes):
        draw_view(ax, painted[k], views[row], scale)
        if k:
            join_landmarks(ax, shapes[0], shapes[k], views[row])
        ax.set_title("" if row else f"time {times[k]:.6g}")
    points = np.concatenate([each.points for each in shapes])
    frame_views(list(axes.flat), [view for view in views for _ in times], points)
    figure.colorbar(scale, ax=axes, shrink=0.6, label="displacement since the earliest time")


def _shown(result: Trend) -> np.ndarray:
    """The indices of the subjects to draw, spread evenly over their order in time."""
    order = np.argsort(result.times, kind="stable")
    count = min(len(order), _MOST_SHAPES)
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
