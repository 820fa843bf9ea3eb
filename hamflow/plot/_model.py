"""The picture of a fitted model."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from numpy.typing import ArrayLike

from .._base.labelled import unmasked
from .._fitting import Model
from .._supervised import Trained
from ..estimators import trained_of
from ._axes import (
    MOVED,
    SOURCE,
    Corner,
    add_legend,
    add_points,
    axes_for,
    bounds_of,
    label_axes,
    labelled_entries,
    name_axes,
)
from ._colouring import by_class, by_value

if TYPE_CHECKING:  # these classes need scikit-learn, which is optional
    from ..estimators import FlowClassifier, FlowRegressor

_SIDE = 120  # cells along each side of the map of a model with two inputs


def model(
    model: "Model | FlowRegressor | FlowClassifier | Trained",
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    band: float = 1.0,
    bounds: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fitted model's predictions with the data, and return the axes.

    A model of one input is drawn as a curve, and a model of two inputs as a map of its values or
    classes. With more inputs, the predictions are drawn against `y`, as a scatter plot or as a
    confusion matrix. Of several regression targets, only the first is drawn.

    Args:
        model: An `hf.Model`, or a fitted `FlowRegressor` or `FlowClassifier`.
        x: The inputs, of shape (N, d).
        y: The inputs' targets or labels. A model of more than two inputs needs them.
        band: The half-width of the band around a curve, in units of σ(x). It is the error bound for
            a function whose norm in the head's kernel space is `band`. 0 leaves the band out.
        bounds: The corners `(lower, upper)` of the region to draw. The default surrounds `x`.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> x = np.linspace(-2, 2, 20)[:, None]
        >>> y = np.sin(2 * x[:, 0])
        >>> head = hf.losses.Ridge(y, hf.kernels.Gaussian(1.0)).head(x)
        >>> ax = hf.plot.model(hf.Model(None, head), x, y)
    """
    fitted, x = trained_of(model) or model, np.asarray(unmasked(x))
    if not isinstance(fitted, Model | Trained) or x.ndim < 2:
        raise ValueError("Give an hf.Model or a fitted estimator, and inputs of the shape (N, d).")
    predictor = _Predictor(fitted)
    x = x.astype(predictor.dtype)
    ax, known = axes_for(ax, 2), None if y is None else predictor.as_numbers(y)
    if x[0].size > 2:
        _draw_against_targets(ax, predictor.predict(x), known, predictor.classes)
        return ax
    low, high = bounds_of(x, margin=0.15) if bounds is None else np.reshape(bounds, (2, -1))
    if x.shape[1] == 1:
        _draw_curve(ax, predictor, np.linspace(low, high, 400).astype(x.dtype), band)
        if known is not None:
            ax.scatter(x[:, 0], known, s=12, color=SOURCE, label="data", zorder=3)
        label_axes(ax, "$x$", "$y$")
        add_legend(ax, labelled_entries(ax))
    else:
        _draw_map(ax, predictor, low, high, x, known)
    return ax


class _Predictor:
    """One interface to a `Model` or a `Trained` table, with one number for each prediction."""

    def __init__(self, fitted: Model | Trained) -> None:
        self._fitted = fitted
        if isinstance(fitted, Trained):
            self.head, self.classes, self.dtype = fitted.model.head, fitted.classes, np.dtype(float)
        else:
            self.head, self.classes, self.dtype = fitted.head, None, fitted.head.points.dtype

    def as_numbers(self, targets: ArrayLike) -> Shaped[np.ndarray, " n"]:
        """One number for each row: its first regression target, or the index of its class."""
        values = np.asarray(unmasked(targets))
        if self.classes is None:
            return values.reshape(len(values), -1)[:, 0]
        if (unknown := values[~np.isin(values, self.classes)]).size:
            raise ValueError(
                f"y has the class {unknown.tolist()[0]!r}, which the model was not trained on. "
                "Leave out those rows."
            )
        return np.searchsorted(self.classes, values)

    def predict(self, x: Float[np.ndarray, "n d"]) -> Shaped[np.ndarray, " n"]:
        fitted, x = self._fitted, x.astype(self.dtype)
        return self.as_numbers(fitted.predict(x) if isinstance(fitted, Trained) else fitted(x))

    def std(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        return self.as_numbers(self._fitted.std(x))


def _name_ticks(axis: Axis, classes: np.ndarray) -> None:
    """Name the ticks by the classes. Those are the user's text, so "$" opens no formula."""
    axis.set_ticks(range(len(classes)), list(map(str, classes)), parse_math=False)


def _draw_curve(
    ax: Axes, predictor: _Predictor, line: Float[np.ndarray, "n 1"], band: float
) -> None:
    mean = predictor.predict(line)
    ax.plot(line[:, 0], mean, color=MOVED, label="model")
    if predictor.classes is not None:
        _name_ticks(ax.yaxis, predictor.classes)
    elif band and predictor.head.noise is not None:
        half, label = band * predictor.std(line), rf"$\pm {band:.3g}\,\sigma(x)$"
        ax.fill_between(
            line[:, 0], mean - half, mean + half, color=MOVED, alpha=0.2, linewidth=0, label=label
        )


def _draw_map(
    ax: Axes,
    predictor: _Predictor,
    low: Corner,
    high: Corner,
    x: Float[np.ndarray, "n 2"],
    known: np.ndarray | None,
) -> None:
    """Colour the box by the predictions, and the points x by their targets if those are known."""
    across, up = np.meshgrid(*np.linspace(low, high, _SIDE).T)
    values = predictor.predict(np.c_[across.ravel(), up.ravel()]).reshape(across.shape)
    shown = values.ravel() if known is None else np.r_[values.ravel(), known]
    if predictor.classes is None:
        colouring, alpha, label = by_value(shown[np.isfinite(shown)]), 1.0, "prediction"
    else:
        colouring, alpha, label = by_class(shown, predictor.classes), 0.3, None
    scale = colouring.scale
    cells = ax.pcolormesh(across, up, values, cmap=scale.cmap, alpha=alpha, rasterized=True)
    cells.set_clim(*scale.get_clim())
    colours = "white" if known is None else scale.to_rgba(known)
    add_points(ax, x, s=16, color=colours, edgecolors="0.1", linewidths=0.6)
    name_axes(ax, "x")
    add_legend(ax, colouring.key(ax, label), loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_against_targets(
    ax: Axes, found: np.ndarray, known: np.ndarray | None, classes: np.ndarray | None
) -> None:
    """Draw predictions against targets: a scatter plot, or for classes the confusion matrix."""
    if known is None:
        raise ValueError("A model of more than two inputs is drawn against its targets. Give y.")
    if classes is None:
        ax.scatter(known, found, s=12, color=SOURCE)
        ax.axline((known[0], known[0]), slope=1, color="0.4", linewidth=1, label="no error")
        add_legend(ax, labelled_entries(ax))
    else:
        counts = np.zeros((len(classes),) * 2, int)
        np.add.at(counts, (found, known), 1)
        ax.figure.colorbar(ax.imshow(counts, cmap="Blues"), label="rows")
        _name_ticks(ax.xaxis, classes)
        _name_ticks(ax.yaxis, classes)
    label_axes(ax, "target", "prediction")
