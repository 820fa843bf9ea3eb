"""The diagrams of a study of integrators."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType, LineStyleType

from ._axes import GRID, LegendEntry, add_legend, column, sized_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import IntegratorStudy

_MARKERS = "osDpP"  # triangles and crosses have meanings of their own
_PEER_MARKERS = "*hd"
_MOST_CURVES = 7  # More can no longer be told apart where they cross.
_INSET = 0.02  # of a panel's height, by which a mark at its edge stays inside the frame
_LEAST, _MOST = 1e-16, 10.0  # the limits of the axis of energy errors

_Rows = Sequence[Mapping[str, object]]


class _SolverStyle(NamedTuple):
    """The colour, the dashes and the marker that stand for one solver in every panel."""

    colour: ColorType
    dashes: LineStyleType
    marker: str

    def line(self, ax: Axes, x: np.ndarray, y: np.ndarray, *, marked: bool) -> None:
        marker = self.marker if marked else None
        ax.plot(x, y, color=self.colour, linestyle=self.dashes, marker=marker, markersize=3.5)

    def at_edge(self, ax: Axes, x: np.ndarray, *, top: bool) -> None:
        """Draw triangles at the top or bottom edge, pointing to errors that are off the scale."""
        edge, marker = np.full(len(x), 1 - _INSET if top else _INSET), "^" if top else "v"
        (marks,) = ax.plot(x, edge, marker, color=self.colour, transform=ax.get_xaxis_transform())
        marks.set(markersize=5, in_layout=False)


def integrators(
    study: "IntegratorStudy", *, solvers: Sequence[str] | None = None, figure: Figure | None = None
) -> Figure:
    """Draw the work-precision diagrams of a study of integrators, and return the figure.

    Each problem has a row of panels: the error against the computing time, the error against the
    number of evaluations of the field, and the error in the energy over a long run.

    Symplectic solvers have solid lines, other solvers dashed lines, and other libraries dotted
    lines. A triangle at an edge marks a run that is off the scale, and a cross ends a long run that
    failed or was cut short. Errors in the grey band are smaller than the error of the reference
    solution.

    Args:
        study: What `hf.studies.integrators` returned. That function has an example.
        solvers: The labels of the solvers to draw. By default a problem with more than seven gets
            only those that reach some accuracy first: among the symplectic solvers, among the other
            solvers, and among the other libraries. The legend says how many are left out.
        figure: An empty figure to draw on. By default a new one is made.
    """
    problems = list(dict.fromkeys(row["problem"] for row in study.summary))
    panels = 3 if study.energy else 2
    figure = sized_figure(figure, 4.0 * panels + 2.6, 4 * len(problems))
    known = list(dict.fromkeys(row["solver"] for row in study.summary))
    if solvers is not None and (
        isinstance(solvers, str) or not solvers or set(solvers) - set(known)
    ):
        raise ValueError(f"solvers must be a list of some of {', '.join(known)}, not {solvers!r}.")
    drawn = {each: solvers or _front_runners(study, each) for each in problems}
    styles = _styles([row for row in study.summary if row["solver"] in drawn[row["problem"]]])
    for problem, axes in zip(
        problems, figure.subplots(len(problems), panels, squeeze=False), strict=True
    ):
        summary = {row["solver"]: row for row in study.summary if row["problem"] == problem}
        floor, total = max(row.get("reference_error", 0) for row in summary.values()), len(summary)
        summary = {label: row for label, row in summary.items() if label in drawn[problem]}
        runs = [row for row in study.rows if row["problem"] == problem and row["solver"] in summary]
        runs = [row for row in runs if row["error"] is not None]
        unseen = _draw_work_precision(axes[0], runs, "seconds", styles, floor)
        _draw_work_precision(axes[1], runs, "evaluations", styles, floor)
        axes[0].set(xlabel="seconds", ylabel="error")
        axes[1].set(xlabel="field evaluations", ylabel="error")
        if study.energy:
            curves = [curve for curve in study.energy if curve["problem"] == problem]
            curves = [curve for curve in curves if curve["solver"] in summary]
            _draw_energy(axes[2], curves, summary, styles)
        for ax in axes:
            ax.set_title(problem, parse_math=False)
            ax.grid(alpha=0.25)
        _add_solver_legend(axes[-1], summary, unseen, styles, total)
    return figure


def _front_runners(study: "IntegratorStudy", problem: str) -> list[str]:
    """The solvers to draw by default: of each kind, the three that are quickest most often."""
    summary = [row for row in study.summary if row["problem"] == problem]
    if len(summary) <= _MOST_CURVES:
        return [row["solver"] for row in summary]
    runs = [r for r in study.rows if r["problem"] == problem and r.get("status", "ok") == "ok"]
    chosen: list[str] = []
    for kind in (False, True), (False, False), (True, False):
        labels = {r["solver"] for r in summary if (bool(r.get("peer")), r["symplectic"]) == kind}
        wins: collections.Counter[str] = collections.Counter()
        for accuracy in 10.0 ** -np.arange(2, 14):
            enough = [r for r in runs if r["solver"] in labels and r["error"] <= accuracy]
            wins.update(r["solver"] for r in sorted(enough, key=lambda r: r["seconds"])[:2])
        chosen += [label for label, _ in wins.most_common(3)]
    return chosen or [row["solver"] for row in summary]


def _styles(summary: _Rows) -> dict[object, _SolverStyle]:
    colours = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    own = {row["solver"]: row["symplectic"] for row in summary if not row.get("peer")}
    peers = dict.fromkeys(row["solver"] for row in summary if row.get("peer"))
    return {
        solver: _SolverStyle(tuple(colours[k % 20]), "-" if symplectic else "--", _MARKERS[k % 5])
        for k, (solver, symplectic) in enumerate(own.items())
    } | {
        solver: _SolverStyle(("maroon", "black", "navy")[k % 3], ":", _PEER_MARKERS[k % 3])
        for k, solver in enumerate(peers)
    }


def _draw_work_precision(
    ax: Axes, runs: _Rows, cost: str, styles: Mapping[object, _SolverStyle], floor: float
) -> set[object]:
    """Draw each solver's error against the column `cost`, on axes that fit the successful runs.

    `floor` is the error of the reference solution. Returns the solvers that have no run within the
    axes.
    """
    runs = [run for run in runs if run[cost]]
    x, y = column(runs, cost), column(runs, "error")
    if not np.any(y > 0):
        ax.text(0.5, 0.5, "no errors to draw", ha="center", transform=ax.transAxes)
        return set()
    sound = np.array([run.get("status", "ok") == "ok" for run in runs]) & (y > 0)
    low, high = _limits(y[sound if sound.any() else y > 0])
    inside, shown, unseen = (low <= y) & (y <= high), np.zeros(len(runs), bool), set()
    ax.set(xscale="log", yscale="log", ylim=(low, high))
    for solver, style in styles.items():
        own = np.array([run["solver"] == solver for run in runs])
        if not own.any():
            continue
        style.line(ax, x[own], np.where(inside, y, np.nan)[own], marked=True)
        # Of the coarse runs above the scale, the last is enough to show where the curve comes from.
        above, below = np.flatnonzero(own & (y > high)), np.flatnonzero(own & (y < low))
        if (own & inside).any():
            above = above[above >= np.argmax(own & inside) - 1]
        else:
            unseen.add(solver)
        style.at_edge(ax, x[above], top=True)
        style.at_edge(ax, x[below], top=False)
        shown[[*above, *below]] = True
    ax.set_xlim(_limits(x[shown | inside], margin=1.4))
    if floor > low:
        ax.axhspan(low, min(floor, high), color=GRID, alpha=0.25, linewidth=0)
        note = "under the reference's error"
        ax.text(0.02, 0.01, note, color="0.35", fontsize=7, va="bottom", transform=ax.transAxes)
    return unseen


def _draw_energy(
    ax: Axes,
    curves: _Rows,
    summary: Mapping[object, Mapping[str, object]],
    styles: Mapping[object, _SolverStyle],
) -> None:
    ax.set(xlabel="$t$", ylabel=r"largest $|\Delta H / H|$ so far")
    if not curves:
        return
    worst = [np.maximum.accumulate(np.maximum(column([c], "error")[0], _LEAST)) for c in curves]
    low, high = _limits(np.minimum(np.concatenate(worst), _MOST / 2))
    ax.set(xscale="log", yscale="log", ylim=(low, high))
    for curve, errors in zip(curves, worst, strict=True):
        style, t = styles[curve["solver"]], np.abs(column([curve], "t")[0])
        style.line(ax, t, errors, marked=False)
        style.at_edge(ax, t[errors > high][:1], top=True)
        if {"failed", "cut short"} & set(_troubles_of(summary[curve["solver"]])):
            ax.plot(t[-1], errors[-1], "x", color=style.colour)


def _limits(values: np.ndarray, margin: float = 2.0) -> tuple[float, float]:
    return float(values.min()) / margin, float(values.max()) * margin


def _troubles_of(row: Mapping[str, object]) -> list[str]:
    """The words in a solver's status, such as "failed", that the legend adds to its name."""
    troubles = re.findall(
        "(?:^|; )(failed|skipped|energy lost|cut short)", str(row.get("status", ""))
    )
    return list(dict.fromkeys(troubles))


def _add_solver_legend(
    ax: Axes,
    summary: Mapping[object, Mapping[str, object]],
    unseen: set[object],
    styles: Mapping[object, _SolverStyle],
    total: int,
) -> None:
    entries = []
    for solver, row in summary.items():
        colour, dashes, marker = styles[solver]
        line = Line2D([], [], color=colour, linestyle=dashes, marker=marker, markersize=3.5)
        troubles = _troubles_of(row) + (["off the scale"] if solver in unseen else [])
        name = f"{solver} ({', '.join(troubles)})" if troubles else str(solver)
        entries.append(LegendEntry(line, name, is_text=True))
    add_legend(
        ax,
        entries,
        title=f"{len(summary)} of {total} solvers" if len(summary) < total else None,
        title_fontsize=8,
        loc="center left",
        bbox_to_anchor=(1.02, 0.5),
        ncols=1 + len(entries) // 22,
        fontsize=8,
        frameon=False,
        handlelength=3,
    )
