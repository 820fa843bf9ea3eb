"""A fit in three dimensions: large views of the warped source, coloured by what is left to go."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .._data.shapes import Shape
from ._axes import SOURCE, TARGET, Entry, add_legend, bounds_of, sized_figure
from ._views import Layer, add_scale_bar, colour_scale, draw_view, frame_views, principal_views

_WIDTH = 13.0  # inches
_SIDES = "broad side", "long side", "end"
_COLOURED = 0.99  # the quantile at which the colours end, so that a few points do not pale the rest


def draw_in_space(
    figure: Figure | None,
    start: Sequence[Shape],
    start_name: str,
    target: Sequence[Shape],
    end: Sequence[Layer],
    quantity: str,
) -> tuple[Figure, Axes]:
    """Draw three views of the `end`, whose values are this quantity, and one of the `start`.

    Returns:
        The figure, and empty axes in it for the convergence.
    """
    points = np.concatenate([layer.shape.points for layer in end])
    views, scale = principal_views(points), colour_scale(end, _COLOURED)
    low, high = bounds_of(points @ views[0][:2].T)
    slenderness = np.clip((high - low)[1] / (high - low)[0], 0.55, 0.8)
    figure = sized_figure(figure, _WIDTH, 1 + 0.9 * _WIDTH * slenderness)
    cells = figure.add_gridspec(2, 3, width_ratios=[1, 1, 0.025])
    large = [figure.add_subplot(cells[place]) for place in [(0, 0), (0, 1), (1, 0)]]
    for ax, view, side in zip(large, views, _SIDES, strict=True):
        draw_view(ax, end, view, scale)
        ax.set_title(f"After, from the {side}")
    frame_views(large, views, points)
    add_scale_bar(large[0])
    is_cut = any(np.any(each.values > scale.norm.vmax) for each in end if each.values is not None)
    bar = figure.add_subplot(cells[0, 2])
    figure.colorbar(scale, bar, label=quantity, extend="max" if is_cut else "neither")

    small = cells[1, 1:].subgridspec(1, 2, width_ratios=[1, 1.2])
    before, rest = figure.add_subplot(small[0]), figure.add_subplot(small[1])
    layers = [*(Layer(each, TARGET) for each in target), *(Layer(each, SOURCE) for each in start)]
    draw_view(before, layers, views[0])
    frame_views([before], views[:1], np.concatenate([layer.shape.points for layer in layers]))
    before.set_title("Before")
    key = [Entry(Patch(color=SOURCE), start_name), Entry(Patch(color=TARGET), "target")]
    add_legend(before, key, frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    return figure, rest
