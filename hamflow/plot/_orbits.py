"""The tracks of bodies in space."""

import functools
from collections.abc import Sequence

import numpy as np
from jax import Array
from jaxtyping import Float
from matplotlib.axes import Axes

from .._integration import Path
from ._axes import Entry, add_legend, axes_for, bounds_of, distinct_colours, frame, name_axes
from ._drawn import positions_of, warn_of_failures

_Positions = Float[Array | np.ndarray, "times *bodies d"]


def orbits(
    path: Path | _Positions,
    *,
    names: Sequence[str] | None = None,
    relative_to: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each body's track in 2-D or 3-D, at equal scales, to a dot at its end; return the axes.

    Args:
        path: A path whose q has a row for each body, or is the vector of one body. Its positions
            alone will do, so `path.q[..., :2]` is the view from above.
        names: One for each body, for a legend.
        relative_to: The index or the name of a body to hold at the origin.
        ax: The axes.

    Examples:
        >>> eight = hf.problems.figure_eight()
        >>> shot = hf.shoot(eight.H, eight.q0, eight.p0, t1=2, steps=100)
        >>> ax = hf.plot.orbits(shot, names=["A", "B", "C"], relative_to="C")
    """
    q = _bodies(positions_of(path))
    _, count, dim = q.shape
    if isinstance(names, str) or (names is not None and len(names) != count):
        raise ValueError(f"names must be a list of {count}, one for each body, not {names!r}.")
    labels = [] if names is None else [str(name) for name in names]
    if relative_to is not None:
        q = q - q[:, [_index(relative_to, labels, count)]]
    ax = axes_for(ax, dim)
    warn_of_failures([path] if isinstance(path, Path) else [])
    draw = functools.partial(ax.plot, linewidth=0.9, marker="o", ms=4.5, markevery=[len(q) - 1])
    lines = [draw(*q[:, k].T, color=colour)[0] for k, colour in enumerate(distinct_colours(count))]
    for line, label in zip(lines, labels, strict=False):
        line.set_label(label)
    add_legend(ax, [Entry(*pair, is_text=True) for pair in zip(lines, labels, strict=False)])
    name_axes(ax, "q")
    frame(ax, *bounds_of(q, margin=0.05))
    return ax


def _bodies(q: np.ndarray) -> Float[np.ndarray, "times bodies d"]:
    """Without the times after a failure."""
    if q.ndim not in (2, 3) or q.shape[-1] not in (2, 3):
        raise ValueError(
            "Orbits need positions of the shape (times, bodies, d) or (times, d), with d = 2 or 3, "
            f"not {q.shape}. Reshape path.q or take a part of it, and give that."
        )
    q = q[:, None] if q.ndim == 2 else q
    known = np.flatnonzero(np.isfinite(q).all(axis=2).any(axis=1))
    if not known.size:
        raise ValueError("There is no finite position to draw. Check path.ok.")
    return q[: known[-1] + 1].astype(float)


def _index(body: int | str, names: list[str], count: int) -> int:
    if isinstance(body, str) and names.count(body) == 1:
        return names.index(body)
    if isinstance(body, int | np.integer) and not isinstance(body, bool) and -count <= body < count:
        return int(body)
    raise ValueError(
        f"relative_to must pick one body, by an index from 0 to {count - 1} or by one of `names`, "
        f"not {body!r}."
    )
