"""A `GeodesicFlow` as fits, surveys and fields use it: on the host, and with little compiling.

Its methods give what the flow's own methods give. They take the steps of `_stepped.py` where those
will do, and otherwise call the flow's methods, which compile a whole shot for each size.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, final

import jax
import numpy as np

from .._base import checks
from .._data.grids import Points, transformed
from .._integration import SCHEMES, extrapolated
from ._base import compiled_run
from ._geodesic import GeodesicFlow, has_control_points
from ._stepped import HostState, SteppedGeodesic, Track, can_be_stepped

_KEPT_TRACKS = 8  # since a field asks again for the last few that its check has taken


class Run(NamedTuple):
    """One shot of a fit.

    Attributes:
        end: Where the flow's points end.
        energy: E.
        gradient: Gives the gradient of Σ a·end + b·E in the momenta, from a and b.
    """

    end: Points
    energy: float
    gradient: Callable[[Points, float], Points]


def start_of(flow: GeodesicFlow) -> HostState:
    """The flow's start. Its arrays are still JAX's, so `can_be_stepped` can see where they lie."""
    carried = flow.points if has_control_points(flow) else None
    return HostState(flow.control_points, flow.momenta, carried)  # type: ignore[arg-type]


@final
class HostedFlow:
    """Answers questions about one flow. JAX must be set to the flow's precision.

    Args:
        flow: The flow.
        may_round: Whether to compute in float32 where the kernel's tolerance hides its round-off.

    Attributes:
        flow: The flow.
        geodesic: What takes its steps, or None if they cannot be taken from the host.
        alignment: The affine matrix with which it ends, or None.
    """

    def __init__(self, flow: GeodesicFlow, *, may_round: bool = True) -> None:
        self.flow, self._solver = flow, flow.solver if flow.steps and flow.solver else "rk4"
        self.alignment = None if flow.alignment is None else np.asarray(flow.alignment, float)
        self._tracks: dict[tuple[int, float, bool], Track] = {}
        self.geodesic, start = None, start_of(flow)
        has_scheme = isinstance(self._solver, str) and self._solver in SCHEMES
        if flow.layers is None and has_scheme and can_be_stepped(flow.H, start, flow.steps or 1):
            self._start = jax.tree.map(np.asarray, start)
            self.geodesic = SteppedGeodesic(flow.H, self._start, may_round=may_round)

    @property
    def is_rounded(self) -> bool:
        """Whether its steps have fewer digits than the flow."""
        return self.geodesic is not None and self.geodesic.dtype != self.flow.points.dtype

    def track(self, steps: int, t: float = 1.0) -> Track:
        """So many equal steps to the time t. It needs a `geodesic`."""
        return self._kept(steps, t, is_back=False)

    def _kept(self, steps: int, t: float, *, is_back: bool) -> Track:
        if (key := (steps, t, is_back)) not in self._tracks:
            track = self._shoot(*key)
            self._tracks = dict([*self._tracks.items(), (key, track)][-_KEPT_TRACKS:])
        return self._tracks[key]

    def _shoot(self, steps: int, t: float, is_back: bool) -> Track:
        """The shot to the time t, or the shot back from its end."""
        assert self.geodesic is not None
        start = self._start
        if is_back:
            end = self.track(steps, t).state()
            start = end._replace(p=-end.p)
        return self.geodesic.shoot(start, steps, t, str(self._solver))

    def step_counts(self, t: float = 1.0) -> list[int]:
        """The numbers of steps that are worth trying, from the fewest. There may be none."""
        if self.geodesic is None:
            return []
        return [self.flow.steps] if self.flow.steps else self._outset.step_counts(t)

    @functools.cached_property
    def _outset(self) -> Track:
        assert self.geodesic is not None
        return self.geodesic.outset(self._start)

    def shot_of(self, momenta: Points) -> Track:
        """Shoot other momenta, for a flow that has a `geodesic` and a number of steps."""
        assert self.geodesic is not None and self.flow.steps is not None
        start = self._start._replace(p=momenta)
        return self.geodesic.shoot(start, self.flow.steps, 1.0, str(self._solver))

    def run(self, momenta: Points) -> Run:
        """`shot_of`, as a fit needs it."""
        track, steps = self.shot_of(momenta), self.flow.steps or 0
        energy, in_momenta = track.energy()

        def gradient(in_end: Points, in_energy: float) -> Points:
            if self.alignment is not None:
                in_end = in_end @ self.alignment[:-1, :-1]
            return track.pull_back({steps: in_end}).p + in_energy * in_momenta

        return Run(self.aligned(track.points()), energy, gradient)

    def end(self) -> tuple[Points, float]:
        """Where the flow's points end, and E. A failure gives NaN."""
        energies = []

        def shot(steps: int) -> Points:
            track = self._shoot(steps, 1.0, False)
            energies.append(track.energy()[0])  # which the first stage gives, whatever the steps
            return track.points()

        if (end := self._limit(shot, 1.0, None)) is None:
            found, energy = compiled_run(self.flow)
            return np.asarray(found), float(energy)
        return self.aligned(end), energies[0]

    def moved(
        self, points: Points, t: float = 1.0, *, inverse: bool = False, tol: float | None = None
    ) -> Points:
        """φ or φ⁻¹ at the time t, with the alignment. `tol` allows an error of so many widths."""
        found, t = None, float(checks.scalar("t", t, float))
        if not (inverse and self.flow.steps):  # fixed steps are inverted by Newton's method
            found = self._limit(lambda n: self.drafted(n, t, inverse=inverse)(points), t, tol)
        if found is None:
            z = points.astype(self.flow.points.dtype)
            return np.asarray(self.flow.inverse(z, t) if inverse else self.flow(z, t))
        return found

    def advanced(self, t: float) -> HostState:
        """The control points, their momenta and any carried points at the time t, unaligned."""
        unit = self.geodesic.unit if self.geodesic else 1.0
        # One tolerance serves all parts of the state, so the momenta are scaled to be lengths.
        scale = unit / (float(np.abs(np.asarray(self.flow.momenta)).max()) or 1.0)

        def joined(steps: int) -> np.ndarray:
            q, p, carried = self.track(steps, t).state()
            return np.concatenate([q, scale * p, q[:0] if carried is None else carried])

        count, carries = len(self.flow.control_points), has_control_points(self.flow)
        if (found := self._limit(joined, t, None)) is not None:
            q, p, carried = np.split(found, [count, 2 * count])
            return HostState(q, p / scale, carried if carries else None)
        path = self.flow.shoot(t1=t, save="end", carry=self.flow.points if carries else None)
        return HostState(*jax.tree.map(lambda x: np.asarray(x)[-1], (path.q, path.p, path.carried)))

    def drafted(self, steps: int, t: float, *, inverse: bool) -> Callable[[Points], Points]:
        """φ or φ⁻¹ by so many equal steps. The inverse shoots back from the end."""
        track = self._kept(steps, t, is_back=inverse)
        if not inverse:
            return lambda points: self.aligned(track.carried(points))
        undo = None if self.alignment is None else np.linalg.inv(self.alignment)
        return lambda points: track.carried(points if undo is None else transformed(points, undo))

    def drafted_determinants(self, steps: int) -> Callable[[Points], np.ndarray]:
        """det Dφ by so many equal steps, with the alignment."""
        track = self.track(steps)
        return lambda points: determinants_of(track.linearised(points)[1]) * self.growth

    def determinants(self, points: Points, tol: float | None = None) -> np.ndarray:
        """det Dφ at the points, with the alignment. `tol` is the error allowed in Dφ's entries."""
        unit = self.geodesic.unit if self.geodesic else 1.0
        found = self._limit(lambda n: unit * self.track(n).linearised(points)[1], 1.0, tol)
        if found is None:
            return np.asarray(self.flow.jacobian_determinant(points.astype(self.flow.points.dtype)))
        return determinants_of(found / unit) * self.growth

    @property
    def growth(self) -> float:
        """The determinant of the alignment."""
        return 1.0 if self.alignment is None else float(np.linalg.det(self.alignment[:-1, :-1]))

    def aligned(self, points: Points) -> Points:
        """Apply the alignment alone."""
        if self.alignment is None:
            return points
        return transformed(points, self.alignment).astype(points.dtype)

    def _limit(
        self, result: Callable[[int], np.ndarray], t: float, tol: float | None
    ) -> np.ndarray | None:
        """The result for the flow's own steps, or its limit; or None if a whole shot is needed."""
        if self.geodesic is None:
            return None
        if self.flow.steps is None:
            geodesic = self.geodesic
            allowed = geodesic.accuracy if tol is None else tol * geodesic.unit + geodesic.round_off
            return extrapolated(result, self.step_counts(t), allowed)
        found = result(self.flow.steps)
        return found if np.isfinite(found).all() else None


def determinants_of(matrices: np.ndarray) -> np.ndarray:
    """The determinant of each matrix. LAPACK takes ten times as long for small ones."""
    if matrices.shape[-1] == 2:
        return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]
    if matrices.shape[-1] != 3:
        return np.linalg.det(matrices)
    minors = (determinants_of(matrices[..., 1:, kept]) for kept in np.s_[1:, ::2, :2])
    return sum(sign * matrices[..., 0, k] * next(minors) for k, sign in enumerate((1, -1, 1)))  # type: ignore[return-value]
