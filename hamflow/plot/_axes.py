"""Axes, colours and bounds that all pictures share."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from mpl_toolkits.mplot3d.art3d import Line3DCollection

SOURCE, TARGET, MOVED, GRID, MOMENTA = "#2166ac", "#d6604d", "#1b7837", "#9aa5b1", "#e08214"


def new_figure(**options: Any) -> Any:
    import matplotlib.pyplot as plt  # which chooses a window system, so only when needed

    return plt.figure(layout="constrained", **options)


def axes_for(ax: Any, dim: int) -> Any:
    if ax is None:
        return add_axes(new_figure(), 111, dim)
    if (ax.name == "3d") != (dim == 3):
        need = "with" if dim == 3 else "without"
        raise ValueError(f"This picture needs axes {need} projection='3d'.")
    return ax


def add_axes(figure: Any, position: Any, dim: int) -> Any:
    return figure.add_subplot(position, projection="3d" if dim == 3 else None)


def add_lines(ax: Any, lines: Any, **style: Any) -> Any:
    """Draw polylines of shape (lines, points, d), and make room for them."""
    if ax.name == "3d":
        return ax.add_collection3d(Line3DCollection(lines, **style))
    collection = ax.add_collection(LineCollection(lines, **style))
    ax.autoscale_view()
    return collection


def bounds_of(*point_sets: Any, margin: float = 0.1) -> tuple[np.ndarray, np.ndarray]:
    """A box around the points, whose last axis is the coordinate."""
    x = np.concatenate([np.reshape(z, (-1, np.shape(z)[-1])) for z in point_sets])
    low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    room = margin * (np.max(high - low) or 1.0)
    return low - room, high + room


def frame(ax: Any, low: np.ndarray, high: np.ndarray) -> None:
    """Show this box without distortion."""
    ax.set(**{f"{name}lim": (a, b) for name, a, b in zip("xyz", low, high, strict=False)})
    if ax.name == "3d":
        ax.set_box_aspect(high - low)
        ax.locator_params(nbins=4)
    else:
        ax.set_aspect("equal")


def column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
    """One column of a study's table, with NaN for what was not measured."""
    return np.array([np.nan if row[key] is None else row[key] for row in rows], float)
