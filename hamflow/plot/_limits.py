"""The diagrams of the two limits: in depth, and in the number of samples."""

import string
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ._axes import (
    MOMENTA,
    MOVED,
    SOURCE,
    TARGET,
    add_legend_beside,
    column,
    even_sample,
    sized_figure,
)
from ._colouring import Colouring, by_class
from ._refinement import draw_refinement

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import DepthStudy, MeanFieldStudy, RefinementStudy

_MEASURES = {"gap": (SOURCE, "o"), "distance": (MOVED, "s"), "spread": (MOMENTA, "^")}
_ENTRIES = 4  # how many entries of α are drawn

_Trajectories = Float[np.ndarray, "times n *point"]

_MOST_PATHS = 300  # that are drawn of a cloud


def depth(
    study: "DepthStudy | RefinementStudy",
    *,
    figure: Figure | None = None,
    class_names: Sequence[str] | None = None,
) -> Figure:
    """Draw how networks of L layers approach their continuous flow, and return the figure.

    The upper row has the points' paths, each from a ring to a dot, under the continuous flow and
    under the shallowest network that converged without folds. Beside them is the objective J_L. The
    lower row has the gap |J_L − J_∞|, the distance and the spread against L, and their log-log
    slopes, which tend to −1 in theory.

    For a network of your own, it draws the objective, the changes from one depth to the next, and
    how much the energy, Pontryagin's Hamiltonian and the weights vary over the layers.

    Args:
        study: What `hf.studies.depth` returned. That function has an example.
        figure: An empty figure to draw on. By default a new one is made.
        class_names: The names of the classes, in the order of the loss's columns. If the loss has
            one column, the name of the lower target comes first.
    """
    from ..studies import RefinementStudy

    if isinstance(study, RefinementStudy):
        return _finished_refinement(study, *draw_refinement(study, figure))
    figure = sized_figure(figure, 11, 7.5 if study.cloud else 4)
    if study.cloud:
        above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[7, 8]).flat
        *paths, objective = above.subplots(1, 3)
        _draw_flow_and_network(paths, study, class_names)
        _draw_objective(objective, study)
    gap, others, slopes = (below if study.cloud else figure).subplots(1, 3)
    _draw_measure(gap, study, "gap", study.rate)
    _draw_measure(others, study, "distance", study.distance_rate)
    _draw_measure(others, study, "spread", study.spread_rate)
    for ax, key in [(gap, "gap"), (others, "distance")]:
        _add_guide(ax, column(study.rows, "layers"), np.abs(column(study.rows, key)), -1, "$1/L$")
    _draw_local_slopes(slopes, study)
    slopes.sharex(gap)
    gap.set_title("Gap")
    gap.set_ylabel(r"$|J_L - J_\infty|$")
    others.set_title("Distance and spread")
    others.set_ylabel(r"RMS of $|q^s - q(t_s)|$;  range of $\Vert v_s\Vert^2$")
    for ax in gap, others, slopes:
        _doubling_axis(ax, "layers $L$")
        _legend_below(ax)
    _letter_panels(figure)
    return figure


def _finished_refinement(study: "RefinementStudy", figure: Figure, axes: list[Axes]) -> Figure:
    changes = np.abs(column(study.rows, "change"))
    _add_guide(axes[1], column(study.rows, "layers"), changes, -1, "$1/L$")
    for ax in axes:
        _doubling_axis(ax, "layers $L$")
        _legend_below(ax)
    _letter_panels(figure)
    return figure


def _draw_measure(ax: Axes, study: "DepthStudy", key: str, rate: float | None) -> None:
    values = np.abs(column(study.rows, key))
    values[values == 0] = np.nan
    _plot_measure(ax, column(study.rows, "layers"), values, key, _with_slope(key, rate))
    _mark_doubts(ax, study, values, explain=key == "gap")


