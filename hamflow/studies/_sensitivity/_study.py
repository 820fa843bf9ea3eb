"""The tangent map along a shot: Lyapunov exponents, singular values and conjugate points."""

import dataclasses
import math

import equinox as eqx
import jax
import numpy as np
import scipy.linalg

from ..._base import checks
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._integration import (
    Path,
    Repeater,
    ShotOptions,
    State,
    System,
    choose_solver,
    constraint_normals,
    degrees_of_freedom,
    fastest_rate,
    follow_tangents,
    posed,
    require_on_constraint,
)
from ...problems import Problem, resolve
from .._types import Callback, Row
from ._tangent_maps import conjugate_times, log_singular_values

# The whole tangent map of n coordinates has 4n² entries, and each step costs O(n³). So a larger
# system gets only its leading exponents by default.
_MOST_COORDINATES, _LEADING = 256, 8
_SMALL = 32  # coordinates, beyond which the many tangents of an implicit step cost too much
_ROWS = 100  # The times at which the singular values are reported.
_FRAMES, _FRAMES_IF_LARGE = 400, 50  # The least numbers of times at which frames are compared.
_ACCURACY = 1e-9  # of the short run, which sets any equal steps
_TURN = 0.5  # radians of the fastest small motion, at most, in an equal step
_LARGE_DRIFT = 1e-6  # The relative change of H above which the study warns.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SensitivityStudy:
    """The result of `sensitivity`, for the tangent map M(t) = ∂(q, p)(t)/∂(q, p)(0).

    Attributes:
        problem: The problem's name.
        rows: A row for each of 100 times. It has `t`; the `log_singular_values` of M(t), from the
            largest down; and the `exponents`, which are those logarithms divided by |t|.
        exponents: The finite-time Lyapunov exponents λ, which are the last row's `exponents`.
        pairing_error: The largest |λ_i + λ_{2n+1−i}|, which is 0 for a symplectic map. Under a
            constraint it only falls like 1/t. It is None unless all the exponents were found.
        conjugate_times: The times at which ∂q(t)/∂p(0) is singular, each repeated once for each
            dimension lost. Past the first of them, a geodesic is no longer the shortest path.
        conjugate_horizon: The time up to which conjugate times were sought. It is 0 if they were
            not, as for a system of over 256 coordinates, or where `count` leaves some exponents
            out.
        steps: The number of steps taken.
        drift: The largest relative change of H.
    """

    problem: str
    rows: list[Row]
    exponents: list[float]
    pairing_error: float | None
    conjugate_times: list[float]
    conjugate_horizon: float
    steps: int
    drift: float


