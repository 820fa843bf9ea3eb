"""What a file format declares about itself."""

import dataclasses
from collections.abc import Callable, Sequence

from .._shapes import Image, Shape
from ._source import Source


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
            If the format can be written, make each with `Origin(suffix=source.suffix).shape(...)`
            or `.image(...)`, and the commands will write their results in the same format.
        write_shape: The writer, if a file holds one shape.
        write_shapes: The writer, if a file holds one shape or several.
        write_image: The writer of one image.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Source], Sequence[Shape | Image]]
    write_shape: Callable[[Shape, str], str | bytes] | None = None
    write_shapes: Callable[[list[Shape], str], str | bytes] | None = None
    write_image: Callable[[Image, str], str | bytes] | None = None
