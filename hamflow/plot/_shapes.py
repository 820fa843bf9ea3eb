"""Shapes, and the grid that shows a deformation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from ._axes import GRID, SOURCE, add_lines, axes_for, bounds_of, frame

_LINES = 21
_ALONG = 60  # points on each line of a grid


def shape(shape: Any, *, ax: Any = None, color: Any = SOURCE, label: str | None = None) -> Any:
    """Draw landmarks, a curve, a surface or an image, and return the axes.

    Args:
        shape: A shape or an image from `hf.io`, or points of shape (N, d) with d ≤ 3. Of a 3-D
            image, the middle slice of the first axis is shown.
        ax: The axes.
        color: Its colour.
        label: Its name in a legend.
    """
    if hasattr(shape, "values") and hasattr(shape, "points"):
        ax = axes_for(ax, 2)
        ax.imshow(middle_slice(shape.values), cmap="gray", label=label)
        return ax
    x, cells = np.asarray(getattr(shape, "points", shape), float), getattr(shape, "cells", None)
    if x.ndim != 2 or not 1 <= x.shape[1] <= 3:
        raise ValueError(f"Only points of shape (N, d) with d ≤ 3 can be drawn, not {x.shape}.")
    ax, on_a_line = axes_for(ax, x.shape[1]), x.shape[1] == 1
    if on_a_line:  # each shape gets a row of its own
        x = np.c_[x, np.full(len(x), -len(ax.collections))]
        ax.set_yticks([])
        ax.margins(y=0.5)
    if cells is None:
        size = float(np.clip(2000 / len(x), 2, 30))
        ax.scatter(*x.T, s=size, color=color, label=label, alpha=0.8, linewidths=0, zorder=3)
    elif cells.shape[1] == 2:
        add_lines(ax, x[cells], color=color, label=label, linewidth=1.6, zorder=3)
    elif x.shape[1] == 2:
        add_lines(ax, x[cells[:, [0, 1, 2, 0]]], color=color, label=label, linewidth=0.5, zorder=3)
    else:
        style = {"facecolors": color, "shade": True, "alpha": 0.45, "linewidths": 0}
        ax.add_collection3d(Poly3DCollection(x[cells], rasterized=True, **style))
        ax.plot([], [], [], color=color, label=label, linewidth=6, alpha=0.6)
    ax.set_aspect("auto" if on_a_line else "equal")
    return ax


def middle_slice(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else values[len(values) // 2]


def grid_lines(low: np.ndarray, high: np.ndarray, lines: int) -> np.ndarray:
    """Square cells over a box, as (2·lines, points, d); in 3-D, over its widest middle plane."""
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
    flow: Callable[[Any], Any], *, bounds: Any = None, lines: int = _LINES, ax: Any = None
) -> Any:
    """Draw a square grid as a flow deforms it, and return the axes.

    Args:
        flow: A flow, or any function of (M, d) points, with d = 2 or 3. In 3-D the grid lies in
            the middle plane of the box's two longest sides.
        bounds: The box, as `(lower, upper)`. The default surrounds the flow's points.
        lines: The number of lines across its longest side.
        ax: The axes.
    """
    points = getattr(flow, "points", None)
    if bounds is None and points is None:
        raise ValueError("Give bounds=(lower, upper) for a function that is not a flow.")
    low, high = bounds_of(points) if bounds is None else np.asarray(bounds, float)
    if np.shape(low) not in [(2,), (3,)] or not np.all(high > low) or lines < 2:
        raise ValueError("A grid needs two or more lines in a box of 2 or 3 dimensions.")
    straight = grid_lines(low, high, lines).astype(getattr(points, "dtype", float))
    bent = np.asarray(flow(straight.reshape(-1, len(low)))).reshape(straight.shape)
    ends = None if points is None or len(low) == 2 else np.asarray(flow(points))
    return draw_grid(bent, ends, axes_for(ax, len(low)))


def grid_around(points: Any) -> np.ndarray:
    """The lines that `grid` takes by default."""
    return grid_lines(*bounds_of(points), _LINES)


def draw_grid(bent: np.ndarray, ends: np.ndarray | None, ax: Any) -> Any:
    """Draw lines that are already deformed. In 3-D, the view holds the flow's end points too."""
    add_lines(ax, bent, color=GRID, linewidth=0.6, zorder=1)
    shown = [bent] if ends is None or bent.shape[2] == 2 else [bent, ends]
    frame(ax, *bounds_of(*shown, margin=0.02))
    return ax
