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
from ._axes import GRID, LegendEntry, add_lines, sized_figure
from ._planes import ImagePlane, Pixels, planes_through
from ._shapes import deformed, grid_lines

_LEVELS = 32  # bins of the source's brightness, in each of which the target's median is found
_PANEL = 2.6  # the width of a volume's panel, in inches


class RegisteredImages(NamedTuple):
    """The images of a fit, with its flow and the name of its loss."""

    source: Image
    target: Image
    warped: Image
    flow: AbstractFlow
    loss: str

    @property
    def inverse_alignment(self) -> Float[np.ndarray, "d+1 d+1"] | None:
        if not isinstance(self.flow, GeodesicFlow) or self.flow.alignment is None:
            return None
        return np.linalg.inv(np.asarray(self.flow.alignment, float))

    @property
    def source_name(self) -> str:
        return "source" if self.inverse_alignment is None else "source, aligned"


def draw_flat(
    images: RegisteredImages, before: Axes, after: Axes, bent: Axes
) -> tuple[list[LegendEntry], list[LegendEntry]]:
    """Overlay 2-D images before and after the fit, and draw the deformed grid on `bent`.

    Returns:
        The legend's entries for each of the two overlays.
    """
    (plane,) = planes_through(images.target)
    fixed, start, end = _cut_all(images, plane)
    (matched_start,), (matched_end,) = _with_matched_brightness(
        images.loss, [plane], [fixed], [start], [end]
    )
    low, high = _range(fixed, matched_start)
    keys = []
    for ax, moved, name in [
        (before, matched_start, images.source_name),
        (after, matched_end, "warped source"),
    ]:
        channels = (np.stack([fixed, moved, fixed], axis=2) - low) / ((high - low) or 1.0)
        plane.show(ax, np.clip(np.nan_to_num(channels), 0, 1))
        key = {"target": "magenta", name: "lime", "both": "white"}
        keys.append([LegendEntry(Patch(facecolor=c, edgecolor="0.3"), k) for k, c in key.items()])
    corners = grid_of(images.source).corners()
    lines = deformed(grid_lines(corners.min(axis=0), corners.max(axis=0), 21), images.flow)
    low, high = _range(images.source.values)
    plane.show(bent, end, cmap="gray", vmin=low, vmax=high)
    add_lines(bent, lines[..., list(plane.axes)], color=GRID, linewidth=0.7)
    return keys[0], keys[1]


def draw_volume(images: RegisteredImages, figure: Figure | None) -> tuple[Figure, Axes]:
    """Draw a row of panels for each of three planes through the target volume.

    Returns:
        The figure, and empty axes below the rows for the convergence.
    """
    planes = planes_through(images.target)
    fixed, start, end = zip(*(_cut_all(images, plane) for plane in planes), strict=True)
    gaps = [
        [moved - still for moved, still in zip(cuts, fixed, strict=True)]
        for cuts in _with_matched_brightness(images.loss, planes, fixed, start, end)
    ]
    sizes = np.abs(_joined([*gaps[0], *gaps[1]]))
    most = (np.nanquantile(sizes, 0.999) if np.isfinite(sizes).any() else 0) or 1.0
    moving, still = _greys(*start, *end), _greys(*fixed)
    if images.loss == "image":
        moving = still = _greys(*start, *end, *fixed)
    signed = {"cmap": "RdBu_r", "vmin": -most, "vmax": most}
    columns = [
        (f"Before: {images.source_name}", start, moving),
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
    meaning = "source − target" + (", with brightness matched" if images.loss != "image" else "")
    figure.colorbar(shown, ax=figure.axes[-len(planes) * len(columns) :], label=meaning, shrink=0.6)
    return figure, figure.add_subplot(cells[-1, :])


def _cut_all(images: RegisteredImages, plane: ImagePlane) -> tuple[Pixels, Pixels, Pixels]:
    """The target, the aligned source and the warped source, on one plane."""
    return (
        plane.cut(images.target),
        plane.cut(images.source, images.inverse_alignment),
        plane.cut(images.warped),
    )


def _joined(cuts: Sequence[Float[np.ndarray, "..."]]) -> Float[np.ndarray, " n"]:
    return np.concatenate([cut.ravel() for cut in cuts])


def _range(*cuts: Float[np.ndarray, "..."]) -> tuple[float, float]:
    values = _joined(cuts)
    return float(np.nanmin(values)), float(np.nanmax(values))


def _greys(*cuts: Pixels) -> dict[str, object]:
    low, high = _range(*cuts)
    return {"cmap": "gray", "vmin": low, "vmax": high}


def _with_matched_brightness(
    loss: str,
    planes: Sequence[ImagePlane],
    fixed: Sequence[Pixels],
    start: Sequence[Pixels],
    end: Sequence[Pixels],
) -> tuple[Sequence[Pixels], Sequence[Pixels]]:
    """The source before and after the fit, less the change of brightness that the loss ignores.

    Each level of the source's brightness is replaced by the target's median over the pixels where
    the warped source has that level. Local correlation also ignores a gain that drifts across the
    image, so for "ncc" a gain that is quadratic in position is fitted and applied first.
    """
    x, y = _joined(end), _joined(fixed)
    known = np.isfinite(x + y)
    if loss == "image" or not known.any():
        return start, end
    x, y = x[known], y[known]
    terms = _quadratics(planes)
    at_known = np.concatenate([each.reshape(-1, each.shape[2]) for each in terms])[known]
    drift = np.eye(at_known.shape[1])[0]
    if loss == "ncc":  # fit the gain first, or the curve of levels would absorb a part of it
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


def _quadratics(planes: Sequence[ImagePlane]) -> list[Float[np.ndarray, "rows columns terms"]]:
    """The monomials of degree 0, 1 and 2 in the coordinates, at the pixels of each plane."""
    every = np.concatenate([plane.points.reshape(-1, plane.points.shape[2]) for plane in planes])
    centre, size = every.mean(axis=0), np.ptp(every, axis=0).max() or 1.0
    first, second = np.triu_indices(len(centre) + 1)
    factors = [np.insert((plane.points - centre) / size, 0, 1, axis=2) for plane in planes]
    return [each[..., first] * each[..., second] for each in factors]
