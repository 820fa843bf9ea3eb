"""The trend within subjects, in the tangent space of an atlas.

A line through all the visits of all the subjects would mix the change within a subject with the
differences between subjects. So each subject gets an intercept of its own, and only what its visits
differ by steers the slope.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base import checks
from ..._base.errors import some
from ..._data.specimens import FlowPoints, Item, images_of
from ..._fitting import Status
from ..._flows import GeodesicFlow, known_space, survey, with_space
from ..statistics.components import Stack, gram_of, with_momenta
from ..statistics.visits import Visits
from .times import Clock, Times
from .trend import Trend, advanced, shaped_like, warn_of_folds


def checked_visits(subject: ArrayLike, times: Times, names: Sequence[str]) -> Visits:
    """The subjects' visits, or an error if none has two. It warns of each that has only one."""
    visits = Visits.of(subject, names)
    are_single = ~visits.varies(times)
    single = some([repr(visits.subjects[k]) for k in np.flatnonzero(are_single)])
    if are_single.all():
        raise ValueError(
            f"Each subject has only one visit, or all its visits at one time: {single}. A trend "
            "within subjects needs two times of a subject. Check the column of subjects."
        )
    if are_single.any():
        checks.warn(
            f"These subjects have only one visit, or all their visits at one time, so they have no "
            f"slope and do not steer the trend: {single}."
        )
    return visits


def refuse_images(items: Sequence[Item]) -> None:
    """A trend moves points, and so cannot be of images."""
    if any(map(images_of, items)):
        raise ValueError("A regression takes landmarks, curves and surfaces, and not images.")


def trend_within(
    rest: GeodesicFlow,
    template: FlowPoints,
    momenta: Stack,
    times: Times,
    visits: Visits,
    *,
    names: Sequence[str],
    objective: float,
    status: Status,
    history: Float[np.ndarray, " rounds"],
    settings: Mapping[str, object],
) -> Trend:
    """Fit an atlas's momenta, given its template's flow at rest. JAX must have float64."""
    clock, elapsed = Clock.of(times), visits.within(times)
    changes = visits.within(momenta)
    slope = np.tensordot(elapsed, changes, 1) / (elapsed @ elapsed)
    slopes = {}
    for k in np.flatnonzero(visits.varies(times)).tolist():
        own = visits.of_subject(k)
        slopes[visits.subjects[k]] = np.tensordot(elapsed[own], changes[own], 1) / np.sum(
            elapsed[own] ** 2
        )
    squared_speed, *along = gram_of(rest, [slope, *slopes.values()])[0].tolist()
    variance = float(np.trace(gram_of(rest, changes)))
    explained = squared_speed * float(elapsed @ elapsed)

    def shapes_of(stack: Stack) -> list:
        ends = (advanced(with_momenta(rest, each), 1.0).points for each in stack)
        return [
            shaped_like(template.specimen, np.asarray(points), name)  # type: ignore[arg-type]
            for points, name in zip(ends, names, strict=True)
        ]

    def distances(others: Sequence[Item]) -> Float[np.ndarray, " shapes"]:
        gaps = np.array([a.points - b.points for a, b in zip(shapes, others, strict=True)])
        return np.sqrt(np.nanmean(np.sum(gaps**2, axis=2), axis=1))

    shapes, intercepts = shapes_of(momenta), momenta - changes
    fitted = shapes_of(intercepts + np.multiply.outer(elapsed, slope))
    # The mean subject has the mean momenta at the mean time, and changes by the common slope.
    middle = with_momenta(
        advanced(with_momenta(rest, momenta.mean(axis=0)), 1.0), clock.span * slope
    )
    flow = advanced(middle, -float(clock.read(times).mean()))
    end = np.asarray(advanced(flow, 1.0).points)
    trend = Trend(
        r2=explained / variance if variance else math.nan,
        objective=objective,
        energy=squared_speed * clock.span**2,
        loss=variance - explained,
        constant_loss=variance,
        min_jacobian=survey(flow, end, end[:0], frames=False).least_jacobian,
        status=status,
        times=times,
        shapes=shapes,
        fitted=fitted,
        residuals=distances(fitted),
        constant_residuals=distances(shapes_of(intercepts)),
        flow=flow,
        history=history,
        notes=(),
        settings={**settings, "first_time": clock.first, "time_span": clock.span},
        slope=slope,
        slopes=slopes,
        paces={
            name: each / squared_speed if squared_speed else math.nan
            for name, each in zip(slopes, along, strict=True)
        },
    )
    warn_of_folds(trend)
    return dataclasses.replace(trend, flow=with_space(flow, known_space(rest)))
