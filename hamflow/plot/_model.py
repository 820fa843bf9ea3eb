"""The picture of a fitted model."""

from typing import Any

import numpy as np

from .._fitting import Model
from ._axes import MOVED, SOURCE, axes_for, bounds_of

_SIDE = 120


def model(
    model: Any, x: Any, y: Any = None, *, band: float = 1.0, bounds: Any = None, ax: Any = None
) -> Any:
    """Draw a model's predictions and the data, and return the axes.

    One input gives a curve, two give a map of the values or the classes, and more give the
    predictions against y. Of several regression targets, the first is drawn.

    Args:
        model: An `hf.Model`, or a fitted estimator.
        x: The inputs, (N, d).
        y: Their targets or labels.
        band: The band around a curve is this many σ(x) on each side: the error bound for a
            function of that norm. 0 leaves it out.
        bounds: The region to draw, as `(lower, upper)`. The default surrounds x.
        ax: The axes.
    """
    model, x = getattr(model, "_trained", model), np.asarray(x)
    if not (isinstance(model, Model) or hasattr(model, "scores")) or x.ndim < 2:
        raise ValueError("Give an hf.Model or a fitted estimator, and inputs of the shape (N, d).")
    classes = getattr(model, "classes", None)
    head = getattr(model, "model", model).head
    x = x.astype(head.points.dtype if isinstance(model, Model) else float)

    def numbers(values: Any) -> np.ndarray:
        values = np.asarray(values)
        return (
            values.reshape(len(values), -1)[:, 0]
            if classes is None
            else np.searchsorted(classes, values)
        )

    def predict(z: np.ndarray) -> np.ndarray:
        return numbers(getattr(model, "predict", model)(z.astype(x.dtype)))

    ax, known = axes_for(ax, 2), None if y is None else numbers(y)
    if x[0].size > 2:
        return _against_targets(ax, predict(x), known, classes)
    low, high = bounds_of(x, margin=0.15) if bounds is None else np.reshape(bounds, (2, -1))
    if x.shape[1] == 1:
        line = np.linspace(low, high, 400).astype(x.dtype)
        mean = predict(line)
        ax.plot(line[:, 0], mean, color=MOVED, label="model")
        if band and classes is None and head.noise is not None:
            half = band * numbers(model.std(line))
            style = {"color": MOVED, "alpha": 0.2, "linewidth": 0, "label": f"±{band:.3g} σ(x)"}
            ax.fill_between(line[:, 0], mean - half, mean + half, **style)
        if known is not None:
            ax.scatter(x[:, 0], known, s=12, color=SOURCE, label="data", zorder=3)
        if classes is not None:
            ax.set_yticks(range(len(classes)), map(str, classes))
        ax.legend(frameon=False)
        return ax
    across, up = np.meshgrid(*np.linspace(low, high, _SIDE).T)
    values = predict(np.c_[across.ravel(), up.ravel()]).reshape(across.shape)
    reach = np.abs(values).max() or 1
    colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if values.min() < 0 else {}
    if classes is not None:
        colours = {"cmap": "tab10", "vmin": -0.5, "vmax": max(len(classes), 10) - 0.5}
    mesh = ax.pcolormesh(across, up, values, alpha=0.45, rasterized=True, **colours)
    dots = (
        {"color": SOURCE} if known is None else {"c": known, "cmap": mesh.cmap, "norm": mesh.norm}
    )
    ax.scatter(*x.T, s=14, edgecolors="0.2", linewidths=0.4, **dots)
    return ax


def _against_targets(ax: Any, found: np.ndarray, known: np.ndarray | None, classes: Any) -> Any:
    if known is None:
        raise ValueError("A model of more than two inputs is drawn against its targets. Give y.")
    if classes is None:
        ax.scatter(known, found, s=12, color=SOURCE)
        ax.axline((known[0], known[0]), slope=1, color="0.4", linewidth=1)
    else:
        counts = np.zeros((len(classes),) * 2, int)
        np.add.at(counts, (found, known), 1)
        ax.figure.colorbar(ax.imshow(counts, cmap="Blues"), label="rows")
        ticks, names = range(len(classes)), list(map(str, classes))
        ax.set(xticks=ticks, xticklabels=names, yticks=ticks, yticklabels=names)
    ax.set(xlabel="target", ylabel="prediction")
    return ax
