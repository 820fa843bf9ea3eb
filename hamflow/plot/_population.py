"""A population's principal components: their shares, the subjects' scores, and the modes."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull, QhullError

from .._base import checks
from .._populations.statistics.components import Components
from .._populations.statistics.values import Column, are_groups, as_column
from ._axes import (
    GRID,
    SOURCE,
    LegendEntry,
    add_legend,
    add_legend_beside,
    add_points,
    axes_for,
    labelled_entries,
    new_figure,
)
from ._colouring import by_class, by_value
from ._modes import component_name, height_of_modes, modes, require_components

_MARKERS = "os^Dv<>p"  # so that the groups can be told apart in grey print too
_NAMED = 20  # up to this many subjects, each has its name beside it
_WIDTH = 7.2  # inches: the two columns of a journal's page
_TOP = 3.0  # inches: the height of the row with the scree plot and the scores


def scree(components: Components, *, count: int = 10, ax: Axes | None = None) -> Axes:
    """Draw each component's share of the variance, and their running sum; return the axes.

    `population` has an example.

    Args:
        components: What `Atlas.pca` returned.
        count: How many components to show, or fewer if there are not so many.
        ax: The axes to draw on. By default a new figure is made.
    """
    require_components(components)
    shares = components.explained[: checks.count("count", count)]
    ax, numbers = axes_for(ax, 2), np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, color=SOURCE, label="each")
    ax.plot(numbers, np.cumsum(shares), "o-", color="0.25", markersize=3, lw=1, label="cumulative")
    ax.set(xlabel="component", ylabel="variance explained", ylim=(0, 1.04))
    ax.set(xticks=numbers[:: 1 + (len(shares) - 1) // 10], xlim=(0.4, max(len(shares), 4) + 0.6))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    add_legend(ax, labelled_entries(ax), frameon=False)
    return ax


def scores(
    components: Components,
    groups: ArrayLike | None = None,
    *,
    pair: tuple[int, int] = (0, 1),
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each subject at its scores on two components, and return the axes.

    Both components have the same scale, so distances in the picture can be compared. Up to 20
    subjects are named. `population` has an example.

    Args:
        components: What `Atlas.pca` returned. If it has only one component, each subject gets a row
            of its own.
        groups: A value for each subject. Strings and truth values are groups, and each group gets a
            colour and its convex hull. Numbers are a covariate, and get a colour bar.
        pair: The two components to draw, counted from 0.
        label: The title of the legend or of the colour bar that explains `groups`.
        ax: The axes to draw on. By default a new figure is made.
    """
    require_components(components)
    count, names = len(components.explained), components.names
    is_alone = count == 1 and tuple(pair) == (0, 1)
    if not is_alone and (len(pair) != 2 or not all(0 <= k < count for k in pair)):
        raise ValueError(f"pair must hold two components from 0 to {count - 1}, not {pair}.")
    column = None if groups is None else as_column(groups, names, "groups")
    ax = axes_for(ax, 2)
    ax.set_xlabel(component_name(components, pair[0]))
    ax.axvline(0, color=GRID, linewidth=0.5, zorder=0)
    if is_alone:
        points = np.c_[components.scores, np.arange(len(names))]
        ax.set(ylabel="subject", yticks=[])
    else:
        points = components.scores[:, list(pair)]
        ax.set_ylabel(component_name(components, pair[1]))
        ax.axhline(0, color=GRID, linewidth=0.5, zorder=0)
        ax.set_aspect("equal", adjustable="datalim")
    draw_subjects(ax, points, names, column, label, hulls=True)
    return ax


