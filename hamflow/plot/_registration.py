"""Pictures of a fit."""

from collections.abc import Mapping
from typing import TypeVar

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._data.nearest import distances_to
from .._data.shapes import Image, Shape, as_points
from .._data.specimens import present, refill
from .._fitting import FitResult
from .._flows import AbstractFlow, Chain, ControlledFlow, GeodesicFlow, LayerFlow, aligned
from .._imaging.resampling import resample
from .._registration.result import Registration
from ._axes import (
    MOVED,
    SOURCE,
    TARGET,
    Entry,
    Polylines,
    add_axes,
    add_legend,
    axes_for,
    bounds_of,
    frame,
    label_axes,
    labelled,
    sized_figure,
)
from ._images import Pair, draw_flat, draw_volume
from ._shapes import (
    Drawable,
    deformed,
    draw_grid,
    grid_around,
    objects_in,
    shape,
    shapes_in,
)
from ._surfaces import draw_in_space
from ._views import Layer

_Flow = TypeVar("_Flow", bound=AbstractFlow)


def convergence(
    result: FitResult[_Flow], *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Draw the objective against the evaluations, and return the axes.

    The coarse stages of a `Registration` are shaded, and named by their widths. Each has its own
    objective, so the curve jumps between them.

    It is the last panel of `registration`, which has an example.
    """
    ax = axes_for(ax, 2)
    ax.plot(np.arange(1, result.evaluations + 1), result.history, label=label)
    scale = "log" if np.all(result.history > 0) else "linear"
    ax.set_yscale(scale)
    label_axes(ax, "evaluations", "objective $J$")
    stages = _shade_stages(result, ax) if isinstance(result, Registration) else []
    add_legend(ax, [*(labelled(ax) if label else []), *stages])
    return ax


def _shade_stages(result: Registration, ax: Axes) -> list[Entry]:
    is_blurred = isinstance(result.source, Image) and not result.settings.get("loss_width")
    word = "blur" if is_blurred else "width"
    edges = 0.5 + np.array([0, *result.stage_ends])
    shades = matplotlib.colormaps["Oranges"](np.linspace(0.2, 0.7, len(result.stage_ends)))
    # An interrupted fit has not reached all of its stages.
    stages = zip(edges, edges[1:], shades, result.settings["coarse_stages"], strict=False)
    return [
        Entry(ax.axvspan(start, end, color=shade, alpha=0.5, lw=0), f"stage of {word} {width:.3g}")
        for start, end, shade, width in stages
    ]


def registration(
    source: Drawable,
    target: Drawable,
    result: FitResult[_Flow],
    *,
    figure: Figure | None = None,
) -> Figure:
    """Draw a fit before and after, and its convergence; return the figure.

    A 3-D shape is seen along its three principal axes, coloured by the residual at each point: for
    a result of `fit`, that is the distance to the target. A volume is cut by three planes through
    the middle of the target's anatomy, with the difference before and after. Anything else gets a
    deformed grid. If the loss of a registration ignores brightness, so do differences and overlays.
    Of several objects that include images, the first image is drawn.

    Args:
        source: The shape, the points or the image that the flow moves; or several, as a dict.
        target: What it was fitted to.
        result: What `fit` or `register` returned.
        figure: An empty figure to draw on.

    Examples:
        >>> source, target = np.eye(2), np.eye(2) + 0.3
        >>> flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), source, layers=2)
        >>> result = hf.fit(flow, hf.losses.Landmarks(target), nu=0.1)
        >>> hf.plot.registration(source, target, result).savefig("registration.png")
    """
    return draw_registration(source, target, result, figure)


def draw_registration(
    source: Drawable,
    target: Drawable,
    result: FitResult[_Flow],
    figure: Figure | None,
    lines: Polylines | None = None,
) -> Figure:
    """`registration`. Giving `lines`, the deformed `grid_around(flow.points)`, saves a shot."""
    dim, pair = result.flow.points.shape[1], _images_in(source, target, result)
    if dim > 3:
        raise ValueError(f"Shapes in {dim} dimensions cannot be drawn. Use hf.plot.convergence.")
    if dim == 3 and pair is not None:
        figure, last = draw_volume(pair, figure)
    elif dim == 3:
        figure, last = _in_space(source, target, result, figure)
    else:
        figure = sized_figure(figure, 10, 8.5)
        before, after, bent, last = (add_axes(figure, 221 + k, 2) for k in range(4))
        if pair is not None:
            for ax, key in zip([before, after], draw_flat(pair, before, after, bent), strict=True):
                _legend_below(ax, key)
        else:
            start, name, end = _start_and_end(source, result)
            _shapes(start, name, end, target, before, after)
            _deformation(end, result.flow, lines, bent)
        for ax, title in [(before, "Before"), (after, "After"), (bent, "Deformation")]:
            ax.set_title(title)
    convergence(result, ax=last)
    status = result.status.replace("max_evaluations", "out of evaluations")
    last.set_title(f"Objective {result.objective:.4g}, {status}")
    return figure


def _legend_below(ax: Axes, entries: list[Entry]) -> None:
    add_legend(ax, entries, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))


def _start_and_end(
    source: Drawable, result: FitResult[_Flow]
) -> tuple[list[Shape], str, list[Shape]]:
    """The source's objects once they are aligned, what to call that, and the same at the end."""
    flow, points, name = result.flow, result.flow.points, "source"
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        points, name = aligned(flow, points), "source, aligned"
    # A registration knows the order in which its flow holds the objects.
    parts = shapes_in(result.source if isinstance(result, Registration) else source)
    kept = np.concatenate([present(part) for part in parts])
    if kept.sum() != len(points):  # the flow's points are not these, so no cells join them
        return [Shape(np.asarray(points))], name, [Shape(np.asarray(result.points))]
    start, end = (
        [
            Shape(x, part.cells)
            for x, part in zip(_split(refill(z, kept), parts), parts, strict=True)
        ]
        for z in (points, result.points)
    )
    return start, name, end


