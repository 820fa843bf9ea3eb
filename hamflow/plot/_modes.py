"""The picture of a template that is shot both ways along each of its principal modes."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Rectangle

from .._base import checks
from .._data.specimens import Item, images_of, present, rows_of, shapes_of
from .._imaging.content import as_clouds
from .._populations.statistics.components import Components, flow_along
from ._axes import GRID, SOURCE, TARGET, Polylines, add_lines, bounds_of, new_figure
from ._planes import planes_through
from ._shapes import deformed, grid_lines
from ._views import (
    PALE,
    PaintedShape,
    View,
    by_displacement,
    colour_scale,
    draw_view,
    frame_views,
    principal_views,
)

_COLUMNS = [(-2.0, "−2 SD", SOURCE), (0.0, "template", "0.35"), (2.0, "+2 SD", TARGET)]
_PREFERENCE = (1.0, 0.8, 0.65)  # weights of the views, from the broadest side to the narrowest
_LINES = 13  # across the longer side of each panel's grid


def modes(
    components: Components, count: int = 3, *, figure: FigureBase | None = None
) -> FigureBase:
    """Draw the template at −2, 0 and +2 standard deviations of each mode; return the figure.

    Each mode has a row. In 2-D each shape lies over the template, on the grid that the mode
    deforms. In 3-D each shape is coloured by its displacement from the template, and is seen from
    the side that shows the displacement best. If the template has images, the first is shown, and
    of a volume only one plane. `population` has an example.

    Args:
        components: What `Atlas.pca` returned.
        count: How many modes to show, or fewer if there are not so many.
        figure: An empty figure with a constrained layout. By default a new one is made.
    """
    size = 8.0, height_of_modes(components, count, 8.0)
    template, rows = components.template, range(min(count, len(components.explained)))
    shapes = [[components.shape(k, sd) if sd else template for sd, _, _ in _COLUMNS] for k in rows]
    figure = new_figure(size) if figure is None else figure
    axes = figure.subplots(len(rows), len(_COLUMNS), squeeze=False)
    if images_of(template):
        _draw_images(axes, template, shapes)
    elif template.points.shape[1] == 2:
        _draw_in_plane(axes, components, shapes)
    else:
        _draw_in_space(axes, template, shapes)
    for ax, (_, title, _) in zip(axes[0], _COLUMNS, strict=True):
        ax.set_title(title, size="medium")
    for k, ax in enumerate(axes[:, 0]):
        name = component_name(components, k).replace(" ", "\n")
        ax.text(-0.04, 0.5, name, transform=ax.transAxes, ha="right", va="center", ma="center")
    return figure


def height_of_modes(components: Components, count: int, width: float) -> float:
    """The height in inches that `modes` needs in a figure that is `width` inches wide."""
    require_components(components)
    points = as_clouds(components.template).points
    if points.shape[1] not in (2, 3):
        raise ValueError(f"Modes can be drawn in 2-D or 3-D, and these are {points.shape[1]}-D.")
    low, high = bounds_of(points @ principal_views(points)[0][:2].T)
    aspect = float(np.clip((high[1] - low[1]) / (high[0] - low[0]), 0.45, 1.0))
    return 0.4 + min(checks.count("count", count), len(components.explained)) * aspect * width / 3.6


def require_components(components: Components) -> None:
    """Refuse anything but `Components` that have at least one mode."""
    if not isinstance(components, Components):
        raise ValueError(f"Give what atlas.pca() returns, not a {type(components).__name__}.")
    if not len(components.explained):
        raise ValueError("The subjects do not differ, so there is no component to draw.")


def component_name(components: Components, k: int) -> str:
    """The label of component k with its share of the variance, such as "PC1 (42.0%)"."""
    return f"PC{k + 1} ({components.explained[k]:.1%})"


def _draw_images(axes: np.ndarray, template: Item, shapes: list[list[Item]]) -> None:
    key, image = next(iter(images_of(template).items()))
    plane, low, high = planes_through(image)[0], image.values.min(), image.values.max()
    for (k, column), ax in np.ndenumerate(axes):
        plane.show(
            ax, plane.cut(images_of(shapes[k][column])[key]), cmap="gray", vmin=low, vmax=high
        )
        ax.set_axis_off()


def _draw_in_plane(axes: np.ndarray, components: Components, shapes: list[list[Item]]) -> None:
    template, view = components.template, np.eye(2)
    straight = grid_lines(*bounds_of(template.points, margin=0.05), _LINES)
    shown = [straight.reshape(-1, 2)]
    for (k, column), ax in np.ndenumerate(axes):
        shape, (deviations, _, colour) = shapes[k][column], _COLUMNS[column]
        lines = straight
        if deviations:
            lines = deformed(straight, flow_along(components, k, deviations))
            draw_view(ax, [PaintedShape(part, PALE) for part in shapes_of(template).values()], view)
            join_landmarks(ax, template, shape, view)
        add_lines(ax, lines, color=GRID, linewidth=0.4, zorder=1)
        draw_view(ax, [PaintedShape(part, colour) for part in shapes_of(shape).values()], view)
        shown += [lines.reshape(-1, 2), shape.points]
    frame_views(list(axes.flat), [view] * axes.size, np.concatenate(shown))


def _draw_in_space(axes: np.ndarray, template: Item, shapes: list[list[Item]]) -> None:
    painted = [[by_displacement(shape, template) for shape in row] for row in shapes]
    scale = colour_scale([item for row in painted for panel in row for item in panel])
    views = [_best_view(template, row[-1].points - row[0].points) for row in shapes]
    for (k, column), ax in np.ndenumerate(axes):
        draw_view(ax, painted[k][column], views[k], scale)
        if shapes[k][column] is not template:
            join_landmarks(ax, template, shapes[k][column], views[k])
    points = np.concatenate([shape.points for row in shapes for shape in row])
    frame_views(list(axes.flat), [view for view in views for _ in _COLUMNS], points)
    if all(part.cells is None for part in shapes_of(template).values()):
        for ax in axes.flat:  # without a box, one panel's landmarks would run into the next's
            box = Rectangle((0, 0), 1, 1, transform=ax.transAxes, fill=False, color=PALE)
            ax.add_artist(box).set_clip_on(False)
    length = min(1.0, 1.5 / len(axes))
    axes[0, 0].figure.colorbar(scale, ax=axes, shrink=length, pad=0.02, label="displacement")


def _best_view(template: Item, movement: Float[np.ndarray, "n 3"]) -> View:
    """The view of the template's broadest side, unless another shows much more of the movement."""
    views = principal_views(template.points)
    seen = [np.linalg.norm(movement[present(template)] @ view[:2].T) for view in views]
    return views[int(np.argmax(np.multiply(seen, _PREFERENCE)))]


def join_landmarks(ax: Axes, template: Item, shape: Item, view: View) -> None:
    """Draw a line from each landmark of the template to the same landmark of `shape`."""
    segments: Polylines = np.stack([template.points, shape.points], axis=1) @ view[:2].T
    for name, part in shapes_of(shape).items():
        if part.cells is None:
            own = segments[rows_of(shape)[name]][present(part)]
            add_lines(ax, own, color="0.25", linewidth=min(1.0, 10 / len(own) ** 0.5), zorder=3)
