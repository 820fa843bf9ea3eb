"""The diagrams of a study of integrators."""

from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ._axes import sized_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import IntegratorStudy

_MARKERS = "os^vD"


def integrators(study: "IntegratorStudy", *, figure: Figure | None = None) -> Figure:
    """Draw error against time and evaluations, and the energy over a long run; return the figure.

    Each problem has a row. Symplectic solvers have solid lines, and the others dashed ones.
    `hf.studies.integrators` has an example.
    """
    problems = list(dict.fromkeys(row["problem"] for row in study.summary))
    symplectic = {row["solver"]: row["symplectic"] for row in study.summary}
    panels = 3 if study.energy else 2
    figure = sized_figure(figure, 4.2 * panels + 1.8, 4 * len(problems))
    colours = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    lines = {}
    for problem, axes in zip(
        problems, figure.subplots(len(problems), panels, squeeze=False), strict=True
    ):
        for k, solver in enumerate(symplectic):
            style = {"color": colours[k % 20], "linestyle": "-" if symplectic[solver] else "--"}
            key = problem, solver
            runs = [r for r in study.rows if (r["problem"], r["solver"]) == key and r["error"]]
            for ax, cost in zip(axes, ["seconds", "evaluations"], strict=False):
                points = np.reshape([[r[cost], r["error"]] for r in runs if r[cost]], (-1, 2))
                (lines[solver],) = ax.plot(*points.T, marker=_MARKERS[k % 5], markersize=3, **style)
            for run in study.energy:
                if (run["problem"], run["solver"]) == key:
                    worst = np.maximum.accumulate(np.maximum(run["error"], 1e-16))
                    axes[2].plot(np.abs(run["t"]), worst, **style)
        labels = [
            ("seconds", "error"),
            ("field evaluations", "error"),
            ("t", "largest |ΔH/H| so far"),
        ]
        for ax, (xlabel, ylabel) in zip(axes, labels, strict=False):
            ax.set(xlabel=xlabel, ylabel=ylabel)
            ax.set_title(problem, parse_math=False)
            if any(len(line.get_xdata()) for line in ax.lines):
                ax.set(xscale="log", yscale="log")
                ax.set_ylim(top=min(ax.get_ylim()[1], max(10, 10 * ax.get_ylim()[0])))
            ax.grid(alpha=0.25)
    legend = figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    for name in legend.get_texts():
        name.set_parse_math(False)
    return figure
