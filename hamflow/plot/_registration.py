"""Pictures of a fit."""

from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .._fitting import FitResult
from .._flows import AbstractFlow, Chain, ControlledFlow, GeodesicFlow, LayerFlow, aligned
from .._shapes import Image, PointsLike, Shape, as_points
from ..losses import interpolate
from ._axes import (
    GRID,
    MOVED,
    SOURCE,
    TARGET,
    Entry,
    Polylines,
    add_axes,
    add_legend,
    add_lines,
    axes_for,
    bounds_of,
    frame,
    label_axes,
    labelled,
    sized_figure,
)
from ._shapes import cells_of, deformed, draw_grid, grid_around, grid_lines, middle_slice, shape

_Flow = TypeVar("_Flow", bound=AbstractFlow)


def convergence(
    result: FitResult[_Flow], *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Draw the objective against the evaluations, and return the axes.

    It is the last panel of `registration`, which has an example.
    """
    ax = axes_for(ax, 2)
    ax.plot(np.arange(1, result.evaluations + 1), result.history, label=label)
    scale = "log" if np.all(result.history > 0) else "linear"
    ax.set_yscale(scale)
    label_axes(ax, "evaluations", "objective $J$")
    add_legend(ax, labelled(ax) if label else [])
    return ax


def registration(
    source: PointsLike,
    target: PointsLike,
    result: FitResult[_Flow],
    *,
    figure: Figure | None = None,
) -> Figure:
    """Draw a fit before and after, its deformed grid and its convergence; return the figure.

    Args:
        source: The shape, the points or the image that the flow moves.
        target: What it was fitted to.
        result: What `fit` returned.
        figure: An empty figure to draw on.

    Examples:
        >>> source, target = np.eye(2), np.eye(2) + 0.3
        >>> flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), source, layers=2)
        >>> result = hf.fit(flow, hf.losses.Landmarks(target), nu=0.1)
        >>> hf.plot.registration(source, target, result).savefig("registration.png")
    """
    return draw_registration(source, target, result, figure)


def draw_registration(
    source: PointsLike,
    target: PointsLike,
    result: FitResult[_Flow],
    figure: Figure | None,
    lines: Polylines | None = None,
) -> Figure:
    """`registration`. Giving `lines`, the deformed `grid_around(flow.points)`, saves a shot."""
    figure = sized_figure(figure, 10, 8.5)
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


def _legend_below(ax: Axes, entries: list[Entry]) -> None:
    add_legend(ax, entries, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))


def _shapes(
    source: PointsLike, target: PointsLike, result: FitResult[_Flow], before: Axes, after: Axes
) -> None:
    flow, cells = result.flow, cells_of(source)
    points, name = flow.points, "source"
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        points, name = aligned(flow, points), "source, aligned"
    start, end = Shape(np.asarray(points), cells), Shape(np.asarray(result.points), cells)
    for ax, moving, colour, label in [
        (before, start, SOURCE, name),
        (after, end, MOVED, "warped source"),
    ]:
        shape(target, ax=ax, color=TARGET, label="target")
        shape(moving, ax=ax, color=colour, label=label)
        _legend_below(ax, labelled(ax))
        if end.points.shape[1] > 1:
            frame(ax, *bounds_of(start.points, end.points, as_points(target)))


def _deformation(
    source: PointsLike, result: FitResult[_Flow], lines: Polylines | None, ax: Axes
) -> None:
    flow, end = result.flow, np.asarray(result.points)
    if end.shape[1] == 1:
        line = np.linspace(*bounds_of(flow.points), 200).astype(flow.points.dtype)
        ax.plot(line, flow(line), color=MOVED)
        ax.set(xlabel="$x$", ylabel=r"$\varphi(x)$")
        return
    if lines is None:
        lines = deformed(grid_around(flow.points), flow)
    shape(Shape(end, cells_of(source)), ax=ax, color=MOVED)
    draw_grid(lines, end, ax)


def _images(
    source: Image,
    target: PointsLike,
    result: FitResult[_Flow],
    before: Axes,
    after: Axes,
    bent: Axes,
) -> None:
    """Overlay the two images before and after, and draw the grid; in 3-D, in the middle slice."""
    values = target.values if isinstance(target, Image) else np.asarray(target)
    fixed = middle_slice(values)
    depth = [len(values) // 2] if source.values.ndim == 3 else []
    flow, dtype = result.flow, result.flow.points.dtype
    if not isinstance(flow, GeodesicFlow | LayerFlow | ControlledFlow | Chain):
        raise ValueError(f"A {type(flow).__name__} has no inverse, so it cannot warp an image.")

    def in_slice(pixels: np.ndarray) -> np.ndarray:
        return np.c_[np.tile(depth, (len(pixels), 1)), pixels].astype(dtype)

    pixels = in_slice(Image(fixed).points)
    low, high = min(fixed.min(), source.values.min()), max(fixed.max(), source.values.max())
    for ax, origins, name in [
        (before, pixels, "source"),
        (after, flow.inverse(pixels), "warped source"),
    ]:
        moved = np.asarray(interpolate(source.values.astype(dtype), origins)).reshape(fixed.shape)
        channels = (np.stack([fixed, moved, fixed], axis=2) - low) / ((high - low) or 1.0)
        ax.imshow(np.clip(channels, 0, 1))
        label_axes(ax, "column", "row")
        key = {"target": "magenta", name: "lime", "both": "white"}
        _legend_below(ax, [Entry(Patch(facecolor=c, edgecolor="0.3"), k) for k, c in key.items()])
    straight = grid_lines(np.zeros(2), np.array(source.values.shape[-2:], float), 21) - 0.5
    lines = deformed(straight, lambda pixels: np.asarray(flow(in_slice(pixels)))[:, -2:])
    bent.imshow(moved, cmap="gray", vmin=low, vmax=high)
    label_axes(bent, "column", "row")
    add_lines(bent, lines[..., ::-1], color=GRID, linewidth=0.7)
