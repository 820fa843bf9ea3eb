"""A fitted flow's path, its folds, and where it takes a grid, all from one shot."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._base.progress import doing
from .._data.grids import Points
from . import _tangents
from ._geodesic import GeodesicFlow, has_control_points
from ._hosted import HostedFlow, determinants_of
from ._shots import ContinuousShot
from ._stepped import Track

SURVEY_TIMES = np.linspace(0, 1, 11)
_INTERVALS = len(SURVEY_TIMES) - 1

_MOST_PROBES = 20_000  # of the flow's own points at which to look for folds; each carries d more

# Equal steps are trusted if they end within so many times the accuracy of the true end points, and
# if det Dφ stays above this volume. Nearer to zero, their own error could make or hide a fold.
_MOST_MISS = 30
_LEAST_VOLUME = 0.01


class Survey(NamedTuple):
    """What `survey` finds. All positions are after the flow's alignment.

    Attributes:
        frames: The flow's points at `SURVEY_TIMES`, if they were asked for.
        least_jacobian: The least det Dφ, without the alignment, at the points of `has_folds`.
        extra: Where the extra points end.
        jacobians: det Dφ at each of the flow's points, or None if only a sample was probed.
    """

    frames: np.ndarray | None
    least_jacobian: float
    extra: np.ndarray
    jacobians: np.ndarray | None


class _Findings(NamedTuple):
    """What either kind of shot finds, before the alignment."""

    frames: np.ndarray | Array | None
    jacobians: np.ndarray | Array  # Dφ at each probe
    extra: np.ndarray | Array


@doing("looking for folds")
def survey(
    flow: GeodesicFlow, end: Points, extra: Points, *, frames: bool, may_have_frames: bool = False
) -> Survey:
    """Shoot the flow, whose own points are known to go to `end`, with extra points carried along.

    Equal steps from the host need next to no compiling, so those are tried first. A flow that
    `may_have_frames` takes steps through their times in any case, so that its Jacobians do not
    depend on whether frames were asked for.
    """
    hosted, probes, extra = HostedFlow(flow), _probes(flow), extra.astype(flow.points.dtype)
    found = None
    is_through_frames = frames or (may_have_frames and flow.steps is None)
    if (steps := _enough_steps(hosted, end, is_through_frames)) is not None:
        found = _by_steps(hosted.track(steps), probes, extra, steps // _INTERVALS * frames)
        volumes = determinants_of(np.asarray(found.jacobians))
    if found is None or not volumes.min() > (-np.inf if flow.steps else _LEAST_VOLUME):
        found, ok = _by_a_whole_shot(flow, probes, extra, frames)
        if not ok:
            flow.jacobian_determinant(probes)  # which raises, with the cause
        volumes = determinants_of(np.asarray(found.jacobians))
    path = None
    if found.frames is not None:
        path = np.r_[hosted.aligned(np.asarray(found.frames)[:-1]), end[None]]
    own = volumes[: len(end)] if len(end) <= _MOST_PROBES else None
    return Survey(path, float(volumes.min()), hosted.aligned(np.asarray(found.extra)), own)


def compile_survey(flow: GeodesicFlow, extra: Points) -> None:
    """Compile what `survey` is likely to run for such arguments, with any momenta."""
    if (geodesic := HostedFlow(flow).geodesic) is not None:
        _by_steps(geodesic.idle(), _probes(flow), extra.astype(flow.points.dtype), 0)


def _probes(flow: GeodesicFlow) -> Points:
    """The flow's own points, or a sample of many, and then the random points of `has_folds`."""
    points = np.asarray(flow.points)
    return np.concatenate([points[:: -(-len(points) // _MOST_PROBES)], flow._around(points)])


def _enough_steps(hosted: HostedFlow, end: Points, frames: bool) -> int | None:
    """The fewest equal steps that reach the end points, and that pass through any frames."""
    counts = hosted.step_counts()
    if hosted.flow.steps is not None:
        return None if not counts or (frames and counts[0] % _INTERVALS) else counts[0]
    if frames:
        counts = sorted({-(-count // _INTERVALS) * _INTERVALS for count in counts})
    for steps in counts:
        assert hosted.geodesic is not None
        miss = np.abs(hosted.aligned(hosted.track(steps).points()) - end).max()
        stretch = abs(hosted.growth) ** (1 / end.shape[1])  # the alignment may change the unit
        if miss <= _MOST_MISS * hosted.geodesic.accuracy * stretch:
            return steps
    return None


def _by_steps(track: Track, probes: Points, extra: Points, steps_in_a_frame: int) -> _Findings:
    frames = None
    if steps_in_a_frame:
        frames = np.array([track.points(k * steps_in_a_frame) for k in range(len(SURVEY_TIMES))])
    return _Findings(frames, track.linearised(probes)[1], track.carried(extra))


@eqx.filter_jit
def _by_a_whole_shot(
    flow: GeodesicFlow, probes: Points, extra: Points, frames: bool
) -> tuple[_Findings, Array]:
    """The findings by the flow's own solver, and whether its shot succeeded."""
    start, carries = (
        _tangents.with_frames(jnp.asarray(probes), flow._unit()),
        has_control_points(flow),
    )
    plain = jnp.concatenate([extra, flow.points]) if frames and carries else extra
    shot = flow._shot()
    assert isinstance(shot, ContinuousShot)
    path = shot.path_with_tangents(
        plain=len(plain),
        save=SURVEY_TIMES if frames else "end",
        carry=jnp.concatenate([plain, start]),
        throw=False,
    )
    assert path.carried is not None
    moved, probed = jnp.split(path.carried, [len(plain)], axis=1)
    track = moved[:, len(extra) :] if carries else path.q
    jacobians = _tangents.points_and_jacobians(start, probed[-1])[1]
    return _Findings(track if frames else None, jacobians, moved[-1, : len(extra)]), path.ok
