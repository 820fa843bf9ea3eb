"""Networks and continuous flows of the same points in the plane, drawn side by side."""

import dataclasses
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
from .._flows import AbstractFlow, ControlledFlow, GeodesicFlow, LayerFlow, has_control_points
from ..losses import Head
from ._axes import (
    GRID,
    MOVED,
    SOURCE,
    Colours,
    Corner,
    LegendEntry,
    Polylines,
    add_legend,
    add_lines,
    bounds_of,
    frame,
    name_axes,
    sized_figure,
)
from ._colouring import colouring_of

_FOLDED, _BOUNDARY, _LAYERS = "#ffc400", "0.1", "#762a83"
_PAUSE = 6  # frames for which an animation rests at each end

_TIMES = np.linspace(0, 1, 33)
"""The times at which a continuous flow is sampled, and at which an animation has its frames."""

_NODES = 121  # along each side of the mesh, whose cells show where a flow folds
_CELLS_PER_LINE = 6  # cells of the mesh between two drawn lines of the grid

_Nodes = Float[np.ndarray, "rows columns 2"]
_Flow = GeodesicFlow | LayerFlow | ControlledFlow


def side_by_side(
    flows: Sequence[AbstractFlow | Model],
    *,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw where several flows take the same points, each above its energy; return the figure.

    Each flow's panel has the points' tracks and a deformed grid. If the flow folds the plane, its
    title says so and the folds are shaded. Below the panel is ‖v‖², by layer or by time. The curve
    of the last continuous flow is repeated, dashed, beside that of each network.

    Args:
        flows: A list of `LayerFlow`s, `ControlledFlow`s or `GeodesicFlow`s in the plane, or of
            `Model`s that hold such flows. All must start from the same points.
        classes: A class for each point, to colour it by. With classes, each model's decision
            boundary is drawn too: where the head's output changes sign, or where another of its
            outputs becomes the largest. The last model's boundary is also drawn on the inputs.
        values: A number for each point, to colour it by instead.
        label: The name of what `classes` or `values` holds.
        figure: An empty figure to draw on. By default a new one is made.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> flows = [hf.GeodesicFlow(H, np.eye(2), momenta=-np.eye(2), layers=n) for n in (4, None)]
        >>> hf.plot.side_by_side(flows, classes=["a", "b"]).savefig("flows.png")
    """
    return _draw(_carry_planes(flows), classes, values, label, figure)[0]


def side_by_side_animation(
    flows: Sequence[AbstractFlow | Model],
    *,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    seconds: float = 4.5,
    figure: Figure | None = None,
) -> FuncAnimation:
    """Animate the picture of `side_by_side` from t = 0 to t = 1, and return the animation.

    It lasts `seconds`, and the other arguments are those of `side_by_side`. Keep the result for as
    long as it is shown, or save it with `.save("flows.gif", writer="pillow")`.
    """
    times = np.pad(_TIMES, _PAUSE, mode="edge")
    interval = 1000 * float(checks.positive("seconds", seconds)) / len(times)
    figure, panels, energies = _draw(_carry_planes(flows), classes, values, label, figure)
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


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _CarriedPlane:
    """How one flow moves its points, and a fine square mesh around them.

    Attributes:
        layers: The number of layers, or None for a continuous flow.
        t: The times at which the positions are known.
        q: The flow's points at those times.
        mesh: The nodes of the mesh at those times.
        powers: ‖v‖² of each layer, or at each time.
        energy: E, the mean of ‖v‖² over time.
        folds: Whether the flow folds the plane.
        head: The model's head, if the flow came in a model.
    """

    layers: int | None
    t: Float[np.ndarray, " times"]
    q: Float[np.ndarray, "times n 2"]
    mesh: Float[np.ndarray, "times rows columns 2"]
    powers: Float[np.ndarray, " steps"]
    energy: float
    folds: bool
    head: Head | None

    def tracks_until(self, t: float) -> Polylines:
        """The track of each point from the start to the time t."""
        return np.concatenate([self.q[self.t < t], self._at(self.q, t)[None]]).transpose(1, 0, 2)

    def mesh_at(self, t: float) -> _Nodes:
        return self._at(self.mesh, t)

    def scores(self, mesh: _Nodes) -> Float[np.ndarray, "rows columns outputs"]:
        """The head's values at the nodes."""
        assert self.head is not None
        values = self.head(mesh.reshape(-1, 2).astype(self.head.points.dtype))
        return np.asarray(values).reshape(*mesh.shape[:2], -1)

    def _at(self, series: np.ndarray, t: float) -> np.ndarray:
        """Interpolate linearly in time. That is exact for layers, whose steps are straight."""
        k = min(int(np.searchsorted(self.t, t, side="right")), len(self.t) - 1)
        share = (t - self.t[k - 1]) / (self.t[k] - self.t[k - 1])
        return (1 - share) * series[k - 1] + share * series[k]


class _Panel:
    """The panel that shows the plane under one flow, at a time that `show` can change."""

    def __init__(self, ax: Axes, plane: _CarriedPlane, colours: Colours) -> None:
        self._plane = plane
        self._folds = PolyCollection([], color=_FOLDED, linewidth=0.8, zorder=2.5)
        ax.add_collection(self._folds, autolim=False)
        self._grid = add_lines(ax, _lines_of(plane.mesh[0]), color=GRID, linewidth=0.4, zorder=1)
        self._tracks = add_lines(ax, plane.tracks_until(0), color=colours, linewidth=0.6, alpha=0.4)
        size = float(np.clip(2000 / len(colours), 3, 25))
        x, y = plane.q[0].T
        self._points = ax.scatter(
            x, y, s=size, c=colours, edgecolors="white", linewidths=0.3, zorder=3
        )

    def show(self, t: float) -> None:
        mesh, tracks = self._plane.mesh_at(t), self._plane.tracks_until(t)
        if self._plane.folds:
            self._folds.set_verts(list(_reversed_cells(mesh)))
        self._grid.set_segments(list(_lines_of(mesh)))
        self._tracks.set_segments(list(tracks))
        self._points.set_offsets(tracks[:, -1])


def _draw(
    planes: list[_CarriedPlane],
    classes: ArrayLike | None,
    values: ArrayLike | None,
    label: str | None,
    figure: Figure | None,
) -> tuple[Figure, list[_Panel], list[Axes]]:
    """Draw the figure at t = 1, and return it with each flow's panel and axes of energy."""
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
        entries += _add_heads(inputs, outputs, planes, _square_mesh(*box))
    if any(plane.folds for plane in planes):
        entries.append(LegendEntry(Patch(color=_FOLDED), r"fold: $\det D\varphi \leq 0$"))
    for ax in above:
        name_axes(ax, "q")
        frame(ax, *box)
    for ax in outputs:
        ax.set_ylabel("")
    entries += _add_energies(energies, planes)
    key.set_axis_off()
    add_legend(key, entries, loc="center left", bbox_to_anchor=(-0.2, 0.42), frameon=False)
    return figure, panels, energies


def _title(plane: _CarriedPlane) -> str:
    name = {None: "Continuous flow", 1: "1 layer"}.get(plane.layers, f"{plane.layers} layers")
    return f"{name}, with folds" if plane.folds else name


def _add_heads(
    inputs: Axes, outputs: list[Axes], planes: list[_CarriedPlane], view: _Nodes
) -> list[LegendEntry]:
    """Draw each head's decision boundary, and the last model's on the inputs too.

    Returns:
        The legend's entry for the boundaries, if there are any.
    """
    models = [pair for pair in zip(outputs, planes, strict=True) if pair[1].head is not None]
    if not models:
        return []
    for ax, plane in models:
        _add_boundary(ax, view, plane.scores(view))
    _, last = models[-1]
    _add_boundary(inputs, last.mesh[0], last.scores(last.mesh[-1]))
    return [LegendEntry(Line2D([], [], color=_BOUNDARY, linewidth=1.2), "the head's boundary")]


def _add_boundary(
    ax: Axes, mesh: _Nodes, scores: Float[np.ndarray, "rows columns outputs"]
) -> None:
    if scores.shape[2] == 1:
        leads = [scores[..., 0]]
    else:
        each = range(scores.shape[2])
        leads = [scores[..., k] - np.delete(scores, k, axis=2).max(axis=2) for k in each]
    for lead in leads:
        if lead.min() < 0 < lead.max():
            ax.contour(*mesh.transpose(2, 0, 1), lead, [0], colors=_BOUNDARY, linewidths=1.2)


def _add_energies(axes: list[Axes], planes: list[_CarriedPlane]) -> list[LegendEntry]:
    """Draw each flow's ‖v‖² by layer or by time on one scale, and return the legend's entries."""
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
        LegendEntry(Line2D([], [], color=colour, lw=2), name)
        for drawn, colour, name in kinds
        if drawn
    ]


