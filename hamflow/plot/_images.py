"""The panels that show how well two images were registered."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .._data.shapes import Image, grid_of
from .._flows import AbstractFlow, GeodesicFlow
from ._axes import GRID, Entry, add_lines, sized_figure
from ._planes import Pixels, Plane, planes_through
from ._shapes import deformed, grid_lines

_LEVELS = 32  # of the source's brightness, at each of which the target's is found
_PANEL = 2.6  # inches across


class Pair(NamedTuple):
    """A source and a target, with the flow and the loss of their fit, and the source it warps."""

    source: Image
    target: Image
    warped: Image
    flow: AbstractFlow
    loss: str

    @property
    def undoing(self) -> Float[np.ndarray, "d+1 d+1"] | None:
        """The inverse of the flow's alignment."""
        if not isinstance(self.flow, GeodesicFlow) or self.flow.alignment is None:
            return None
        return np.linalg.inv(np.asarray(self.flow.alignment, float))

    @property
    def source_name(self) -> str:
        return "source" if self.undoing is None else "source, aligned"


def draw_flat(pair: Pair, before: Axes, after: Axes, bent: Axes) -> tuple[list[Entry], list[Entry]]:
    """Overlay 2-D images before and after, draw the bent grid, and return the overlays' keys."""
    (plane,) = planes_through(pair.target)
    fixed, start, end = _cuts(pair, plane)
    (matched_start,), (matched_end,) = _as_bright(pair.loss, [plane], [fixed], [start], [end])
    low, high = _range(fixed, matched_start)
    keys = []
    for ax, moved, name in [
        (before, matched_start, pair.source_name),
        (after, matched_end, "warped source"),
    ]:
        channels = (np.stack([fixed, moved, fixed], axis=2) - low) / ((high - low) or 1.0)
        plane.show(ax, np.clip(np.nan_to_num(channels), 0, 1))
        key = {"target": "magenta", name: "lime", "both": "white"}
        keys.append([Entry(Patch(facecolor=c, edgecolor="0.3"), k) for k, c in key.items()])
    corners = grid_of(pair.source).corners()
    lines = deformed(grid_lines(corners.min(axis=0), corners.max(axis=0), 21), pair.flow)
    low, high = _range(pair.source.values)
    plane.show(bent, end, cmap="gray", vmin=low, vmax=high)
    add_lines(bent, lines[..., list(plane.axes)], color=GRID, linewidth=0.7)
    return keys[0], keys[1]


def draw_volume(pair: Pair, figure: Figure | None) -> tuple[Figure, Axes]:
    """A row of panels for each plane. It returns the figure, and empty axes below those."""
    planes = planes_through(pair.target)
    fixed, start, end = zip(*(_cuts(pair, plane) for plane in planes), strict=True)
    gaps = [
        [moved - still for moved, still in zip(cuts, fixed, strict=True)]
        for cuts in _as_bright(pair.loss, planes, fixed, start, end)
    ]
    sizes = np.abs(_joined([*gaps[0], *gaps[1]]))
    most = (np.nanquantile(sizes, 0.999) if np.isfinite(sizes).any() else 0) or 1.0
    moving, still = _greys(*start, *end), _greys(*fixed)
    if pair.loss == "image":
        moving = still = _greys(*start, *end, *fixed)
    signed = {"cmap": "RdBu_r", "vmin": -most, "vmax": most}
    columns = [
        (f"Before: {pair.source_name}", start, moving),
        ("After: warped source", end, moving),
        ("Target", fixed, still),
        ("Difference before", gaps[0], signed),
        ("Difference after", gaps[1], signed),
    ]
    aspects = [(p.extent[3] - p.extent[2]) / (p.extent[1] - p.extent[0]) for p in planes]
    heights = [*(_PANEL * np.clip(aspects, 0.3, 1.3)), 1.6]
    figure = sized_figure(figure, _PANEL * len(columns) + 2, sum(heights) + 2.4)
    cells = figure.add_gridspec(len(heights), len(columns), height_ratios=heights)
    for (row, plane), (column, (title, cuts, style)) in itertools.product(
        enumerate(planes), enumerate(columns)
    ):
        ax = figure.add_subplot(cells[row, column], facecolor="0.85")
        shown = plane.show(ax, cuts[row], **style)
        ax.set(
            title="" if row else title, ylabel="" if column else f"{plane.title}\n{plane.labels[1]}"
        )
        ax.tick_params(labelleft=not column)
    meaning = "source − target" + (", with brightness matched" if pair.loss != "image" else "")
    figure.colorbar(shown, ax=figure.axes[-len(planes) * len(columns) :], label=meaning, shrink=0.6)
    return figure, figure.add_subplot(cells[-1, :])


