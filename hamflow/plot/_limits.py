"""The diagrams of the two limits: in depth, and in the number of samples."""

import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

import jax
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._axes import MOMENTA, MOVED, SOURCE, TARGET, column, sized_figure
from ._clouds import Cloud, draw_paths, draw_snapshots

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import DepthStudy, MeanFieldStudy

_MEASURES = {"gap": (SOURCE, "o"), "distance": (MOVED, "s"), "spread": (MOMENTA, "^")}
_ENTRIES = 4  # of α that are drawn


class _Style(TypedDict):
    color: str
    marker: str
    markersize: float


def depth(
    study: "DepthStudy", *, figure: Figure | None = None, class_names: Sequence[str] | None = None
) -> Figure:
    """Draw the paths of the flow and of a network, and the approach to the limit with its slopes.

    The network is the shallowest that does not fold. Each path goes from a ring to a dot.
    `class_names` are in the order of the loss's columns, or for one column the lower target's
    first. Returns the figure. `hf.studies.depth` has an example.
    """
    figure = sized_figure(figure, 11, 7.5 if study.cloud else 4)
    if study.cloud:
        above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[7, 8]).flat
        *paths, objective = above.subplots(1, 3)
        _paths(paths, study, class_names)
        _objective(objective, study)
    gap, others, slopes = (below if study.cloud else figure).subplots(1, 3)
    _measure(gap, study, "gap", study.rate)
    _measure(others, study, "distance", study.distance_rate)
    _measure(others, study, "spread", study.spread_rate)
    for ax, key in [(gap, "gap"), (others, "distance")]:
        _guide(ax, column(study.rows, "layers"), np.abs(column(study.rows, key)), -1, "$1/L$")
    _local_slopes(slopes, study)
    slopes.sharex(gap)
    gap.set_title("Gap")
    gap.set_ylabel(r"$|J_L - J_\infty|$")
    others.set_title("Distance and spread")
    others.set_ylabel(r"RMS of $|q^s - q(t_s)|$;  range of $\Vert v_s\Vert^2$")
    for ax in gap, others, slopes:
        _finish(ax, "layers $L$")
        _legend_below(ax)
    _letter(figure)
    return figure


def _measure(ax: Axes, study: "DepthStudy", key: str, rate: float | None) -> None:
    values = np.abs(column(study.rows, key))
    values[values == 0] = np.nan
    ax.plot(column(study.rows, "layers"), values, label=_with_slope(key, rate), **_style(key))
    _mark_doubts(ax, study, values, explain=key == "gap")


def _local_slopes(ax: Axes, study: "DepthStudy") -> None:
    """Each lies between its two depths. The shallowest may be far off, and leave the axes."""
    layers = column(study.rows, "layers")
    local = np.array(
        [[row.get(f"{key}_slope") for row in study.rows[1:]] for key in _MEASURES], float
    )
    for key, values in zip(_MEASURES, local, strict=True):
        ax.plot(np.sqrt(layers[1:] * layers[:-1]), values, label=key, **_style(key))
    ax.axhline(-1, linestyle=":", color="0.4", label="theory")
    reach = [-1.5, -0.5, *local[:, -3:].ravel(), *local[np.abs(local + 1) < 2]]
    ax.set_ylim(np.nanmin(reach) - 0.1, np.nanmax(reach) + 0.1)
    ax.set_title("Local slopes" if study.settled else "Local slopes: not settled")
    ax.set_ylabel("log-log slope between neighbours")


def _style(key: str) -> _Style:
    colour, marker = _MEASURES[key]
    return {"color": colour, "marker": marker, "markersize": 4}


def _paths(axes: Sequence[Axes], study: "DepthStudy", class_names: Sequence[str] | None) -> None:
    paths = {"Continuous flow": study.cloud["q"]}
    sound = [row["layers"] for row in study.rows if row["converged"] and not row["folds"]]
    for count in [count for count in [*sound, *study.networks] if count in study.networks][:1]:
        with jax.enable_x64(True):
            paths[f"Network, $L = {count}$"] = np.asarray(study.networks[count].shoot().q)
    for unused in axes[len(paths) :]:
        unused.set_axis_off()
    draw_paths(axes[: len(paths)], paths, Cloud(study.cloud, class_names))


