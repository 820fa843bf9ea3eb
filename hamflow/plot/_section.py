"""Poincaré sections."""

import operator
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float, PyTree
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._base import checks
from .._integration import Path
from ._axes import axes_for, distinct_colours, label_axes
from ._drawn import each_path, only_number, warn_of_failures

_Coordinates = Callable[[PyTree[np.ndarray], PyTree[np.ndarray]], tuple[ArrayLike, ArrayLike]]


def section(
    paths: Path | Sequence[Path], coordinates: _Coordinates | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a dot at each crossing of an event, in one colour for each path; return the axes.

    Args:
        paths: What `shoot` returned with an `event`: one path, a batch from `vmap`, or a list.
        coordinates: A function of one crossing's (q, p), which returns the two numbers to draw.
            With one degree of freedom, the default is q and p.
        ax: The axes.

    Examples:
        >>> star = hf.problems.henon_heiles()
        >>> plane = hf.Event(lambda q, p, t: q[0], direction=1)
        >>> shot = hf.shoot(star.H, star.q0, star.p0, t1=100, steps=1000, event=plane)
        >>> ax = hf.plot.section(shot, lambda q, p: (q[1], p[1]))
    """
    if coordinates is not None:
        checks.require_arguments("coordinates", coordinates, ("q", "p"))
    orbits = each_path(paths, "paths")
    dots = [_dots(orbit, coordinates) for orbit in orbits]
    ax = axes_for(ax, 2)
    warn_of_failures(orbits)
    total = sum(map(len, dots))
    if not total:
        checks.warn("The event never happened, so the section is empty. Check it, or raise t1.")
    size = float(np.clip(100 / np.sqrt(total + 1), 1.2, 4))
    for points, colour in zip(dots, distinct_colours(len(dots)), strict=True):
        ax.plot(*points.T, "o", color=colour, markersize=size, markeredgewidth=0)
    if coordinates is None:
        label_axes(ax, "$q$", "$p$")
    else:
        label_axes(ax, "first coordinate", "second coordinate")
    return ax


def _dots(path: Path, coordinates: _Coordinates | None) -> Float[np.ndarray, "crossings 2"]:
    if path.events is None:
        raise ValueError(
            "This path has no crossings. Shoot it with an event, such as "
            "event=hf.Event(lambda q, p, t: q[0], direction=1)."
        )
    states, kept = (path.events.q, path.events.p), np.flatnonzero(np.isfinite(path.events.t))
    if coordinates is None:
        q, p = map(only_number, states)
        if q is None or p is None:
            raise ValueError(
                "This system has more than one degree of freedom, so choose the two coordinates "
                "to draw, as in section(paths, lambda q, p: (q[1], p[1]))."
            )
        return np.column_stack([q, p])[kept]
    # One by one in NumPy, which refuses an index that is out of range. JAX would clamp it.
    pairs = [_pair(coordinates(*jax.tree.map(operator.itemgetter(k), states))) for k in kept]
    return np.reshape(pairs, (-1, 2))


def _pair(value: PyTree[ArrayLike]) -> Float[np.ndarray, " 2"]:
    parts = [np.ravel(part) for part in jax.tree.leaves(value)]
    if (count := sum(map(len, parts))) != 2:
        raise ValueError(
            f"coordinates must return two numbers, such as (q[1], p[1]), but it gave {count}."
        )
    return np.concatenate(parts)
