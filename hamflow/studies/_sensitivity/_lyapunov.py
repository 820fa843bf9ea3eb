"""The tangent map along a shot: Lyapunov exponents, singular values and conjugate points."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..._base import checks
from ..._base.errors import SolveError
from ..._hamiltonians import value_of
from ..._integration import Repeater, shoot, system_of
from ...problems import Problem, resolve
from ...solvers import GaussLegendre
from .._types import Callback, Row
from ._tangent_maps import TangentProduct, conjugate_times

# The tangent map of n coordinates of q has 4n² entries, and each factorisation of it costs O(n³).
_MOST_COORDINATES = 256
_ROWS = 100  # The times at which the singular values are reported.
_STRETCH = 8  # The most steps between two QR factorisations of the product.
# The error aimed at in the short run, which sets the step. Doubling the steps of a method of order
# 8 gains a factor of 256, so two runs may differ by 100 times this.
_ACCURACY = 1e-8
_LARGE_DRIFT = 1e-6  # The relative change of H above which the study warns.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SensitivityStudy:
    """The result of `sensitivity`, for the tangent map M(t) = ∂(q, p)(t)/∂(q, p)(0).

    Attributes:
        problem: The problem's name.
        rows: A row for each of 100 times. It has `t`; the `log_singular_values` of M(t), from the
            largest down; and the `exponents`, which are those logarithms divided by |t|.
        exponents: The finite-time Lyapunov exponents λ, which are the last row's `exponents`.
        pairing_error: The largest |λ_i + λ_{2n+1−i}|, which is 0 for a symplectic map.
        conjugate_times: The times at which ∂q(t)/∂p(0) is singular, each repeated once for each
            dimension lost. Past the first of them, a geodesic is no longer the shortest path.
        conjugate_horizon: The time up to which conjugate times were sought.
        steps: The number of steps taken.
        drift: The largest relative change of H.
    """

    problem: str
    rows: list[Row]
    exponents: list[float]
    pairing_error: float
    conjugate_times: list[float]
    conjugate_horizon: float
    steps: int
    drift: float


def sensitivity(
    problem: str | Problem = "henon-heiles-chaotic",
    *,
    t1: float | None = None,
    steps: int | None = None,
    callback: Callback | None = None,
) -> SensitivityStudy:
    """Find the Lyapunov exponents and the conjugate points of a shot, from its tangent map.

    The shot and its derivative take Gauss–Legendre steps of order 8, in float64.

    Args:
        problem: A name from `hf.problems`, or `hf.problems.Problem(H, q0, p0)` for your own.
            Conjugate points are sought up to the problem's own `t1`.
        t1: The end time. The default is the problem's `long_time`, or else its `t1`.
        steps: The least number of steps. By default the steps are so short that the run to the
            problem's own `t1` is right to 1e-8.
        callback: Called with the number of rows done and their total.

    Raises:
        SolveError: If the flow blows up, or the steps are too long to converge.

    Examples:
        >>> H = hf.Hamiltonian(lambda q, p: (p @ p - q @ q) / 2)  # a saddle
        >>> study = hf.studies.sensitivity(hf.problems.Problem(H, [1.0], [0.0]))
        >>> np.round(study.exponents, 6).tolist()
        [1.0, -1.0]
        >>> figure = hf.plot.sensitivity(study)
    """
    with jax.enable_x64(True):
        problem = resolve(problem)
        t1 = (problem.long_time or problem.t1) if t1 is None else t1
        end = float(checks.scalar("t1", t1, float))
        if end == 0:
            raise ValueError("t1 is 0, where the tangent map is the identity. Give another time.")
        tangents = _TangentStepper(problem)
        horizon = float(np.sign(end) * min(abs(end), abs(problem.t1) or abs(end)))
        needed = tangents.steps_for(horizon)
        wanted = needed * end / horizon if steps is None else checks.count("steps", steps)
        each = int(np.ceil(wanted / _ROWS))
        count = min(each, _STRETCH)
        stretches = math.ceil(each / count)
        total = _ROWS * stretches * count

        product, energies = TangentProduct(len(tangents.start)), [tangents.energy]
        rows: list[Row] = []
        maps = tangents.maps(end / total, count, _ROWS * stretches)
        for k, (matrix, energy) in enumerate(maps, 1):
            product.multiply(matrix)
            energies.append(energy)
            if k % stretches == 0:
                t, logs = end * (len(rows) + 1) / _ROWS, product.log_singular_values()
                exponents = logs / abs(t)
                rows.append(
                    {"t": t, "log_singular_values": logs.tolist(), "exponents": exponents.tolist()}
                )
                if callback is not None:
                    callback(len(rows), _ROWS)
        conjugate = tangents.conjugate_times(horizon, max(4 * needed, 400))
    drift = float(np.max(np.abs(np.array(energies) - energies[0])) / (abs(energies[0]) or 1))
    if drift > _LARGE_DRIFT:
        checks.warn(
            f"H drifts by {drift:.1e}, so the exponents may be those of the steps and not of the "
            f"flow. Take more steps than {total}, or stop earlier."
        )
    return SensitivityStudy(
        problem=problem.name,
        rows=rows,
        exponents=rows[-1]["exponents"],
        pairing_error=float(np.abs(exponents + exponents[::-1]).max()),
        conjugate_times=conjugate,
        conjugate_horizon=horizon,
        steps=total,
        drift=drift,
    )


class _TangentStepper:
    """Takes steps of one problem together with their Jacobian, from one compilation."""

    def __init__(self, problem: Problem) -> None:
        q0, p0 = (np.asarray(x, float) for x in (problem.q0, problem.p0))
        q, p, _ = system_of(problem.H, "sensitivity").checked_start(q0, p0, None)
        if q.size > _MOST_COORDINATES:
            raise ValueError(
                f"The tangent map of {q.size} coordinates is too large to follow. "
                f"Give at most {_MOST_COORDINATES}."
            )
        H = checks.cast(problem.H, q.dtype)
        system = system_of(H)
        system.warn_before_run()
        self._shot = H, q, p
        self.start, self.energy = np.r_[np.ravel(q), np.ravel(p)], float(H(q, p))
        repeater = Repeater(system, GaussLegendre(stages=4))

        def advance(flat: Array, h: Array, count: Array) -> tuple[Array, tuple[Array, Array]]:
            """Return the state after `count` steps, and beside it that state again with its H."""
            q0, p0 = flat.reshape(2, *q.shape)
            y = q0, p0, None
            q1, p1, _ = repeater.advance(y, repeater.start(y), h, count)[0]
            end = jnp.stack([q1, p1]).ravel()
            return end, (end, value_of(H, q1, p1))

        self._advance = jax.jit(jax.jacfwd(advance, has_aux=True))

    def maps(
        self, h: float, count: int, times: int
    ) -> Iterator[tuple[Float[np.ndarray, "state state"], float]]:
        """Yield, `times` times, the Jacobian of the next `count` steps and H after them."""
        y = self.start
        for k in range(times):
            matrix, (y, energy) = jax.device_get(self._advance(y, h, count))
            if not np.isfinite(matrix).all():
                raise SolveError(
                    f"A step did not converge near t = {h * count * k:.6g}. Take more steps; if "
                    "the time reached stays the same, the flow blows up there, so stop before it."
                )
            yield matrix, float(energy)

    def steps_for(self, t: float) -> int:
        """Return the first power of two of steps at which the state and M(t) have settled."""
        earlier: tuple[np.ndarray, np.ndarray] | None = None
        for count in 2 ** np.arange(2, 16):
            matrix, (y, _) = jax.device_get(self._advance(self.start, t / count, int(count)))
            if earlier is not None and all(
                np.abs(new - old).max() <= 100 * _ACCURACY * np.abs(new).max()
                for new, old in zip((matrix, y), earlier, strict=True)
            ):
                return int(count)
            if count == 256 and not np.isfinite(y).all():
                shoot(*self._shot, t1=t, save="end")  # this raises if the flow blows up
            earlier = matrix, y
        raise SolveError(
            f"The state at t = {t:.6g} does not settle as the steps shrink. Give the problem an "
            "earlier t1, and a smooth Hamiltonian."
        )

    def conjugate_times(self, t: float, steps: int) -> list[float]:
        """Return the times up to t at which ∂q/∂p(0) is singular, using at least `steps` steps."""
        # Any units give the same times. In these, q and p turn into each other slowly.
        n = len(self.start) // 2
        first = next(self.maps(t / steps, 1, 1))[0]
        dq_dp, dp_dq = (float(np.linalg.norm(block, 2)) for block in (first[:n, n:], first[n:, :n]))
        dp_dq = max(dp_dq, 1 / steps**2 / (dq_dp or 1))  # it is 0 for a free particle
        units = np.repeat([np.sqrt(dq_dp / dp_dq) or 1, 1], n)
        for count in (steps, 4 * steps, 16 * steps):
            maps = [m * units[None] / units[:, None] for m, _ in self.maps(t / count, 1, count)]
            if (times := conjugate_times(maps, t / count)) is not None:
                return times
        raise SolveError("The tangent map turns too fast to find conjugate points. Stop earlier.")