def _draw_local_slopes(ax: Axes, study: "DepthStudy") -> None:
    """Draw the log-log slope between each two neighbouring depths, at their geometric mean.

    The slopes of the shallowest networks may be far from −1, and are allowed to leave the axes.
    """
    layers = column(study.rows, "layers")
    local = np.array(
        [[row.get(f"{key}_slope") for row in study.rows[1:]] for key in _MEASURES], float
    )
    for key, values in zip(_MEASURES, local, strict=True):
        _plot_measure(ax, np.sqrt(layers[1:] * layers[:-1]), values, key, key)
    ax.axhline(-1, linestyle=":", color="0.4", label="theory")
    reach = [-1.5, -0.5, *local[:, -3:].ravel(), *local[np.abs(local + 1) < 2]]
    ax.set_ylim(np.nanmin(reach) - 0.1, np.nanmax(reach) + 0.1)
    ax.set_title("Local slopes" if study.settled else "Local slopes: not settled")
    ax.set_ylabel("log-log slope between neighbours")


def _plot_measure(ax: Axes, layers: np.ndarray, values: np.ndarray, key: str, label: str) -> None:
    colour, marker = _MEASURES[key]
    ax.plot(layers, values, color=colour, marker=marker, markersize=4, label=label)


def _draw_flow_and_network(
    axes: Sequence[Axes], study: "DepthStudy", class_names: Sequence[str] | None
) -> None:
    paths = {"Continuous flow": study.cloud["q"]}
    sound = [row["layers"] for row in study.rows if row["converged"] and not row["folds"]]
    count = next((count for count in [*sound, *study.networks] if count in study.networks), None)
    if count is not None:
        with jax.enable_x64(True):
            paths[f"Network, $L = {count}$"] = np.asarray(study.networks[count].shoot().q)
    for unused in axes[len(paths) :]:
        unused.set_axis_off()
    _draw_trajectories(axes[: len(paths)], paths, _Cloud(study.cloud, class_names))


def _draw_objective(ax: Axes, study: "DepthStudy") -> None:
    values = column(study.rows, "objective")
    ax.plot(column(study.rows, "layers"), values, "o-", color=SOURCE, markersize=4, label="$J_L$")
    ax.axhline(study.limit["objective"], color="0.2", linestyle="--", label=r"$J_\infty$")
    _mark_doubts(ax, study, values, explain=True)
    ax.set(title="Objective", ylabel=r"$J = \nu E/2 + \mathrm{loss}$")
    _doubling_axis(ax, "layers $L$")
    ax.legend(frameon=False, fontsize="small")


def _mark_doubts(ax: Axes, study: "DepthStudy", values: np.ndarray, *, explain: bool) -> None:
    """Mark the networks that fold or have not converged, and with `explain` name the marks."""
    layers = column(study.rows, "layers")
    for name, marker, marked in [
        ("folded", "x", column(study.rows, "folds") > 0),
        ("not converged", "o", column(study.rows, "converged") == 0),
    ]:
        if marked.any():
            (line,) = ax.plot(layers[marked], values[marked], marker, color=TARGET)
            line.set(markersize=9, fillstyle="none", label=name if explain else "_unlisted")


def mean_field(
    study: "MeanFieldStudy",
    *,
    figure: Figure | None = None,
    class_names: Sequence[str] | None = None,
) -> Figure:
    """Draw how flows of N samples approach their mean-field limit, and return the figure.

    The upper row has the cloud at three times. It shows the two coordinates that move most, or in
    one dimension (q, p̄). The lower row has the entries of the weights α_N(t) that change most,
    beside their limit, and the error of α_N against N, with bars of two standard errors.

    Args:
        study: What `hf.studies.mean_field` returned. That function has an example.
        figure: An empty figure to draw on. By default a new one is made.
        class_names: The names of the classes, as for `depth`.
    """
    figure = sized_figure(figure, 11, 7.5)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[4, 5]).flat
    _draw_snapshots(above.subplots(1, len(study.cloud["t"])), _Cloud(study.cloud, class_names))
    above.suptitle(_headline(study))
    if study.alpha:
        weights, errors = below.subplots(1, 2)
        _draw_weights(weights, study)
    else:
        errors = below.subplots()
    _draw_errors(errors, study)
    _letter_panels(figure)
    return figure


