"""Pictures of a shot: its trajectories, their animation, and the drift of its energy."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d.art3d import Line3D
from numpy.typing import ArrayLike

from .._data.grids import Points
from .._hamiltonians import KernelHamiltonian
from .._integration import Path, energy_errors, shoot, shoot_layers
from ..kernels import length_of
from ._axes import (
    GRID,
    MOMENTA,
    MOVED,
    SOURCE,
    LegendEntry,
    add_legend,
    add_lines,
    add_points,
    axes_for,
    bounds_of,
    even_sample,
    frame,
    label_axes,
    labelled_entries,
    name_axes,
)
from ._colouring import Colouring, colouring_of, dot
from ._shapes import grid_lines
from ._tracks import broken, followed, loose_ends, track_of

_MOST_PARTICLES = 2000  # of more, an even sample is drawn
_ARROW = 0.12  # the length of the longest momentum's arrow, as a fraction of the picture

_Positions = Float[Array | np.ndarray, "times ..."]
_Particles = Float[np.ndarray, "times n d"]


class _PathArrays(NamedTuple):
    """A path's arrays in NumPy. Positions given alone have no momenta, and carry nothing."""

    t: Float[np.ndarray, " times"]
    q: np.ndarray
    p: np.ndarray | None = None
    carried: np.ndarray | None = None


def require_single(path: Path) -> None:
    """Refuse a batch of paths, such as `vmap` returns."""
    if np.ndim(path.t) != 1:
        raise ValueError("This is a batch of paths. Take one: jax.tree.map(lambda x: x[0], paths).")


def positions_of(path: Path | PyTree) -> np.ndarray:
    """The positions of a path, or positions given alone, as one array with time first."""
    if isinstance(path, Path):
        require_single(path)
        q, is_tree = path.q, not eqx.is_array(path.q)
    else:  # NumPy would take the fields of a named tuple for times
        is_named = isinstance(path, tuple) and type(path) is not tuple
        q, is_tree = path, is_named or isinstance(path, Mapping | eqx.Module)
    if is_tree:
        raise ValueError(
            f"The positions are a {type(q).__name__}, and this picture needs one array. "
            "Give the part of path.q to draw, or stack several with np.stack(parts, axis=1)."
        )
    return np.asarray(q)


def _arrays_of(path: Path | _Positions) -> _PathArrays:
    q = positions_of(path)
    if not isinstance(path, Path):
        return _PathArrays(np.linspace(0, 1, len(q)), q)
    p, carried = (None if x is None else np.asarray(x) for x in (path.p, path.carried))
    return _PathArrays(np.asarray(path.t), q, p, carried)


def dimension_of(path: Path | _Positions) -> int:
    """The dimension of the axes that `path` and `animation` need for this path: 2 or 3."""
    return 3 if _particles(_arrays_of(path))[0].shape[2] == 3 else 2


def _by_particle(x: np.ndarray) -> _Particles:
    """Reshape a series of positions or momenta to (times, particles, coordinates)."""
    if x.ndim == 1:
        dim = 1
    elif x.ndim == 5:  # each particle is a whole image
        dim = x[0, 0].size
    else:
        dim = x.shape[-1]
    return x.reshape(len(x), -1, dim)


def _colouring(
    path: _PathArrays, classes: ArrayLike | None, values: ArrayLike | None
) -> Colouring | None:
    """The colouring of those particles that are drawn."""
    count = _by_particle(path.q).shape[1]
    if (whole := colouring_of(classes, values, count)) is None:
        return None
    return dataclasses.replace(whole, numbers=whole.numbers[even_sample(count, _MOST_PARTICLES)])


def _particles(path: _PathArrays) -> tuple[_Particles, _Particles, bool]:
    """The q and p of the particles that are drawn, and whether they had to be projected.

    Particles in more than three dimensions are projected on the two principal axes of their first
    and last positions.
    """
    q = _by_particle(path.q).astype(float)
    p = np.zeros_like(q) if path.p is None else _by_particle(path.p).astype(float)
    drawn = even_sample(q.shape[1], _MOST_PARTICLES)
    q, p = q[:, drawn], p[:, drawn]
    if q.shape[2] <= 3:
        return q, p, False
    ends = q[np.isfinite(q).all(axis=(1, 2))][[0, -1]].reshape(-1, q.shape[2])
    axes = np.linalg.svd(ends - ends.mean(axis=0), full_matrices=False)[2][:2].T
    return q @ axes, p @ axes, True


