"""Step through a file that mixes lines of text with blocks of numbers."""

import itertools
import re

import numpy as np
from jaxtyping import Float, Real

from .._numbers import Fail, quoted, to_count, to_floats
from .._source import RECOPY, Source

PADDING = b"\0\x1a \t\r\n"
"""The bytes with which programs and transfers fill up the end of a binary file."""

COMMENT = re.compile(r"#(?!(?<=1\.#)(?:IND|INF|[QS]NAN))([^\r\n]*)")
"""A comment of OBJ or OFF. The mark within a number such as Windows's 1.#QNAN starts none."""

_HEADER_BYTES = 2**16  # The mark of a binary file is looked for in this many bytes at its start.
_WORD = re.compile(rb"\S+")
_WINDOWS_NAN = re.compile(r"[-+]?(?:nan\(\w*\)|1\.#(?:IND|[QS]NAN)0*(?:e\+0+)?)", re.IGNORECASE)
_LINE = re.compile(rb"([^\r\n]*)(?:\r?\n|\r|\Z)")


def decoded(data: bytes) -> str:
    """Decode a name or comment in a binary file, so that `encoded` gives back the same bytes."""
    return data.decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    """Undo `decoded`."""
    return text.encode(errors="surrogateescape")


def split_comment(line: str) -> tuple[str, str]:
    """The line up to any `COMMENT`, and the comment with its mark."""
    comment = COMMENT.search(line) if "#" in line else None
    return (line[: comment.start()], comment[0]) if comment else (line, "")


def numbers(words: list[str], fail: Fail) -> Float[np.ndarray, " words"]:
    """Convert words to numbers, and accept Windows's spellings of NaN, such as 1.#QNAN."""
    try:
        return to_floats(words, fail)
    except ValueError:
        return to_floats(["nan" if _WINDOWS_NAN.fullmatch(w) else w for w in words], fail)


class Cursor:
    """A position in a file. Line numbers are worked out only for a message.

    Args:
        source: The file.
        binary_mark: The line with which the format's header announces binary numbers. A file that
            has it is taken byte for byte. Any other is text, in whichever encoding.
    """

    def __init__(self, source: Source, binary_mark: re.Pattern[bytes]) -> None:
        self.source = source
        is_binary = binary_mark.search(source.data, 0, _HEADER_BYTES)
        self._characters = "" if is_binary else source.characters()
        # Text has a byte for each character here, so that a position serves for both.
        self.data = source.data if is_binary else self._characters.encode("latin-1", "replace")
        self.position = 0
        self.mark = 0  # where the last line that was read starts

    def error(self, message: str, position: int | None = None) -> ValueError:
        """An error at `position`, or else at the last line that was read."""
        end = self.mark if position is None else position
        return self.source.error(message, self.data.count(b"\n", 0, end) + 1)

    def word_error(self, start: int, index: int, message: str) -> ValueError:
        """An error at the word that stands `index` words after `start`."""
        word = next(itertools.islice(_WORD.finditer(self.data, start), index, None), None)
        return self.error(message, word.start() if word else len(self.data.rstrip()))

    def line(self) -> str:
        """The rest of the current line."""
        match = _LINE.match(self.data, self.position)
        assert match is not None
        self.mark, self.position = match.span()
        return self._characters[slice(*match.span(1))] if self._characters else decoded(match[1])

    def _window(self, start: int, end: int | None = None) -> str:
        return self._characters[start:end] or self.data[start:end].decode("latin-1")

    def words(self) -> list[str]:
        """The words of the next line that has any; none at the end of the file."""
        while word := _WORD.search(self.data, self.position):
            self.position = word.start()
            if words := self.line().split():
                return words
        return []

    def count(self, text: str) -> int:
        """A count from the last line, refused if the file is too small for it."""
        count = to_count(text)
        if count is None:
            raise self.error(f"{quoted(text)} is not a count. {RECOPY}")
        if count > len(self.data):
            raise self.error(f"the file is too small to hold {count} items. {RECOPY}")
        return count

    def binary(self, count: int, dtype: str) -> Real[np.ndarray, " count"]:
        """The next `count` binary numbers, as a view of the file."""
        size = count * np.dtype(dtype).itemsize
        if size > len(self.data) - self.position:
            raise self.error(f"the file ends within the {count} numbers announced here. {RECOPY}")
        values = np.frombuffer(self.data, dtype, count, self.position)
        self.position += size
        return values

    def text(self, count: int | None = None) -> Float[np.ndarray, " count"]:
        """The next `count` numbers written as text, or all that are left."""
        fail = self.at_words()
        return numbers(self.take(count), fail)

    def at_words(self) -> Fail:
        """Make a `Fail` whose index counts the words from the present position."""
        start = self.position
        return lambda index, why: self.word_error(start, index, f"{why} {RECOPY}")

    def take(self, count: int | None) -> list[str]:
        """The next `count` words, on however many lines, or all that are left."""
        start = self.position
        if count is None:
            self.position = len(self.data)
            return self._window(start).split()
        span = 32 * count + 32  # only a window is copied, so many small blocks stay cheap
        while True:
            window = self._window(start, start + span)
            words = window.split(maxsplit=min(count, len(window)))
            if len(words) > count or len(window) < span:
                break
            span *= 2
        if len(words) < count:
            raise self.error(
                f"the file ends after {len(words)} of the {count} numbers announced here. {RECOPY}"
            )
        self.position += len(window) - (len(words.pop()) if len(words) > count else 0)
        return words
