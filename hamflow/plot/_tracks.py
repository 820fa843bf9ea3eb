"""Which straight lines between a path's saved states stand for its orbit, and which do not."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from .._base import checks
from .._integration import Path, step_times, velocities

_BULGE = 0.03  # The most that an orbit may stray from a line that is drawn, as a share of its size.
_PER_STEP, _MOST_POINTS = (
    16,
    2_000_000,
)  # The samples of dense output, and their coordinates in all.


class Track(NamedTuple):
    """The states of a path that are to be drawn.

    Attributes:
        t: Their times.
        q: The positions, in the path's own structure.
        p: The momenta.
        velocities: dq/dt, if it is known.
        is_whole: Whether they are known to resolve the motion.
    """

    t: Float[np.ndarray, " times"]
    q: PyTree[np.ndarray]
    p: PyTree[np.ndarray]
    velocities: PyTree[np.ndarray]
    is_whole: bool


def track_of(path: Path) -> Track:
    """The saved states of a path, or several states in each step if it has dense output."""
    t = np.asarray(path.t)
    if (starts := step_times(path)) is None or not path.ok or t[0] == t[-1]:
        is_even = np.allclose(np.diff(t, 2), 0, atol=1e-4 * np.ptp(t))
        is_whole = bool(is_even and len(t) == path.stats.steps + 1)  # so that it has every step
        q, p, v = jax.device_get((path.q, path.p, velocities(path)))
        return Track(t, q, p, v, is_whole)
    ends = np.asarray(starts)[np.r_[True, np.diff(starts) != 0]]
    size = sum(leaf[0].size for leaf in jax.tree.leaves(path.q))
    count = min(_PER_STEP * (len(ends) - 1), max(_MOST_POINTS // size, 100)) + 1
    t = np.interp(np.linspace(0, len(ends) - 1, count), np.arange(len(ends)), ends).astype(t.dtype)
    q, p = jax.device_get(path.at(t))
    return Track(t, q, p, None, False)


def followed(
    track: Track, q: Float[np.ndarray, "times bodies d"], v: np.ndarray | None
) -> Bool[np.ndarray, "segments bodies"]:
    """Whether each body keeps near the line between each two of its positions q. Warn if not.

    The cubic with the velocities v at both ends strays from that line by up to a quarter of the gap
    between h·v and the line itself. Without velocities, the neighbouring lines stand in for them.
    """
    if track.is_whole or track.t[0] == track.t[-1]:
        return np.ones((len(q) - 1, q.shape[1]), bool)
    chords, h = np.diff(q, axis=0), np.diff(track.t[: len(q)]).astype(float)[:, None, None]
    with np.errstate(all="ignore"):  # A failed path has NaN, and a terminal event repeats a time.
        if v is None:
            slopes = np.pad(chords / h, [(1, 1), (0, 0), (0, 0)], "edge")
            v = (slopes[:-1] + slopes[1:]) / 2 if len(q) > 2 else np.zeros_like(q) + np.inf
        bulge = np.fmax(*(np.linalg.norm(h * end - chords, axis=-1) for end in (v[:-1], v[1:]))) / 4
        sizes = np.linalg.norm(np.fmax.reduce(q) - np.fmin.reduce(q), axis=-1)
    # What is too small to be seen beside the largest orbit does no harm.
    is_followed = ~(bulge > _BULGE * np.maximum(sizes, sizes.max() / 10)[None])
    if not is_followed.all():
        checks.warn(
            f"The path's {len(q):,} times are too few to follow its motion, so dots take the place "
            "of lines. Shoot it with dense=True, or with a larger count as `save`."
        )
    return is_followed


def broken(
    points: Float[np.ndarray, "times bodies d"], is_followed: Bool[np.ndarray, "segments bodies"]
) -> Float[np.ndarray, "longer bodies d"]:
    """The points, with NaN between any two that no line is to join."""
    (gaps,) = np.nonzero(~is_followed.all(axis=1))
    between = np.where(is_followed[gaps, :, None], points[gaps], np.nan)
    return np.insert(points, gaps + 1, between, axis=0)


def loose_ends(
    is_followed: Bool[np.ndarray, "segments bodies"],
) -> Bool[np.ndarray, "times bodies"]:
    """Which points lack a line on either side, and so need a dot."""
    padded = np.pad(is_followed, [(1, 1), (0, 0)], constant_values=True)
    return ~(padded[:-1] & padded[1:])