def _carried_grid(
    path: _PathArrays, H: KernelHamiltonian | None, save: Literal["end", "steps"]
) -> Float[np.ndarray, "times lines points 2"] | None:
    """A grid around a planar path, deformed by the flow of H; or None if no grid can be drawn.

    With `save="steps"` there is a grid for each of the path's times. With "end", only the last grid
    is meant to be used.
    """
    if H is None or np.ndim(path.q) != 3 or path.q.shape[2] != 2:
        return None
    if path.p is None:
        raise ValueError("This path has no momenta to shoot. For its grid, use hf.plot.grid(flow).")
    width = float(length_of(H.kernel, jnp.asarray(path.q[0])))
    low, high = bounds_of(path.q)
    room = min(width, np.max(high - low))
    lines = grid_lines(low - room / 2, high + room / 2, 25).astype(path.q.dtype)
    carry, elapsed = lines.reshape(-1, 2), path.t.astype(float) - float(path.t[0])
    if len(path.p) < len(path.t):
        moved = shoot_layers(H, path.q[0], path.p[0], layers=len(path.p), carry=carry).carried
    elif save == "end":
        moved = shoot(H, path.q[0], path.p[0], t1=elapsed[-1], carry=carry, save=save).carried
    else:  # after a terminal event, the last time repeats
        lengths, frames = np.unique(np.abs(elapsed), return_inverse=True)
        times = np.sign(elapsed[-1]) * lengths
        shot = shoot(H, path.q[0], path.p[0], t1=times[-1], carry=carry, save=times)
        return np.asarray(shot.carried)[frames].reshape(-1, *lines.shape)
    return np.asarray(moved).reshape(-1, *lines.shape)


def _add_momenta(ax: Axes, q: _Particles, p0: Points) -> Points:
    """Draw the initial momenta as arrows at one scale, and return the arrows' tips."""
    low, high = bounds_of(q)
    arrows = _ARROW * np.max(high - low) / (np.nanmax(np.linalg.norm(p0, axis=-1)) or 1.0) * p0
    quiver = functools.partial(ax.quiver, color=MOMENTA, label="momenta", zorder=4)
    if q.shape[2] == 3:
        quiver(*q[0].T, *arrows.T, linewidth=0.9)
    else:
        quiver(*q[0].T, *arrows.T, angles="xy", scale_units="xy", scale=1, width=0.004)
    return q[0] + arrows


def _lines_of(
    path: Path | _Positions, arrays: _PathArrays
) -> tuple[np.ndarray, _Particles, Bool[np.ndarray, "segments n"]]:
    """The times and the positions of the lines to draw, and which segments the particles follow."""
    if not isinstance(path, Path):
        q = _particles(arrays)[0]
        return arrays.t, q, np.ones((len(q) - 1, q.shape[1]), bool)
    track = track_of(path)
    q, v, _ = _particles(_PathArrays(track.t, track.q, track.velocities))
    return track.t.astype(float), q, followed(track, q, None if track.velocities is None else v)


def _against_time(t: np.ndarray, q: _Particles) -> _Particles:
    return np.concatenate([np.broadcast_to(t[:, None, None], q.shape), q], axis=2)


def _label_positions(ax: Axes, dim: int, *, projected: bool) -> None:
    if dim == 1:
        label_axes(ax, "$t$", "$q$")
    elif projected:
        label_axes(ax, "first principal axis", "second principal axis")
    else:
        name_axes(ax, "q")