def _square_mesh(low: Corner, high: Corner) -> _Nodes:
    return np.stack(np.meshgrid(*np.linspace(low, high, _NODES).T), axis=-1)


def _lines_of(mesh: _Nodes) -> Polylines:
    """The rows and columns of the mesh that are drawn as a grid."""
    return np.concatenate([mesh[::_CELLS_PER_LINE], mesh.transpose(1, 0, 2)[::_CELLS_PER_LINE]])


def _reversed_cells(mesh: _Nodes) -> Float[np.ndarray, "cells 4 2"]:
    """The corners of the cells that have been turned over, where det Dφ ≤ 0."""
    corners = np.stack([mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]], axis=2)
    diagonals = corners[:, :, 2:] - corners[:, :, :2]
    return corners[np.linalg.det(diagonals) <= 0]


def _carry_planes(flows: Sequence[AbstractFlow | Model]) -> list[_CarriedPlane]:
    """Shoot each flow, or each model's flow, with one mesh around their common points."""
    if not isinstance(flows, Sequence) or not flows:
        raise ValueError("flows must be a list of one or more flows or models, such as [flow].")
    checked = [_flow_of(item) for item in flows]
    points = np.asarray(checked[0].points)
    for k, flow in enumerate(checked):
        if flow.points.shape != points.shape or not np.allclose(flow.points, points):
            raise ValueError(
                f"flows[{k}] starts from other points than flows[0]. Draw it in a call of its own."
            )
    mesh = _square_mesh(*bounds_of(points))
    return [
        _carry(flow, mesh, item.head if isinstance(item, Model) else None)
        for flow, item in zip(checked, flows, strict=True)
    ]


