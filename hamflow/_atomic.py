"""Write a file whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds.

    The scratch file keeps the suffix, since some writers choose their format by it. Missing
    folders are made.
    """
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