def _cuts(pair: Pair, plane: Plane) -> tuple[Pixels, Pixels, Pixels]:
    """The target, and the source before and after."""
    return plane.cut(pair.target), plane.cut(pair.source, pair.undoing), plane.cut(pair.warped)


def _joined(cuts: Sequence[Float[np.ndarray, "..."]]) -> Float[np.ndarray, " n"]:
    return np.concatenate([cut.ravel() for cut in cuts])


def _range(*cuts: Float[np.ndarray, "..."]) -> tuple[float, float]:
    values = _joined(cuts)
    return float(np.nanmin(values)), float(np.nanmax(values))


def _greys(*cuts: Pixels) -> dict[str, object]:
    low, high = _range(*cuts)
    return {"cmap": "gray", "vmin": low, "vmax": high}


def _as_bright(
    loss: str,
    planes: Sequence[Plane],
    fixed: Sequence[Pixels],
    start: Sequence[Pixels],
    end: Sequence[Pixels],
) -> tuple[Sequence[Pixels], Sequence[Pixels]]:
    """The source before and after, without those differences in brightness that the loss ignores.

    Each of its levels becomes the target's median where the warped source has that level. Local
    correlation also ignores a gain that drifts across the image, which is taken to be quadratic.
    """
    x, y = _joined(end), _joined(fixed)
    known = np.isfinite(x + y)
    if loss == "image" or not known.any():
        return start, end
    x, y = x[known], y[known]
    terms = _quadratics(planes)
    at_known = np.concatenate([each.reshape(-1, each.shape[2]) for each in terms])[known]
    drift = np.eye(at_known.shape[1])[0]
    if loss == "ncc":  # the drift goes first, or the curve would take up a part of it
        design = np.c_[at_known * (x - x.min())[:, None], np.ones(len(x))]
        drift = np.linalg.lstsq(design, y - y.min())[0][:-1]
        drift = drift / (np.mean(at_known @ drift) or 1.0)
    floor = x.min()

    def evened(
        values: Float[np.ndarray, "*n"], at: Float[np.ndarray, "*n k"]
    ) -> Float[np.ndarray, "*n"]:
        return (values - floor) * np.clip(at @ drift, 0.2, 5)

    x = evened(x, at_known)
    bins = np.digitize(x, np.linspace(x.min(), x.max(), _LEVELS + 1)[1:-1])
    levels, theirs = ([np.median(z[bins == k]) for k in np.unique(bins)] for z in (x, y))
    first, last = (
        [np.interp(evened(cut, at), levels, theirs) for cut, at in zip(cuts, terms, strict=True)]
        for cuts in (start, end)
    )
    return first, last


def _quadratics(planes: Sequence[Plane]) -> list[Float[np.ndarray, "rows columns terms"]]:
    """On each plane, 1 and the products of up to two coordinates."""
    every = np.concatenate([plane.points.reshape(-1, plane.points.shape[2]) for plane in planes])
    centre, size = every.mean(axis=0), np.ptp(every, axis=0).max() or 1.0
    first, second = np.triu_indices(len(centre) + 1)
    factors = [np.insert((plane.points - centre) / size, 0, 1, axis=2) for plane in planes]
    return [each[..., first] * each[..., second] for each in factors]
