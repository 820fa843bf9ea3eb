"""Pictures of a fit: the shapes or images before and after it, and its convergence."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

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
    LegendEntry,
    Polylines,
    add_axes,
    add_legend,
    axes_for,
    bounds_of,
    frame,
    label_axes,
    labelled_entries,
    sized_figure,
)
from ._images import RegisteredImages, draw_flat, draw_volume
from ._shapes import Drawable, deformed, draw_grid, grid_around, objects_in, shape, shapes_in
from ._views import (
    PaintedShape,
    add_scale_bar,
    colour_scale,
    draw_view,
    frame_views,
    principal_views,
)

_Flow = TypeVar("_Flow", bound=AbstractFlow)

_WIDTH = 13.0  # inches, of the figure of a 3-D shape
_SIDES = "broad side", "long side", "end"
_COLOURED = 0.99  # the quantile at which the colours end, so that outliers do not pale the rest


def convergence(
    result: FitResult[_Flow], *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Draw a fit's objective against the number of evaluations, and return the axes.

    The coarse stages of a `Registration` are shaded, and named by their widths. Each stage has an
    objective of its own, so the curve jumps between them. This picture is the last panel of
    `registration`, which has an example.

    Args:
        result: What `fit` or `register` returned.
        ax: The axes to draw on. By default a new figure is made.
        label: The curve's name in a legend, for comparing several fits on the same axes.
    """
    ax = axes_for(ax, 2)
    ax.plot(np.arange(1, result.evaluations + 1), result.history, label=label)
    scale = "log" if np.all(result.history > 0) else "linear"
    ax.set_yscale(scale)
    label_axes(ax, "evaluations", "objective $J$")
    stages = _shade_stages(result, ax) if isinstance(result, Registration) else []
    add_legend(ax, [*(labelled_entries(ax) if label else []), *stages])
    return ax


def _shade_stages(result: Registration, ax: Axes) -> list[LegendEntry]:
    edges = 0.5 + np.array([0, *result.stage_ends])
    shades = matplotlib.colormaps["Oranges"](np.linspace(0.2, 0.7, len(result.stage_ends)))
    # An interrupted fit has not reached all of its stages.
    stages = zip(edges, edges[1:], shades, result.settings["coarse_stages"], strict=False)
    return [
        LegendEntry(
            ax.axvspan(start, end, color=shade, alpha=0.5, lw=0), f"stage of width {width:.3g}"
        )
        for start, end, shade, width in stages
    ]


def registration(
    source: Drawable,
    target: Drawable,
    result: FitResult[_Flow],
    *,
    figure: Figure | None = None,
) -> Figure:
    """Draw a fit's source and target before and after, and its convergence; return the figure.

    Shapes and images in 2-D are overlaid, beside the grid that the flow deforms. A 3-D shape is
    seen along its three principal axes, and coloured by the residual at each point. For a result of
    `fit`, the residual is the distance to the target. A volume is cut by three planes through the
    middle of the target's anatomy, and the difference between source and target is shown before and
    after.

    If the loss of a registration ignores brightness, then so do the differences and the overlays.
    Of several objects that include images, only the first image is drawn.

    Args:
        source: The shape, the points or the image that the flow moves, or a dictionary of several.
        target: What the source was fitted to, in the same form.
        result: What `fit` or `register` returned.
        figure: An empty figure to draw on. By default a new one is made.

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
    """Draw `registration`, for a caller that may have deformed the grid already.

    `lines` are `grid_around(flow.points)` as the flow has moved them. Giving them saves a shot.
    """
    dim, images = result.flow.points.shape[1], _images_in(source, target, result)
    if dim > 3:
        raise ValueError(f"Shapes in {dim} dimensions cannot be drawn. Use hf.plot.convergence.")
    if dim == 3 and images is not None:
        figure, last = draw_volume(images, figure)
    elif dim == 3:
        figure, last = _draw_in_space(source, target, result, figure)
    else:
        figure = sized_figure(figure, 10, 8.5)
        before, after, bent, last = (add_axes(figure, 221 + k, 2) for k in range(4))
        if images is not None:
            for ax, key in zip(
                [before, after], draw_flat(images, before, after, bent), strict=True
            ):
                _legend_below(ax, key)
        else:
            start, name, end = _start_and_end(source, result)
            _draw_overlays(start, name, end, target, before, after)
            _draw_deformation(end, result.flow, lines, bent)
        for ax, title in [(before, "Before"), (after, "After"), (bent, "Deformation")]:
            ax.set_title(title)
    convergence(result, ax=last)
    status = result.status.replace("max_evaluations", "out of evaluations")
    last.set_title(f"Objective {result.objective:.4g}, {status}")
    return figure


def _legend_below(ax: Axes, entries: list[LegendEntry]) -> None:
    add_legend(ax, entries, frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.14))


def _start_and_end(
    source: Drawable, result: FitResult[_Flow]
) -> tuple[list[Shape], str, list[Shape]]:
    """The source's objects after any alignment, their name in a legend, and the warped objects."""
    flow, points, name = result.flow, result.flow.points, "source"
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        points, name = aligned(flow, points), "source, aligned"
    # A registration knows the order in which its flow holds the objects.
    parts = shapes_in(result.source if isinstance(result, Registration) else source)
    kept = np.concatenate([present(part) for part in parts])
    if kept.sum() != len(points):  # the flow's points are not these, so no cells join them
        return [Shape(np.asarray(points))], name, [Shape(np.asarray(result.points))]
    cells = [part.cells for part in parts]
    start, end = (
        list(map(Shape, _split(refill(x, kept), parts), cells)) for x in (points, result.points)
    )
    return start, name, end


