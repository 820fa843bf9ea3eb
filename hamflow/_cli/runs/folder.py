"""An output folder that holds one run of a command, and is written by one process at a time.

The hidden folder `.hamflow` inside it has the lock, a record for each command, the files that are
being written, and earlier runs that have been set aside.

One rule protects the user's files under every command. A file is replaced only if the user gave its
very name, or if a record shows that hamflow wrote it and that it has not changed since. Any other
file that has the name of a result is moved to `hamflow-kept`; but if that file is an input, the run
is refused.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from ..._base import record
from ..._base.atomic import WriteError, is_input, prepare, put, refuse_inputs, writing_to
from ..._base.errors import some
from ..._base.record import ADDED, KEPT, OWN, Entry, Facts
from ..output import say
from . import interrupts

Staged = Callable[[Path], Path]
"""A function from a file's final path to the path at which a step must write the file."""

# Three parts of a record are the folder's own bookkeeping.
_START = "start"  # holds the run's identity
_ASIDE = "aside"  # says where the earlier run was set aside
_LEFT = "left"  # lists the results of earlier runs that stayed, being edited or used as inputs


@contextlib.contextmanager
def claimed(
    path: Path | None, command: str, lookalikes: Sequence[str] = ()
) -> Iterator["Folder | None"]:
    """Lock the folder at `path` for a run of `command`, and yield it. Without a path, yield None.

    Files that match the glob patterns `lookalikes` could pass for results of this run. If any
    remain at the end that the run did not write, a warning names them.

    Raises:
        ValueError: If another process holds the folder.
    """
    if path is None:
        yield None
        return
    own = path / OWN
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

    interrupts.before_leaving(release)
    try:
        yield folder
    finally:
        with interrupts.indivisible():
            release()


class Folder:
    """The output folder of a run. Files enter it in steps, each of which is all or nothing.

    The first step to succeed sets the folder's earlier run aside. Only `complete` deletes that run,
    so no failure can lose it. A file that no record lists, or that has changed since it was
    recorded, is never deleted, and is moved only if a result needs its name.

    Attributes:
        path: The folder.
        identity: The inputs and options that the run's results depend on. The first step records
            them, so that a resumed run can be checked against them.
        has_begun: Whether the folder holds this run, rather than an earlier run or none.
    """

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self.identity: Facts = {}
        self.has_begun = False
        self._record_file = path / OWN / f"{command}.jsonl"
        self._stage = path / OWN / "new"
        self._steps = record.read(self._record_file)
        self._earlier: Path | None = None
        self._kept: Path | None = None  # where this run moves the user's files

    @property
    def recorded_identity(self) -> Facts | None:
        """The identity of the run that the folder holds, or None if it holds no run."""
        return next((step.facts for step in self._steps if step.part == _START), None)

    def hidden(self, name: str) -> Path:
        """The path for a file that only hamflow reads, and that is no part of a run's results."""
        return self.path / OWN / name

    def check(self, files: Iterable[Path], series: Iterable[Path] = ()) -> None:
        """Refuse, before any fit, results that could not be written after it.

        All the inputs must have been read by then, so that they are known as inputs.

        Args:
            files: The files that the run will write.
            series: The folders that will get series of frames, at any depth. The number of frames
                is not known yet, so the frames that exist are checked.
        """
        planned = list(files)
        for folder in series:
            planned += [folder / "path.vtk.series", *sorted(folder.rglob("path_[0-9]*.vtk"))]
        for file in planned:
            _obstacle(file, self.path)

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
        """Put the files that the block writes in place together, or none of them if it fails.

        The block writes each file at the path that the yielded function gives for it. The record
        enters the files under `part`, such as one target, with the `facts` that a resumed run needs
        to know of that part.
        """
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
        digests = {name: str(record.digest_of(self._stage / name)) for name in names}
        with interrupts.indivisible(), writing_to(self.path):
            self.check(self.path / name for name in names)
            if not self.has_begun:
                self._begin()
            self._make_room(names)
            self._enter(Entry(part, digests, facts))
            for name in names:
                put(self._stage / name, self.path / name)

    def withdraw(self, part: str) -> None:
        """Remove the files that this run wrote for a part which has since failed."""
        if self.has_begun:
            for file in _intact(self.path, [step for step in self._steps if step.part == part]):
                file.unlink()
                self._prune(file.parent)

    def complete(self) -> None:
        """Delete the earlier run that was set aside, now that this run is complete."""
        if self._earlier is None:
            return
        # A note may have shown the user where that run is, so delete only its unchanged files.
        record_file = self._earlier / OWN / self._record_file.name
        with contextlib.suppress(OSError):
            for file in [*_intact(self._earlier, record.read(record_file)), record_file]:
                file.unlink()
                self._prune(file.parent)
        self._earlier = None

    def tidy(self, lookalikes: Sequence[str]) -> None:
        """Delete unfinished files, and warn of the files that remain from other runs."""
        shutil.rmtree(self._stage, ignore_errors=True)
        if not self.has_begun:
            return
        if self._earlier is not None and self._earlier.exists():
            say(f"note: this run is not complete, so the one before is kept in {self._earlier}")
        ours = {self.path / n for step in self._steps if step.part != _LEFT for n in step.digests}
        found = [self.path / name for name in self._still_there()]
        found += [file for like in lookalikes for file in self.path.glob(like)]
        if others := sorted({str(f) for f in found if f not in ours and not is_input(f)}):
            say(f"warning: these are from another run, and stay as they are: {some(others)}")

    def _begin(self) -> None:
        """Set the recorded run aside, with its record, and start a new one."""
        first = self._stage / self._record_file.name
        first.parent.mkdir(exist_ok=True)
        start = Entry(_START, {}, self.identity)
        record.append(first, start)
        if files := _intact(self.path, self._steps):
            number = next(k for k in itertools.count(1) if not self._aside(k).exists())
            record.append(first, Entry(_ASIDE, {}, {"number": number}))
            self._earlier = self._aside(number)
            for file in [*files, self._record_file]:
                aside = self._earlier / file.relative_to(self.path)
                aside.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, aside)
                self._prune(file.parent)
        # No file has an empty digest, so these are never deleted, yet readers know them as results.
        left = Entry(_LEFT, dict.fromkeys(self._still_there(), ""), None)
        record.append(first, left)
        os.replace(first, self._record_file)
        self._steps, self.has_begun = [start, left], True

    def _still_there(self) -> list[str]:
        """The names in the record under which a file still exists."""
        return [name for name in record.digests_in(self._steps) if (self.path / name).is_file()]

    def _make_room(self, names: Sequence[str]) -> None:
        """Move away whatever is in the way of the named files, unless this run wrote it."""
        known, moved = record.digests_in(self._steps), []
        for name in names:
            obstacle = _obstacle(self.path / name, self.path)
            if obstacle is not None and not _is_intact(obstacle, known.get(name, set())):
                self._kept = self._kept or _new_kept_folder(self.path)
                moved.append(_move_away(obstacle, self.path, self._kept))
            prepare(self.path / name)
        _tell_of_moved(moved)

    def _aside(self, number: int) -> Path:
        return self.path / OWN / f"earlier-{number}"

    def _enter(self, step: Entry) -> None:
        record.append(self._record_file, step)
        self._steps.append(step._replace(facts=None))  # only a later process reads the facts

    def _holds(self, name: str, digest: str) -> bool:
        return record.digest_of(self.path / name) == digest

    def _prune(self, folder: Path) -> None:
        """Remove a folder and those above it, as far as they are empty. `path` never is empty."""
        with contextlib.suppress(OSError):
            os.removedirs(folder)

    @contextlib.contextmanager
    def _naming_final_paths(self) -> Iterator[None]:
        """Make the errors of the block name the files' final paths instead of the staged ones."""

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


