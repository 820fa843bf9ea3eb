"""The diagrams of the two limits: in depth, and in the number of samples."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._axes import MOVED, SOURCE, TARGET, column, sized_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import DepthStudy, MeanFieldStudy


def _rate(name: str, rate: float | None) -> str:
    return name if rate is None else f"{name}: slope {rate:.2f}".replace("-", "−")


def _guide(ax: Axes, x: np.ndarray, y: np.ndarray, power: float, label: str) -> None:
    """A line of the slope that theory gives, a little under the last value."""
    if (shown := np.isfinite(y) & (y > 0)).any():
        line = 0.6 * y[shown][-1] * (x / x[shown][-1]) ** power
        ax.plot(x, line, ":", color="0.4", label=label)
        ax.set_yscale("log")
    ax.set_xscale("log", base=2)
    ax.grid(alpha=0.25)


def depth(study: "DepthStudy", *, figure: Figure | None = None) -> Figure:
    """Draw the objective, and three measures of its approach to the limit; return the figure.

    `hf.studies.depth` has an example.
    """
    figure = sized_figure(figure, 10, 7)
    first, *rest = figure.subplots(2, 2).flat
    layers, folds = column(study.rows, "layers"), column(study.rows, "folds") > 0
    first.axhline(study.limit["objective"], color=MOVED, label="the continuous flow")
    first.set_xscale("log", base=2)
    panels = [
        ("objective", "Objective", None),
        ("gap", "|J_L − J_∞|", study.rate),
        ("distance", "Distance to the continuous path", study.distance_rate),
        ("spread", "Spread of the layers' energies", study.spread_rate),
    ]
    for ax, (key, name, rate) in zip([first, *rest], panels, strict=True):
        values = column(study.rows, key)
        values = values if ax is first else np.abs(values)
        ax.plot(layers, values, "o-", color=SOURCE, markersize=4, label="L layers")
        if folds.any():
            ax.plot(layers[folds], values[folds], "x", color=TARGET, markersize=10, label="folded")
        if ax is not first:
            _guide(ax, layers, values, -1, "1/L")
        ax.set(title=_rate(name, rate), xlabel="L")
        ax.legend(frameon=False)
    return figure


def mean_field(study: "MeanFieldStudy", *, figure: Figure | None = None) -> Figure:
    """Draw the error of α_N against N, and the cloud in phase space; return the figure.

    The bars are two standard errors. The cloud shows the coordinate that moves most.
    `hf.studies.mean_field` has an example.
    """
    figure = sized_figure(figure, 10, 7)
    cells = figure.add_gridspec(3, 2, width_ratios=[3, 2])
    ax, n = figure.add_subplot(cells[:, 0]), column(study.rows, "n")
    for key, name, rate, colour in [
        ("error", "forward flow", study.rate, SOURCE),
        ("trained_error", "after training", study.trained_rate, MOVED),
    ]:
        errors, bars = column(study.rows, key), 2 * column(study.rows, f"{key}_sem")
        ax.errorbar(n, errors, bars, fmt="o-", color=colour, capsize=3, label=_rate(name, rate))
    _guide(ax, n, column(study.rows, "error"), -0.5, "1/√N")
    ax.set(xlabel="N", ylabel="RMS of ‖α_N(t) − α(t)‖")
    ax.legend(frameon=False)
    q, p = (study.cloud[name].reshape(*study.cloud[name].shape[:2], -1) for name in "qp")
    k = np.argmax(np.std(q[-1] - q[0], axis=0))
    above = None
    for row, t in enumerate(study.cloud["t"]):
        ax = figure.add_subplot(cells[row, 1], sharex=above, sharey=above)
        ax.scatter(q[row, :, k], p[row, :, k], c=q[0, :, k], s=3, linewidths=0, cmap="viridis")
        ax.set(title=f"t = {t:g}", ylabel="p̄")
        above = ax
    ax.set_xlabel("q" if q.shape[2] == 1 else f"q, coordinate {k}")
    return figure
