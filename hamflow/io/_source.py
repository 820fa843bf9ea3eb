"""A file being read: its bytes, its text, and messages that say where in it a fault lies."""

import codecs
import functools
import stat
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._atomic import MAX_BYTES
from .._shapes import first_bad_point
from ._numbers import Fail, to_floats
from ._options import Options

RECOPY = "The file is cut short or damaged: copy or export it again."


class Source:
    """One file's content, with the caller's options and the warnings that reading it raised."""

    def __init__(self, path: Path, suffix: str, options: Options) -> None:
        self.path = path
        self.options = options
        self.suffix = suffix
        self.name = path.name[: -len(self.suffix)]
        self.warnings: list[str] = []
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise self.error("this is a pipe or a device. Save its content to a file.")
        if status.st_size > MAX_BYTES:
            raise self.error(
                f"the file has {status.st_size:,} bytes and the limit is 1 GiB. Split or thin it."
            )
        self.data = path.read_bytes()
        if not self.data or self.data.isspace():
            raise self.error("the file is empty. Export it again.")

    def _located(self, message: str, line: int | None) -> str:
        return f"{self.path}: {message}" if line is None else f"{self.path}, line {line}: {message}"

    def error(self, message: str, line: int | None = None) -> ValueError:
        """The error to raise for a cause and its remedy."""
        return ValueError(self._located(message, line))

    def warn(self, message: str, line: int | None = None) -> None:
        """Keep a warning, which `read` raises once the file has been read."""
        self.warnings.append(self._located(message, line))

    def at_lines(self, lines: Sequence[int], per_line: int = 1) -> Fail:
        """Errors for items that stand `per_line` to a line on `lines`."""
        return lambda index, message: self.error(message, lines[index // per_line])

    def points(
        self, cells: Sequence[str], lines: Sequence[int], dim: int, decimal: str = "."
    ) -> np.ndarray:
        """Convert coordinates, in reading order and equally many on each of `lines`."""
        per_line = len(cells) // len(lines)
        points = to_floats(cells, self.at_lines(lines, per_line), decimal).reshape(-1, dim)
        if bad := first_bad_point(points):
            raise self.error(bad[1], lines[bad[0] * dim // per_line])
        return points

    @functools.cached_property
    def text(self) -> str:
        """The content as text, whatever its encoding."""
        encoding = _encoding(self.data)
        try:
            text = self.data.decode(encoding)
        except UnicodeDecodeError:
            if encoding != "utf-8":
                raise self.error(f"the text is not valid {encoding.upper()}. {RECOPY}") from None
            text = self.data.decode("cp1252", errors="replace")
        if "\0" in text:
            raise self.error("the file is not text. Export it as text, or correct its suffix.")
        return text.replace("\ufeff", "").rstrip("\x1a")

    @functools.cached_property
    def lines(self) -> list[str]:
        """The lines of `text`, whichever system ended them."""
        return self.text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"
