"""Geodesics that are stepped from the host, on NumPy's arrays, with code that many shots share.

`_integration/_stepwise.py` makes the code independent of the steps and the times. This file makes
it nearly independent of the sizes too: it adds particles without momentum, which act on nothing.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast, final

import jax
import numpy as np

from .. import kernels
from .._base import checks
from .._base.sizes import Padding, padded, rounded_up
from .._data.grids import Points
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import (
    SCHEMES,
    ParticleSystem,
    Rates,
    Scheme,
    SideBySide,
    State,
    Stepper,
    Steps,
    with_the_field,
)
from .._sums.tiling import is_spread
from . import _tangents

# The numbers of steps of RK4 that are tried for an accurate shot. Each has about a quarter of the
# error of the one before.
_STEP_COUNTS = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128)

_MOST_BYTES = 2**29  # of the stages that a shot keeps
# Further points are carried in chunks of these few sizes, since each size is compiled. Every chunk
# sums over the particles again, so a size serves for only a few chunks, unless it is the largest.
_CHUNKS = (2**9, 2**12, 2**15, 2**18)
_MOST_CHUNKS = 3

# An accurate shot is right to this share of a width, which is what an adaptive shot gives by
# default, or else to a tenth of the kernel's own tolerance.
_ACCURACY = {"float64": 1e-8, "float32": 1e-4}

# Beside a kernel's tolerance of this size, the round-off of float32 is nothing, and it halves the
# time. That holds for points within so many widths of the origin.
_ROUGH_KERNEL = 1e-3
_ROUGH_REACH = 500


class HostState(NamedTuple):
    """The particles, their momenta, and any points that they carry; or a gradient in those."""

    q: Points
    p: Points
    carried: Points | None = None

    @property
    def points(self) -> Points:
        """The points that a loss sees."""
        return self.q if self.carried is None else self.carried


def can_be_stepped(H: KernelHamiltonian, start: HostState, steps: int) -> bool:
    """Whether a `SteppedGeodesic` can take so many steps from this start.

    A kernel with a box needs the checks of a whole shot, points on several devices must stay there,
    and a whole shot knows how to trade time for memory.
    """
    return _fits(start, steps) and not (is_spread(start) or kernels.domains(H))


def _fits(start: HostState, steps: int) -> bool:
    state_bytes = sum(x.nbytes for x in start if x is not None)
    return steps * Steps.bytes_of_a_step(state_bytes) <= _MOST_BYTES


@final
class SteppedGeodesic:
    """The geodesics of a Hamiltonian, for starts of about the size and the place of one start.

    Args:
        H: The Hamiltonian.
        like: A start, whose type the results have.
        may_round: Whether to compute in float32 where the kernel's tolerance hides its round-off.
        is_batch: Whether all arrays have a second axis, for shots that are taken side by side.

    Attributes:
        dtype: The type in which it computes.
        unit: The shortest length over which the kernel changes.
        round_off: The distance below which its results differ by round-off alone.
        accuracy: The distance within which an accurate shot must find the true geodesic.
    """

    def __init__(
        self,
        H: KernelHamiltonian,
        like: HostState,
        *,
        may_round: bool = True,
        is_batch: bool = False,
    ) -> None:
        q = np.asarray(like.q)
        tol, self.unit = kernels.least_tolerance_of(H.kernel), kernels.known_length(H.kernel, q)
        reach = max(np.abs(q).max(), np.abs(np.asarray(like.points)).max(initial=0))
        is_rough = may_round and tol >= _ROUGH_KERNEL and reach <= _ROUGH_REACH * self.unit
        self.dtype = np.dtype("float32" if is_rough else q.dtype)
        self.round_off = float(8 * np.finfo(self.dtype).eps * reach)
        self.accuracy = max(_ACCURACY[self.dtype.name], tol / 10) * self.unit + self.round_off
        self._is_linear = tol > 0
        self._like, self._scale = like, momentum_scale(H, q)
        # The mean field's factor 1/N would count the padding, so it is applied on the host.
        plain = KernelHamiltonian(H.kernel, nugget=H.nugget)
        system = ParticleSystem(checks.cast(plain, self.dtype))
        self._stepper = Stepper(SideBySide(system) if is_batch else system)
        self.is_batch = is_batch

    def shoot(self, start: HostState, steps: int, t: float = 1.0, solver: str = "rk4") -> "Track":
        """Take so many equal steps to the time t."""
        return self.through(start, [t / steps] * steps, solver)

    def through(self, start: HostState, lengths: Sequence[float], solver: str = "rk4") -> "Track":
        """Take steps of these lengths, of which there is at least one."""
        scheme = SCHEMES[solver] if solver else Scheme((), ())
        given = self.filled(start._replace(p=start.p / self._scale), "edge")
        return Track(self, start, Steps(self._stepper, given, lengths, scheme), self._scale)

    def outset(self, start: HostState) -> "Track":
        """The cheapest shot, which is enough for the `velocity`, the `energy` and `step_counts`."""
        return self.shoot(start, 1, solver="euler")

    def idle(self) -> "Track":
        """A shot of one step that evaluates nothing. Using it compiles what any shot would need."""
        return self.shoot(self._like, 1, solver="")

    def filled(self, state: HostState, mode: Padding) -> State:
        """The state as the compiled code takes it. `mode` says how to pad all but the momenta."""

        @np.errstate(over="ignore")
        def fill(rows: Points, mode: Padding) -> Points:
            count = rounded_up(len(rows), is_linear=self._is_linear)
            return padded(np.asarray(rows, self.dtype), count, mode)

        q, p, z = state  # compiled code takes NumPy's arrays for JAX's
        return cast(State, (fill(q, mode), fill(p, "zeros"), None if z is None else fill(z, mode)))


@final
class Track:
    """One shot of a `SteppedGeodesic`. Where it fails, its arrays are not finite."""

    def __init__(
        self, geodesic: SteppedGeodesic, start: HostState, steps: Steps, scale: int
    ) -> None:
        self._geodesic, self._start, self._steps, self._scale = geodesic, start, steps, scale

    def points(self, step: int = -1) -> Points:
        """The points that a loss sees, after so many steps."""
        return self._moved(0 if self._start.carried is None else 2, step)

    def state(self, step: int = -1) -> HostState:
        """The whole state after so many steps."""
        q, p, z = self._start
        momenta = np.asarray(self._steps.states[step][1], p.dtype)[: len(q)] * self._scale
        return HostState(self._moved(0, step), momenta, None if z is None else self._moved(2, step))

    @property
    def velocity(self) -> Points:
        """The particles' velocities at the start."""
        return self._steps.first_rates[0][: len(self._start.q)].astype(self._start.q.dtype)

    @property
    def energy_in_q(self) -> Points:
        """The gradient of E = 2H in the particles' places at the start."""
        return -2 * self._steps.first_rates[1][: len(self._start.q)].astype(self._start.q.dtype)

    def step_counts(self, t: float) -> list[int]:
        """The numbers of steps to the time t that can be trusted, and that memory can hold.

        Two particles could jump over each other unnoticed if a step moved them by several widths.
        """
        travel = abs(t) * float(np.abs(self.velocity).max()) / self._geodesic.unit
        return [n for n in _STEP_COUNTS if 2 * n >= travel and _fits(self._start, n)]

    def energy(self) -> tuple[float, Points]:
        """E = 2H, and its gradient in the initial momenta."""
        velocity = self.velocity / self._scale
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.sum(self._start.p * velocity)), 2 * velocity

    def pull_back(self, in_points: Mapping[int, Points]) -> HostState:
        """The gradient in the start, from the gradients in `points` after some numbers of steps."""
        q, _, z = self._start
        none = np.zeros_like(q)

        def as_state(gradient: Points) -> HostState:
            return HostState(gradient, none) if z is None else HostState(none, none, gradient)

        given = {k: self._geodesic.filled(as_state(g), "zeros") for k, g in in_points.items()}
        in_q, in_p, in_carried = jax.tree.map(
            lambda gradient, like: np.asarray(gradient, like.dtype)[: len(like)],
            self._steps.pull_back(given),
            tuple(self._start),
        )
        return HostState(in_q, in_p / self._scale, in_carried)

    def responses(self, *, to_places: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """How the last places and true momenta change with each entry of the first momenta.

        With `to_places`, it is each entry of the first places that changes.
        Each array has the shape (entries, *points). No points may be carried.
        """
        p, filled = self._start.p, self._steps.states[0][1]
        one = (len(filled), 1, *filled.shape[2:]) if self._geodesic.is_batch else filled.shape
        axes = np.eye(math.prod(one), dtype=filled.dtype).reshape(-1, *one)
        entries = len(axes) // len(filled) * len(p)
        axes = np.ascontiguousarray(np.broadcast_to(axes, (len(axes), *filled.shape)))
        none = np.zeros_like(axes)
        start = (axes, none, None) if to_places else (none, axes / self._scale, None)
        changes = self._steps.push_on(start)[:2]  # type: ignore[arg-type]
        places, momenta = (np.asarray(x, p.dtype)[:entries, : len(p)] for x in changes)
        return places, momenta

    def carried(self, points: Points) -> Points:
        """Where further points end."""
        return self._carry(points[None], with_the_field)[0]

    def linearised(self, points: Points) -> tuple[Points, np.ndarray]:
        """Where further points end, and Dφ at each."""
        dim, unit = math.prod(points.shape[1:]), self._geodesic.unit
        offsets = unit * np.eye(dim + 1, dim, -1).reshape(dim + 1, 1, *points.shape[1:])
        blocks = self._carry(points + offsets.astype(points.dtype), _tangents.rates)
        columns = (blocks[1:] - blocks[:1]).reshape(dim, len(points), dim) / unit
        return blocks[0], np.moveaxis(columns, 0, 2)

    def _moved(self, part: int, step: int) -> Points:
        """Add a change to the start as it was given, whose digits the steps may not have had."""
        given = self._start[part]
        assert given is not None
        first, later = (np.asarray(self._steps.states[k][part])[: len(given)] for k in (0, step))
        return given + (later - first)

    def _carry(self, blocks: np.ndarray, rates: Rates) -> np.ndarray:
        """The end of an array whose blocks each have a row for every point."""
        count, found = blocks.shape[1], np.empty_like(blocks)
        sizes = [size for size in _CHUNKS if size * len(blocks) <= 2 * _CHUNKS[-1]] or _CHUNKS[:1]
        size = next((size for size in sizes if count <= _MOST_CHUNKS * size), sizes[-1])
        for first in range(0, count, size):
            chunk = blocks[:, first : first + size]
            start = np.concatenate(
                [padded(block, size, "edge") for block in chunk], dtype=self._geodesic.dtype
            )
            change = np.asarray(self._steps.carry(start, rates)) - start
            change = change.reshape(len(blocks), size, *blocks.shape[2:])
            found[:, first : first + size] = chunk + change[:, : chunk.shape[1]]
        return found
