"""Estimate an atlas: fit every subject from the template, move the template, and repeat.

At a minimum of Σ_k [ν E_k/2 + loss_k] the momenta sum to zero. Where deformations are small,
Newton's step towards that minimum is to shoot the template by the mean momenta, and to subtract the
mean from each subject's momenta. Since the step is a flow, it cannot fold a mesh. An image is
instead made anew, as the mean of the subjects' images at their new momenta.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor
from typing import cast

import numpy as np
from jaxtyping import Float

from ..._base import blas, checks
from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.specimens import images_of
from ..._fitting import Status
from ..._flows import HostedFlow, radius
from ..._imaging.labels import has_labels
from ..._registration.registrar import BATCH, Assessment, Fitted, Registrar
from ..._registration.remote import Remote
from ..._registration.stages import Stage
from ..._registration.targets import aligned_to, framed
from ..._registration.terms.base import Seen
from . import workers
from .cohort import Cohort
from .joint_step import joint_step
from .mean_images import FlatVoxels, mean_voxels, voxels_of, with_voxels
from .state import Record, State
from .typical import fixed_order
from .workers import Device, Poll

ROUNDS = 30
"""How often the template may move by default, once the coarse stages are over."""

_SHORT_FIT = 30  # evaluations, while the template is still far from its place
_NEAR = 10  # times the gain at which the template has settled: from there on, fits run to their end
# A stranger has both this many times the median objective, and a geodesic this many radii long.
# Teeth of three genera reach about 2 and 1.2, and a skull among them 130 and 10.
_STRANGE_OBJECTIVE, _STRANGE_DISTANCE = 20, 3


class Estimation:
    """The rounds of one atlas. JAX must be set to the precision of the cohort's plan.

    With an executor, its workers fit the subjects.

    Attributes:
        cohort: The subjects and the plan.
        rounds: How often the template may move in the last stage. With 0 it never does.
        state: What has been found so far.
        registrar: The registrar whose source is the present template.
        targets: The cohort's subjects, aligned as the state has them.
        indices: The index of each of `targets` among all the subjects that were given.
    """

    def __init__(
        self, cohort: Cohort, rounds: int | None = None, executor: Executor | None = None
    ) -> None:
        self.cohort = cohort
        self.rounds = ROUNDS if rounds is None else checks.count(option("rounds"), rounds, least=0)
        self._first = Registrar(cohort.plan)
        self._remote = None if executor is None else Remote(executor, self._first)
        self.indices, self.targets = list(cohort.targets), list(cohort.targets.values())
        self._order = fixed_order([target.given for target in self.targets])
        points, given = cohort.plan.term.points, cohort.plan.control.points
        self._devices = workers.devices_for(len(points))
        q, still = points if given is None else given, np.eye(points.shape[1] + 1)
        alignments = [still if t.alignment is None else t.alignment for t in self.targets]
        momenta = np.zeros((len(self.targets), *q.shape))
        records, voxels = [Record() for _ in self.targets], voxels_of(cohort.plan.term.source)
        poses = np.array(alignments)
        state = State(points, voxels, q, momenta, poses, records, momenta, records, self.rounds)
        self._adopt(state.opened())

    def resume(self, state: State) -> None:
        """Go on from a state of the same estimation, to the result of an unbroken run.

        The state may have had another limit on the rounds. The last round that a limit allows is
        unlike the others: its fits run to their end, and the template does not move after it. So
        a round that is the last under only one of the two limits is taken again.

        Raises:
            ValueError: If the template has moved more often than is now allowed.
        """
        if state.moves > self.rounds:
            raise ValueError(
                f"The template has moved {state.moves} times already, which is more than "
                f"{option('rounds', self.rounds)} allows. Give "
                f"{option('rounds', state.most_moves)} as before, or start again."
            )
        if (state.moves == state.most_moves) != (state.moves == self.rounds):
            state = state.rewound()
        self._adopt(dataclasses.replace(state, most_moves=self.rounds))

    @property
    def kept(self) -> list[int]:
        """The places in `targets` of the subjects whose fits have not failed."""
        return [k for k, record in enumerate(self.state.records) if record.error is None]

    @property
    def pending(self) -> list[int]:
        """The places of the kept subjects that the present round has still to fit."""
        return [k for k in self.kept if self.state.records[k].rounds == len(self.state.history)]

    @property
    def strangers(self) -> list[int]:
        """The places of the meshes or images that the last round showed to be of another kind.

        Such a subject would drag the template off, and its fit would never end. So it does not move
        the template, and its fits stay short.
        """
        records, term = self.state.opening_records, self.cohort.plan.term
        if term.is_matched or not self.rounds:
            return []
        usual = np.median([record.objective for record in records if record.error is None])
        far = (_STRANGE_DISTANCE * radius(term.body)) ** 2
        return [
            k
            for k in self.kept
            if records[k].objective > _STRANGE_OBJECTIVE * usual and records[k].energy > far
        ]

    @property
    def failures(self) -> dict[int, Exception]:
        """The error of each subject that is left out, by its index among all that were given."""
        records = zip(self.indices, self.state.records, strict=True)
        failed = {index: SolveError(r.error) for index, r in records if r.error is not None}
        return dict(sorted({**self.cohort.left_out, **failed}.items()))

    def run(self, callback: Callable[[int, int], object] | None = None) -> None:
        """Take rounds until `state.status` is set.

        `callback` is told of the rounds that are over and the subjects that are pending, after each
        fit. The state can be saved then, or after an interrupt.

        Raises:
            SolveError: If too few subjects can be fitted.
        """
        while self.state.status is None:
            count = len(self.pending)
            with contextlib.closing(self._fits()) as fits:
                for done, (k, found) in enumerate(fits, 1):
                    self._record(k, found)
                    if callback is not None:
                        callback(len(self.state.history), count - done)
            self._end_round()

    def _fits(self) -> Generator[tuple[int, Fitted | SolveError], None, None]:
        """Fit the pending subjects: in batches as far as they allow it, and the rest one by one.

        The batches are those of an unbroken round, so that a resumed run has the same results.
        """
        state, pending = self.state, set(self.pending)
        order = [k for k in self._order if state.opening_records[k].error is None]
        for batch in map(np.ndarray.tolist, np.array_split(order, -(-len(order) // BATCH))):
            if pending.intersection(batch):
                targets = [self.targets[k] for k in batch]
                found = self.registrar.fit_together(targets, state.opening_momenta[batch])
                yield from (
                    (k, fit) for k, fit in zip(batch, found, strict=True) if fit and k in pending
                )
        if self._remote is None:
            yield from workers.each(self._fit, self.pending, self._devices)
        elif left := {k: self.targets[k] for k in self.pending}:
            searches = {k: (state.momenta[k], [self._stage_of(k)]) for k in left}
            yield from self._remote.fit(self.registrar, left, searches)

    def assessments(self) -> Iterator[tuple[int, Assessment | SolveError]]:
        """Each kept subject's place, and its registration from the template, with any warnings."""
        with contextlib.closing(workers.each(self._assess, self.kept, self._devices)) as each:
            for k, found in each:
                if self.state.status is None and isinstance(found, Assessment):
                    # After an interrupt, the latest fit may have been from an earlier template.
                    self.state.records[k].objective = found.result.objective
                yield k, found

    @property
    def objective(self) -> float:
        """The sum of the objectives of the subjects' latest fits."""
        return sum(self.state.records[k].objective for k in self._kept_in_order())

    def leave_out(self, k: int, error: SolveError) -> None:
        """Go on without a subject that has failed, if enough others are left."""
        self.state.records[k].error = str(error)
        if len(self.kept) < min(2, len(self.targets)):
            raise SolveError(f"Too few subjects can be fitted. {self.targets[k].label}: {error}")

    def _adopt(self, state: State) -> None:
        self.state = state
        self.registrar = self._at(self.state)
        self._by_device = {self._devices[0]: self.registrar}
        if self.cohort.plan.options.align != "none":
            self.targets = list(map(framed, self.targets, state.alignments))

    def _at(self, state: State) -> Registrar:
        """The registrar whose source is the template of this state."""
        plan = self.cohort.plan
        template = with_voxels(plan.term.flow_points.moved_to(state.points), state.voxels)
        is_apart = plan.control.points is not None
        return self._first.moved(template, state.control_points if is_apart else None)

    def _on(self, device: Device) -> Registrar:
        """A registrar whose arrays are on the device of this thread."""
        if device not in self._by_device:
            self._by_device[device] = self._at(self.state)
        return self._by_device[device]

    def _kept_in_order(self) -> list[int]:
        return [k for k in self._order if self.state.records[k].error is None]

    def _shaping(self) -> list[int]:
        """The subjects that move the template, in their fixed order."""
        strangers = self.strangers
        return [k for k in self._kept_in_order() if k not in strangers]

    @property
    def _is_coarse(self) -> bool:
        return len(self.state.history) < len(self.registrar.stages) - 1

    @functools.cached_property
    def _is_voted(self) -> bool:
        """Whether the template is an image of labels, for which the subjects vote."""
        return all(any(map(has_labels, images_of(t.given).values())) for t in self.targets)

    @property
    def _is_short(self) -> bool:
        """Whether this round's fits are cut short, since the template is about to move."""
        is_last = self.state.is_near or self.state.moves >= self.rounds
        return self._is_coarse or not (is_last or self.cohort.plan.term.is_matched)

    def _stage_of(self, k: int) -> Stage:
        """A subject's stage. The coarse stages take a round each, and the last takes the rest."""
        stages = self.registrar.stages
        if self._is_coarse:
            return stages[len(self.state.history)]
        return stages[-1]._replace(
            limit=_SHORT_FIT if self._is_short or k in self.strangers else None
        )

    def _fit(self, k: int, device: Device, poll: Poll) -> Fitted | SolveError:
        start = self.state.momenta[k]
        try:
            return self._on(device).fit(
                self.targets[k], poll, start=start, stages=[self._stage_of(k)]
            )
        except SolveError as error:
            return error

    def _record(self, k: int, found: Fitted | SolveError) -> None:
        if isinstance(found, SolveError):
            return self.leave_out(k, found)
        before = self.state.records[k]
        record = Record(
            rounds=before.rounds + 1,
            objective=found.objective,
            energy=found.energy,
            status=found.status,
            is_second_start=found.is_second_start,
            history=[*before.history, *found.history.tolist()],
            stage_ends=before.stage_ends + [len(before.history) + end for end in found.stage_ends],
        )
        # One statement stores both, so that an interrupt is unlikely to come between them.
        self.state.momenta[k], self.state.records[k] = np.asarray(found.flow.momenta), record

    def _end_round(self) -> None:
        """End the estimation, or move the template. An interrupt leaves the state as it was."""
        state, kept = self.state, self._shaping()
        after = dataclasses.replace(state, history=[*state.history, self.objective])
        if not self.rounds:
            return self._adopt(after.opened() if self._is_coarse else _ended(after, "converged"))
        take_step = self._joint_step if self.registrar.is_dense else self._mean_step
        gain, moved = take_step(after, kept)
        if self._is_voted and state.moves:
            # Whole labels cannot follow a step of less than a voxel, so the promised gain never
            # vanishes. What the last move really gained tells whether another is worth making.
            gain = min(gain, after.history[-2] - after.history[-1])
        settled = (
            self.registrar.tol * sum(state.records[k].objective for k in kept) + self._round_off()
        )
        if not self._is_short and gain <= settled:
            return self._adopt(_ended(after, "converged"))
        if not self._is_short and state.moves >= self.rounds:
            return self._adopt(_ended(after, "max_rounds"))
        if not self._is_coarse:
            moved.moves, moved.is_near = state.moves + 1, bool(gain <= _NEAR * settled)
        if len(state.voxels):  # an image and the control points stay, and the image's values change
            moved.voxels = self._mean_voxels(moved.momenta)
        if not (state.history or self.cohort.is_mean):
            moved.alignments = self._alignments_to(moved)
        self._adopt(moved.opened())

    def _mean_step(self, state: State, kept: list[int]) -> tuple[float, State]:
        """How far Newton's step for small deformations would lower J, and the state after it."""
        plan, mean = self.cohort.plan, state.momenta[kept].mean(axis=0)
        shot, slip = self.registrar.evaluate(self.targets[kept[0]], mean), self._slip(mean)
        moved = dataclasses.replace(
            state, momenta=state.momenta - mean, points=np.asarray(shot.points, float)
        )
        if not len(state.voxels) and plan.control.points is None:
            moved.control_points = moved.points = moved.points + slip
        elif not len(state.voxels) and plan.options.control_points is None:
            moved.control_points = np.asarray(HostedFlow(shot.flow).advanced(1.0).q, float)
        return len(kept) * self.registrar.nu * (shot.energy + np.sum(slip * mean)) / 2, moved

    @blas.on_one_thread()
    def _joint_step(self, state: State, kept: list[int]) -> tuple[float, State]:
        """The same for dense landmarks, by `joint_step`."""
        units, nu = self.registrar.units, self.registrar.stages[-1].nu
        bundle, goals = self.registrar.bundle_for([self.targets[k] for k in kept])
        given = (state.momenta[kept] / units.length).reshape(goals.shape).astype(goals.dtype)
        step, momenta = joint_step(bundle, goals, given, nu), state.momenta.copy()
        points = state.points + units.length * step.change.reshape(state.points.shape)
        momenta[kept] = units.length * step.momenta.reshape(-1, *points.shape)
        moved = dataclasses.replace(state, points=points, control_points=points, momenta=momenta)
        return units.loss * step.gain, moved

    def _slip(self, mean: Float[np.ndarray, "m d"]) -> Float[np.ndarray, "m d"]:
        """The rest of Newton's step for landmarks: by how much the mean momenta fall short."""
        plan = self.cohort.plan
        if plan.control.points is not None:
            return np.zeros_like(mean)
        return self.registrar.nu * plan.term.compliance()[:, None] * mean

    def _round_off(self) -> float:
        """A gain that counts as none, for subjects that are all alike."""
        plan = self.cohort.plan
        digits = np.finfo(plan.options.dtype).eps * (
            plan.term.width + np.abs(self.state.points).max()
        )
        return float(self.registrar.nu * self.state.momenta.size * (1000 * digits) ** 2)

    def _mean_voxels(self, momenta: Float[np.ndarray, "subjects m d"]) -> FlatVoxels:
        """The template's images, as the mean of the subjects where these momenta take it."""

        def look(k: int, device: Device, _: Poll) -> dict[str, Seen]:
            registrar = self._on(device)
            ends = np.asarray(registrar.evaluate(self.targets[k], momenta[k]).points, float)
            return registrar.plan.term.seen(self.targets[k].aligned, ends)

        with contextlib.closing(workers.each(look, self._shaping(), self._devices)) as found:
            return mean_voxels(self.registrar.plan.term.source, (seen for _, seen in found))

    def _alignments_to(self, state: State) -> Float[np.ndarray, "k d+1 d+1"]:
        """Align the subjects anew, since after its first move the template has its own pose."""
        if self.cohort.plan.options.align == "none":
            return self.state.alignments
        registrar = self._at(state)
        if self._remote is not None:
            return np.array(self._remote.alignments(registrar, self.targets))
        term = registrar.plan.term

        def align(k: int, *_: object) -> np.ndarray | None:
            return aligned_to(self.targets[k], term).alignment

        found = workers.each(align, range(len(self.targets)), self._devices)
        return np.array([matrix for _, matrix in found])

    def _assess(self, k: int, device: Device, _: Poll) -> Assessment | SolveError:
        registrar, record = self._on(device), self.state.records[k]
        try:
            fitted = dataclasses.replace(
                registrar.evaluate(self.targets[k], self.state.momenta[k]),
                status="interrupted" if self.state.status is None else cast(Status, record.status),
                history=np.array(record.history),
                stage_ends=tuple(record.stage_ends),
                is_second_start=record.is_second_start,
            )
            return registrar.assess(self.targets[k], fitted)
        except SolveError as error:
            return error


def _ended(state: State, status: str) -> State:
    return dataclasses.replace(state, status=status)