def path(
    path: Path | _Positions,
    *,
    H: KernelHamiltonian | None = None,
    momenta: bool = True,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the trajectories of a path's particles, and return the axes.

    Each goes from a ring at its start to a dot at its end. In 1-D the positions are drawn against
    time, and beyond 3-D they are projected on their two principal axes. Of more than 2,000
    particles, an even sample is drawn. Where the saved times are too few to follow the motion, dots
    take the place of lines, with a warning. A path with dense output is drawn from that.

    Args:
        path: What `shoot`, `shoot_layers`, a flow's `shoot` or `sample_flow` returned, or an array
            of positions with time first. If the positions are a pytree, give the part of `path.q`
            to draw.
        H: The path's Hamiltonian. If it is given for a path in 2-D, the picture also shows how the
            flow deforms a grid, which takes one more shot.
        momenta: Whether to draw the initial momenta as arrows, all at one scale.
        classes: A class for each particle, to colour it by. A legend names the classes.
        values: A number for each particle, to colour it by instead. A colour bar gives the scale.
        label: The name of what `classes` or `values` holds.
        ax: The axes to draw on, which need `projection="3d"` for a path in 3-D. By default a new
            figure is made.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> shot = hf.shoot(H, np.eye(2), -np.eye(2), steps=8)
        >>> hf.plot.path(shot).figure.savefig("path.png")
    """
    arrays = _arrays_of(path)
    q, p, projected = _particles(arrays)
    colouring = _colouring(arrays, classes, values)
    ax = axes_for(ax, dimension_of(path))
    _label_positions(ax, q.shape[2], projected=projected)
    entries = [] if colouring is None else colouring.key(ax, label)
    before, after = (SOURCE, MOVED) if colouring is None else (colouring.colours,) * 2
    t, tracks, is_followed = _lines_of(path, arrays)
    if q.shape[2] == 1:
        tracks = _against_time(t, tracks)
    if (is_loose := loose_ends(is_followed)).any():
        colours = np.broadcast_to(to_rgba_array(before)[None], (*is_loose.shape, 4))
        add_points(ax, tracks[is_loose], s=6, color=colours[is_loose], linewidths=0, zorder=2)
    whole, tracks = tracks, broken(tracks, is_followed)
    if q.shape[2] == 1:
        lines = ax.plot(tracks[..., 0], tracks[..., 1], linewidth=1)
        for line, colour in zip(lines, itertools.cycle(to_rgba_array(before))):
            line.set_color(tuple(colour))
        add_legend(ax, entries)
        return ax
    hollow, full = (SOURCE, MOVED) if colouring is None else ("0.3", "0.3")
    entries += [LegendEntry(dot(hollow, "white"), "start"), LegendEntry(dot(full), "end")]
    shown = [whole]
    if (grid := _carried_grid(arrays, H, "end")) is not None:
        add_lines(ax, grid[-1], color=GRID, linewidth=0.5, zorder=1)
        shown.append(grid[-1])
    if arrays.carried is not None and arrays.carried.size and not projected:
        shown.append(arrays.carried[-1])
        small = float(np.clip(300 / len(shown[-1]), 3, 12))
        add_points(ax, shown[-1], s=small, color="0.35", linewidths=0, label="carried", zorder=2)
        entries.append(LegendEntry(dot("0.35", size=2.5), "carried"))
    size = float(np.clip(1000 / q.shape[1], 3, 25))
    add_lines(ax, tracks.transpose(1, 0, 2), color=before, linewidth=1, alpha=0.7, zorder=2)
    add_points(ax, q[0], s=size, facecolor="white", edgecolor=before, label="start", zorder=3)
    add_points(ax, q[-1], s=size, color=after, label="end", zorder=3)
    if momenta and arrays.p is not None:
        shown.append(_add_momenta(ax, q, p[0]))
        entries.append(
            LegendEntry(Line2D([], [], color=MOMENTA, marker=">", markersize=4), "momenta")
        )
    frame(ax, *bounds_of(*shown, margin=0.03))
    add_legend(ax, entries)
    return ax


def drift(path: Path, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw a path's signed error in H against time, and return the axes.

    The error is (H − H₀)/|H₀|, and its largest absolute value is `path.drift`. Where H₀ is about 0
    or H depends on time, it is measured as `Path.drift` explains.

    Args:
        path: What `shoot` returned.
        ax: The axes to draw on. By default a new figure is made.
        label: The curve's name in a legend, for comparing several paths on the same axes.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> ax = hf.plot.drift(hf.shoot(H, np.eye(2), -np.eye(2), steps=8))
    """
    if not isinstance(path, Path):
        raise ValueError(f"path must be what hf.shoot returned, not a {type(path).__name__}.")
    require_single(path)
    errors = np.asarray(energy_errors(path), float)
    ax = axes_for(ax, 2)
    ax.plot(np.asarray(path.t)[: len(errors)], errors, label=label)
    label_axes(ax, "$t$", "relative drift of $H$")
    add_legend(ax, labelled_entries(ax) if label else [])
    return ax


def animation(
    path: Path | _Positions,
    *,
    H: KernelHamiltonian | None = None,
    seconds: float = 2.5,
    classes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> FuncAnimation:
    """Animate a path's particles, with a frame for each saved time, and return the animation.

    Matplotlib stops an animation that nothing refers to, so keep the result for as long as it is
    shown, or save it.

    Args:
        path: A path or an array of positions, as for `hf.plot.path`.
        H: The path's Hamiltonian. In 2-D it adds a grid that moves with the flow.
        seconds: How long the animation lasts.
        classes: A class for each particle, to colour it by.
        values: A number for each particle, to colour it by instead.
        label: The name of what `classes` or `values` holds.
        ax: The axes to draw on. By default a new figure is made.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> shot = hf.shoot(H, np.eye(2), -np.eye(2), steps=8)
        >>> hf.plot.animation(shot).save("flow.gif", writer="pillow")
    """
    arrays = _arrays_of(path)
    q, _, projected = _particles(arrays)
    t = arrays.t.astype(float)
    colouring = _colouring(arrays, classes, values)
    ax = axes_for(ax, dimension_of(path))
    _label_positions(ax, q.shape[2], projected=projected)
    grid = _carried_grid(arrays, H, "steps") if t[-1] != t[0] else None
    times, tracks, is_followed = _lines_of(path, arrays)
    if q.shape[2] == 1:
        q, tracks = _against_time(t, q), _against_time(times, tracks)
    mesh = None if grid is None else add_lines(ax, grid[0], color=GRID, linewidth=0.5)
    before, after = (SOURCE, MOVED) if colouring is None else (colouring.colours,) * 2
    trails = add_lines(ax, q.transpose(1, 0, 2), color=before, linewidth=1, alpha=0.7)
    # A line's markers have one colour, and can be moved in 3-D, which a scatter's cannot.
    palette, kinds = np.unique(to_rgba_array(after), axis=0, return_inverse=True)
    groups = [np.broadcast_to(kinds.ravel() == k, q.shape[1]) for k in range(len(palette))]
    heads = [
        ax.plot(*q[0, group].T, "o", color=tuple(colour), markersize=4)[0]
        for group, colour in zip(groups, palette, strict=True)
    ]
    if colouring is not None:  # the best place for a legend would change from frame to frame
        add_legend(ax, colouring.key(ax, label), loc="upper right")
    if arrays.q.ndim > 1 and arrays.q.shape[-1] > 1:
        shown = [q] if grid is None else [q, grid]
        frame(ax, *bounds_of(*shown, margin=0.03))

    def draw(k: int) -> list[Artist]:
        if mesh is not None and grid is not None:
            mesh.set_segments(grid[k])
        past = np.searchsorted(np.abs(times - times[0]), abs(t[k] - t[0]), "right")
        trails.set_segments(list(broken(tracks[:past], is_followed[: past - 1]).transpose(1, 0, 2)))
        for group, dots in zip(groups, heads, strict=True):
            (dots.set_data_3d if isinstance(dots, Line3D) else dots.set_data)(*q[k, group].T)
        ax.set_title(f"$t = {t[k]:.2f}$")
        return [trails, *heads]

    figure = ax.figure.figure  # the whole figure, if the axes are in a subfigure
    return FuncAnimation(figure, draw, frames=len(t), interval=1000 * seconds / len(t))
