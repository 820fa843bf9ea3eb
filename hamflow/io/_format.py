"""What a file format declares about itself."""

import dataclasses
import re
from collections.abc import Callable, Sequence

from .._data.shapes import Image, Shape
from ._source import Source


@dataclasses.dataclass(frozen=True, kw_only=True)
class Signature:
    """How a format of text is recognised under a suffix that does not tell, such as .txt.

    Attributes:
        name: What a message calls the format.
        suffixes: The endings under which its files are found, and which are not its own.
        pattern: What is found in the first lines of its files, and of no others.
    """

    name: str
    suffixes: tuple[str, ...]
    pattern: re.Pattern[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Format:
    """How to read and write one kind of file.

    A format is a module that defines `FORMAT = Format(...)`, and is listed in `_registry`.

    A writer takes what is to be written and the file's suffix, and returns the file's content: text
    is stored as UTF-8. It raises `ValueError`, with the remedy, for what the format cannot hold.
    Leave out the writers that do not apply.

    Attributes:
        suffixes: The endings of the files' names, in lower case: `(".ply",)`, `(".mrk.json",)`.
        read: The shapes or images in a file. For bad input it raises `source.error(message, line)`.
            Make each with `Origin(suffix=...).shape(...)` or `.image(...)`. The commands write
            their results with that suffix: give `source.suffix`, or if there is no writer, ".csv".
        write_shape: The writer, if a file holds one shape.
        write_shapes: The writer, if a file holds one shape or several.
        write_image: The writer of one image.
        signature: How its content is recognised, if it also comes under suffixes that it shares.
        only_landmarks: Whether it is made for digitised specimens, where zeros are a blank.
        unpacks: Whether the reader inflates a .gz file itself, so as to check its header first.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Source], Sequence[Shape | Image]]
    write_shape: Callable[[Shape, str], str | bytes] | None = None
    write_shapes: Callable[[list[Shape], str], str | bytes] | None = None
    write_image: Callable[[Image, str], str | bytes] | None = None
    signature: Signature | None = None
    only_landmarks: bool = False
    unpacks: bool = False
