"""The points of a study as they move, coloured by class or by value."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from ._axes import Entry, add_legend
from ._colouring import by_class, dot

_Path = Float[np.ndarray, "times n *point"]

_MOST_PATHS = 300
_MOST_NAMES = 10  # of classes, in a legend. More get a colour bar, with that many names.


class Cloud:
    """A study's `cloud`, with the coordinates to show and a colour for each point.

    Attributes:
        arrays: The study's `cloud`.
        shown: The two coordinates that move most, or the only one.
        symbols: Their names, to be typeset.
        colours: RGBA for each point: by its class, by its target, or else by where it starts.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], names: Sequence[str] | None) -> None:
        self.arrays = arrays
        q = _flat(arrays["q"])
        self.shown = np.sort(np.argsort(-np.std(q[-1] - q[0], axis=0), kind="stable")[:2])
        self.symbols = ["q"] if q.shape[2] == 1 else [f"q_{{{k + 1}}}" for k in self.shown]
        self._classes: list[str] = []
        if "class" in arrays:
            values, self._meaning = arrays["class"], "class"
            self._classes = _class_names(names, values.max() + 1)
            self._scale = by_class(values, np.array(self._classes)).scale
        else:
            values = arrays.get("value", q[0, :, self.shown[0]])
            self._meaning = "target $y$" if "value" in arrays else f"${self.symbols[0]}$ at $t = 0$"
            self._scale = ScalarMappable(Normalize(values.min(), values.max()), "viridis")
        self.colours = self._scale.to_rgba(values)

    def add_key(self, axes: Sequence[Axes]) -> None:
        """Say what the colours mean, beside these axes."""
        if 0 < len(self._classes) <= _MOST_NAMES:
            self._add_legend(axes[-1])
            return
        bar = axes[0].figure.colorbar(
            self._scale, ax=list(axes), label=self._meaning, pad=0.02, shrink=0.8
        )
        if self._classes:
            ticks = range(0, len(self._classes), -(-len(self._classes) // _MOST_NAMES))
            bar.set_ticks(ticks, labels=[self._classes[k] for k in ticks], parse_math=False)
            bar.minorticks_off()

    def _add_legend(self, ax: Axes) -> None:
        colours = self._scale.to_rgba(np.arange(len(self._classes)))
        pairs = zip(colours, self._classes, strict=True)
        entries = [Entry(dot(tuple(rgba)), name, is_text=True) for rgba, name in pairs]
        add_legend(
            ax,
            entries,
            title=self._meaning,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            fontsize=None,
            frameon=False,
        )


def draw_paths(axes: Sequence[Axes], paths: Mapping[str, _Path], cloud: Cloud) -> None:
    """Each path under its title, from a ring to a dot. One dimension goes against t."""
    some = slice(None, None, -(-len(cloud.colours) // _MOST_PATHS))
    colours = cloud.colours[some]
    for ax, (title, path) in zip(axes, paths.items(), strict=True):
        lines = _flat(path)[:, some][..., cloud.shown].swapaxes(0, 1)
        if len(cloud.shown) == 1:
            times = np.broadcast_to(np.linspace(0, 1, len(path))[:, None], lines.shape)
            lines = np.concatenate([times, lines], axis=2)
        ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=0.7, alpha=0.6))
        (x0, y0), (x1, y1) = lines[:, 0].T, lines[:, -1].T
        rings = ax.scatter(x0, y0, c="white", s=7, linewidths=0.5, zorder=2.5)
        rings.set_edgecolor(list(colours))
        ax.scatter(x1, y1, c=colours, s=12, linewidths=0, zorder=3)
        ax.set_title(title)
    _join(axes, ["t", *cloud.symbols][-2:], is_space=len(cloud.shown) == 2)
    cloud.add_key(axes)


def draw_snapshots(axes: Sequence[Axes], cloud: Cloud) -> None:
    """The points at each of the cloud's times. One dimension goes against the momentum."""
    q, p = _flat(cloud.arrays["q"]), _flat(cloud.arrays["p"])
    points = q[..., cloud.shown] if len(cloud.shown) == 2 else np.concatenate([q, p], axis=2)
    size = float(np.clip(8000 / q.shape[1], 4, 16))
    for ax, t, (x, y) in zip(axes, cloud.arrays["t"], points.swapaxes(1, 2), strict=True):
        ax.scatter(x, y, c=cloud.colours, s=size, linewidths=0)
        ax.set_title(f"$t = {t:g}$")
    _join(axes, [*cloud.symbols, r"\bar p"][:2], is_space=len(cloud.shown) == 2)
    cloud.add_key(axes)


def _join(axes: Sequence[Axes], symbols: Sequence[str], *, is_space: bool) -> None:
    """Give the axes one range, and their labels. Space is shown without distortion."""
    for ax in axes:
        if ax is not axes[0]:
            ax.sharex(axes[0])
            ax.sharey(axes[0])
        ax.set(xlabel=f"${symbols[0]}$", ylabel=f"${symbols[1]}$")
        ax.set_aspect("equal" if is_space else "auto")
    axes[0].autoscale_view()


def _flat(path: _Path) -> Float[np.ndarray, "times n d"]:
    return path.reshape(*path.shape[:2], -1)


def _class_names(given: Sequence[str] | None, count: int) -> list[str]:
    names = [str(name) for name in (range(count) if given is None else given)]
    if len(names) < count:
        raise ValueError(
            f"There are {count} classes, and class_names has {len(names)}. Give one for each."
        )
    return names