def draw_subjects(
    ax: Axes,
    points: Float[np.ndarray, "n 2"],
    names: Sequence[str],
    column: Column | None,
    label: str | None,
    *,
    hulls: bool,
) -> None:
    """Draw a mark for each subject, in the colour of its group or its covariate."""
    size = float(np.clip(3000 / len(names), 4, 30))
    if column is None:
        add_points(ax, points, s=size, color=SOURCE, linewidths=0)
    elif are_groups(column):
        _draw_groups(ax, points, column, label, size, hulls)
    else:
        colouring = by_value(column)
        add_points(ax, points, s=size, c=colouring.colours, edgecolors="0.3", linewidths=0.3)
        colouring.key(ax, label and label.replace("$", r"\$"))
    if len(names) <= _NAMED:
        _name_points(ax, points, names)
    ax.locator_params(axis="x", nbins=5)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_groups(
    ax: Axes,
    points: Float[np.ndarray, "n 2"],
    groups: np.ndarray,
    label: str | None,
    size: float,
    hulls: bool,
) -> None:
    levels, indices = np.unique(groups, return_inverse=True)
    colouring, entries = by_class(indices, levels), []
    for index, (level, marker) in enumerate(zip(colouring.classes, itertools.cycle(_MARKERS))):
        own, colour = points[indices == index], tuple(colouring.colours[indices == index][0])
        if hulls:
            _draw_hull(ax, own, colour)
        add_points(ax, own, s=size, color=colour, marker=marker, linewidths=0, zorder=3)
        entries.append(LegendEntry(ax.collections[-1], level, is_text=True))
    if colouring.key(ax, None):  # too many groups for a legend get a colour bar instead
        add_legend_beside(ax, entries, label and label.replace("$", r"\$"))


def _draw_hull(ax: Axes, points: Float[np.ndarray, "n 2"], colour: ColorType) -> None:
    with contextlib.suppress(QhullError):  # points on one line have no hull
        ax.fill(*points[ConvexHull(points).vertices].T, color=colour, alpha=0.15, linewidth=0)


def _name_points(ax: Axes, points: Float[np.ndarray, "n 2"], names: Sequence[str]) -> None:
    for name, (x, y) in zip(names, points.tolist(), strict=True):
        text = ax.annotate(name, (x, y), (0, 4), textcoords="offset points", ha="center")
        text.set(size="x-small", color="0.3", parse_math=False, in_layout=False)
    ax.margins(0.15)


def population(
    components: Components,
    groups: ArrayLike | None = None,
    *,
    label: str | None = None,
    count: int = 3,
    figure: FigureBase | None = None,
) -> FigureBase:
    """Draw `scree`, `scores` and `modes` on one page, and return the figure.

    Args:
        components: What `Atlas.pca` returned.
        groups: Each subject's group or covariate, as for `scores`.
        label: The title of the legend or of the colour bar that explains `groups`.
        count: How many modes to show.
        figure: An empty figure with a constrained layout, which keeps its size. By default a new
            one is made, as wide as a journal's page.

    Examples:
        >>> sides = [(0.8, 1.0), (0.9, 1.1), (0.9, 0.9), (1.2, 1.0), (1.3, 1.1), (1.3, 0.8)]
        >>> boxes = [hf.io.Shape([[-w, -h], [w, -h], [w, h], [-w, h]]) for w, h in sides]
        >>> figure = hf.plot.population(hf.atlas(boxes).pca(), [*"aaabbb"], label="site")
        >>> figure.savefig("population.pdf")
    """
    width, height = size_of_page(components, count)
    figure = new_figure((width, height)) if figure is None else figure
    top, bottom = figure.subfigures(2, height_ratios=[_TOP, height - _TOP], squeeze=False)[:, 0]
    left, right = top.subplots(1, 2, width_ratios=[2, 3])
    scree(components, ax=left)
    scores(components, groups, label=label, ax=right)
    modes(components, count, figure=bottom)
    for ax, letter in [(left, "a"), (right, "b")]:
        ax.set_title(letter, loc="left", weight="bold", size="large")
    bottom.text(0.01, 0.99, "c", va="top", weight="bold", size="large")
    return figure


def size_of_page(components: Components, count: int = 3) -> tuple[float, float]:
    """The width and the height in inches that suit `population`."""
    return _WIDTH, _TOP + height_of_modes(components, count, _WIDTH)