def _flow_of(item: AbstractFlow | Model) -> _Flow:
    flow = item.flow if isinstance(item, Model) else item
    if not isinstance(flow, _Flow):
        raise ValueError(
            f"A {type(flow).__name__} cannot be followed in time. Give a LayerFlow, a "
            "ControlledFlow, a GeodesicFlow or a Model of one: of a fit, its .flow or its .model."
        )
    if flow.points.shape[1:] != (2,):
        raise ValueError(
            f"This picture needs points in the plane, not of the shape {flow.points.shape}. "
            "Draw others with hf.plot.path(flow.shoot())."
        )
    if not len(flow.points):
        raise ValueError("This flow has no points to draw. Make it again, with its inputs.")
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        raise ValueError("An alignment is no part of the motion. Make the flow without one.")
    return flow


def _carry(flow: _Flow, mesh: _Nodes, head: Head | None) -> _CarriedPlane:
    count, layers = len(flow.points), None if isinstance(flow, ControlledFlow) else flow.layers
    carry = np.concatenate([flow.points, mesh.reshape(-1, 2)]).astype(flow.points.dtype)
    if isinstance(flow, LayerFlow) or layers is not None:
        path = flow.shoot(carry=carry)
    else:
        path = flow.shoot(carry=carry, save=_TIMES if flow.steps is None else "steps")
    carried = np.asarray(path.carried)
    # With a nugget, a flow's own points move differently from carried ones at the same place.
    are_carried = isinstance(flow, GeodesicFlow) and has_control_points(flow)
    return _CarriedPlane(
        layers=layers,
        t=np.asarray(path.t, float),
        q=carried[:, :count] if are_carried else np.asarray(path.q),
        mesh=carried[:, count:].reshape(-1, *mesh.shape),
        powers=2 * np.asarray(path.hamiltonian, float),
        energy=float(flow.energy),
        folds=bool(flow.has_folds()),
        head=head,
    )
