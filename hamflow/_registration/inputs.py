"""Turn the paths, arrays and keywords that a user gives into specimens and checked options."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import io
from .._base.errors import some, warn
from .._base.spelling import option
from .._data.objects import Objects
from .._data.shapes import Image, PointsLike, Shape, as_points, real_array
from .._data.specimens import Item, pick
from .options import READING, Options, default_of, rows_for

Single = Item | PointsLike | str | os.PathLike[str]
Input = Single | Mapping[str, Single]
"""A shape, an image, an array, the path of a file or a folder, or a subject's objects by name."""

Reader = Callable[[Path], Sequence[Item]]
"""`io.read`, with the user's options."""

Usable = TypeVar("Usable")


class Unusable(NamedTuple):
    """A specimen that could not be read, or that cannot be compared with the source."""

    name: str
    error: ValueError


def read_source(
    given: Input | Sequence[Input],
    read: Reader,
    specimen: str | int | None,
    kind: str | None,
    *,
    objects: bool = False,
) -> tuple[Item, int]:
    """The source, and how many specimens it was picked from. By default it is the first.

    `kind` says whether an array holds "points" or an "image", where its shape does not. With
    `objects`, a folder of files is one subject.
    """
    items: list[Item] = []
    for one in _listed(given):
        if objects and isinstance(one, str | os.PathLike):
            items += [_read_objects(folder, read) for folder in _subject_folders(Path(one))]
        else:
            items += _items(one, read, kind, "source")
    if not items:
        raise ValueError("There is no source. Give a shape, an image, an array or a path.")
    return items[0] if specimen is None else pick(items, specimen, "source_specimen"), len(items)


def read_targets(
    given: Input | Sequence[Input],
    read: Reader,
    specimens: Sequence[str | int] | None,
    source: Item,
) -> list[Item | Unusable]:
    """All targets in order, or those that `specimens` picks. Arrays hold what the source does.

    Raises:
        ValueError: If none can be read.
    """
    kind = "image" if isinstance(source, Image) else "points"
    targets = read_each(given, read, kind, "target", objects=isinstance(source, Objects))
    if specimens is None:
        return targets
    return [pick(targets, key, "target_specimen") for key in specimens]


def read_each(
    given: Input | Sequence[Input], read: Reader, kind: str, noun: str, *, objects: bool
) -> list[Item | Unusable]:
    """Each specimen in order, which messages call a `noun`.

    `kind` and `objects` are as in `read_source`.

    Raises:
        ValueError: If none can be read.
    """
    found: list[Item | Unusable] = []
    # The source decides which objects a target needs. Among subjects, only the majority can.
    strays = _strays(_listed(given)) if objects and noun == "subject" else set()
    for one in _listed(given):
        if not isinstance(one, str | os.PathLike):
            found += _items(one, read, kind, noun)
        elif objects:
            found += _read_each_folder(Path(one), read, strays)
        else:
            found += _read_each_file(Path(one), read)
    if not found:
        raise ValueError(f"There is no {noun}. Give a shape, an image, an array or a path.")
    failures = [item for item in found if isinstance(item, Unusable)]
    if len(failures) == len(found):
        raise failures[0].error
    if len(found) > 1:  # a message must be able to say which it means
        return [_named(item, f"#{i}") for i, item in enumerate(found)]
    return found


def all_usable(targets: Sequence[Usable | Unusable]) -> list[Usable]:
    """The items, unless one is unusable: then its error is raised."""
    items = []
    for target in targets:
        if isinstance(target, Unusable):
            raise target.error
        items.append(target)
    return items


def split_keywords(
    function: str, keywords: Mapping[str, Any], kind: str | None = "points"
) -> tuple[Options, Reader]:
    """From the `**options` of a function of this name, its `Options` and its reader of files."""
    known = [*rows_for(function), *READING]
    if unknown := [repr(name) for name in keywords if name not in known]:
        raise TypeError(f"{function}() got an unexpected keyword argument {some(unknown)}")
    reading = {name: value for name, value in keywords.items() if name in READING}
    read = functools.partial(io.read, kind=kind, **reading)  # type: ignore[arg-type]
    return read_options(function, keywords, read), read


def read_options(function: str, given: Mapping[str, Any], read: Reader) -> Options:
    """The options of a function or a command, with its defaults, and with their files read."""
    values = {}
    for name, row in rows_for(function).items():
        value = given.get(name, default_of(name, function))
        if value is not None and row.kind == "points":
            value = _one_shape(_items(value, read, "points", name), option(name))
        elif value is not None and row.kind == "image":
            value, *others = _items(value, read, "image", name)
            if others or not isinstance(value, Image):
                raise ValueError(
                    f"{option(name)} must be one image, which is 0 where nothing counts."
                )
        values[name] = value
    return Options(**values)


def is_collection(given: Input | Sequence[Input], source: Item) -> bool:
    """Whether the targets are a list, a folder or a stack of point sets, however few they are."""
    if isinstance(given, str | os.PathLike):
        if isinstance(source, Objects):
            return _subject_folders(Path(given)) != [Path(given)]
        return Path(given).is_dir()
    if _listed(given) is given:
        return True
    return isinstance(source, Shape) and np.ndim(given) == 3  # type: ignore[arg-type]


