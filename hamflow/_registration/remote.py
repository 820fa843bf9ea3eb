"""Fit targets on the workers of a `concurrent.futures.Executor`, which may be other machines.

A task needs three parcels: the plan, the present source, and its target. A worker keeps those that
it has been sent, so a later task only names them. Dask knows which worker holds what, and sends the
task there. Any other executor does not, so a worker that lacks a parcel says so, and gets the task
again with its parcels.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from .._base.errors import SolveError, WorkerError
from .._base.spelling import option
from .._data.grids import Matrix, Points
from .._data.shapes import Shape
from .._data.specimens import Item, shapes_of, with_objects
from .._version import __version__
from .plan import Plan
from .registrar import Fitted, Registrar
from .stages import Stage
from .targets import Target, aligned_to, framed

Result = TypeVar("Result")

# XLA rounds otherwise without its optimisations, so a worker must compile as its client does.
_LIGHTLY = "jax_disable_most_optimizations"
_RUNS_KEPT = 2  # by a worker, which is never told that a run has ended

_kept = collections.OrderedDict[str, dict[str, tuple[int, Any]]]()  # by the run and by the slot
_lock = threading.Lock()


@dataclasses.dataclass
class _Parcel:
    """Pickled content for a slot on a worker, where it replaces any with another stamp."""

    slot: str
    stamp: int
    content: Any  # bytes, or Dask's future of them
    is_sent: bool = False


class _Task(NamedTuple):
    """Call `work(registrar, target, *arguments)`, with the target at this alignment."""

    run: str
    stamps: Mapping[str, int]  # by slot: of the plan, of the target, and of any changed source
    has_x64: bool
    is_light: bool
    alignment: Matrix | None
    work: Callable[..., object]
    arguments: tuple[object, ...]


class Remote:
    """Hands the targets of one plan to an executor. The results are those of local fits."""

    def __init__(self, executor: Executor, first: Registrar) -> None:
        if not isinstance(executor, Executor):
            raise ValueError(
                f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
                "Of a Dask client, give client.get_executor()."
            )
        self._executor, self._first, self._run = executor, first, uuid.uuid4().hex
        dask = sys.modules.get("distributed.cfexecutor")
        is_dask = dask is not None and isinstance(executor, dask.ClientExecutor)
        self._client = vars(executor)["_client"] if is_dask else None  # it has no public name
        self._stamps = 0
        self._plan = self._parcel("plan", _without_targets(first.plan))
        self._targets: dict[int, _Parcel] = {}

    def fit(
        self,
        registrar: Registrar,
        targets: Mapping[int, Target],
        searches: Mapping[int, tuple[Points, Sequence[Stage]]] | None = None,
    ) -> Generator[tuple[int, Fitted | SolveError], None, None]:
        """`registrar.fit` of each target in order, with any start and stages from `searches`.

        The registrar is the first, or one that it has `moved`. Closing this abandons the rest.
        """
        arguments = {k: (None, None) if searches is None else searches[k] for k in targets}
        with contextlib.closing(self._each(_fit, registrar, targets, arguments)) as each:
            for k, found in each:
                is_error = isinstance(found, SolveError)
                yield k, found if is_error else _unpacked(found, registrar, targets[k])

    def alignments(self, registrar: Registrar, targets: Sequence[Target]) -> list[Matrix | None]:
        """Each target's alignment to the registrar's source."""
        arguments = dict.fromkeys(range(len(targets)), ())
        found = self._each(_align, registrar, dict(enumerate(targets)), arguments)
        return [matrix for _, matrix in found]

    def _parcel(self, slot: str, content: object) -> _Parcel:
        try:
            data: object = pickle.dumps(content)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"The options cannot be sent to the workers ({error}). Give {option('optimizer')} "
                f"and {option('solver')} by their names."
            ) from None
        if self._client is not None:  # Unlike scattered data, a task's result survives its worker.
            data = self._client.submit(bytes, data, pure=False)
        self._stamps += 1
        return _Parcel(slot, self._stamps, data)

    def _each(
        self,
        work: Callable[..., Result],
        registrar: Registrar,
        targets: Mapping[int, Target],
        arguments: Mapping[int, tuple[object, ...]],
    ) -> Generator[tuple[int, Result], None, None]:
        plan, source = registrar.plan, []
        if registrar is not self._first:
            source = [self._parcel("source", (_bare(plan.term.source), plan.control.points))]
        settings = not plan.options.float32, bool(jax.config.values[_LIGHTLY])
        running: dict[Future, int] = {}

        def submit(k: int, *, with_all: bool) -> None:
            if k not in self._targets:
                self._targets[k] = self._parcel(f"target {k}", _bare(targets[k].cleaned))
            parcels = [self._plan, self._targets[k], *source]
            stamps = {parcel.slot: parcel.stamp for parcel in parcels}
            task = _Task(self._run, stamps, *settings, targets[k].alignment, work, arguments[k])
            contents = (p.content if with_all or not p.is_sent else None for p in parcels)
            running[self._executor.submit(_serve, __version__, pickle.dumps(task), *contents)] = k

        done: dict[int, Result] = {}
        try:
            for k in targets:
                submit(k, with_all=self._client is not None)
            for parcel in [self._plan, *self._targets.values()]:
                parcel.is_sent = True
            for wanted in targets:
                while wanted not in done:
                    for future in concurrent.futures.wait(running, None, "FIRST_COMPLETED").done:
                        k = running.pop(future)
                        if (answer := _answer(future, targets[k])) is None:
                            submit(k, with_all=True)
                        else:
                            done[k] = pickle.loads(answer)
                yield wanted, done.pop(wanted)
        finally:
            for future in running:
                future.cancel()


def _answer(future: "Future[bytes | None]", target: Target) -> bytes | None:
    try:
        return future.result()
    except Exception as error:  # each executor has errors of its own for a worker that is lost
        raise WorkerError(
            f"A worker failed on {target.label}: {type(error).__name__}: {error}. See its log, and "
            "check that it has enough memory, and the same hamflow."
        ) from error


def _bare(item: Item) -> Item:
    """The specimen without what its shapes remember of their files, which no fit needs."""
    shapes = shapes_of(item).items()
    return with_objects(item, {key: Shape(s.points, s.cells, s.name) for key, s in shapes})


def _without_targets(plan: Plan) -> Plan:
    """The plan with only the targets that are the largest, to whose size the others are padded."""

    def sizes(target: Target) -> list[int]:
        parts = shapes_of(target.aligned).values()
        return [0 if x is None else x.size for part in parts for x in (part.points, part.cells)]

    table = np.array([sizes(target) for target in plan.targets])
    largest = (_bare(plan.targets[k].aligned) for k in np.unique(table.argmax(axis=0)))
    return dataclasses.replace(plan, targets=[Target(x, x, x, None) for x in largest])


def _unpacked(found: Any, registrar: Registrar, target: Target) -> Fitted:
    """Undo what `_fit` does to its result."""
    momenta = found.flow
    return dataclasses.replace(
        found,
        flow=registrar.flow.with_parameters(jax.device_put(momenta)),
        points=jax.device_put(found.points),
        _stationarity=lambda: registrar.evaluate(target, momenta).stationarity,
    )


# The rest runs on a worker.


def _serve(version: str, pickled: bytes, *contents: bytes | None) -> bytes | None:
    """The pickled result of a task, or None if this worker lacks one of the task's parcels."""
    if version != __version__:
        raise RuntimeError(f"it has hamflow {__version__}, and the client has {version}")
    task: _Task = pickle.loads(pickled)
    jax.config.update(_LIGHTLY, task.is_light)
    with jax.enable_x64(task.has_x64):
        with _lock:
            slots, held = _kept.setdefault(task.run, {}), list[Any]()
            _kept.move_to_end(task.run)
            if len(_kept) > _RUNS_KEPT:
                _kept.popitem(last=False)
            for (slot, stamp), content in zip(task.stamps.items(), contents, strict=True):
                if slot not in slots or slots[slot][0] != stamp:
                    if content is None:
                        return None
                    slots[slot] = stamp, _opened(slot, pickle.loads(content), held)
                held.append(slots[slot][1])
        first, item, *moved = held
        target = Target(item, item, item, None)
        target = target if task.alignment is None else framed(target, task.alignment)
        return pickle.dumps(task.work(moved[0] if moved else first, target, *task.arguments))


def _opened(slot: str, content: Any, held: Sequence[Any]) -> Registrar | Item:
    """What a worker keeps of a parcel, given what it holds of the task's earlier ones."""
    if slot == "plan":
        return Registrar(content)
    return held[0].moved(*content) if slot == "source" else content


def _fit(
    registrar: Registrar, target: Target, start: Points | None, stages: Sequence[Stage] | None
) -> Fitted | SolveError:
    """The fit, with its bare momenta in the place of its flow, since the client has the rest."""
    try:
        found = registrar.fit(target, start=start, stages=stages)
    except SolveError as error:
        return SolveError(str(error))
    arrays: dict[str, Any] = {"flow": found.flow.momenta, "points": found.points}
    return dataclasses.replace(found, **jax.device_get(arrays), _stationarity=None)


def _align(registrar: Registrar, target: Target) -> Matrix | None:
    return aligned_to(target, registrar.plan.term).alignment
