"""Pictures of a fit."""

from typing import Any

import numpy as np

from .._fitting import FitResult
from ..io import Image, Shape
from ..losses._image import interpolate
from ._axes import (
    GRID,
    MOVED,
    SOURCE,
    TARGET,
    add_axes,
    add_lines,
    axes_for,
    bounds_of,
    frame,
    new_figure,
)
from ._shapes import draw_grid, grid_around, grid_lines, middle_slice, shape


def convergence(result: FitResult[Any], *, ax: Any = None, label: str | None = None) -> Any:
    """Draw the objective against the evaluations, and return the axes."""
    ax = axes_for(ax, 2)
    ax.plot(np.arange(1, result.evaluations + 1), result.history, label=label)
    scale = "log" if np.all(result.history > 0) else "linear"
    ax.set(xlabel="evaluations", ylabel="objective", yscale=scale)
    return ax


def registration(source: Any, target: Any, result: FitResult[Any], *, figure: Any = None) -> Any:
    """Draw a fit before and after, its deformed grid and its convergence; return the figure.

    Args:
        source: The shape, the points or the image that the flow moves.
        target: What it was fitted to.
        result: What `fit` returned.
        figure: An empty figure to draw on.
    """
    return draw_registration(source, target, result, new_figure() if figure is None else figure)


def draw_registration(
    source: Any, target: Any, result: FitResult[Any], figure: Any, lines: np.ndarray | None = None
) -> Any:
    """`lines` are those of `grid_around` as the flow has deformed them, if that is known."""
    figure.set_size_inches(10, 8.5)
    dim = 2 if isinstance(source, Image) else result.flow.points.shape[1]
    if dim > 3:
        raise ValueError(f"Shapes in {dim} dimensions cannot be drawn. Use hf.plot.convergence.")
    panels = [add_axes(figure, 221 + k, dim if k < 3 else 2) for k in range(4)]
    if isinstance(source, Image):
        _images(source, target, result, *panels[:3])
    else:
        _shapes(source, target, result, *panels[:2])
        _deformation(source, result, lines, panels[2])
    convergence(result, ax=panels[3])
    status = result.status.replace("max_evaluations", "out of evaluations")
    titles = ["Before", "After", "Deformation", f"Objective {result.objective:.4g}, {status}"]
    for ax, title in zip(panels, titles, strict=True):
        ax.set_title(title)
    return figure


def _shapes(source: Any, target: Any, result: FitResult[Any], before: Any, after: Any) -> None:
    flow, cells = result.flow, getattr(source, "cells", None)
    aligned = getattr(flow, "alignment", None) is not None
    start = Shape(np.asarray(flow._aligned(flow.points) if aligned else flow.points), cells)
    end = Shape(np.asarray(result.points), cells)
    name = "source, aligned" if aligned else "source"
    for ax, moving, colour, label in [
        (before, start, SOURCE, name),
        (after, end, MOVED, "warped source"),
    ]:
        shape(target, ax=ax, color=TARGET, label="target")
        shape(moving, ax=ax, color=colour, label=label)
        ax.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.07))
        if end.points.shape[1] > 1:
            frame(ax, *bounds_of(start.points, end.points, getattr(target, "points", target)))


def _deformation(source: Any, result: FitResult[Any], lines: np.ndarray | None, ax: Any) -> None:
    flow, end = result.flow, np.asarray(result.points)
    if end.shape[1] == 1:
        line = np.linspace(*bounds_of(flow.points), 200).astype(flow.points.dtype)
        ax.plot(line, flow(line), color=MOVED)
        ax.set(xlabel="x", ylabel="φ(x)")
        return
    if lines is None:
        straight = grid_around(flow.points).astype(flow.points.dtype)
        lines = np.asarray(flow(straight.reshape(-1, end.shape[1]))).reshape(straight.shape)
    shape(Shape(end, getattr(source, "cells", None)), ax=ax, color=MOVED)
    draw_grid(lines, end, ax)


def _images(
    source: Image, target: Any, result: FitResult[Any], before: Any, after: Any, bent: Any
) -> None:
    fixed = middle_slice(np.asarray(getattr(target, "values", target)))
    depth = [len(getattr(target, "values", target)) // 2] if source.values.ndim == 3 else []
    flow, dtype = result.flow, result.flow.points.dtype

    def in_slice(pixels: np.ndarray) -> np.ndarray:
        return np.c_[np.tile(depth, (len(pixels), 1)), pixels].astype(dtype)

    pixels = in_slice(Image(fixed).points)
    low, high = min(fixed.min(), source.values.min()), max(fixed.max(), source.values.max())
    for ax, origins in [(before, pixels), (after, flow.inverse(pixels))]:
        moved = np.asarray(interpolate(source.values.astype(dtype), origins)).reshape(fixed.shape)
        channels = (np.stack([fixed, moved, fixed], axis=2) - low) / ((high - low) or 1.0)
        ax.imshow(np.clip(channels, 0, 1))
        ax.set_xlabel("source in green, target in magenta")
    straight = grid_lines(np.zeros(2), np.array(source.values.shape[-2:], float), 21) - 0.5
    lines = np.asarray(flow(in_slice(straight.reshape(-1, 2))))[:, -2:].reshape(straight.shape)
    bent.imshow(moved, cmap="gray", vmin=low, vmax=high)
    add_lines(bent, lines[..., ::-1], color=GRID, linewidth=0.7)
