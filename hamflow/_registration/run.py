"""`register`, and the loop over targets that it shares with the command."""

import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import jax
import numpy as np

from .._base import blas, checks
from .._base.errors import SolveError, WorkerError
from .._base.progress import doing
from .._data.grids import Points
from .._flows import with_all_digits
from .inputs import (
    Input,
    Unusable,
    all_usable,
    is_collection,
    read_source,
    read_targets,
    split_keywords,
)
from .options import documented, require_one_of, with_keywords
from .plan import plan_registration
from .registrar import BATCH, Assessment, Fitted, Registrar
from .remote import Remote
from .result import Registration
from .stages import Callback
from .targets import Target
from .terms.choice import is_for_images


@documented
@with_keywords
@doing("registering")
def register(
    source: Input | Sequence[Input],
    target: Input | Sequence[Input],
    *,
    objects: bool = False,
    source_specimen: str | int | None = None,
    target_specimen: str | int | Sequence[str | int] | None = None,
    kind: Literal["points", "image"] | None = None,
    skip_failures: bool = False,
    executor: concurrent.futures.Executor | None = None,
    callback: Callable[[int, float], object] | None = None,
    **options: Any,
) -> Registration | list[Registration]:
    """Find the geodesic that takes a source to a target, as the command `hamflow register` does.

    It minimises ν E/2 + loss over the initial momenta, where E is the squared length of the
    geodesic. The options that you leave out are chosen from lengths in the data, once for all
    targets. A fit that has not converged, a map that folds and a poor match each give a
    `HamflowWarning`. A keyboard interrupt keeps the best point so far, and ends a list of results
    there.

    Files that state different units, or that have the same labels or axes in another order, are
    brought to the source's terms. The result's `notes` say so.

    It computes in float64 however JAX is set, and changes none of JAX's options. The result's
    `flow` keeps those digits when it is called or saved.

    Args:
        source: A shape or an image from `hf.io`, an array of points, or the path of a file.
            For several objects in one deformation, a dictionary of shapes, arrays or paths.
        target: A specimen of the same kind; or several, as a list, a folder, a file that holds a
            collection, or an (S, N, d) array.
        objects: Whether a folder is one subject, whose files are its objects.
        source_specimen: Which of a collection is the source, by name or by index. The default is
            the first.
        target_specimen: Which of the targets to fit: a name or an index, or a list of them.
        kind: Whether an array or a .npy file holds "points" or an "image". A source of the shape
            (N, d) with d ≤ 3 is taken for points.
        skip_failures: Whether to go on after a target that cannot be read or fitted. Such a target
            then gets a warning, and None in the list of results.
        executor: A `concurrent.futures.Executor` whose workers fit the targets, such as Dask's
            `client.get_executor()`. The result is the same as without one.
        callback: Called after each evaluation with the number of evaluations, which starts again
            for each target, and with the least objective of the present stage.
        **options: The options of the method, which the manual lists; and `columns`, `header`,
            `delimiter`, `decimal`, `dim` and `missing`, which `hf.io.read` explains.

    Returns:
        A `Registration`; or for several targets, and for any list or folder of them, a list.

    Raises:
        ValueError: If an option or any target is bad. Nothing has been fitted then.
        SolveError: If a flow or its loss is not finite.

    Examples:
        >>> square = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
        >>> result = hf.register(square, square * [1.2, 1.0])
        >>> result.converged, result.settings["loss"]
        (True, 'landmarks')
        >>> result.warped.points[2].round(2)
        array([1.2, 1. ])
    """
    if kind is not None:
        require_one_of("kind", kind, ("points", "image"))
    method, read = split_keywords("register", options, kind)
    if is_for_images(method.loss):
        kind = "image"
    start, _ = read_source(source, read, source_specimen, kind, objects=objects)
    items = read_targets(target, read, _keys(target_specimen), start)
    collector = _Collector([item.name or "target" for item in items], callback, skip_failures)
    with jax.enable_x64(not method.float32), concurrent.futures.ThreadPoolExecutor(1) as pool:
        plan, targets = plan_registration(
            start, items if skip_failures else all_usable(items), method
        )
        if not skip_failures:
            all_usable(targets)
        try:
            register_each(Registrar(plan), dict(enumerate(targets)), collector, pool, executor)
        except KeyboardInterrupt:
            if not any(collector.results):
                raise
    # The return type leaves out the None of a skipped target, which few callers can meet.
    results: list[Any] = [result and for_caller(result) for result in collector.results]
    if len(results) < len(items):
        checks.warn(f"Interrupted: only the first {len(results)} of {len(items)} have a result.")
    if target_specimen is not None:
        return results if np.ndim(target_specimen) else results[0]
    return results if len(items) > 1 or is_collection(target, start) else results[0]


def _keys(specimen: str | int | Sequence[str | int] | None) -> Sequence[str | int] | None:
    if specimen is None:
        return None
    keys: list[str | int] = np.ravel(np.array(specimen, object)).tolist()
    if not keys:
        raise ValueError("target_specimen is empty. Name some targets, or leave it out for all.")
    return keys


