"""Write a file whole or not at all, and never over an input."""

import contextlib
import contextvars
import dataclasses
import errno
import os
import re
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 2**30
"""The size of the largest file that is read, be it data or a model."""


class WriteError(ValueError):
    """The system refused to write a file, as it does on a full disk."""

    def __init__(self, path: str | os.PathLike[str], cause: OSError) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        is_full = self.cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Make room, or choose" if is_full else "Choose"
        reason = self.cause.strerror or self.cause
        return f"{self.path}: {reason}. {remedy} another place to write to."


def without_folder(message: str) -> str:
    """Remove the folder from the start of a message, so that the message can be shared.

    A message about a file begins with its path. If the path is absolute, or leads out of the
    working folder, it can give away the user's name, so only the name of the file is left.
    """
    return re.sub(r"^(?:[A-Za-z]:|\.\.)?[/\\](?:(?:(?!: ).)*[/\\])?", "", message)


@dataclasses.dataclass
class Ledger:
    """The files written so far, for a thread that may have to end the process and report them.

    Attributes:
        written: The files that are in place.
        scratch: The temporary files that are still being written.
        lock: While a thread holds this lock, no other thread puts a file in place.
    """

    written: list[Path] = dataclasses.field(default_factory=list)
    scratch: set[Path] = dataclasses.field(default_factory=set)
    lock: contextlib.AbstractContextManager[bool] = dataclasses.field(
        default_factory=threading.RLock
    )


_kept: contextvars.ContextVar[set[tuple[int, int]] | None] = contextvars.ContextVar(
    "kept", default=None
)
_ledger: contextvars.ContextVar[Ledger | None] = contextvars.ContextVar("ledger", default=None)


def _identity(file: Path) -> tuple[int, int]:
    """The device and the inode, which all the names of one file share."""
    status = file.stat()
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def keeping(inputs: Iterable[Path]) -> Iterator[None]:
    """Within the block, refuse to replace these files, and any that are later given to `keep`.

    A folder among the inputs protects nothing by itself, since it may hold the results of an
    earlier run too. The code that lists it calls `keep` with the files that it takes.
    """
    token = _kept.set(set())
    try:
        keep(inputs)
        yield
    finally:
        _kept.reset(token)


def keep(inputs: Iterable[Path]) -> None:
    """Protect these files too, under all their names. Outside `keeping` this does nothing."""
    if (kept := _kept.get()) is not None:
        kept.update(_identity(file) for file in inputs if os.path.isfile(file))


def is_input(file: Path) -> bool:
    """Whether `keeping` protects this file."""
    return file.is_file() and _identity(file) in (_kept.get() or ())


def refuse_inputs(*files: Path | None) -> None:
    """Raise `ValueError` if `keeping` protects any of these files. None stands for no file."""
    for file in filter(is_input, filter(None, files)):
        raise ValueError(f"{file} is also an input, and would be lost. Write to another place.")


@contextlib.contextmanager
def accounting() -> Iterator[Ledger]:
    """Yield a `Ledger` in which every file that the block writes is entered."""
    token = _ledger.set(ledger := Ledger())
    try:
        yield ledger
    finally:
        _ledger.reset(token)


@contextlib.contextmanager
def writing_to(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn an `OSError`, which may name no file or a scratch one, into a `WriteError`."""
    try:
        yield
    except OSError as error:
        raise WriteError(path, error) from None


def prepare(path: Path) -> Path:
    """Check that `path` may be replaced, make its folders, and return it with links followed."""
    refuse_inputs(path)
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device, not a file. Give the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def put(finished: Path, path: Path) -> None:
    """Move a finished file to `path`. It gets the permissions of any file that it replaces."""
    ledger = _ledger.get() or Ledger()
    with writing_to(path), ledger.lock:
        target = prepare(path)
        if target.exists():
            shutil.copymode(target, finished)
        os.replace(finished, target)
        ledger.written.append(path)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds.

    The scratch file keeps the suffix, since some writers choose their format by it. Missing
    folders are made.
    """
    ledger = _ledger.get() or Ledger()
    with writing_to(path):
        target = prepare(Path(path))
        scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
        ledger.scratch.add(scratch)
        try:
            yield scratch
            put(scratch, Path(path))
        finally:
            scratch.unlink(missing_ok=True)
            ledger.scratch.discard(scratch)


def store(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Put `content` at `path`, whole or not at all, or raise `ValueError`. Text becomes UTF-8."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
