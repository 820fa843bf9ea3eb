"""Pictures of mechanical systems: orbits in space, Poincaré sections and phase portraits."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from jaxtyping import Float, PyTree
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from .._base import checks
from .._base.types import Scalar
from .._hamiltonians import Hamiltonian
from .._integration import Path
from ._axes import (
    GRID,
    LegendEntry,
    add_legend,
    axes_for,
    bounds_of,
    distinct_colours,
    frame,
    label_axes,
    name_axes,
)
from ._paths import positions_of
from ._tracks import broken, followed, loose_ends, track_of

_Positions = Float[Array | np.ndarray, "times *bodies d"]
_Coordinates = Callable[[PyTree[np.ndarray], PyTree[np.ndarray]], tuple[ArrayLike, ArrayLike]]
_Energy = Callable[[Float[Array, " 2"]], Scalar]
_EnergyTable = Float[np.ndarray, "p q"]

_NODES = 301  # along each side of the grid on which a phase portrait evaluates H
_LEVELS = 12  # of H, in a phase portrait
_MOST_SADDLES = 6  # whose levels, the separatrices, are drawn
_MOST_NAMED = 6  # up to this many paths, the legend gives the energy of each


def orbits(
    path: Path | _Positions,
    *,
    names: Sequence[str] | None = None,
    relative_to: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each body's orbit in 2-D or 3-D, with a dot at its end, and return the axes.

    All coordinates have the same scale. A path that failed is drawn as far as it got. Where the
    saved times are too few to follow the motion, dots take the place of lines, with a warning. A
    path with dense output is drawn from that.

    Args:
        path: A path whose q has a row for each body, or whose q is the position of one body. An
            array of positions will do too, so `path.q[..., :2]` gives the view from above.
        names: A name for each body, for the legend.
        relative_to: The index or the name of a body to hold at the origin.
        ax: The axes to draw on, which need `projection="3d"` for orbits in 3-D. By default a new
            figure is made.

    Examples:
        >>> eight = hf.problems.figure_eight()
        >>> shot = hf.shoot(eight.H, eight.q0, eight.p0, t1=2, steps=100)
        >>> ax = hf.plot.orbits(shot, names=["A", "B", "C"], relative_to="C")
    """
    given = positions_of(path)
    track = track_of(path) if isinstance(path, Path) else None
    q = _body_positions(given if track is None else track.q)
    v = (
        None
        if track is None or track.velocities is None
        else track.velocities[: len(q)].reshape(q.shape)
    )
    _, count, dim = q.shape
    if isinstance(names, str) or (names is not None and len(names) != count):
        raise ValueError(f"names must be a list of {count}, one for each body, not {names!r}.")
    labels = [] if names is None else [str(name) for name in names]
    if relative_to is not None:
        held = [_body_index(relative_to, labels, count)]
        q, v = q - q[:, held], None if v is None else v - v[:, held]
    is_followed = np.ones((len(q) - 1, count), bool) if track is None else followed(track, q, v)
    ax = axes_for(ax, dim)
    _warn_of_failures([path] if isinstance(path, Path) else [])
    lines = [
        _add_orbit(ax, q[:, [k]], is_followed[:, [k]], -1, color=colour, linewidth=0.9, ms=4.5)
        for k, colour in enumerate(distinct_colours(count))
    ]
    for line, label in zip(lines, labels, strict=False):
        line.set_label(label)
    add_legend(ax, [LegendEntry(*pair, is_text=True) for pair in zip(lines, labels, strict=False)])
    name_axes(ax, "q")
    frame(ax, *bounds_of(q, margin=0.05))
    return ax


def _add_orbit(
    ax: Axes,
    points: Float[np.ndarray, "times 1 d"],
    is_followed: np.ndarray,
    marked: int,
    **style: Any,
) -> Line2D:
    """Draw one orbit, with a dot at its `marked` point, and small dots where it has no line."""
    line = broken(points, is_followed)[:, 0]
    (drawn,) = ax.plot(*line.T, marker="o", markevery=[marked % len(line)], **style)
    if (is_loose := loose_ends(is_followed)).any():
        ax.plot(*points[is_loose].T, ".", color=drawn.get_color(), markersize=3)
    return drawn