def _listed(given: Input | Sequence[Input]) -> Sequence[Input]:
    """A list of inputs as it is. Any other input, such as a list of rows of numbers, is one."""
    if isinstance(given, list | tuple) and not any(map(_is_row, given[:1])):
        return given
    return [given]  # type: ignore[list-item]


def _is_row(value: Input) -> bool:
    if isinstance(value, Mapping):
        return False
    if isinstance(value, list | tuple):
        return all(map(np.isscalar, value))
    return np.ndim(value) == 1  # type: ignore[arg-type]


def _read_each_file(path: Path, read: Reader) -> list[Item | Unusable]:
    found: list[Item | Unusable] = []
    for file in _files_of(path):
        try:
            found += read(file)
        except ValueError as error:
            found.append(Unusable(_stem(file), error))
    return found


def _files_of(path: Path) -> list[Path]:
    try:
        return io.files_in(path) if path.is_dir() else [path]
    except ValueError as error:
        if not io.folders_in(path):
            raise
        remedy = f"If each folder in it is a subject, give {option('objects', True)}."
        raise ValueError(f"{error} {remedy}") from None


def _subject_folders(path: Path) -> list[Path]:
    """The folder itself; or the folders in it, if it has several. Then its files are no objects."""
    if not path.is_dir():
        raise ValueError(
            f"{path} is no folder. With {option('objects', True)}, each subject is a folder that "
            "has a file for each object."
        )
    return io.subjects_in(path)


def _strays(given: Sequence[Input]) -> set[str]:
    """The names of objects that fewer than half of the subjects' folders have, such as notes."""
    counts: Counter[str] = Counter()
    subjects = 0
    with warnings.catch_warnings(action="ignore"):  # they come when the folders are read
        for path in (Path(one) for one in given if isinstance(one, str | os.PathLike)):
            for folder in _subject_folders(path):
                with contextlib.suppress(ValueError):
                    counts.update(set(map(_stem, io.files_in(folder, any_format=True))))
                    subjects += 1
    return {name for name, count in counts.items() if 2 * count < subjects}


def _stem(file: Path) -> str:
    return file.name[: -len(io.suffix_in(file)) or None]


def _read_each_folder(path: Path, read: Reader, strays: Set[str]) -> list[Item | Unusable]:
    found: list[Item | Unusable] = []
    for folder in _subject_folders(path):
        try:
            found.append(_read_objects(folder, read, strays))
        except ValueError as error:
            found.append(Unusable(_name_of(folder), error))
    return found


def _name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name


def _read_objects(folder: Path, read: Reader, strays: Set[str] = frozenset()) -> Objects:
    listed = io.files_in(folder, any_format=True)
    # A subject that has nothing but strays keeps them, so that its error can say what it has.
    wanted = [file for file in listed if _stem(file) not in strays] or listed
    if spare := [file.name for file in listed if file not in wanted]:
        warn(
            f"{folder}: {some(spare)} has no match among the objects of most subjects, and is "
            "left out."
        )
    photographs = [file.name for file in wanted if io.suffix_in(file) in (".jpg", ".jpeg")]
    if 0 < len(photographs) < len(wanted):
        warn(
            f"{folder}: the photograph {some(photographs)} is read as one of the subject's "
            "objects. If it is not to be matched, move it out of the folder."
        )
    files: dict[str, Path] = {}
    for file in wanted:
        key = _stem(file)
        if files.setdefault(key, file) != file:
            raise ValueError(
                f"{folder}: {files[key].name} and {file.name} are both the object {key}. Move one "
                "away, or rename it."
            )
    return _objects(files, read, _name_of(folder))


def _objects(given: Mapping[str, Single], read: Reader, name: str = "") -> Objects:
    shapes: dict[str, Shape | Image] = {}
    for key, one in given.items():
        if not (isinstance(key, str) and key):
            raise ValueError(f"An object's name must be some text, not {key!r}.")
        what = f"The object {key} of {name}" if name else f"The object {key}"
        items = _items(one, read, "points", what)
        if len(items) == 1 and isinstance(items[0], Image):
            shapes[key] = items[0]
        else:
            shapes[key] = _one_shape(items, what)
    return Objects(shapes, name)


def _one_shape(items: Sequence[Item], what: str) -> Shape:
    if len(items) > 1 or not isinstance(items[0], Shape):
        holds = "an image" if isinstance(items[0], Image) else f"{len(items)} shapes"
        raise ValueError(f"{what} holds {holds}. Give one set of points.")
    return items[0]


def _items(given: Input, read: Reader, kind: str | None, argument: str) -> Sequence[Item]:
    if isinstance(given, Shape | Image | Objects):
        return [given]
    if isinstance(given, Mapping):
        return [_objects(given, read)]
    if isinstance(given, str | os.PathLike):
        return read(Path(given))
    array = real_array(as_points(given), argument)
    if kind is None and array.ndim > 1 and (array.ndim > 2 or array.shape[1] > 3):
        raise ValueError(
            f"The {argument}, of the shape {array.shape}, may hold points or an image. "
            f"Give {option('kind', 'points')} or {option('kind', 'image')}."
        )
    try:
        if kind == "image":
            return [Image(array)]
        return [Shape(points) for points in array] if array.ndim == 3 else [Shape(array)]
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from None


def _named(target: Item | Unusable, name: str) -> Item | Unusable:
    if isinstance(target, Unusable) or target.name:
        return target
    return dataclasses.replace(target, name=name)
