"""Many geodesics from the same few points, shot side by side."""

from collections.abc import Callable
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float

from .._base.sizes import padded, rounded_up
from .._data.grids import Points
from .._hamiltonians import KernelHamiltonian
from .._integration import extrapolated
from ._stepped import HostState, SteppedGeodesic, Track

Rows = Float[np.ndarray, "shots entries"]
"""The flattened places or momenta of each shot."""
Numbers = Float[np.ndarray, " shots"]
Matrices = Float[np.ndarray, "shots entries entries"]

# Shots in one call, times their points. A fixed number of shots needs only one compilation, and
# this many keep the cores busy without wasting much on the last few shots of a search.
_POINTS_AT_ONCE = 128


class Ends(NamedTuple):
    """Where each shot ends: its last places and its last momenta."""

    places: Rows
    momenta: Rows


@final
class Bundle:
    """Shoots any number of momenta from the points q. H must not have the mean field's scale."""

    def __init__(self, H: KernelHamiltonian, q: Points) -> None:
        self._width = max(_POINTS_AT_ONCE // rounded_up(len(q)), 1)
        self._shape, self._q = q.shape, np.repeat(q[:, None], self._width, axis=1)
        self._geodesic = SteppedGeodesic(
            H, HostState(self._q, self._q), may_round=False, is_batch=True
        )
        self._H, self.unit = H, self._geodesic.unit

    def moved(self, change: Float[np.ndarray, " entries"]) -> "Bundle":
        """The bundle from points that are changed by so much."""
        return Bundle(self._H, self._q[:, 0] + change.reshape(self._shape).astype(self._q.dtype))

    def ends(self, momenta: Rows, steps: int) -> Ends:
        """Take so many steps of RK4."""
        return Ends(*self._each(momenta, steps, lambda track, _: [track.points(), track.state().p]))

    def misfits(
        self, momenta: Rows, goals: Rows, nu: float, steps: int
    ) -> tuple[Numbers, Rows, Numbers]:
        """J = ν E/2 + |q(1) − goal|², its gradient in the momenta, and E. NaN is a missing goal."""

        def read(track: Track, shots: slice) -> list[np.ndarray]:
            goal = self._side_by_side(goals[shots])
            residuals = np.where(np.isnan(goal), 0, track.points() - goal)
            return [residuals, track.pull_back({steps: 2 * residuals}).p, track.velocity]

        residuals, in_momenta, velocities = self._each(momenta, steps, read)
        energies = np.sum(momenta * velocities, axis=1)
        return (
            nu * energies / 2 + np.sum(residuals**2, axis=1),
            nu * velocities + in_momenta,
            energies,
        )

    def responses(self, momenta: Rows, steps: int, *, to_places: bool = False) -> list[Matrices]:
        """∂q(1)/∂p(0) and ∂p(1)/∂p(0) of each shot, or with `to_places` those in q(0)."""
        found = self._each(
            momenta, steps, lambda track, _: list(track.responses(to_places=to_places))
        )
        return [matrices.transpose(0, 2, 1) for matrices in found]

    def true_ends(self, momenta: Rows) -> Rows | None:
        """The places where the true geodesics end, or None if equal steps do not find them."""
        counts = self._geodesic.outset(HostState(self._q, 0 * self._q)).step_counts(1.0)
        counts = [count for count in counts if count > 4]  # a search has taken more than that
        return extrapolated(lambda n: self.ends(momenta, n).places, counts, self._geodesic.accuracy)

    def _side_by_side(self, rows: Rows) -> Float[np.ndarray, "points shots d"]:
        return padded(rows, self._width, "edge").reshape(-1, *self._shape).swapaxes(0, 1)

    def _each(
        self, momenta: Rows, steps: int, read: Callable[[Track, slice], list[np.ndarray]]
    ) -> list[np.ndarray]:
        """What `read` finds, which has the shape (..., points, shots, d), with the shots first."""
        parts = []
        for first in range(0, len(momenta), self._width):
            shots = slice(first, first + self._width)
            track = self._geodesic.shoot(
                HostState(self._q, self._side_by_side(momenta[shots])), steps
            )
            found = (np.moveaxis(x, -2, 0) for x in read(track, shots))
            parts.append([x.reshape(*x.shape[:-2], -1) for x in found])
        return [np.concatenate(arrays)[: len(momenta)] for arrays in zip(*parts, strict=True)]