def _body_positions(q: np.ndarray) -> Float[np.ndarray, "times bodies d"]:
    """The positions with an axis for the bodies, and without the times after a failure."""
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


def _body_index(body: int | str, names: list[str], count: int) -> int:
    if isinstance(body, str) and names.count(body) == 1:
        return names.index(body)
    if isinstance(body, int | np.integer) and not isinstance(body, bool) and -count <= body < count:
        return int(body)
    raise ValueError(
        f"relative_to must pick one body, by an index from 0 to {count - 1} or by one of `names`, "
        f"not {body!r}."
    )


def section(
    paths: Path | Sequence[Path],
    coordinates: _Coordinates | None = None,
    *,
    event: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw a Poincaré section, with a dot wherever a path met its event; return the axes.

    Each path has a colour of its own.

    Args:
        paths: What `shoot` returned when it was given an `event`: one path, a batch from `vmap`, or
            a list of those.
        coordinates: A function of the state (q, p) at one crossing, which returns the two numbers
            to draw. It is needed unless the system has one degree of freedom, where the default is
            q and p.
        event: Which event to draw, if the paths were shot with a list of them.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> star = hf.problems.henon_heiles()
        >>> plane = hf.Event(lambda q, p, t: q[0], direction=1)
        >>> shot = hf.shoot(star.H, star.q0, star.p0, t1=100, steps=1000, event=plane)
        >>> ax = hf.plot.section(shot, lambda q, p: (q[1], p[1]))
    """
    if coordinates is not None:
        checks.require_arguments("coordinates", coordinates, ("q", "p"))
    orbits = _single_paths(paths, "paths")
    dots = [_crossings(orbit, coordinates, event) for orbit in orbits]
    ax = axes_for(ax, 2)
    _warn_of_failures(orbits)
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


def _crossings(
    path: Path, coordinates: _Coordinates | None, event: int
) -> Float[np.ndarray, "crossings 2"]:
    if path.events is None:
        raise ValueError(
            "This path has no crossings. Shoot it with an event, such as "
            "event=hf.Event(lambda q, p, t: q[0], direction=1)."
        )
    events = path.events if isinstance(path.events, tuple) else (path.events,)
    if event not in range(len(events)):
        raise ValueError(
            f"The path has {len(events)} events, so event must be less, not {event!r}."
        )
    found = events[event]
    states, kept = (found.q, found.p), np.flatnonzero(np.isfinite(found.t))
    if coordinates is None:
        q, p = map(_as_scalars, states)
        if q is None or p is None:
            raise ValueError(
                "This system has more than one degree of freedom, so choose the two coordinates "
                "to draw, as in section(paths, lambda q, p: (q[1], p[1]))."
            )
        return np.column_stack([q, p])[kept]
    # One by one in NumPy, which refuses an index that is out of range. JAX would clamp it.
    pairs = [_two_numbers(coordinates(*jax.tree.map(operator.itemgetter(k), states))) for k in kept]
    return np.reshape(pairs, (-1, 2))


def _two_numbers(value: PyTree[ArrayLike]) -> Float[np.ndarray, " 2"]:
    parts = [np.ravel(part) for part in jax.tree.leaves(value)]
    if (count := sum(map(len, parts))) != 2:
        raise ValueError(
            f"coordinates must return two numbers, such as (q[1], p[1]), but it gave {count}."
        )
    return np.concatenate(parts)


def phase_portrait(
    H: Hamiltonian,
    bounds: ArrayLike,
    *,
    paths: Path | Sequence[Path] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw level curves of H in the plane (q, p), with arrows along the flow; return the axes.

    The levels divide the box into about equal areas. They include the levels of H's saddles, so the
    separatrices are drawn. If there are at most six paths, the legend gives H at the start of each.

    Args:
        H: A `Hamiltonian` with one degree of freedom and no constraint, which does not depend on
            time.
        bounds: The lower and upper corners of the box: `[[q_low, p_low], [q_high, p_high]]`.
        paths: Paths to draw on top, each with a dot at its start: one path, a batch from `vmap`, or
            a list of those.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> ax = hf.plot.phase_portrait(hf.problems.pendulum().H, [[-4, -3], [4, 3]])
    """
    low, high = _corners(bounds)
    shots = _single_paths(paths, "paths")
    tracks = [_phase_track(shot) for shot in shots]
    energy = _energy(H, shots, jnp.asarray((low + high) / 2, float))
    q, p = np.linspace(low, high, _NODES).T
    nodes = jnp.asarray(np.stack(np.meshgrid(q, p), axis=-1), float)
    values = np.asarray(jax.jit(jax.vmap(jax.vmap(energy)))(nodes), float)
    levels = _levels(values)
    ax = axes_for(ax, 2)
    _warn_of_failures(shots)
    curves = ax.contour(q, p, values, levels, colors=GRID, linewidths=0.8, linestyles="solid")
    _add_arrows(ax, energy, [line for level in curves.allsegs for line in level], high - low)
    entries = [LegendEntry(Line2D([], [], color=GRID, linewidth=0.8), "levels of $H$")]
    for (points, is_followed), colour in zip(tracks, distinct_colours(len(tracks)), strict=True):
        line = _add_orbit(ax, points, is_followed, 0, color=colour, markersize=4, zorder=3)
        if len(tracks) <= _MOST_NAMED:
            level = f"{float(energy(jnp.asarray(points[0, 0], float))):.3g}".replace("-", "−")
            entries.append(LegendEntry(line, f"$H$ = {level}"))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    label_axes(ax, "$q$", "$p$")
    add_legend(ax, entries, loc="lower right")
    return ax


def _corners(bounds: ArrayLike) -> Float[np.ndarray, "2 2"]:
    try:
        corners = np.asarray(bounds, float)
    except (TypeError, ValueError):
        corners = np.empty(0)
    if corners.shape != (2, 2) or not (np.isfinite(corners) & (corners[0] < corners[1])).all():
        raise ValueError(
            "bounds must be a lower and an upper corner, [[q_low, p_low], [q_high, p_high]], "
            f"not {bounds!r}."
        )
    return corners


def _phase_track(path: Path) -> tuple[Float[np.ndarray, "times 1 2"], np.ndarray]:
    """The points (q, p) of a path, and whether it follows the line between each two."""
    track = track_of(path)
    q, p = _as_scalars(track.q), _as_scalars(track.p)
    if q is None or p is None:
        raise ValueError(
            "A phase portrait needs one degree of freedom, and this path has more. "
            "For those, draw hf.plot.section."
        )
    v = None if track.velocities is None else jax.tree.leaves(track.velocities)[0].reshape(-1, 1, 1)
    return np.column_stack([q, p])[:, None], followed(track, q.reshape(-1, 1, 1), v)


def _energy(H: Hamiltonian, paths: list[Path], sample: Float[Array, " 2"]) -> _Energy:
    """H as a function of a point (q, p) in the plane.

    H may expect q as a scalar, as an array of one number or as a pytree. The layout of the first
    path is tried, and then the usual shapes, until H accepts one at the point `sample`.
    """
    if not isinstance(H, Hamiltonian):
        raise ValueError(f"H must be hf.Hamiltonian(function), not a {type(H).__name__}.")
    if H.time_dependent:
        raise ValueError(
            "H depends on time, so its flow does not follow level curves. Fix the time, as in "
            "hf.Hamiltonian(lambda q, p: H(q, p, 0.0)), or draw hf.plot.section once a period."
        )
    if H.constraint is not None:
        raise ValueError("H has a constraint. Write it in one free coordinate, such as an angle.")

    def laid_out_as(like: PyTree[np.ndarray]) -> _Energy:
        def state(x: Scalar) -> PyTree[Array]:
            return jax.tree.map(lambda leaf: x.reshape(np.shape(leaf)), like)

        return lambda point: H(state(point[0]), state(point[1]))

    layouts = [jax.tree.map(lambda x: x[0], path.q) for path in paths[:1]]
    for like in [*layouts, np.zeros(()), np.zeros(1), np.zeros((1, 1))]:
        energy = laid_out_as(like)
        try:  # JAX would read q[1] of a single number as q[0], and say nothing
            jax.jit(checkify.checkify(energy, checkify.index_checks))(sample)[0].throw()
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            cause = error
        else:
            return energy
    raise ValueError(
        "A phase portrait needs one degree of freedom, but H fails when q and p are one number "
        "each. If they are pytrees, give `paths` too. For more degrees, draw hf.plot.section."
    ) from cause


def _levels(values: _EnergyTable) -> Float[np.ndarray, " levels"]:
    """The levels to draw: equally spaced quantiles of H on the grid, and the levels of saddles."""
    finite = values[np.isfinite(values)]
    if not finite.size or finite.min() == finite.max():
        raise ValueError("H is constant or not finite throughout the box. Check H and `bounds`.")
    levels = np.quantile(finite, (np.arange(_LEVELS) + 0.5) / _LEVELS)
    saddles = _saddles(values)
    for saddle in saddles:  # a separatrix replaces the level that is nearest to it
        levels[np.argmin(np.abs(levels - saddle))] = saddle
    return np.unique(np.r_[levels, saddles])


def _saddles(values: _EnergyTable) -> Float[np.ndarray, " saddles"]:
    """The distinct values of H at its saddles on the grid, lowest first.

    A node is a saddle if, on a walk around its eight neighbours, H crosses the node's own value at
    least four times.
    """
    ring = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
    middle, side = values[1:-1, 1:-1], _NODES - 2
    around = np.array([values[i : i + side, j : j + side] for i, j in ring])
    is_higher = around > middle
    turns = np.sum(is_higher != np.roll(is_higher, 1, axis=0), axis=0)
    found = np.sort(middle[(turns >= 4) & np.isfinite(around).all(axis=0) & np.isfinite(middle)])
    spread = np.ptp(np.quantile(values[np.isfinite(values)], [0.25, 0.75]))
    return found[np.diff(found, prepend=-np.inf) > 1e-3 * spread][:_MOST_SADDLES]


def _add_arrows(
    ax: Axes, energy: _Energy, curves: list[np.ndarray], sides: Float[np.ndarray, " 2"]
) -> None:
    """Put two arrowheads on each long curve and one on each short one, along (∂H/∂p, −∂H/∂q)."""
    places = []
    for curve in filter(len, curves):
        along = np.r_[0, np.cumsum(np.linalg.norm(np.diff(curve, axis=0) / sides, axis=1))]
        fractions = [0.2, 0.7] if along[-1] > 0.7 else [0.5] if along[-1] > 0.1 else []
        places += [curve[np.searchsorted(along, part * along[-1])] for part in fractions]
    if not places:
        return
    at = np.array(places)
    in_q, in_p = np.asarray(jax.jit(jax.vmap(jax.grad(energy)))(jnp.asarray(at, float)), float).T
    speed = np.hypot(in_q, in_p)
    speed[speed == 0] = np.nan
    ax.quiver(
        *at.T,
        in_p / speed,
        -in_q / speed,
        angles="xy",
        pivot="mid",
        units="inches",
        scale_units="inches",
        scale=12,
        width=0.016,
        headwidth=4,
        color="0.4",
        zorder=2,
    )


def _single_paths(paths: object, name: str) -> list[Path]:
    """Flatten a path, a batch or a list of those into single paths that hold NumPy arrays."""
    if isinstance(paths, list | tuple):
        return [one for item in paths for one in _single_paths(item, name)]
    if not isinstance(paths, Path):
        raise ValueError(
            f"{name} must be what hf.shoot returned, or a list of such paths, "
            f"not a {type(paths).__name__}."
        )
    batch = jax.tree.map(np.asarray, paths)
    return [jax.tree.map(operator.itemgetter(k), batch) for k in np.ndindex(np.shape(paths.ok))]


def _warn_of_failures(paths: list[Path]) -> None:
    """Warn of failed paths: under `vmap` they raise nothing, and a picture would hide their NaN."""
    if failed := sum(not path.ok for path in paths):
        checks.warn(
            f"{failed} of {len(paths)} paths failed, and are drawn only as far as they got. "
            "Shoot one alone, outside vmap and jit, to learn why."
        )


def _as_scalars(states: PyTree[np.ndarray]) -> np.ndarray | None:
    """A series of states as a vector, or None unless each state is a single number."""
    first, *others = jax.tree.leaves(states)
    return None if others or first.size != len(first) else first.ravel()
