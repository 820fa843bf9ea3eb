"""The diagram of a user's network that is made ever deeper."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._axes import MOMENTA, MOVED, SOURCE, column, sized_figure

if TYPE_CHECKING:  # the studies are slow to import
    from ..studies import RefinementStudy

_PANELS = {
    "Changes from the depth before": {"change": "objective", "distance": "end points"},
    "Variation over the layers": {
        "energy_spread": "energy",
        "hamiltonian_spread": "Pontryagin's $H$",
        "roughness": "neighbours' weights",
    },
}


def draw_refinement(study: "RefinementStudy", figure: Figure | None) -> tuple[Figure, list[Axes]]:
    """Draw the columns of the study against the depth, on axes whose scale is left to be set."""
    if not study.rows:
        raise ValueError(f"The study has nothing to draw. {study}")
    figure, layers = sized_figure(figure, 11, 4), column(study.rows, "layers")
    first, *others = axes = list(figure.subplots(1, 3, squeeze=False).flat)
    first.plot(layers, column(study.rows, "objective"), "o-", color=SOURCE, label="objective $J_L$")
    if study.given["held_out"] is not None:
        first.plot(
            layers, column(study.rows, "held_out"), "s-", color=MOVED, label="held-out error"
        )
    first.set_title("Fit")
    for ax, (title, labels) in zip(others, _PANELS.items(), strict=True):
        for (key, label), colour, marker in zip(
            labels.items(), [SOURCE, MOVED, MOMENTA], "os^", strict=False
        ):
            values = np.abs(column(study.rows, key))
            values[values == 0] = np.nan
            ax.semilogy(layers, values, color=colour, marker=marker, label=label)
        ax.set_title(title)
    return figure, axes
