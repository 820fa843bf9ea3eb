"""Pick a specimen from a collection, and keep track of its objects and its missing points."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from .._base.errors import some
from .._base.spelling import option
from .objects import Objects
from .shapes import Image, Shape, dimension_of

Item = Shape | Image | Objects
"""What can be registered or warped."""


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


Named = TypeVar("Named", bound=_HasName)


def pick(items: Sequence[Named], key: str | int, argument: str) -> Named:
    """The item with the name `key`, or else at that index. An int, or "#3", is always an index.

    Messages name `argument` as the place where the key was given.
    """
    named = [i for i, item in enumerate(items) if item.name == key]
    if len(named) > 1:
        raise ValueError(
            f"{option(argument, key)}: {len(named)} specimens have this name. "
            f"Give an index: {some([f'#{i}' for i in named])}."
        )
    index = str(key).removeprefix("#")
    if named or (index.isdecimal() and len(index) < 12 and int(index) < len(items)):
        return items[named[0] if named else int(index)]
    raise ValueError(
        f"{option(argument, key)}: no specimen has this name or index. The indices are 0 to "
        f"{len(items) - 1}, and the names are {some([item.name for item in items])}."
    )


def parts_of(item: Item) -> dict[str, Shape]:
    """A subject's shapes by name, without any images. A lone shape has the name ""."""
    if isinstance(item, Objects):
        return {key: part for key, part in item.items() if isinstance(part, Shape)}
    return {"": item} if isinstance(item, Shape) else {}


def rows_of(item: Item) -> dict[str, slice]:
    """Where each of `parts_of(item)` lies in `item.points`."""
    leaves = dict(item) if isinstance(item, Objects) else parts_of(item)
    rows = consecutive({key: len(leaf.points) for key, leaf in leaves.items()})
    return {key: rows[key] for key in parts_of(item)}


def consecutive(counts: Mapping[str, int]) -> dict[str, slice]:
    """Slices of these lengths, one after the other."""
    ends = itertools.accumulate(counts.values())
    return {key: slice(end - counts[key], end) for key, end in zip(counts, ends, strict=True)}


def with_points(item: Item, points: ArrayLike) -> Shape | Objects:
    """The item with its points elsewhere. Of an image's pixels, only the points are left."""
    points = np.asarray(points, float)
    if isinstance(item, Image):
        return Shape(points)
    if isinstance(item, Shape):
        return dataclasses.replace(item, points=points)
    rows = rows_of(item)
    moved = {
        k: dataclasses.replace(part, points=points[rows[k]]) for k, part in parts_of(item).items()
    }
    return Objects(dict(item) | moved, item.name)


def pulled_back(
    points: Float[np.ndarray, "n d"], matrix: Float[np.ndarray, "d+1 d+1"]
) -> Float[np.ndarray, "n d"]:
    """The points that an affine matrix takes to these."""
    return (points - matrix[:-1, -1]) @ np.linalg.inv(matrix[:-1, :-1]).T


def present(item: Item) -> Bool[np.ndarray, " n"]:
    """Which points are not missing."""
    return ~np.isnan(item.points[:, 0])


def present_points(item: Item) -> Float[np.ndarray, "m d"]:
    """The points that are not missing."""
    return item.points[present(item)]


def without_missing(item: Item) -> Shape:
    """The points that are not missing, with the cells that use only those, numbered anew."""
    kept, cells = present(item), item.cells
    if cells is not None:
        cells = (np.cumsum(kept) - 1)[cells[kept[cells].all(axis=1)]]
    return Shape(item.points[kept], cells)


def refill(values: ArrayLike, kept: Bool[np.ndarray, " n"]) -> Float[np.ndarray, "... n d"]:
    """Spread the rows of `values` over the points that were `kept`, with NaN for the rest."""
    rows = np.asarray(values, float)
    full = np.full((*rows.shape[:-2], len(kept), rows.shape[-1]), np.nan)
    full[..., kept, :] = rows
    return full


def require_complete(shape: Shape, name: str) -> None:
    """Refuse a shape with missing points."""
    if not present(shape).all():
        raise ValueError(
            f"{name}: point {np.argmin(present(shape)) + 1} of {len(shape.points)} is missing or "
            "NaN. Fill it in or remove it."
        )


def require_dimension(item: Item, dim: int, name: str, other: str) -> None:
    """Refuse an item unless it has the dimension `dim` of the thing called `other`."""
    leaf = next(iter(item.values())) if isinstance(item, Objects) else item
    if (found := dimension_of(leaf)) != dim:
        raise ValueError(
            f"{name} is {found}-D, but {other} is {dim}-D. Give {option('dim')} to keep or drop a "
            f"file's z that is all 0, or {option('columns')} to choose a table's coordinates."
        )