def _headline(study: "MeanFieldStudy") -> str:
    scale, movement = study.limit["momentum_scale"], study.limit.get("movement")
    scaling = "not scaled" if scale == 1 else f"scaled by {scale:.3g}"
    way = "" if movement is None else f": points move by {movement:.2g} of the cloud's radius"
    return f"The forward flow, with its momenta {scaling}{way}"


def _draw_weights(ax: Axes, study: "MeanFieldStudy") -> None:
    t, limit, samples = (study.alpha[key] for key in ("t", "limit", "samples"))
    change = np.ptp(limit, axis=0)
    most = np.sort(np.argsort(-change.ravel(), kind="stable")[:_ENTRIES])
    styles = {0: ":", -1: "--"}  # of the smallest and the largest sample
    for colour, flat in zip(matplotlib.color_sequences["Dark2"], most, strict=False):
        i, j = divmod(int(flat), change.shape[1])
        name = rf"$\alpha_{{{i + 1},{j + 1}}}$"
        ax.plot(t, limit[:, i, j], color=colour, linewidth=2, label=name)
        for size, style in styles.items():
            ax.plot(t, samples[size, :, i, j], style, color=colour, linewidth=1.2)
    ax.plot([], [], color="0.3", linewidth=2, label="limit")
    for size, style in styles.items():
        ax.plot([], [], style, color="0.3", label=f"$N = {study.rows[size]['n']}$")
    ax.set(title="Weights of one sample, and their limit", xlabel="time $t$", xlim=(0, 1))
    ax.set_ylabel(r"entries of $\alpha_N(t)$")
    _legend_below(ax, columns=4)


def _draw_errors(ax: Axes, study: "MeanFieldStudy") -> None:
    n = column(study.rows, "n")
    curves = [
        ("end_error", "forward, $t = 1$", study.end_rate, SOURCE, "o"),
        ("start_error", "forward, $t = 0$", study.start_rate, MOMENTA, "^"),
        ("trained_error", "trained, all $t$", study.trained_rate, MOVED, "s"),
    ]
    for key, name, rate, colour, marker in curves:
        errors, bars = column(study.rows, key), 2 * column(study.rows, f"{key}_sem")
        if np.isfinite(errors).any():
            label = _with_slope(name, rate)
            ax.plot(n, errors, marker=marker, markersize=4, color=colour, label=label)
            ax.errorbar(n, errors, bars, linestyle="", color=colour, capsize=3)
    _add_guide(ax, n, column(study.rows, "start_error"), -0.5, r"$1/\sqrt{N}$")
    if norm := study.limit.get("alpha_norm"):
        ax.axhline(norm, color="0.2", linestyle="--", label=r"$\Vert\alpha\Vert$, forward")
    ax.set(title="Error in the weights", ylabel=r"RMS of $\Vert\alpha_N(t) - \alpha(t)\Vert$")
    _doubling_axis(ax, "samples $N$")
    _legend_below(ax)


def _with_slope(name: str, rate: float | None) -> str:
    return name if rate is None else f"{name}: slope ${rate:.2f}$"


def _add_guide(ax: Axes, x: np.ndarray, y: np.ndarray, power: float, label: str) -> None:
    """Draw a line proportional to x to the `power` that theory gives, a little below the data."""
    if (shown := np.isfinite(y) & (y > 0)).any():
        line = 0.6 * y[shown][-1] * (x / x[shown][-1]) ** power
        ax.plot(x, line, ":", color="0.4", label=label)
        ax.set_yscale("log")


