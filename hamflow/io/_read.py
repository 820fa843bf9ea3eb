"""Read a file or a folder."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._base.spelling import option
from .._data.shapes import Image, Shape
from ._folders import files_in
from ._missing import warn_of_blanks, with_missing, without_codes
from ._options import Kind, ReadOptions, checked_options
from ._registry import FORMATS, READ_SUFFIXES, format_of, suffix_in
from ._source import Source
from ._space import is_flat, padded
from ._unread import refuse_by_content, refuse_by_suffix


def read(
    path: str | os.PathLike[str],
    *,
    columns: str | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dim: int | None = None,
    kind: Kind | None = None,
    missing: float | None = None,
) -> list[Shape | Image]:
    """Read the shapes or images in a file, or in all the files of a folder.

    A file's suffix gives its format, and the manual's page "File formats" lists them. The
    delimiter, header, decimal mark and coordinate columns of a table are worked out from its
    content. The options are needed only where a message asks for one, and a format that has no use
    for an option ignores it.

    A folder's files may be in any mixture of formats. If it holds both shapes and images, only the
    shapes are read, and if it holds both scans and pictures, only the scans. A warning names the
    rest.

    Args:
        path: A file, or a folder, whose files are read in natural order.
        columns: A table's coordinates, by name or position from 0: `["x", "y"]` or `"1,2"`.
        header: Whether a table's first row names its columns.
        delimiter: The character between a table's cells; `" "` is any white space.
        decimal: A table's decimal mark, `"."` or `","`.
        dim: The points' dimension. A table with a multiple of it in columns has a shape a row.
            `dim=2` drops a z that is 0 throughout. `dim=3` keeps such a z, and keeps a volume of
            one slice from being read as a 2-D image.
        kind: Whether a .npy file holds `"points"` or an `"image"`.
        missing: The number that marks a missing landmark, such as 9999: a point is missing if all
            its coordinates in the file equal it. By default, a number such as 9999 that lies far
            from the other points is taken for such a mark, with a warning. Give NaN to say that
            every number is data.

    Returns:
        A list of `Shape` or `Image` objects, even if there is only one.

    Raises:
        ValueError: The file is missing, damaged or ambiguous. The message gives the remedy.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("jaws.csv").write_text("specimen,x,y\\nA,0,1\\nA,2,3\\nB,0,2\\nB,2,4\\n")
        >>> a, b = hf.io.read("jaws.csv")
        >>> b.name, b.points.tolist()
        ('B', [[0.0, 2.0], [2.0, 4.0]])
    """
    options = checked_options(
        columns=columns,
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        dim=dim,
        kind=kind,
        missing=missing,
    )
    path = Path(path)
    shapes: list[Shape | Image] = []
    try:
        files = files_in(path) if path.is_dir() else [path]
        for file in files:
            source = _open(file, options)
            with np.errstate(invalid="ignore", over="ignore"):  # readers check the values
                shapes += _read_file(source, among_others=len(files) > 1)
            source.issue_warnings()
    except OSError as error:
        where = error.filename or path
        raise ValueError(f"{where}: {error.strerror}. Check the name and the path.") from None
    return shapes


def _open(path: Path, options: ReadOptions) -> Source:
    if suffix_in(path) not in READ_SUFFIXES:
        path.stat()  # a wrong path is the likelier fault, so it is reported first
        refuse_by_suffix(path)
        raise ValueError(
            f"{path}: the suffix {path.suffix!r} is not known. Export the data as one of "
            f"{', '.join(READ_SUFFIXES)}."
        )
    suffix = suffix_in(path)
    return Source(path, suffix, options, unpack=not (suffix in FORMATS and FORMATS[suffix].unpacks))


def _read_file(source: Source, among_others: bool) -> list[Shape | Image]:
    refuse_by_content(source)
    declared = format_of(source)
    items = [with_missing(item, source.options.missing) for item in declared.read(source)]
    items = without_codes(source, items)
    if among_others or len(items) > 1 or declared.only_landmarks:
        warn_of_blanks(source, items)
    return [_in_dimension(source, item) for item in items]


def _in_dimension(source: Source, shape: Shape | Image) -> Shape | Image:
    """Drop or add a z of 0, if the option `dim` asks for that."""
    dim = source.options.dim
    if isinstance(shape, Image) or dim is None or dim == shape.points.shape[1]:
        return shape
    if dim == 2 and is_flat(shape.points):
        return dataclasses.replace(shape, points=shape.points[:, :2])
    if dim == 3 and shape.points.shape[1] == 2:
        return dataclasses.replace(shape, points=padded(shape.points))
    raise source.error(
        f"the points have {shape.points.shape[1]} dimensions, not {dim}. Leave out {option('dim')}."
    )
