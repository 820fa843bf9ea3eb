"""The diagrams of a shot's and a model's sensitivity."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import FigureBase

from ._axes import MOVED, SOURCE, TARGET, column, new_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import RobustnessStudy, SensitivityStudy


def sensitivity(study: "SensitivityStudy", *, figure: FigureBase | None = None) -> FigureBase:
    """Draw how a shot's sensitivity to its start grows with time, and return the figure.

    The left panel has the logarithms of the tangent map's singular values, with a mark at each
    conjugate point. The right panel has the running estimates of the Lyapunov exponents.

    Args:
        study: What `hf.studies.sensitivity` returned. That function has an example.
        figure: An empty figure to draw on. By default a new one is made.
    """
    figure = new_figure((10, 4)) if figure is None else figure
    left, right = figure.subplots(1, 2)
    t, exponents = column(study.rows, "t"), column(study.rows, "exponents")
    left.plot(t, column(study.rows, "log_singular_values") / np.log(10), color=SOURCE, linewidth=1)
    if study.conjugate_times:
        times = study.conjugate_times
        label = f"conjugate points, up to $t$ = {study.conjugate_horizon:g}"
        left.plot(times, np.zeros(len(times)), "|", color=TARGET, markersize=12, label=label)
        left.legend(frameon=False)
    left.set(xlabel="$t$", ylabel=r"singular values, $\log_{10} \sigma_i$")
    left.set_title(study.problem, parse_math=False)
    right.plot(t, exponents, color=SOURCE, linewidth=1)
    title = f"The largest ends at {study.exponents[0]:.3g}"
    right.set(xlabel="$t$", ylabel=r"Lyapunov exponents $\lambda_i$", title=title)
    return figure


def robustness(study: "RobustnessStudy", *, figure: FigureBase | None = None) -> FigureBase:
    """Draw a model's two sensitivities and its error against the nugget; return the figure.

    The panels show how far the model moves when its data are perturbed, the worst gain for a change
    of one input, and the training error.

    Args:
        study: What `hf.studies.robustness` returned. That function has an example.
        figure: An empty figure to draw on. By default a new one is made.
    """
    figure = new_figure((10, 4)) if figure is None else figure
    nuggets = column(study.rows, "nugget")
    panels = [
        ("movement", "Movement for a unit change of the data", SOURCE),
        ("gain", "Worst gain for one input", TARGET),
        ("error", "Training error", MOVED),
    ]
    for ax, (key, title, colour) in zip(figure.subplots(1, 3), panels, strict=True):
        bars = 2 * column(study.rows, "movement_sem") if key == "movement" else None
        ax.errorbar(nuggets, column(study.rows, key), bars, fmt="o-", color=colour, capsize=3)
        ax.set_xscale("symlog", linthresh=min(nuggets[nuggets > 0], default=1), linscale=0.7)
        name = key if bars is None else rf"{key} $\pm$ 2 standard errors"
        ax.set(xlabel="nugget", ylabel=name, ylim=(0, None))
        ax.set_title(title, fontsize=10)
        ax.grid(alpha=0.25)
    return figure
