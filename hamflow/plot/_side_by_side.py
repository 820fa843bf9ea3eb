"""Networks and continuous flows of the same points, side by side."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from .._base import checks
from .._fitting import Model
from .._flows import AbstractFlow
from ._axes import (
    GRID,
    MOVED,
    SOURCE,
    Colours,
    Entry,
    add_legend,
    add_lines,
    bounds_of,
    frame,
    name_axes,
    sized_figure,
)
from ._carried_plane import (
    TIMES,
    CarriedPlane,
    Mesh,
    carry_plane,
    grid_of,
    reversed_cells,
    square_mesh,
)
from ._colouring import colouring_of

_FOLDED, _BOUNDARY, _LAYERS = "#ffc400", "0.1", "#762a83"
_PAUSE = 6  # frames for which an animation rests at each end


def side_by_side(
    flows: Sequence[AbstractFlow | Model],
    *,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw where each flow takes the same points, above its energy by layer; return the figure.

    Each has its points' tracks and its deformed grid. A flow that folds says so, and the folds
    are shaded. The energy of the last continuous flow is dashed beside that of each network.

    Args:
        flows: `LayerFlow`s, `ControlledFlow`s or `GeodesicFlow`s in the plane, or `Model`s of them.
        classes: One for each point, to colour it by. With them a model's head is drawn too: where
            its output changes sign, or where another of its outputs becomes the largest. That of
            the last model is also drawn on the inputs.
        values: A number for each point, to colour it by instead.
        label: What the classes or the values are.
        figure: An empty figure to draw on.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> flows = [hf.GeodesicFlow(H, np.eye(2), momenta=-np.eye(2), layers=n) for n in (4, None)]
        >>> hf.plot.side_by_side(flows, classes=["a", "b"]).savefig("flows.png")
    """
    return _draw(carry_plane(flows), classes, values, label, figure)[0]


def side_by_side_animation(
    flows: Sequence[AbstractFlow | Model],
    *,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    seconds: float = 4.5,
    figure: Figure | None = None,
) -> FuncAnimation:
    """Animate `side_by_side`, which has the same arguments, from t = 0 to 1 in so many seconds.

    Keep the result for as long as it is shown, or save it: `.save("flows.gif", writer="pillow")`.
    """
    times = np.pad(TIMES, _PAUSE, mode="edge")
    interval = 1000 * float(checks.positive("seconds", seconds)) / len(times)
    figure, panels, energies = _draw(carry_plane(flows), classes, values, label, figure)
    clocks = [ax.axvline(0, color="0.4", linewidth=1) for ax in energies]
    if (layout := figure.get_layout_engine()) is not None:  # once, and not for each frame
        layout.execute(figure)
        figure.set_layout_engine(None)

    def show(t: float) -> list[Artist]:
        for panel, clock in zip(panels, clocks, strict=True):
            panel.show(t)
            clock.set_xdata([t, t])
        return []

    return FuncAnimation(figure, show, frames=times.tolist(), interval=interval)


class _Panel:
    """The plane under one flow, at a time that can be changed."""

    def __init__(self, ax: Axes, plane: CarriedPlane, colours: Colours) -> None:
        self._plane = plane
        self._folds = PolyCollection([], color=_FOLDED, linewidth=0.8, zorder=2.5)
        ax.add_collection(self._folds, autolim=False)
        self._grid = add_lines(ax, grid_of(plane.mesh[0]), color=GRID, linewidth=0.4, zorder=1)
        self._tracks = add_lines(ax, plane.tracks_until(0), color=colours, linewidth=0.6, alpha=0.4)
        size = float(np.clip(2000 / len(colours), 3, 25))
        x, y = plane.q[0].T
        self._points = ax.scatter(
            x, y, s=size, c=colours, edgecolors="white", linewidths=0.3, zorder=3
        )

    def show(self, t: float) -> None:
        mesh, tracks = self._plane.mesh_at(t), self._plane.tracks_until(t)
        if self._plane.folds:
            self._folds.set_verts(list(reversed_cells(mesh)))
        self._grid.set_segments(list(grid_of(mesh)))
        self._tracks.set_segments(list(tracks))
        self._points.set_offsets(tracks[:, -1])


