"""Turn the paths, arrays and shapes that a user gives into a source and its targets."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import io
from .._shapes import Image, PointsLike, Shape, as_points, real_array
from .._spelling import option
from ._specimens import Item, pick

Input = Item | PointsLike | str | os.PathLike[str]
"""A shape, an image, an array, or the path of a file or a folder."""

Reader = Callable[[Path], list[Item]]
"""`io.read`, with the user's options."""


class Unreadable(NamedTuple):
    """A target's file that could not be read."""

    name: str
    error: ValueError


def read_source(
    given: Input | Sequence[Input], read: Reader, specimen: str | int | None, kind: str | None
) -> tuple[Item, int]:
    """The source, and how many specimens it was picked from. By default it is the first.

    `kind` says whether an array holds "points" or an "image", where its shape does not.
    """
    items = [item for one in _listed(given) for item in _items(one, read, kind, "source")]
    if not items:
        raise ValueError("There is no source. Give a shape, an image, an array or a path.")
    return items[0] if specimen is None else pick(items, specimen, "source_specimen"), len(items)


def read_targets(
    given: Input | Sequence[Input],
    read: Reader,
    specimens: Sequence[str | int] | None,
    source: Item,
) -> list[Item | Unreadable]:
    """All targets in order, or those that `specimens` picks. Arrays hold what the source does.

    Raises:
        ValueError: If none can be read.
    """
    kind = "image" if isinstance(source, Image) else "points"
    targets: list[Item | Unreadable] = []
    for one in _listed(given):
        if isinstance(one, str | os.PathLike):
            targets += _read_each_file(Path(one), read)
        else:
            targets += _items(one, read, kind, "target")
    if not targets:
        raise ValueError("There is no target. Give a shape, an image, an array or a path.")
    failures = [target for target in targets if isinstance(target, Unreadable)]
    if len(failures) == len(targets):
        raise failures[0].error
    if len(targets) > 1:  # a message must be able to say which it means
        targets = [_named(target, f"#{i}") for i, target in enumerate(targets)]
    if specimens is None:
        return targets
    return [pick(targets, key, "target_specimen") for key in specimens]


def read_control_points(given: Input, read: Reader) -> Shape:
    items = _items(given, read, "points", "control_points")
    if len(items) > 1 or not isinstance(items[0], Shape):
        holds = f"{len(items)} shapes" if len(items) > 1 else "an image"
        raise ValueError(f"{option('control_points')} holds {holds}. Give one set of points.")
    return items[0]


def is_collection(given: Input | Sequence[Input], source: Item) -> bool:
    """Whether the targets are a list, a folder or a stack of point sets, however few they are."""
    if isinstance(given, str | os.PathLike):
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
    if isinstance(value, list | tuple):
        return all(map(np.isscalar, value))
    return np.ndim(value) == 1  # type: ignore[arg-type]


def _read_each_file(path: Path, read: Reader) -> list[Item | Unreadable]:
    found: list[Item | Unreadable] = []
    for file in io.files_in(path) if path.is_dir() else [path]:
        try:
            found += read(file)
        except ValueError as error:
            found.append(Unreadable(file.stem, error))
    return found


def _items(given: Input, read: Reader, kind: str | None, argument: str) -> Sequence[Item]:
    if isinstance(given, Shape | Image):
        return [given]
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


def _named(target: Item | Unreadable, name: str) -> Item | Unreadable:
    if isinstance(target, Unreadable) or target.name:
        return target
    return dataclasses.replace(target, name=name)
