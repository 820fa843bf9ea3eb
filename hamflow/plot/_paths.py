"""Pictures of a shot."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation

from .._hamiltonians import KernelHamiltonian
from .._integration import Path, shoot, shoot_layers
from ._axes import GRID, MOMENTA, MOVED, SOURCE, add_lines, axes_for, bounds_of, frame
from ._shapes import grid_lines

_MOST = 2000  # particles that are drawn
_ARROW = 0.12  # the longest one, as a fraction of the picture


def _one(path: Any) -> Any:
    if not isinstance(path, Path | SimpleNamespace):  # positions alone, over the times from 0 to 1
        return SimpleNamespace(t=np.linspace(0, 1, len(path)), q=path, p=None, carried=None)
    if np.ndim(path.t) != 1:
        raise ValueError("This is a batch of paths. Take one: jax.tree.map(lambda x: x[0], paths).")
    return path


def dimension_of(path: Path) -> int:
    """The dimension of the axes that show this path."""
    return 3 if _particles(path)[0].shape[2] == 3 else 2


def _particles(path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """q and p as (times, N, d ≤ 3), and whether they were projected to get there."""
    q = np.asarray(_one(path).q, float)
    p = np.zeros_like(q) if path.p is None else np.asarray(path.p, float)
    dim = 1 if q.ndim == 1 else q[0, 0].size if q.ndim == 5 else q.shape[-1]  # an image is a point
    q, p = (x.reshape(len(x), -1, dim) for x in (q, p))
    stride = -(-q.shape[1] // _MOST)
    q, p = q[:, ::stride], p[:, ::stride]
    if q.shape[2] <= 3:
        return q, p, False
    ends = q[np.isfinite(q).all(axis=(1, 2))][[0, -1]].reshape(-1, q.shape[2])
    axes = np.linalg.svd(ends - ends.mean(axis=0), full_matrices=False)[2][:2].T
    return q @ axes, p @ axes, True


def _carried_grid(path: Path, H: KernelHamiltonian | None, save: Any) -> np.ndarray | None:
    """A grid around the path at the saved times: (times, lines, points, 2)."""
    if H is None or np.ndim(path.q) != 3 or path.q.shape[2] != 2:
        return None
    if path.p is None:
        raise ValueError("This path has no momenta to shoot. For its grid, use hf.plot.grid(flow).")
    width = float(H._frame(path.q[0], path.p[0]).length)
    low, high = bounds_of(path.q)
    room = min(width, np.max(high - low))
    lines = grid_lines(low - room / 2, high + room / 2, 25).astype(path.q.dtype)
    carry, t1 = lines.reshape(-1, 2), float(path.t[-1])
    if len(path.p) < len(path.t):
        moved = shoot_layers(H, path.q[0], path.p[0], layers=len(path.p), carry=carry).carried
    else:
        moved = shoot(H, path.q[0], path.p[0], t1=t1, carry=carry, save=save).carried
    return np.asarray(moved).reshape(-1, *lines.shape)


def _arrow_scale(q: np.ndarray, p: np.ndarray) -> float:
    low, high = bounds_of(q)
    return _ARROW * np.max(high - low) / (np.nanmax(np.linalg.norm(p, axis=-1)) or 1.0)


def _arrows(ax: Any, q: np.ndarray, p: np.ndarray) -> Any:
    style = {"color": MOMENTA, "label": "momenta", "zorder": 4}
    if q.shape[1] == 3:
        return ax.quiver(*q.T, *p.T, linewidth=0.9, **style)
    return ax.quiver(*q.T, *p.T, angles="xy", scale_units="xy", scale=1, width=0.004, **style)


def path(
    path: Path, *, H: KernelHamiltonian | None = None, momenta: bool = True, ax: Any = None
) -> Any:
    """Draw the particles' trajectories, and return the axes.

    In 1-D they are drawn against time, and beyond 3-D on their two principal axes. Of more than
    2,000 particles, an even sample is drawn.

    Args:
        path: What `shoot`, `shoot_layers`, a flow's `shoot` or `sample_flow` returned.
        H: The path's Hamiltonian. In 2-D it adds the grid that the true flow deforms.
        momenta: Whether to draw the initial momenta, all at one scale.
        ax: The axes.
    """
    path = _one(path)
    q, p, projected = _particles(path)
    ax = axes_for(ax, dimension_of(path))
    if q.shape[2] == 1:
        ax.plot(np.asarray(path.t), q[..., 0], color=SOURCE, linewidth=1)
        ax.set(xlabel="t", ylabel="q")
        return ax
    shown = [q]
    if (grid := _carried_grid(path, H, "end")) is not None:
        add_lines(ax, grid[-1], color=GRID, linewidth=0.5, zorder=1)
        shown.append(grid[-1])
    if path.carried is not None and path.carried.size and not projected:
        shown.append(np.asarray(path.carried[-1]))
        ax.scatter(*shown[-1].T, s=3, color="0.35", linewidths=0, label="carried", zorder=2)
    size = float(np.clip(1000 / q.shape[1], 3, 25))
    add_lines(ax, q.transpose(1, 0, 2), color=SOURCE, linewidth=1, alpha=0.7, zorder=2)
    ax.scatter(*q[0].T, s=size, facecolor="white", edgecolor=SOURCE, label="start", zorder=3)
    ax.scatter(*q[-1].T, s=size, color=MOVED, label="end", zorder=3)
    if momenta and path.p is not None:
        arrows = _arrow_scale(q, p[0]) * p[0]
        _arrows(ax, q[0], arrows)
        shown.append(q[0] + arrows)
    if projected:
        ax.set(xlabel="first principal axis", ylabel="second principal axis")
    frame(ax, *bounds_of(*shown, margin=0.03))
    return ax


def drift(path: Path, *, ax: Any = None, label: str | None = None) -> Any:
    """Draw (H − H₀)/|H₀| against time, or H where H₀ = 0, and return the axes."""
    energy = np.asarray(_one(path).hamiltonian, float)
    ax = axes_for(ax, 2)
    ax.plot(
        np.asarray(path.t)[: len(energy)],
        (energy - energy[0]) / (abs(energy[0]) or 1.0),
        label=label,
    )
    ax.set(xlabel="t", ylabel="(H − H₀)/|H₀|" if energy[0] else "H")
    return ax


def animation(
    path: Path, *, H: KernelHamiltonian | None = None, seconds: float = 2.5, ax: Any = None
) -> FuncAnimation:
    """Animate the particles, with a frame for each saved time. Arguments are as for `path`.

    Keep the result to show it, or call its `save("flow.gif")`.
    """
    path = _one(path)
    q, _, projected = _particles(path)
    t = np.asarray(path.t, float)
    ax = axes_for(ax, dimension_of(path))
    grid = _carried_grid(path, H, t) if t[-1] != 0 else None
    if q.shape[2] == 1:
        q = np.concatenate([np.broadcast_to(t[:, None, None], q.shape), q], axis=2)
        ax.set(xlabel="t", ylabel="q")
    mesh = None if grid is None else add_lines(ax, grid[0], color=GRID, linewidth=0.5)
    trails = add_lines(ax, q.transpose(1, 0, 2), color=SOURCE, linewidth=1, alpha=0.7)
    (heads,) = ax.plot(*q[0].T, "o", color=MOVED, markersize=4)
    if np.shape(path.q)[-1] > 1 and np.ndim(path.q) > 1:
        frame(ax, *bounds_of(q, *[] if grid is None else [grid], margin=0.03))

    def draw(k: int) -> list[Any]:
        if mesh is not None and grid is not None:
            mesh.set_segments(grid[k])
        trails.set_segments(q[: k + 1].transpose(1, 0, 2))
        (heads.set_data_3d if ax.name == "3d" else heads.set_data)(*q[k].T)
        ax.set_title(f"t = {t[k]:.2f}" + (", on the principal axes" if projected else ""))
        return [trails, heads]

    return FuncAnimation(ax.figure, draw, frames=len(t), interval=1000 * seconds / len(t))