def sensitivity(
    problem: str | Problem = "henon-heiles-chaotic",
    *,
    t1: float | None = None,
    steps: int | None = None,
    count: int | None = None,
    callback: Callback | None = None,
) -> SensitivityStudy:
    """Find the Lyapunov exponents and the conjugate points of a shot, from its tangent map.

    The tangents are followed as in `hf.lyapunov`, in float64, for any problem that `shoot` takes.

    Args:
        problem: A name from `hf.problems`, or `hf.problems.Problem(H, q0, p0)` for your own.
            Conjugate points are sought up to the problem's own `t1`.
        t1: The end time. The default is the problem's `long_time`, or else its `t1`.
        steps: The least number of steps. They are adaptive, except under a constraint and for a
            large separable H. There by default they are so short that the run to the problem's own
            `t1` is right to 1e-9.
        count: How many of the leading exponents to find. The default is all of them, or 8 for a
            system of over 256 coordinates.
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
        system, q, p = checks.cast(posed(problem.H, problem.q0, problem.p0), float)
        start = checks.cast(system.checked_start(q, p, None), float)
        require_on_constraint(system, start)
        every = 2 * degrees_of_freedom(system, start)
        if count is None:
            count = every if every <= 2 * _MOST_COORDINATES else _LEADING
        count = checks.count(option("count"), count)
        horizon = math.copysign(min(abs(end), abs(problem.t1) or abs(end)), end)
        least = 1 if steps is None else checks.count("steps", steps)
        shots = _Shots(system, start, horizon)
        path, growth = follow_tangents(
            system, start, count, "factor", **shots.options(end, _ROWS, least)
        )
        rows: list[Row] = []
        for t, logs, factor in zip(
            *(np.asarray(x)[1:] for x in (path.t, growth.logs, growth.factor)), strict=True
        ):
            values = log_singular_values(logs, factor)
            rows.append(
                {
                    "t": float(t),
                    "log_singular_values": values.tolist(),
                    "exponents": (values / abs(t)).tolist(),
                }
            )
            if callback is not None:
                callback(len(rows), _ROWS)
        conjugate = shots.conjugate_times() if count == every else []
        drift, taken = float(path.drift), int(path.stats.steps)
    if drift > _LARGE_DRIFT:
        checks.warn(
            f"H drifts by {drift:.1e}, so the exponents may be those of the steps and not of the "
            f"flow. Take more steps than {taken}, or stop earlier."
        )
    exponents = rows[-1]["exponents"]
    return SensitivityStudy(
        problem=problem.name,
        rows=rows,
        exponents=exponents,
        pairing_error=float(np.abs(np.add(exponents, exponents[::-1])).max())
        if count == every
        else None,
        conjugate_times=conjugate,
        conjugate_horizon=horizon if count == every else 0.0,
        steps=taken,
        drift=drift,
    )


class _Shots:
    """How one problem is stepped, and the search for its conjugate points up to `horizon`."""

    def __init__(self, system: System, start: State, horizon: float) -> None:
        self._system, self._start, self._horizon = system, start, horizon
        self._is_constrained = system.setting.constraint is not None
        self._turns = abs(horizon) * fastest_rate(system, start)  # of the fastest small motion
        # An adaptive method serves, but keeps no constraint, and is slow for many tangents.
        is_explicit = start[0].size > _SMALL and system.setting.separable
        self._method = "rattle8" if self._is_constrained else "verlet8" if is_explicit else None
        self._equal_steps = self._method and max(self._steps_to_settle(), self._turns / _TURN)

    def options(self, end: float, saves: int, least: int = 1) -> ShotOptions:
        """The options of a shot that takes at least one step between any two saved times."""
        if self._equal_steps:
            each = math.ceil(max(self._equal_steps * end / self._horizon, least) / saves)
            return ShotOptions(t1=end, save=saves + 1, solver=self._method, steps=each * saves)
        options = ShotOptions(t1=end, save=saves + 1, max_step=abs(end) / max(saves, least))
        if self._start[0].size > _SMALL or not self._system.is_users_own:
            options.update({"solver": "dopri8", "rtol": 1e-11})
        return options

    def _steps_to_settle(self) -> int:
        """Return the first power of two of equal steps at which the end state has settled."""
        solver = choose_solver(self._method, 1, self._system.setting, float)
        repeater, earlier = Repeater(self._system, solver), np.array(np.inf)
        for count in (2**k for k in range(2, 18)):
            y, _ = repeater.advance(
                self._start, repeater.start(self._start), self._horizon / count, count
            )
            if (
                np.abs((state := np.array(y[:2])) - earlier).max()
                <= _ACCURACY * np.abs(state).max()
            ):
                return count
            earlier = state
        raise SolveError(
            f"The state at t = {self._horizon:.6g} does not settle as the steps shrink. Give the "
            "problem an earlier t1, and a smooth Hamiltonian."
        )

    def conjugate_times(self) -> list[float]:
        system, start, size = self._system, self._start, self._start[0].size
        free = size - system.setting.coordinates.time_dependent
        pushes = np.eye(free, size)  # the changes of p(0) that are allowed
        if self._is_constrained:
            held = np.asarray(_normals(system, start))[1, :, size : size + free]
            pushes = scipy.linalg.null_space(held).T @ pushes
        least = (
            _FRAMES if size <= _SMALL else int(np.clip(4 * self._turns, _FRAMES_IF_LARGE, _FRAMES))
        )
        for count in least * 4 ** np.arange(4):
            options = self.options(self._horizon, int(count))
            path, growth = follow_tangents(
                system, start, np.hstack([0 * pushes, pushes]), "frame", **options
            )
            t, distinct = np.unique(np.abs(path.t), return_index=True)
            frames = np.asarray(growth.frame).reshape(len(path.t), -1, 2, size)[
                distinct, :, :, :free
            ]
            if self._is_constrained:
                frames = self._completed(frames, path, distinct)
            # Any units give the same times. In these, q and p turn into each other slowly: the
            # first step shows how fast a change of p moves q, which is made the fastest rate.
            of_q, of_p = (np.linalg.norm(frames[1, : len(pushes), k], 2) for k in (0, 1))
            unit = of_q / of_p * t[-1] / t[1] / max(self._turns, 1) or 1
            for factor in unit * 4.0 ** np.array([0, -1, 1, -2]):  # as the rate changes on the way
                scaled = (frames * [[1], [factor]]).reshape(len(t), free, -1)
                if (found := conjugate_times(np.sign(self._horizon) * t, scaled)) is not None:
                    return found
        raise SolveError("The tangent map turns too fast to find conjugate points. Stop earlier.")

    def _completed(self, frames: np.ndarray, path: Path, distinct: np.ndarray) -> np.ndarray:
        """Project the changes of p on the constraint, and add its normals as changes of q.

        The rows then span half of the whole phase space, and the new ones never lose a dimension.
        """
        flat, free = self._system.setting.coordinates.flat, frames.shape[-1]
        states = jax.vmap(flat)(path.q)[distinct], jax.vmap(flat)(path.p)[distinct], None
        normals = np.asarray(eqx.filter_vmap(_normals, in_axes=(None, 0))(self._system, states))[
            :, 0, :, :free
        ]
        frames[:, :, 1] -= frames[:, :, 1] @ np.linalg.pinv(normals) @ normals
        return np.concatenate([frames, np.stack([normals, 0 * normals], axis=2)], axis=1)


_normals = eqx.filter_jit(constraint_normals)
