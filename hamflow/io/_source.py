"""A file being read: its bytes, its text, and messages that say where in it a fault lies."""

import functools
import gzip
import os
import stat
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
from jaxtyping import Float

from .._base.atomic import MAX_BYTES
from .._base.errors import HamflowWarning
from .._data.shapes import first_bad_point
from ._numbers import Fail, to_floats
from ._options import ReadOptions

RECOPY = "The file is cut short or damaged: copy or export it again."

_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    """Turn bytes into text, in the first of `_ENCODINGS` in which they are valid.

    UTF-32 and UTF-16 are tried only after a byte-order mark, and any bytes are valid Latin-1.
    """
    # chunk_size=0 turns off the library's scores, which are made for prose. By those scores a short
    # UTF-8 table with true minus signs is cp1252, and its negative numbers would become labels.
    matches = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    return str(matches[0])


class Source:
    """One file as a format's reader receives it, with its content as `data`, `text` or `lines`.

    Attributes:
        path: The file's path.
        suffix: The ending that names its format, in lower case.
        name: Its name without that ending.
        options: What the caller said of how to read it.
        data: Its bytes, inflated if `unpack` is set and the suffix ends in .gz. A file that is
            empty, or larger than `MAX_BYTES`, is refused.
        warnings: The warnings that have not been issued yet.
    """

    def __init__(
        self,
        path: Path,
        suffix: str,
        options: ReadOptions,
        *,
        unpack: bool = True,
        data: bytes = b"",
    ) -> None:
        """Read the file. If `data` is given, that is the content, and `path` only names it."""
        self.path = path
        self.options = options
        self.suffix = suffix
        self.name = os.fsencode(path.name[: -len(suffix)]).decode(errors="surrogateescape")
        self.warnings: list[str] = []
        if data:
            self.name, self.data = "", data
            return
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise self.error("this is a pipe or a device. Save its content to a file.")
        if status.st_size > MAX_BYTES:
            raise self.error(
                f"the file has {status.st_size:,} bytes and the limit is 1 GiB. Split or thin it."
            )
        self.data = self._unpack() if unpack and suffix.endswith(".gz") else path.read_bytes()
        if not self.data or self.data.isspace():
            raise self.error("the file is empty. Export it again.")

    def _unpack(self) -> bytes:
        try:
            with gzip.open(self.path) as file:
                if file.seek(MAX_BYTES + 1) > MAX_BYTES:  # seeking holds nothing in memory
                    raise self.error("unpacked, it is over the limit of 1 GiB. Split or thin it.")
                file.seek(0)
                return file.read()
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise self.error(
                f"this is not whole gzip data. {RECOPY} If it is plain text, take .gz off its name."
            ) from None

    def _located(self, message: str, line: int | None) -> str:
        return f"{self.path}: {message}" if line is None else f"{self.path}, line {line}: {message}"

    def error(self, message: str, line: int | None = None) -> ValueError:
        """Make an error that names this file and any line. `message` gives the cause and remedy."""
        return ValueError(self._located(message, line))

    def warn(self, message: str, line: int | None = None) -> None:
        """Keep a warning for `issue_warnings`, so that a file which is refused warns of nothing."""
        self.warnings.append(self._located(message, line))

    def issue_warnings(self) -> None:
        """Issue each kept warning once, pointing at the code that called the reader."""
        for message in dict.fromkeys(self.warnings):
            warnings.warn(message, HamflowWarning, stacklevel=3)
        self.warnings.clear()

    def at_lines(self, lines: Sequence[int], per_line: int = 1) -> Fail:
        """Make a `Fail` for items of which `per_line` stand on each of the `lines`."""
        return lambda index, message: self.error(message, lines[index // per_line])

    def points(
        self, cells: Sequence[str], lines: Sequence[int], dim: int, decimal: str = "."
    ) -> Float[np.ndarray, "n d"]:
        """Convert coordinates to points. Each of the `lines` holds equally many of the `cells`."""
        per_line = len(cells) // len(lines)
        points = to_floats(cells, self.at_lines(lines, per_line), decimal).reshape(-1, dim)
        if bad := first_bad_point(points):
            raise self.error(bad[1], lines[bad[0] * dim // per_line])
        return points

    def characters(self) -> str:
        """The decoded content, even of a file that turns out not to be text.

        Joining files leaves byte-order marks in the middle, and DOS ended a file with Ctrl-Z.
        Neither is part of the content.
        """
        return decode(self.data).replace("\ufeff", "").rstrip("\x1a")

    @functools.cached_property
    def text(self) -> str:
        """The content as text. A file that is not text is refused."""
        text = self.characters()
        if "\0" in text:
            raise self.error(
                "the file is not text, or is damaged, or is UTF-16 without a byte-order mark. "
                "Export it as UTF-8, or correct its suffix."
            )
        return text

    @functools.cached_property
    def lines(self) -> list[str]:
        """The lines of `text`, whether they end as on Unix, on Windows or on the classic Mac."""
        return self.text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