def for_caller(result: Registration) -> Registration:
    """The result in a form that keeps its digits, whichever precision the caller's JAX has."""
    flow, points = with_all_digits((result.flow, result.points))
    return dataclasses.replace(result, flow=flow, points=points)


class Listener(Protocol):
    """What `register_each` tells its caller. A target is known by its index among all."""

    wants_frames: bool
    """Whether each assessment is to keep the path of the source's shapes."""

    def extra_points(self) -> Points | None:
        """Points that each assessment is to carry along, such as the grid of a picture."""

    def fitting(self, index: int) -> contextlib.AbstractContextManager[Callback | None]:
        """A block around one target's fit and `finished`, which gives the fit's callback."""

    def finished(self, index: int, found: Assessment) -> None:
        """Take a target's result."""

    def failed(self, index: int, error: Exception) -> None:
        """Take the reason why a target has no result. Raising an error ends the loop."""

    def go_on(self) -> bool:
        """Called after each target, and says whether to take the next."""


@blas.on_one_thread()
def register_each(
    registrar: Registrar,
    targets: Mapping[int, Target | Unusable],
    listener: Listener,
    other_core: concurrent.futures.Executor,
    executor: concurrent.futures.Executor | None = None,
) -> bool:
    """Fit and assess the targets in turn, and return whether that came to its end uninterrupted.

    `other_core` compiles the assessment while the first target is being fitted. An `executor` fits
    the targets, unless they are so small that batches are faster.
    """
    frames = listener.wants_frames
    compiled = other_core.submit(lambda: registrar.compile_assessment(listener.extra_points()))
    remote = None if executor is None else Remote(executor, registrar)
    with contextlib.closing(_Ahead(registrar, targets, remote)) as ahead:
        for index, target in targets.items():
            is_interrupted = False
            try:
                if isinstance(target, Unusable):
                    raise target.error
                with listener.fitting(index) as callback:
                    fitted = ahead.fitted(target, callback) or registrar.fit(target, callback)
                    is_interrupted = fitted.status == "interrupted"
                    compiled.result()
                    found = registrar.assess(target, fitted, listener.extra_points(), frames=frames)
                    listener.finished(index, found)
            except WorkerError:
                raise
            except (SolveError, ValueError) as error:
                listener.failed(index, error)
            if not listener.go_on() or is_interrupted:
                return False
    return True


class _Ahead:
    """Fits targets ahead of their turn: on an executor, or else in batches if they allow that.

    A batch is fitted when the first of its targets is asked for. The batches do not depend on which
    targets are asked for, so a resumed run has the same results.
    """

    def __init__(
        self, registrar: Registrar, wanted: Mapping[int, Target | Unusable], remote: Remote | None
    ) -> None:
        self._registrar, targets = registrar, registrar.plan.targets
        self._remote_fits = None
        if remote is not None and not registrar.plan.is_for_bundles:
            usable = {k: target for k, target in wanted.items() if isinstance(target, Target)}
            self._remote_fits = remote.fit(registrar, usable)
        self._places = {id(target): place for place, target in enumerate(targets)}
        self._size = -(-len(targets) // -(-len(targets) // BATCH))
        self._first, self._found = -1, list[Fitted | None]()

    def fitted(self, target: Target, callback: Callback | None) -> Fitted | None:
        """The next target's fit, if it is made ahead. The callback is told of its evaluations."""
        found = self._of_batch(target) if self._remote_fits is None else next(self._remote_fits)[1]
        if isinstance(found, SolveError):
            raise found
        if found is not None and callback is not None:
            for count, objective in enumerate(found.history.tolist(), 1):
                callback(count, objective)
        return found

    def close(self) -> None:
        """Abandon the fits that an executor has still to make."""
        if self._remote_fits is not None:
            self._remote_fits.close()

    def _of_batch(self, target: Target) -> Fitted | None:
        place = self._places[id(target)]
        if (first := place - place % self._size) != self._first:
            batch = self._registrar.plan.targets[first : first + self._size]
            self._found, self._first = self._registrar.fit_together(batch), first
        return self._found[place - first]


class _Collector:
    """The `Listener` of `register`, which keeps each result."""

    wants_frames = False

    def __init__(self, names: Sequence[str], callback: Callback | None, skips: bool) -> None:
        self._names, self._callback, self._skips = names, callback, skips
        self.results: list[Registration | None] = []

    def extra_points(self) -> None:
        return None

    def fitting(self, index: int) -> contextlib.nullcontext[Callback | None]:
        return contextlib.nullcontext(self._callback)

    def finished(self, index: int, found: Assessment) -> None:
        self.results.append(found.result)

    def failed(self, index: int, error: Exception) -> None:
        if not self._skips:
            error.add_note(f"While fitting {self._names[index]}.")
            raise error
        checks.warn(f"{self._names[index]} is left out: {error}")
        self.results.append(None)

    def go_on(self) -> bool:
        return True
