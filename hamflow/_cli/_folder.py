"""An output folder that holds one run of a command, and is written by one process at a time.

Its hidden folder `.hamflow` has the lock, a record for each command, files that are under way,
and earlier runs that have been set aside.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock

from .._atomic import WriteError, is_input, prepare, put, writing_to
from .._errors import some
from . import _interrupts, _record
from ._output import say
from ._record import Facts, Step

Staged = Callable[[Path], Path]
"""For a file's final path, where to write it."""

_OWN = ".hamflow"
_START, _ASIDE = "start", "aside"  # parts of a record: the run's identity, and where the last went


@contextlib.contextmanager
def claimed(
    path: Path | None, command: str, lookalikes: Sequence[str] = ()
) -> Iterator["Folder | None"]:
    """Hold the folder, if there is one, for a run of this command.

    Files that match the patterns `lookalikes` could pass for the run's own. They are pointed out
    if it neither wrote them nor may remove them.

    Raises:
        ValueError: If another process holds it.
    """
    if path is None:
        yield None
        return
    own = path / _OWN
    made = [folder for folder in (own, *own.parents) if not folder.exists()]
    lock = filelock.FileLock(own / "lock", blocking=False, thread_local=False)
    with writing_to(path):
        own.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"--out {path}: another run is writing there. Wait, or choose another folder."
            ) from None
    folder = Folder(path, command)

    def release() -> None:
        if not lock.is_locked:
            return
        folder.tidy(lookalikes)
        with contextlib.suppress(OSError):  # a run that wrote nothing leaves nothing
            if made and os.listdir(own) == ["lock"]:
                (own / "lock").unlink()
            for empty in made:
                empty.rmdir()
        lock.release()

    _interrupts.before_leaving(release)
    try:
        yield folder
    finally:
        with _interrupts.indivisible():
            release()