def _split(rows: np.ndarray, parts: list[Shape]) -> list[np.ndarray]:
    """Split an array with a row for each point of all the parts into one array for each part."""
    return np.split(rows, np.cumsum([len(part.points) for part in parts])[:-1])


def _draw_in_space(
    source: Drawable, target: Drawable, result: FitResult[_Flow], figure: Figure | None
) -> tuple[Figure, Axes]:
    """Draw a 3-D fit, and return the figure with empty axes in it for the convergence."""
    (start, name, end), targets = _start_and_end(source, result), shapes_in(target)
    if isinstance(result, Registration) and result.residuals is not None:
        quantity, gaps = "residual", _split(result.residuals, end)
    else:  # a plain fit does not say which points or objects correspond
        quantity = "distance to the nearest point of the target"
        gaps = [np.min([distances_to(t, part.points) for t in targets], axis=0) for part in end]
    painted = [PaintedShape(part, values=gap) for part, gap in zip(end, gaps, strict=True)]
    return _draw_views(figure, start, name, targets, painted, quantity)


def _draw_views(
    figure: Figure | None,
    start: Sequence[Shape],
    start_name: str,
    target: Sequence[Shape],
    end: Sequence[PaintedShape],
    quantity: str,
) -> tuple[Figure, Axes]:
    """Draw three large views of the warped source, and a small one of the source and the target.

    `quantity` names the values by which `end` is coloured.
    """
    points = np.concatenate([item.shape.points for item in end])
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
    painted = [
        *(PaintedShape(each, TARGET) for each in target),
        *(PaintedShape(each, SOURCE) for each in start),
    ]
    draw_view(before, painted, views[0])
    frame_views([before], views[:1], np.concatenate([item.shape.points for item in painted]))
    before.set_title("Before")
    key = [LegendEntry(Patch(color=SOURCE), start_name), LegendEntry(Patch(color=TARGET), "target")]
    add_legend(before, key, frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0))
    return figure, rest


def _draw_overlays(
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
        _legend_below(ax, labelled_entries(ax))
        if len(low) > 1:
            frame(ax, low, high)


def _draw_deformation(
    end: list[Shape], flow: AbstractFlow, lines: Polylines | None, ax: Axes
) -> None:
    if flow.points.shape[1] == 1:
        line = np.linspace(*bounds_of(flow.points), 200).astype(flow.points.dtype)
        ax.plot(line, flow(line), color=MOVED)
        ax.set(xlabel="$x$", ylabel=r"$\varphi(x)$")
        return
    for part in end:
        shape(part, ax=ax, color=MOVED)
    draw_grid(deformed(grid_around(flow.points), flow) if lines is None else lines, None, ax)


def _images_in(
    source: Drawable, target: Drawable, result: FitResult[_Flow]
) -> RegisteredImages | None:
    """The images of a fit, or None if it has none. Of several objects, the first image counts."""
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
        warped = image_of(result.warped)  # the result has already resampled these very images
    else:
        warped = resample(flow, moving, like=fixed)
    return RegisteredImages(
        moving, fixed, warped, flow, loss if isinstance(loss, str) else loss[key]
    )