@contextlib.contextmanager
def adding(file: Path) -> Iterator[None]:
    """Protect the user's files while the block writes one file outside any run's folder.

    This is for a file whose name hamflow chose. No lock is taken, so that several processes can
    gather their results in one folder.
    """
    home, record_file = file.parent, file.parent / OWN / ADDED
    with writing_to(file):
        if _obstacle(file, home) is not None:
            known = record.digests_in(record.read(record_file)).get(file.name, set())
            if not _is_intact(file, known):
                _tell_of_moved([_move_away(file, home, _new_kept_folder(home))])
    yield
    with interrupts.indivisible(), writing_to(file):
        record_file.parent.mkdir(exist_ok=True)
        record.append(record_file, Entry("", {file.name: str(record.digest_of(file))}, None))


def _obstacle(file: Path, home: Path) -> Path | None:
    """The file that lies where a result is to go, or where a folder of its path is to go.

    Only the part of the path below `home` is searched. If nothing is in the way, it returns None.

    Raises:
        ValueError: If the obstacle cannot be moved away, because it is an input or a whole folder.
    """
    if file.is_dir():
        raise ValueError(
            f"{file} is a folder, but a result needs its name. Rename it, or write elsewhere."
        )
    for part in file.relative_to(home).parts:
        home /= part
        if os.path.lexists(home) and not home.is_dir():
            refuse_inputs(home)
            return home
    return None


def _is_intact(file: Path, digests: set[str]) -> bool:
    """Whether a file is as hamflow wrote it. A link is the user's, whatever it leads to."""
    return bool(digests) and not file.is_symlink() and record.digest_of(file) in digests


def _intact(home: Path, steps: Sequence[Entry]) -> list[Path]:
    """The files that are still as one of the steps wrote them, and are not inputs of this run."""
    known = {home / name: digests for name, digests in record.digests_in(steps).items()}
    return [file for file in known if _is_intact(file, known[file]) and not is_input(file)]


def _new_kept_folder(home: Path) -> Path:
    """Make a numbered folder that no other run has, so that no kept file replaces another."""
    (home / KEPT).mkdir(exist_ok=True)
    number = 1
    while True:
        try:
            (folder := home / KEPT / str(number)).mkdir()
            return folder
        except FileExistsError:
            number += 1


def _move_away(file: Path, home: Path, kept: Path) -> Path:
    """Move a file of `home` to the same place within `kept`, and return its new path."""
    place = kept / file.relative_to(home)
    while os.path.lexists(place):  # the user has put a second file there during this run
        place = place.with_stem(f"{place.stem}_")
    place.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink():  # a relative link would lead elsewhere from its new place
        place.symlink_to(os.path.relpath(os.path.realpath(file), place.parent.resolve()))
        file.unlink()
    else:
        shutil.move(file, place)
    return place


def _tell_of_moved(places: Sequence[Path]) -> None:
    if places:
        say(
            "note: results needed the names of files that this command had not written, or that "
            f"had changed since. Those files are kept as {some(list(map(str, places)))}"
        )