def _objective(ax: Axes, study: "DepthStudy") -> None:
    values = column(study.rows, "objective")
    ax.plot(column(study.rows, "layers"), values, "o-", color=SOURCE, markersize=4, label="$J_L$")
    ax.axhline(study.limit["objective"], color="0.2", linestyle="--", label=r"$J_\infty$")
    _mark_doubts(ax, study, values, explain=True)
    ax.set(title="Objective", ylabel=r"$J = \nu E/2 + \mathrm{loss}$")
    _finish(ax, "layers $L$")
    ax.legend(frameon=False, fontsize="small")


def _mark_doubts(ax: Axes, study: "DepthStudy", values: np.ndarray, *, explain: bool) -> None:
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
    """Draw the cloud at three times, α_N(t) beside its limit, and the error against N.

    The cloud shows the two coordinates that move most, or in one dimension (q, p̄). The entries of
    α are those that change most. The bars are two standard errors. `class_names` is as for `depth`.
    Returns the figure. `hf.studies.mean_field` has an example.
    """
    figure = sized_figure(figure, 11, 7.5)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[4, 5]).flat
    draw_snapshots(above.subplots(1, len(study.cloud["t"])), Cloud(study.cloud, class_names))
    above.suptitle(_headline(study))
    if study.alpha:
        weights, errors = below.subplots(1, 2)
        _weights(weights, study)
    else:
        errors = below.subplots()
    _errors(errors, study)
    _letter(figure)
    return figure


def _headline(study: "MeanFieldStudy") -> str:
    scale, movement = study.limit["momentum_scale"], study.limit.get("movement")
    scaling = "not scaled" if scale == 1 else f"scaled by {scale:.3g}"
    way = "" if movement is None else f": points move by {movement:.2g} of the cloud's radius"
    return f"The forward flow, with its momenta {scaling}{way}"


def _weights(ax: Axes, study: "MeanFieldStudy") -> None:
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


def _errors(ax: Axes, study: "MeanFieldStudy") -> None:
    n = column(study.rows, "n")
    forward = [
        ("end_error", "forward, $t = 1$", study.end_rate, SOURCE, "o"),
        ("start_error", "forward, $t = 0$", study.start_rate, MOMENTA, "^"),
    ]
    if "end_error" not in study.rows[0]:
        forward = [("error", "forward", study.rate, SOURCE, "o")]
    trained = ("trained_error", "trained, all $t$", study.trained_rate, MOVED, "s")
    for key, name, rate, colour, marker in [*forward, trained]:
        errors, bars = column(study.rows, key), 2 * column(study.rows, f"{key}_sem")
        if np.isfinite(errors).any():
            label = _with_slope(name, rate)
            ax.plot(n, errors, marker=marker, markersize=4, color=colour, label=label)
            ax.errorbar(n, errors, bars, linestyle="", color=colour, capsize=3)
    _guide(ax, n, column(study.rows, forward[-1][0]), -0.5, r"$1/\sqrt{N}$")
    if norm := study.limit.get("alpha_norm"):
        ax.axhline(norm, color="0.2", linestyle="--", label=r"$\Vert\alpha\Vert$, forward")
    ax.set(title="Error in the weights", ylabel=r"RMS of $\Vert\alpha_N(t) - \alpha(t)\Vert$")
    _finish(ax, "samples $N$")
    _legend_below(ax)


def _with_slope(name: str, rate: float | None) -> str:
    return name if rate is None else f"{name}: slope ${rate:.2f}$"


def _guide(ax: Axes, x: np.ndarray, y: np.ndarray, power: float, label: str) -> None:
    """A line of the slope that theory gives, a little under the last value."""
    if (shown := np.isfinite(y) & (y > 0)).any():
        line = 0.6 * y[shown][-1] * (x / x[shown][-1]) ** power
        ax.plot(x, line, ":", color="0.4", label=label)
        ax.set_yscale("log")


def _finish(ax: Axes, counted: str) -> None:
    """An axis of counts that double, and a grid."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:.10g}")
    ax.set_xlabel(counted)
    ax.grid(alpha=0.25)


def _letter(figure: Figure) -> None:
    """Put a letter before each title, for a caption to refer to."""
    titled = [ax for ax in figure.axes if ax.get_title()]
    for letter, ax in zip(string.ascii_lowercase, titled, strict=False):
        ax.set_title(f"({letter}) {ax.get_title()}")


def _legend_below(ax: Axes, columns: int = 2) -> None:
    """Where it can hide no data."""
    ax.legend(
        frameon=False,
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=columns,
        columnspacing=1,
    )
