"""What `regress` returns."""

import dataclasses
from collections.abc import Sequence
from typing import final, overload

import jax
import numpy as np
from jaxtyping import Float

from ..._base import checks
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.objects import Objects
from ..._data.shapes import Shape
from ..._data.specimens import FlowPoints
from ..._fitting import Status, in_words
from ..._flows import GeodesicFlow, HostedFlow, has_control_points
from ..._registration.verdict import CRUSHED
from .times import Clock, Times, finite_times

Subject = Shape | Objects
PerSubject = Float[np.ndarray, " subjects"]


@final
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Trend:
    """The geodesic that `regress` found. Call it with a time, or with a list, for the shape then.

    Whatever is given for each subject is in the order of the input.

    A trend within subjects, as from `Atlas.trend`, is the course of the mean subject. Its losses
    are sums of squares of the momenta within subjects, in the kernel's metric. Its `shapes` are the
    atlas's fits, and its fitted and constant shapes have each subject's own intercept. Its
    `objective`, `status` and `history` are the atlas's.

    Attributes:
        r2: R² = 1 − `loss`/`constant_loss`. It is NaN if the shapes do not differ, or if the search
            for a constant shape was interrupted.
        objective: ν·energy/2 + loss.
        energy: E, the squared length of the geodesic from the earliest time to the latest.
        loss: The sum of the losses of the subjects.
        constant_loss: The loss of the best shape that does not change: for landmarks, their mean.
        min_jacobian: The least det Dφ from the earliest time to the latest, at the shape's points
            and about a thousand around them.
        status: Why the search ended, as in `FitResult`.
        times: Each subject's time.
        shapes: The subjects, after any alignment.
        fitted: The trend's shape at each subject's time.
        residuals: The RMS distance between each subject and its fitted shape, as in
            `Registration.residual`.
        constant_residuals: The RMS distance between each subject and the constant shape.
        flow: The geodesic, which `hf.io.save` writes. Its points are the shape at the earliest
            time, and its own time runs from 0 then to 1 at the latest.
        history: The least objective so far after each evaluation, through all stages.
        notes: What was converted or assumed, from what the files say of themselves.
        settings: What was used, as in the command's report.
        slope: Within subjects, the common change of the momenta in a unit of time. Otherwise None.
        slopes: The same for each subject that has visits at two times or more, by its name.
        paces: How fast each of those subjects moves along the common slope, where 1 is the usual.
    """

    r2: float
    objective: float
    energy: float
    loss: float
    constant_loss: float
    min_jacobian: float
    status: Status
    times: Times = dataclasses.field(repr=False)
    shapes: Sequence[Subject] = dataclasses.field(repr=False)
    fitted: Sequence[Subject] = dataclasses.field(repr=False)
    residuals: PerSubject = dataclasses.field(repr=False)
    constant_residuals: PerSubject = dataclasses.field(repr=False)
    flow: GeodesicFlow = dataclasses.field(repr=False)
    history: Float[np.ndarray, " evaluations"] = dataclasses.field(repr=False)
    notes: tuple[str, ...] = dataclasses.field(repr=False)
    settings: dict[str, object] = dataclasses.field(repr=False)
    slope: Float[np.ndarray, "m d"] | None = dataclasses.field(default=None, repr=False)
    slopes: dict[str, Float[np.ndarray, "m d"]] = dataclasses.field(
        default_factory=dict, repr=False
    )
    paces: dict[str, float] = dataclasses.field(default_factory=dict, repr=False)

    @overload
    def __call__(self, t: float) -> Subject: ...

    @overload
    def __call__(self, t: Sequence[float] | Times) -> list[Subject]: ...

    def __call__(self, t: float | Sequence[float] | Times) -> Subject | list[Subject]:
        """The shape at time t, which may lie beyond those observed. It cannot be traced."""
        shapes = [self._at(time) for time in finite_times(t, "The time")]
        return shapes if np.ndim(t) else shapes[0]

    @property
    def converged(self) -> bool:
        """Whether the search reached a minimum."""
        return self.status == "converged"

    @property
    def message(self) -> str:
        """The status in words, with a remedy."""
        return in_words(self.status, by_epochs=False)

    @property
    def folds(self) -> bool:
        """Whether the map fails to be one to one: `min_jacobian` is not positive."""
        return not self.min_jacobian > 0

    def _at(self, time: float) -> Subject:
        flow, clock = self.flow, Clock.of(self.times)
        try:
            with jax.enable_x64(flow.points.dtype == "float64"):
                points = advanced(flow, float(clock.read(np.array(time)))).points
        except SolveError as error:
            raise SolveError(
                f"The trend cannot be followed to the time {time:.15g}. Ask for one nearer to "
                f"those observed, {clock.first:.15g} to {clock.first + clock.span:.15g}."
            ) from error
        return shaped_like(self.fitted[0], np.asarray(points), f"t={time:.15g}")


def warn_of_folds(trend: Trend) -> None:
    """Warn if the trend folds or crushes space between its earliest and its latest time."""
    if not trend.min_jacobian > CRUSHED:
        fault = (
            "folds" if trend.folds else f"crushes a volume to {trend.min_jacobian:.1e} of itself"
        )
        checks.warn(f"The trend {fault}. Raise {option('nu')} or {option('width')}.")


def advanced(flow: GeodesicFlow, time: float) -> GeodesicFlow:
    """The same geodesic, as a flow that starts at this time of the given one."""
    state = HostedFlow(flow, may_round=False).advanced(time)
    return GeodesicFlow(
        flow.H,
        state.points,
        momenta=state.p,
        control_points=state.q if has_control_points(flow) else None,
        solver=flow.solver,
    )


def shaped_like(subject: Subject, points: Float[np.ndarray, "n d"], name: str) -> Subject:
    """The subject under another name, with its points that are not missing replaced."""
    return dataclasses.replace(FlowPoints(subject).moved_to(points), name=name)  # type: ignore[return-value]