def _draw(
    planes: list[CarriedPlane],
    classes: ArrayLike | None,
    values: ArrayLike | None,
    label: str | None,
    figure: Figure | None,
) -> tuple[Figure, list[_Panel], list[Axes]]:
    """The figure at t = 1, with each flow's panel and the axes of its energy."""
    count = planes[0].q.shape[1]
    colouring = colouring_of(classes, values, count)
    colours = to_rgba_array([SOURCE] * count) if colouring is None else colouring.colours
    figure = sized_figure(figure, 2.3 * (len(planes) + 1) + 0.5, 4.2)
    above, below = figure.subplots(2, len(planes) + 1, height_ratios=[3, 2], sharey="row")
    inputs, *outputs = above
    key, *energies = below
    meshes, tracks = [plane.mesh[[0, -1]] for plane in planes], [plane.q for plane in planes]
    box = bounds_of(*meshes, *tracks, margin=0.01)

    _Panel(inputs, planes[0], colours)
    inputs.set_title("Inputs")
    panels = [_Panel(ax, plane, colours) for ax, plane in zip(outputs, planes, strict=True)]
    for ax, plane, panel in zip(outputs, planes, panels, strict=True):
        panel.show(1)
        ax.set_title(_title(plane))
    entries = [] if colouring is None else colouring.key(outputs[-1], label)
    if classes is not None:
        entries += _add_heads(inputs, outputs, planes, square_mesh(*box))
    if any(plane.folds for plane in planes):
        entries.append(Entry(Patch(color=_FOLDED), r"fold: $\det D\varphi \leq 0$"))
    for ax in above:
        name_axes(ax, "q")
        frame(ax, *box)
    for ax in outputs:
        ax.set_ylabel("")
    entries += _add_energies(energies, planes)
    key.set_axis_off()
    add_legend(key, entries, loc="center left", bbox_to_anchor=(-0.2, 0.42), frameon=False)
    return figure, panels, energies


def _title(plane: CarriedPlane) -> str:
    name = {None: "Continuous flow", 1: "1 layer"}.get(plane.layers, f"{plane.layers} layers")
    return f"{name}, with folds" if plane.folds else name


def _add_heads(
    inputs: Axes, outputs: list[Axes], planes: list[CarriedPlane], view: Mesh
) -> list[Entry]:
    """Each head's boundary between the classes, and where the last model has it on the inputs."""
    models = [pair for pair in zip(outputs, planes, strict=True) if pair[1].head is not None]
    if not models:
        return []
    for ax, plane in models:
        _add_boundary(ax, view, plane.scores(view))
    _, last = models[-1]
    _add_boundary(inputs, last.mesh[0], last.scores(last.mesh[-1]))
    return [Entry(Line2D([], [], color=_BOUNDARY, linewidth=1.2), "the head's boundary")]


def _add_boundary(ax: Axes, mesh: Mesh, scores: Float[np.ndarray, "rows columns outputs"]) -> None:
    if scores.shape[2] == 1:
        leads = [scores[..., 0]]
    else:
        each = range(scores.shape[2])
        leads = [scores[..., k] - np.delete(scores, k, axis=2).max(axis=2) for k in each]
    for lead in leads:
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh.transpose(2, 0, 1), lead, [0], colors=_BOUNDARY, linewidths=1.2)


def _add_energies(axes: list[Axes], planes: list[CarriedPlane]) -> list[Entry]:
    """‖v‖² by layer or by time, on one scale. Return the legend's entries."""
    continuous = [plane for plane in planes if plane.layers is None]
    for ax, plane in zip(axes, planes, strict=True):
        if plane.layers is None:
            ax.plot(plane.t, plane.powers, color=MOVED, linewidth=1.8)
            ax.set(xlabel="time $t$", xlim=(0, 1))
            ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        else:
            ax.stairs(plane.powers, plane.t, baseline=None, color=_LAYERS, linewidth=1.5)
            shown = np.unique(np.linspace(0, plane.layers, 5).round().astype(int))
            ax.set_xticks(shown / plane.layers, list(map(str, shown)))
            ax.set(xlabel="layers passed", xlim=(0, 1))
            for limit in continuous[-1:]:
                ax.plot(limit.t, limit.powers, "--", color=MOVED, linewidth=1)
        ax.text(
            0.96, 0.94, f"$E$ = {plane.energy:.4g}", ha="right", va="top", transform=ax.transAxes
        )
    # Round-off in a constant energy must not fill the axes.
    powers = np.concatenate([plane.powers for plane in planes])
    room = max(np.ptp(powers) / 8, powers.max() / 20) or 1.0
    axes[0].set(ylim=(powers.min() - room, powers.max() + 2 * room), ylabel=r"energy $\|v\|^2$")
    axes[0].tick_params(labelleft=True)
    kinds = [
        (len(continuous) < len(planes), _LAYERS, "a layer's energy"),
        (bool(continuous), MOVED, "the flow's energy"),
    ]
    return [
        Entry(Line2D([], [], color=colour, lw=2), name) for drawn, colour, name in kinds if drawn
    ]
