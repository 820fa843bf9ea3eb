"""Colours that stand for a class or a value of each point, and the key that explains them."""

import dataclasses

import matplotlib
import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from mpl_toolkits.mplot3d import Axes3D
from numpy.typing import ArrayLike

from .._base.labelled import unmasked
from ._axes import SOURCE, TARGET, Colours, LegendEntry

_CLASSES = [SOURCE, TARGET, "#5aae61", "#762a83", "#e6ab02", "#17becf", "#8c510a", "#e377c2"]
_MOST_CLASSES = 20  # as many as a legend can hold, and as an eye can tell apart
_NAMED_ON_A_BAR = 8  # how many classes a colour bar names, when a legend cannot hold them all


@dataclasses.dataclass(frozen=True, eq=False)
class Colouring:
    """A colour for each point, from its class or its value.

    Attributes:
        numbers: Each point's value, or the index of its class.
        scale: The map from those numbers to colours.
        classes: The names of the classes, by index. It is empty if the numbers are values.
    """

    numbers: Shaped[np.ndarray, " n"]
    scale: ScalarMappable
    classes: tuple[str, ...] = ()

    @property
    def colours(self) -> Colours:
        return self.scale.to_rgba(self.numbers)

    def key(self, ax: Axes, label: str | None) -> list[LegendEntry]:
        """Explain the colours: return a legend's entries, or else add a colour bar to the axes.

        Values get the bar, and so do more classes than a legend can hold. No entries are returned
        then. `label` may hold a formula, but the names of classes are always plain text.
        """
        if not 0 < len(self.classes) <= _MOST_CLASSES:
            self._add_bar(ax, label)
            return []
        marks = [dot(tuple(c)) for c in self.scale.to_rgba(np.arange(len(self.classes)))]
        if label is None:
            return [
                LegendEntry(*pair, is_text=True) for pair in zip(marks, self.classes, strict=True)
            ]
        names = [f"{label} " + name.replace("$", r"\$") for name in self.classes]
        return list(map(LegendEntry, marks, names))

    def _add_bar(self, ax: Axes, label: str | None) -> None:
        if isinstance(ax, Axes3D):
            bar = ax.figure.colorbar(self.scale, ax=ax, pad=0.2, shrink=0.7)
        else:  # as tall as the axes, whatever their aspect makes of them
            bar = ax.figure.colorbar(self.scale, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        bar.set_label(label or ("class" if self.classes else "value"))
        if self.classes:
            named = np.linspace(0, len(self.classes) - 1, _NAMED_ON_A_BAR).round().astype(int)
            bar.ax.set_yticks(named, [self.classes[k] for k in named], parse_math=False)


def dot(edge: ColorType, face: str | None = None, *, size: float = 5) -> Line2D:
    """The mark of a point in a legend."""
    return Line2D([], [], linestyle="", marker="o", markersize=size, color=edge, mfc=face)


def by_class(indices: Shaped[np.ndarray, " n"], classes: np.ndarray) -> Colouring:
    """Colour each point by its class, which is given as an index into `classes`."""
    count = len(classes)
    if count <= len(_CLASSES):
        cmap = ListedColormap(_CLASSES[:count])
    else:
        cmap = ListedColormap(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count)))
    scale = ScalarMappable(Normalize(-0.5, count - 0.5), cmap)
    return Colouring(indices, scale, tuple(map(str, classes)))


def by_value(values: Float[np.ndarray, " n"]) -> Colouring:
    """Colour each point by its value. Values of both signs go from blue through pale to red."""
    low, high = float(values.min()), float(values.max())
    if low < 0 < high:
        reach = max(-low, high)
        return Colouring(values, ScalarMappable(Normalize(-reach, reach), "coolwarm"))
    room = (abs(low) or 1.0) / 10 if low == high else 0.0
    return Colouring(values, ScalarMappable(Normalize(low - room, high + room), "viridis"))


def colouring_of(
    classes: ArrayLike | None, values: ArrayLike | None, count: int
) -> Colouring | None:
    """Check the user's `classes` or `values` for `count` points, and colour the points by them."""
    if classes is not None and values is not None:
        raise ValueError("A point has one colour. Give classes or values, and not both.")
    if classes is not None:
        return _checked_classes(_one_each("classes", classes, count))
    if values is None:
        return None
    numbers = _one_each("values", values, count)
    if numbers.dtype.kind not in "biuf":
        raise ValueError("values must be real numbers. Give names as classes.")
    if not np.isfinite(numbers).all():
        point = np.argmin(np.isfinite(numbers))
        raise ValueError(
            f"values must be finite, but point {point} has {numbers[point]}. Fill it in, or leave "
            "that point out."
        )
    return by_value(numbers.astype(float))


def _one_each(name: str, given: ArrayLike, count: int) -> Shaped[np.ndarray, " n"]:
    array = np.asarray(unmasked(given))
    if array.shape not in [(count,), (count, 1)]:
        raise ValueError(
            f"{name} has the shape {array.shape}, and there are {count} points. Give one entry "
            "for each point; of one-hot rows, give argmax(axis=1)."
        )
    return array.ravel()


def _checked_classes(labels: Shaped[np.ndarray, " n"]) -> Colouring:
    # Objects of mixed types, as a table's column may hold, have no order.
    sortable = labels.astype(str) if labels.dtype == object else labels
    classes, indices = np.unique(sortable, return_inverse=True)
    if len(classes) > _MOST_CLASSES:
        raise ValueError(
            f"There are {len(classes)} classes, and colours can tell {_MOST_CLASSES} apart. "
            "Merge some, or give numbers as values."
        )
    return by_class(indices, classes)
