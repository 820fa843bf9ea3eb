"""Pictures of many samples: how networks change with their number, and the mean field's density."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from matplotlib.figure import Figure

from .. import mean_field
from .._hamiltonians import KernelHamiltonian
from .._integration import Path
from ._axes import column, sized_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import SampleStudy

_PIXELS = 120  # along each side of a density


def samples(study: "SampleStudy", *, figure: Figure | None = None) -> Figure:
    """Draw the energy and the errors against N, with bars of two standard errors over the draws.

    Args:
        study: What `hf.studies.samples` returned. That function has an example.
        figure: An empty figure to draw on. By default a new one is made.
    """
    figure = sized_figure(figure, 11, 3.6)
    axes = figure.subplots(1, 3, sharex=True, squeeze=False)[0]
    panels = {"energy": "Energy", "train_error": "Training error", "test_error": "Test error"}
    for ax, (key, title) in zip(axes, panels.items(), strict=True):
        for k, depth in enumerate(sorted({row["layers"] for row in study.rows})):
            rows = [row for row in study.rows if row["layers"] == depth]
            ax.errorbar(
                column(rows, "n"),
                column(rows, key),
                2 * np.nan_to_num(column(rows, f"{key}_sem")),
                fmt=".-" if depth else ".--",
                color=f"C{k}" if depth else "0.3",
                capsize=2,
                label=f"$L$ = {depth}" if depth else "head alone",
            )
        ax.set(title=title, xlabel="samples $N$", ylabel="$E$" if key == "energy" else study.error)
        ax.set_xscale("log", base=2)
        ax.set_xticks(sizes := sorted({row["n"] for row in study.rows}), map(str, sizes))
        ax.grid(alpha=0.25)
    axes[-1].legend(frameon=False, fontsize="small")
    return figure


def density(
    H: KernelHamiltonian,
    path: Path,
    start: Callable[[Array, Array], ArrayLike],
    *,
    times: Sequence[float] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw the density of a mean field in one dimension, over (q, p̄), at several times.

    Args:
        H: The Hamiltonian, as for `hf.mean_field.density`.
        path: The shot of a large sample, which gives α(t) and the region to draw.
        start: The density at t = 0, as a function of one particle's q and p̄.
        times: The default is the start, the end and two times between.
        figure: An empty figure to draw on. By default a new one is made.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Activation("tanh"), mean_field=True)
        >>> q, p = np.random.default_rng(0).normal(size=(2, 500, 1))
        >>> def normal(q, p):
        ...     return np.e ** (-(q**2 + (p - 1) ** 2) / 2) / (2 * np.pi)
        >>> figure = hf.plot.density(H, hf.shoot(H, q, p + 1), normal)
    """
    if path.p is None or path.q.shape[2:] != (1,):
        raise ValueError(
            "A density can be drawn only for the shot of particles on a line. In more dimensions, "
            "evaluate hf.mean_field.density on a plane of your choice."
        )
    shown = np.linspace(0, float(path.t[-1]), 4).tolist() if times is None else times
    ends = [np.quantile(x, [0.001, 0.999]) for x in (path.q, path.p)]
    sides = [np.linspace(low, high, _PIXELS) for low, high in ends]
    q, p = (x.reshape(-1, 1).astype(path.q.dtype) for x in np.meshgrid(*sides))
    values = np.array([mean_field.density(H, path, start, q, p, t=t) for t in shown])
    figure = sized_figure(figure, 2.6 * len(shown) + 1, 3)
    axes = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for ax, t, each in zip(axes, shown, values.reshape(-1, _PIXELS, _PIXELS), strict=True):
        mesh = ax.pcolormesh(*sides, each, vmin=0, vmax=values.max(), cmap="magma", rasterized=True)
        ax.set(title=f"$t$ = {t:.2g}", xlabel="$q$")
    axes[0].set_ylabel(r"$\bar p$")
    figure.colorbar(mesh, ax=axes, label="density")
    return figure
