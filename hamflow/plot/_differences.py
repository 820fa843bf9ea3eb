"""Where groups differ, and how shape changes with size."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .._data.specimens import Item, images_of, rows_of, shapes_of
from .._populations.statistics.components import Components
from .._populations.statistics.differences import Differences
from .._populations.statistics.values import are_groups, as_column
from ._axes import GRID, axes_for, sized_figure
from ._modes import require_components
from ._planes import planes_through
from ._population import draw_subjects
from ._views import (
    PaintedShape,
    by_displacement,
    colour_scale,
    draw_view,
    frame_views,
    principal_views,
)

_LEVEL = 0.05  # above which a point is left grey
_MOST_MEANS = 6


def differences(found: Differences, *, figure: Figure | None = None) -> Figure:
    """Draw the map of p-values on the template, above the mean shapes; return the figure.

    A point is grey unless its p is under 0.05. A 3-D template is seen from both of its broad sides,
    and from its long side. The means are coloured by their displacement from the template, and at
    most six are shown.

    Args:
        found: What `Atlas.differences` returned.
        figure: An empty figure with a constrained layout. By default a new one is made.

    Examples:
        >>> square = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
        >>> shapes = square + np.random.default_rng(0).normal(0, 0.01, (12, 4, 2))
        >>> shapes[6:, 2] += 0.1
        >>> found = hf.atlas(shapes).differences(6 * ["a"] + 6 * ["b"])
        >>> hf.plot.differences(found).savefig("differences.png")
    """
    places, points = found.places, found.places.points
    if points.shape[1] not in (2, 3):
        raise ValueError(f"A map can be drawn in 2-D or 3-D, and this is {points.shape[1]}-D.")
    figure = sized_figure(figure, 10, 6.5)
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    views = principal_views(points)
    views = [views[0], views[0] * [[-1], [1], [-1]], views[1]] if len(views) > 1 else views
    least = min(1 / (1 + found.test.permutations), _LEVEL / 10)
    scale = ScalarMappable(LogNorm(least, _LEVEL), "autumn")
    shown, rows = np.where(found.p < _LEVEL, found.p, np.nan), rows_of(places)
    painted = [
        PaintedShape(part, values=shown[rows[key]]) for key, part in shapes_of(places).items()
    ]
    axes = list(top.subplots(1, len(views), squeeze=False)[0])
    for ax, view in zip(axes, views, strict=True):
        draw_view(ax, painted, view, scale)
    frame_views(axes, views, points)
    top.colorbar(scale, ax=axes, shrink=0.8, label="p, corrected for all the points")
    top.suptitle(f"Where they differ; as a whole, p = {found.test.p:.2g}")

    means = list(found.means.values())[:_MOST_MEANS]
    axes = list(bottom.subplots(1, len(means), squeeze=False)[0])
    if images_of(means[0]):
        _draw_images(axes, means)
    else:
        moved = [by_displacement(mean, places) for mean in means]
        scale = colour_scale([part for parts in moved for part in parts])
        for ax, parts in zip(axes, moved, strict=True):
            draw_view(ax, parts, views[0], scale)
        frame_views(axes, views[:1] * len(axes), np.concatenate([mean.points for mean in means]))
        bottom.colorbar(scale, ax=axes, shrink=0.8, label="displacement from the template")
    for ax, mean in zip(axes, means, strict=True):
        ax.set_title(mean.name, parse_math=False)
    return figure


def _draw_images(axes: Sequence[Axes], means: Sequence[Item]) -> None:
    for ax, mean in zip(axes, means, strict=True):
        image = next(iter(images_of(mean).values()))
        plane = planes_through(image)[0]
        plane.show(ax, plane.cut(image), cmap="gray")
        ax.set_axis_off()


def allometry(
    components: Components,
    sizes: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each subject's regression score against its size, and return the axes.

    The score is the subject's coordinate along the change of shape that goes with the logarithm of
    size. Where there are groups, this change is found within them, and each has a line of its own.
    The direction is fitted to these same subjects, so even noise shows a slope: test "size" before
    you trust it.

    Args:
        components: What `Atlas.pca` returned.
        sizes: A positive number for each subject, such as its centroid size.
        groups: Each subject's group or covariate, as for `scores`.
        label: The title of the legend or of the colour bar that explains `groups`.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> sizes = np.array([1.0, 1.2, 1.5, 1.9, 2.4])
        >>> boxes = [np.array([[0, 0], [s * s, 0], [s * s, s], [0, s]]) for s in sizes]
        >>> ax = hf.plot.allometry(hf.atlas(boxes, align="similarity").pca(), sizes)
    """
    require_components(components)
    size = as_column(sizes, components.names, "sizes")
    if are_groups(size) or size.min() <= 0:
        raise ValueError(
            "sizes must be positive numbers. Give the sizes, and not their logarithms."
        )
    column = None if groups is None else as_column(groups, components.names, "groups")
    kinds = column if column is not None and are_groups(column) else np.zeros(len(size))
    members, logs = [kinds == kind for kind in np.unique(kinds)], np.log(size)
    direction = sum((logs[own] - logs[own].mean()) @ components.scores[own] for own in members)
    score = components.scores @ (direction / (np.linalg.norm(direction) or 1))
    ax = axes_for(ax, 2)
    for own in members:
        if np.ptp(logs[own]) > 1e-9:
            ends = np.array([logs[own].min(), logs[own].max()])
            line = np.polynomial.Polynomial.fit(logs[own], score[own], 1)
            ax.plot(ends, line(ends), color=GRID, linewidth=1, zorder=1)
    draw_subjects(ax, np.c_[logs, score], components.names, column, label, hulls=False)
    ax.set(xlabel="log size", ylabel="regression score")
    return ax
