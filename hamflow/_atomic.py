"""Write a file whole or not at all, and never over an input."""

import contextlib
import contextvars
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 2**30
"""The size of the largest file that is read, be it data or a model."""

_kept: contextvars.ContextVar[frozenset[tuple[int, int]]] = contextvars.ContextVar(
    "kept", default=frozenset()
)


def _identity(file: Path) -> tuple[int, int]:
    """The device and the inode, which all the names of one file share."""
    status = file.stat()
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def keeping(inputs: Iterable[Path]) -> Iterator[None]:
    """Within the block, refuse to replace these files, or the files in these folders."""
    files = (file for path in inputs for file in (path.iterdir() if path.is_dir() else [path]))
    token = _kept.set(frozenset(_identity(file) for file in files if file.is_file()))
    try:
        yield
    finally:
        _kept.reset(token)


def refuse_inputs(*files: Path) -> None:
    """Raise `ValueError` if `keeping` protects any of these files."""
    for file in files:
        if file.is_file() and _identity(file) in _kept.get():
            raise ValueError(f"{file} is also an input, and would be lost. Write to another place.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds.

    The scratch file keeps the suffix, since some writers choose their format by it. Missing
    folders are made.
    """
    refuse_inputs(Path(path))
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device, not a file. Give the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield scratch
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def store(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Put `content` at `path`, whole or not at all, or raise `ValueError`. Text becomes UTF-8."""
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Choose another place to write to.") from None
