"""A fitted flow's path, its folds, and where it takes a grid, all from one shot.

Each shot that differs in its shapes is compiled apart, which for most shapes takes longer than the
whole fit.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._integration import folds
from . import _tangents
from ._geodesic import GeodesicFlow, aligned
from ._shots import ContinuousShot

SURVEY_TIMES = np.linspace(0, 1, 11)

_MOST_PROBES = 20_000  # of the flow's own points at which to look for folds; each carries d more

# Equal steps are trusted if they end this near the true end points, in widths, and if det Dφ stays
# above this volume. Nearer to zero, their own error could make or hide a fold.
_MOST_MISS = 1e-4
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


def survey(flow: GeodesicFlow, end: np.ndarray, extra: np.ndarray, *, frames: bool) -> Survey:
    """Shoot the flow, whose own points are known to go to `end`, with extra points carried along.

    A few equal steps compile in a third of the time of adaptive ones, so those are tried first.
    """
    extra = extra.astype(flow.points.dtype)
    shot = _shoot(_with_equal_steps(flow), end, extra, frames)
    if flow.steps is None and not (
        float(shot.miss) <= _MOST_MISS and float(shot.least_jacobian) > _LEAST_VOLUME
    ):
        shot = _shoot(flow, end, extra, frames)
    if not shot.ok:
        flow.jacobian_determinant(flow._probes())  # which raises, with the cause
    path = None if shot.frames is None else np.r_[np.asarray(shot.frames)[:-1], end[None]]
    jacobians = np.asarray(shot.jacobians) if len(shot.jacobians) == len(end) else None
    return Survey(path, float(shot.least_jacobian), np.asarray(shot.extra), jacobians)


def compile_survey(flow: GeodesicFlow, extra: np.ndarray, *, frames: bool) -> None:
    """Compile what `survey` will run for such arguments, with any momenta."""
    end, extra = np.asarray(flow.points), extra.astype(flow.points.dtype)
    _shoot.lower(_with_equal_steps(flow), end, extra, frames).compile()  # type: ignore[attr-defined]


def _with_equal_steps(flow: GeodesicFlow) -> GeodesicFlow:
    steps = len(SURVEY_TIMES) - 1
    return flow._with_fields(steps=steps, solver="tsit5") if flow.steps is None else flow


class _Findings(NamedTuple):
    frames: Array | None
    least_jacobian: Array
    jacobians: Array
    extra: Array
    miss: Array  # in widths
    ok: Array


@eqx.filter_jit
def _shoot(flow: GeodesicFlow, end: np.ndarray, extra: np.ndarray, frames: bool) -> _Findings:
    """Shoot once with everything carried along, and measure how far the end is from `end`."""
    count, unit = len(flow.points), flow._unit()
    stride = -(-count // _MOST_PROBES)
    own = flow.points[::stride]
    start = _tangents.with_frames(jnp.concatenate([own, flow._probes()[count:]]), unit)
    # For the frames, points that are not all probes are carried again, without tangents.
    again = frames and flow._carries and stride > 1
    plain = jnp.concatenate([flow.points, extra]) if again else extra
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
    points, jacobians = _tangents.points_and_jacobians(start, probed[-1])
    if flow._carries:
        track = (moved if again else probed)[:, :count]
        reached, wanted = points[: len(own)], end[::stride]
    else:  # with a nugget, the particles leave the points that the field carries
        track, reached, wanted = path.q, path.q[-1], end
    miss = aligned(flow, reached) - wanted
    if flow.alignment is not None:  # which may change the unit of length
        miss = jnp.linalg.solve(flow.alignment[:-1, :-1], miss.T)
    determinants = folds.volume_factors(jacobians)
    return _Findings(
        aligned(flow, track) if frames else None,
        jnp.min(determinants),
        determinants[: len(own)],
        aligned(flow, moved[-1, len(plain) - len(extra) :]),
        jnp.max(jnp.abs(miss)) / unit,
        path.ok,
    )
