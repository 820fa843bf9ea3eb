"""The shots of a regression, stepped from the host, so that no list of times needs its own code."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float

from ..._data.grids import Points
from ..._flows import HostState, SteppedGeodesic, Track

Shapes = Float[np.ndarray, "subjects n d"]


class _Leg(NamedTuple):
    """The shot to one side of the time 0, and the step at which it passes each of its subjects."""

    track: Track
    steps_of: dict[int, int]


@final
class SteppedTrend:
    """The shape at each subject's time, with the gradients that a search needs.

    Args:
        geodesic: What takes the steps.
        rest: The starting shape and its control points, with no momenta.
        offset: What takes the starting shape to the base: momenta if `by_flow`, else displacements.
        momenta: The geodesic's momenta at the time 0.
        times: The subjects' times.
        by_flow: Whether the base is a deformation of the starting shape.
        steps: No step is longer than 1/steps.
        parts: Into how many equal parts each step is then cut.

    Attributes:
        ends: The shape at each subject's time.
        energy: The geodesic's E.
        offset_energy: The E of the flow to the base, or 0.
    """

    def __init__(
        self,
        geodesic: SteppedGeodesic,
        rest: HostState,
        offset: Points,
        momenta: Points,
        times: Sequence[float],
        *,
        by_flow: bool,
        steps: int,
        parts: int = 1,
    ) -> None:
        self._steps, self._carries = steps * parts, rest.carried is not None
        self._to_base = geodesic.shoot(rest._replace(p=offset), self._steps) if by_flow else None
        base = rest.points + offset if self._to_base is None else self._to_base.points()
        start = HostState(rest.q, momenta, base) if self._carries else HostState(base, momenta)

        def leg(subjects: list[int]) -> _Leg:
            lengths, passed = [], {0.0: 0}
            stops = sorted({0.0, *(times[k] for k in subjects)}, key=abs)
            for first, last in itertools.pairwise(stops):
                count = math.ceil(steps * abs(last - first)) * parts
                lengths += [(last - first) / count] * count
                passed[last] = len(lengths)
            return _Leg(geodesic.through(start, lengths), {k: passed[times[k]] for k in subjects})

        sides = [[k for k, t in enumerate(times) if sign * t > 0] for sign in (-1, 1)]
        self._legs = [leg(subjects) for subjects in sides if subjects]
        self._at_base = [k for k, t in enumerate(times) if t == 0]
        self.ends: Shapes = np.repeat(base[None], len(times), axis=0)
        for track, steps_of in self._legs:
            for subject, step in steps_of.items():
                self.ends[subject] = track.points(step)
        self.energy = self._legs[0].track.energy()[0]
        self.offset_energy = 0.0 if self._to_base is None else self._to_base.energy()[0]

    def gradient(
        self, in_ends: Shapes, in_energy: float, in_offset_energy: float
    ) -> tuple[Points, Points]:
        """The gradients in the offset and in the momenta, from those in the three attributes."""
        first = self._legs[0].track
        in_base, in_momenta = in_ends[self._at_base].sum(axis=0), in_energy * first.energy()[1]
        if not self._carries:
            in_base += in_energy * first.energy_in_q
        for track, steps_of in self._legs:
            given: dict[int, Points] = {}
            for subject, step in steps_of.items():
                given[step] = given.get(step, 0) + in_ends[subject]
            found = track.pull_back(given)
            in_base, in_momenta = in_base + found.points, in_momenta + found.p
        if self._to_base is None:
            return in_base, in_momenta
        in_offset = self._to_base.pull_back({self._steps: in_base}).p
        return in_offset + in_offset_energy * self._to_base.energy()[1], in_momenta