class Folder:
    """Files enter in steps. The first step that is written in full sets the earlier run aside.

    Only `complete` deletes that run, so no failure does. A file that no record lists, or that has
    changed since, is neither set aside nor deleted.

    Attributes:
        path: The folder.
        identity: What the run's results depend on. The first step records it.
        has_begun: Whether the folder holds this run, and not an earlier one or none.
    """

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self.identity: Facts = {}
        self.has_begun = False
        self._record = path / _OWN / f"{command}.jsonl"
        self._stage = path / _OWN / "new"
        self._steps = _record.read(self._record)
        self._earlier: Path | None = None
        self._left: list[Path] = []  # of the earlier run

    @property
    def recorded_identity(self) -> Facts | None:
        """That of the run which the folder holds, if it holds one."""
        return next((step.facts for step in self._steps if step.part == _START), None)

    def hidden(self, name: str) -> Path:
        """A place for a file that only hamflow reads, and that is no part of any run's results."""
        return self.path / _OWN / name

    def resume(self) -> dict[str, Facts]:
        """Go on with the recorded run, and return the facts of each part whose files are intact."""
        self.has_begun = True
        digests: dict[str, dict[str, str]] = {}
        for step in self._steps:
            digests.setdefault(step.part, {}).update(step.digests)
        latest = {step.part: step.facts for step in self._steps}
        if isinstance(number := (latest.get(_ASIDE) or {}).get("number"), int):
            self._earlier = self._aside(number)
        return {
            part: facts
            for part, facts in latest.items()
            if facts is not None and all(itertools.starmap(self._holds, digests[part].items()))
        }

    @contextlib.contextmanager
    def step(self, part: str = "", facts: Facts | None = None) -> Iterator[Staged]:
        """Put the files that the block writes in place together, or none if it fails."""
        home = self.path.absolute()

        def staged(file: Path) -> Path:
            file = file.absolute()
            is_inside = file.is_relative_to(home) and ".." not in file.relative_to(home).parts
            return self._stage / file.relative_to(home) if is_inside else file

        shutil.rmtree(self._stage, ignore_errors=True)
        with self._naming_final_paths():
            yield staged
        # The index of a series goes after its frames.
        files = sorted(self._stage.rglob("*"), key=lambda file: file.suffix == ".series")
        names = [file.relative_to(self._stage).as_posix() for file in files if file.is_file()]
        digests = {name: str(_record.digest_of(self._stage / name)) for name in names}
        with _interrupts.indivisible(), writing_to(self.path):
            for name in names:
                prepare(self.path / name)
            if not self.has_begun:
                self._begin()
            self._enter(Step(part, digests, facts))
            for name in names:
                put(self._stage / name, self.path / name)

    def withdraw(self, part: str) -> None:
        """Remove what this run has written for a part, which has since failed."""
        if self.has_begun:
            for file in self._intact([step for step in self._steps if step.part == part]):
                file.unlink()
                self._prune(file.parent)

    def complete(self) -> None:
        """The run has done all that was asked, so the one that it set aside may go."""
        if self._earlier is not None:
            shutil.rmtree(self._earlier, ignore_errors=True)

    def tidy(self, lookalikes: Sequence[str]) -> None:
        """Drop what is under way, and tell of what remains from other runs."""
        shutil.rmtree(self._stage, ignore_errors=True)
        if not self.has_begun:
            return
        if self._earlier is not None and self._earlier.exists():
            say(f"note: this run is not complete, so the one before is kept in {self._earlier}")
        ours = {self.path / name for step in self._steps for name in step.digests}
        found = [*self._left, *(file for like in lookalikes for file in self.path.glob(like))]
        if others := sorted({str(f) for f in found if f not in ours and not is_input(f)}):
            say(f"warning: these are from another run, and stay as they are: {some(others)}")

    def _begin(self) -> None:
        """Set the recorded run aside, with its record, and start a new one."""
        first = self._stage / self._record.name
        first.parent.mkdir(exist_ok=True)
        start = Step(_START, {}, self.identity)
        _record.append(first, start)
        if files := self._intact(self._steps):
            number = next(k for k in itertools.count(1) if not self._aside(k).exists())
            _record.append(first, Step(_ASIDE, {}, {"number": number}))
            self._earlier = self._aside(number)
            for file in [*files, self._record]:
                aside = self._earlier / file.relative_to(self.path)
                aside.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, aside)
                self._prune(file.parent)
        listed = {self.path / name for step in self._steps for name in step.digests}
        self._left = [file for file in listed if file.exists()]
        os.replace(first, self._record)
        self._steps, self.has_begun = [start], True

    def _aside(self, number: int) -> Path:
        return self.path / _OWN / f"earlier-{number}"

    def _enter(self, step: Step) -> None:
        _record.append(self._record, step)
        self._steps.append(step._replace(facts=None))  # which only a later process needs

    def _holds(self, name: str, digest: str) -> bool:
        return _record.digest_of(self.path / name) == digest

    def _intact(self, steps: Sequence[Step]) -> list[Path]:
        """The files that are as one of these steps wrote them, and are no inputs of this run."""
        known: dict[Path, set[str]] = {}
        for step in steps:
            for name, digest in step.digests.items():
                known.setdefault(self.path / name, set()).add(digest)
        return [f for f in known if _record.digest_of(f) in known[f] and not is_input(f)]

    def _prune(self, folder: Path) -> None:
        """Remove a folder and those above it, as far as they are empty. `path` never is."""
        with contextlib.suppress(OSError):
            os.removedirs(folder)

    @contextlib.contextmanager
    def _naming_final_paths(self) -> Iterator[None]:
        def final(text: object) -> str:
            return str(text).replace(str(self._stage), str(self.path))

        try:
            yield
        except WriteError as error:
            raise WriteError(final(error.path), error.cause) from None
        except ValueError as error:
            raise ValueError(final(error)) from None


@contextlib.contextmanager
def last_step(folder: Folder | None) -> Iterator[Staged]:
    """A step that completes the run. Without a folder, each file goes straight to its place."""
    if folder is None:
        yield lambda file: file
        return
    with folder.step() as staged:
        yield staged
    folder.complete()