def _split(rows: Float[np.ndarray, "n ..."], parts: list[Shape]) -> list[Float[np.ndarray, "..."]]:
    return np.split(rows, np.cumsum([len(part.points) for part in parts])[:-1])


def _in_space(
    source: Drawable, target: Drawable, result: FitResult[_Flow], figure: Figure | None
) -> tuple[Figure, Axes]:
    (start, name, end), targets = _start_and_end(source, result), shapes_in(target)
    if isinstance(result, Registration) and result.residuals is not None:
        quantity, gaps = "residual", _split(result.residuals, end)
    else:  # which does not say what points or objects correspond
        quantity = "distance to the nearest point of the target"
        gaps = [np.min([distances_to(t, part.points) for t in targets], axis=0) for part in end]
    layers = [Layer(part, values=gap) for part, gap in zip(end, gaps, strict=True)]
    return draw_in_space(figure, start, name, targets, layers, quantity)


def _shapes(
    start: list[Shape], name: str, end: list[Shape], target: Drawable, before: Axes, after: Axes
) -> None:
    low, high = bounds_of(*map(as_points, [*start, *end, *objects_in(target)]))
    for ax, moving, colour, label in [
        (before, start, SOURCE, name),
        (after, end, MOVED, "warped source"),
    ]:
        shape(target, ax=ax, color=TARGET, label="target")
        for index, part in enumerate(moving):
            shape(part, ax=ax, color=colour, label=None if index else label)
        _legend_below(ax, labelled(ax))
        if len(low) > 1:
            frame(ax, low, high)


def _deformation(end: list[Shape], flow: AbstractFlow, lines: Polylines | None, ax: Axes) -> None:
    if flow.points.shape[1] == 1:
        line = np.linspace(*bounds_of(flow.points), 200).astype(flow.points.dtype)
        ax.plot(line, flow(line), color=MOVED)
        ax.set(xlabel="$x$", ylabel=r"$\varphi(x)$")
        return
    for part in end:
        shape(part, ax=ax, color=MOVED)
    draw_grid(deformed(grid_around(flow.points), flow) if lines is None else lines, None, ax)


def _images_in(source: Drawable, target: Drawable, result: FitResult[_Flow]) -> Pair | None:
    """The images of a fit, if it has any; of several objects, the first that is one."""
    parts = source if isinstance(source, Mapping) else {"": source}
    key = next((key for key, part in parts.items() if isinstance(part, Image)), None)
    if key is None:
        return None

    def image_of(given: Drawable) -> Image:
        part = given[key] if isinstance(given, Mapping) else given
        return part if isinstance(part, Image) else Image(np.asarray(part))

    flow, moving, fixed = result.flow, image_of(source), image_of(target)
    if not isinstance(flow, GeodesicFlow | LayerFlow | ControlledFlow | Chain):
        raise ValueError(f"A {type(flow).__name__} has no inverse, so it cannot warp an image.")
    loss = result.settings["loss"] if isinstance(result, Registration) else "image"
    if isinstance(result, Registration) and source is result.source and target is result.target:
        warped = image_of(result.warped)  # which it keeps
    else:
        warped = resample(flow, moving, like=fixed)
    return Pair(moving, fixed, warped, flow, loss if isinstance(loss, str) else loss[key])
