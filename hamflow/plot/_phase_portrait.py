"""The phase plane of a system with one degree of freedom."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from jaxtyping import Float, PyTree
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from .._base.types import Scalar
from .._hamiltonians import Hamiltonian
from .._integration import Path
from ._axes import GRID, Entry, add_legend, axes_for, distinct_colours, label_axes
from ._drawn import each_path, only_number, warn_of_failures

_NODES = 301  # along each side
_LEVELS = 12
_MOST_SADDLES = 6
_MOST_NAMED = 6  # paths in the legend

_Energy = Callable[[Float[Array, " 2"]], Scalar]
_Table = Float[np.ndarray, "p q"]


def phase_portrait(
    H: Hamiltonian,
    bounds: ArrayLike,
    *,
    paths: Path | Sequence[Path] = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw level curves of H in the plane (q, p), with arrows along the flow; return the axes.

    The levels part the box into about equal areas, and include those of its saddles. A legend
    gives H at the start of each path, if there are six or fewer.

    Args:
        H: A `Hamiltonian` with one degree of freedom, which does not depend on time.
        bounds: The lower and upper corners of the box: `[[q_low, p_low], [q_high, p_high]]`.
        paths: Paths to draw on top, each from a dot: one, a batch from `vmap`, or a list.
        ax: The axes.

    Examples:
        >>> ax = hf.plot.phase_portrait(hf.problems.pendulum().H, [[-4, -3], [4, 3]])
    """
    low, high = _corners(bounds)
    shots = each_path(paths, "paths")
    tracks = [_track(shot) for shot in shots]
    energy = _energy(H, shots, jnp.asarray((low + high) / 2, float))
    q, p = np.linspace(low, high, _NODES).T
    nodes = jnp.asarray(np.stack(np.meshgrid(q, p), axis=-1), float)
    values = np.asarray(jax.jit(jax.vmap(jax.vmap(energy)))(nodes), float)
    levels = _levels(values)
    ax = axes_for(ax, 2)
    warn_of_failures(shots)
    curves = ax.contour(q, p, values, levels, colors=GRID, linewidths=0.8, linestyles="solid")
    _add_arrows(ax, energy, [line for level in curves.allsegs for line in level], high - low)
    entries = [Entry(Line2D([], [], color=GRID, linewidth=0.8), "levels of $H$")]
    for (q, p), colour in zip(tracks, distinct_colours(len(tracks)), strict=True):
        (line,) = ax.plot(q, p, color=colour, marker="o", markersize=4, markevery=[0], zorder=3)
        if len(tracks) <= _MOST_NAMED:
            level = f"{float(energy(jnp.asarray([q[0], p[0]], float))):.3g}".replace("-", "−")
            entries.append(Entry(line, f"$H$ = {level}"))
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


def _track(path: Path) -> tuple[np.ndarray, np.ndarray]:
    q, p = only_number(path.q), only_number(path.p)
    if q is None or p is None:
        raise ValueError(
            "A phase portrait needs one degree of freedom, and this path has more. "
            "For those, draw hf.plot.section."
        )
    return q, p


def _energy(H: Hamiltonian, paths: list[Path], sample: Float[Array, " 2"]) -> _Energy:
    """H of a point in the plane. Its q is laid out as the paths' is, or else as H will take it."""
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


def _levels(values: _Table) -> Float[np.ndarray, " levels"]:
    finite = values[np.isfinite(values)]
    if not finite.size or finite.min() == finite.max():
        raise ValueError("H is constant or not finite throughout the box. Check H and `bounds`.")
    levels = np.quantile(finite, (np.arange(_LEVELS) + 0.5) / _LEVELS)
    saddles = _saddles(values)
    for saddle in saddles:  # it takes the place of the nearest level
        levels[np.argmin(np.abs(levels - saddle))] = saddle
    return np.unique(np.r_[levels, saddles])


def _saddles(values: _Table) -> Float[np.ndarray, " saddles"]:
    """H at the nodes around which it rises and falls twice."""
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
    """Two arrowheads on each long curve, and one on each short one, along (∂H/∂p, −∂H/∂q)."""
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
