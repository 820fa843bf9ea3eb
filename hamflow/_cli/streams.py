"""Keep a closed or full standard output or error from stopping a job that writes files too."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from .._base.atomic import WriteError
from .._base.progress import make_way


class Forgiving:
    """A text stream that remembers a failure to write, and discards all that follows it."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # Python has None for a closed stream
        self._failure: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):  # escape what the terminal cannot spell
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    def check(self, name: str) -> None:
        """Raise `WriteError` if text was lost, unless the reader chose to leave, as `head` does."""
        self.flush()
        if self._failure is not None and not isinstance(self._failure, BrokenPipeError):
            raise WriteError(name, self._failure)

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = error
            with open(os.devnull, "wb") as nowhere:  # so that the flush at exit succeeds too
                os.dup2(nowhere.fileno(), self._stream.fileno())


class _Results(Forgiving):
    """Standard output, which often shares a terminal or a log with the line of progress."""

    def write(self, text: str) -> int:
        make_way()
        return super().write(text)


@contextlib.contextmanager
def forgiving() -> Iterator[Forgiving]:
    """Make both streams forgiving within the block, and yield standard output."""
    out, err = _Results(sys.stdout), Forgiving(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out
        finally:
            out.flush()
            err.flush()


def leave_ascii_locale() -> None:
    """Start the process again in Python's UTF-8 mode, if its locale knows nothing but ASCII.

    Such a locale can spell a name like Müller neither in an argument, nor as a file's name, nor on
    standard output, and Python fixes its encodings as it starts.
    """
    if sys.getfilesystemencoding() == "ascii":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