def _doubling_axis(ax: Axes, counted: str) -> None:
    """Make the x axis logarithmic in base 2, label it with what is `counted`, and add a grid."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:.10g}")
    ax.set_xlabel(counted)
    ax.grid(alpha=0.25)


def _letter_panels(figure: Figure) -> None:
    """Put a letter before each title, for a caption to refer to."""
    titled = [ax for ax in figure.axes if ax.get_title()]
    for letter, ax in zip(string.ascii_lowercase, titled, strict=False):
        ax.set_title(f"({letter}) {ax.get_title()}")


def _legend_below(ax: Axes, columns: int = 2) -> None:
    """Put the legend below the axes, where it can hide no data."""
    ax.legend(
        frameon=False,
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=columns,
        columnspacing=1,
    )


class _Cloud:
    """The points of a study, with the coordinates to show and a colour for each point.

    Attributes:
        arrays: The study's attribute `cloud`.
        shown: The indices of the two coordinates that move most, or of the only coordinate.
        symbols: The names of those coordinates, in TeX.
        colouring: By the points' classes, by their targets, or else by where they start.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], names: Sequence[str] | None) -> None:
        self.arrays = arrays
        q = _flat(arrays["q"])
        self.shown = np.sort(np.argsort(-np.std(q[-1] - q[0], axis=0), kind="stable")[:2])
        self.symbols = ["q"] if q.shape[2] == 1 else [f"q_{{{k + 1}}}" for k in self.shown]
        self._label = None
        if "class" in arrays:
            classes = _class_names(names, arrays["class"].max() + 1)
            self.colouring = by_class(arrays["class"], np.array(classes))
        else:
            values = arrays.get("value", q[0, :, self.shown[0]])
            self._label = "target $y$" if "value" in arrays else f"${self.symbols[0]}$ at $t = 0$"
            scale = ScalarMappable(Normalize(values.min(), values.max()), "viridis")
            self.colouring = Colouring(values, scale)

    def finish(self, axes: Sequence[Axes], symbols: Sequence[str]) -> None:
        """Give the axes one range, label them with `symbols`, and say what the colours mean."""
        for ax in axes:
            if ax is not axes[0]:
                ax.sharex(axes[0])
                ax.sharey(axes[0])
            ax.set(xlabel=f"${symbols[0]}$", ylabel=f"${symbols[1]}$")
            ax.set_aspect("equal" if len(self.shown) == 2 else "auto")
        axes[0].autoscale_view()
        add_legend_beside(axes[-1], self.colouring.key(axes[-1], self._label), title="class")


def _draw_trajectories(
    axes: Sequence[Axes], paths: Mapping[str, _Trajectories], cloud: _Cloud
) -> None:
    """Draw each set of paths under its title. Paths in one dimension are drawn against time."""
    some = even_sample(len(cloud.colouring.numbers), _MOST_PATHS)
    colours = cloud.colouring.colours[some]
    for ax, (title, path) in zip(axes, paths.items(), strict=True):
        lines = _flat(path)[:, some][..., cloud.shown].swapaxes(0, 1)
        if len(cloud.shown) == 1:
            times = np.broadcast_to(np.linspace(0, 1, len(path))[:, None], lines.shape)
            lines = np.concatenate([times, lines], axis=2)
        ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=0.7, alpha=0.6))
        (x0, y0), (x1, y1) = lines[:, 0].T, lines[:, -1].T
        rings = ax.scatter(x0, y0, c="white", s=7, linewidths=0.5, zorder=2.5)
        rings.set_edgecolor(list(colours))
        ax.scatter(x1, y1, c=colours, s=12, linewidths=0, zorder=3)
        ax.set_title(title)
    cloud.finish(axes, ["t", *cloud.symbols][-2:])


def _draw_snapshots(axes: Sequence[Axes], cloud: _Cloud) -> None:
    """Draw the cloud at each of its times. In one dimension, q is drawn against the momentum."""
    q, p = _flat(cloud.arrays["q"]), _flat(cloud.arrays["p"])
    points = q[..., cloud.shown] if len(cloud.shown) == 2 else np.concatenate([q, p], axis=2)
    size = float(np.clip(8000 / q.shape[1], 4, 16))
    for ax, t, (x, y) in zip(axes, cloud.arrays["t"], points.swapaxes(1, 2), strict=True):
        ax.scatter(x, y, c=cloud.colouring.colours, s=size, linewidths=0)
        ax.set_title(f"$t = {t:g}$")
    cloud.finish(axes, [*cloud.symbols, r"\bar p"][:2])


def _flat(path: _Trajectories) -> Float[np.ndarray, "times n d"]:
    return path.reshape(*path.shape[:2], -1)


def _class_names(given: Sequence[str] | None, count: int) -> list[str]:
    names = [str(name) for name in (range(count) if given is None else given)]
    if len(names) < count:
        raise ValueError(
            f"There are {count} classes, and class_names has {len(names)}. Give one for each."
        )
    return names
