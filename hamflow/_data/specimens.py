"""Reach into a specimen: its named objects, its missing points, and the points that a flow moves.

A specimen is a shape, an image, or `Objects`, which holds several of those by name. The functions
here treat all three alike, by taking a lone shape or image for one object with the name "".
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from .._base.errors import some
from .._base.spelling import option
from .grids import Matrix, Points
from .objects import Objects
from .shapes import Image, Shape, dimension_of

Item = Shape | Image | Objects
"""A specimen: anything that can be registered or warped."""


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


def objects_of(item: Item) -> dict[str, Shape | Image]:
    """A specimen's shapes and images by name."""
    return dict(item) if isinstance(item, Objects) else {"": item}


def shapes_of(item: Item) -> dict[str, Shape]:
    """A specimen's shapes by name, without its images."""
    return {key: part for key, part in objects_of(item).items() if isinstance(part, Shape)}


def images_of(item: Item) -> dict[str, Image]:
    """A specimen's images by name, without its shapes."""
    return {key: part for key, part in objects_of(item).items() if isinstance(part, Image)}


def with_objects(item: Item, replacements: Mapping[str, Shape | Image]) -> Item:
    """The specimen with some of its objects replaced."""
    if isinstance(item, Objects):
        return Objects({**item, **replacements}, item.name)
    return replacements.get("", item)


def without_images(item: Item) -> Item | None:
    """The specimen with only its shapes, or None if it has none."""
    if not (shapes := shapes_of(item)):
        return None
    return Objects(shapes, item.name) if isinstance(item, Objects) else item


def dimension_in(item: Item) -> int:
    """The dimension of the space that a specimen lies in, which all its objects share."""
    return dimension_of(next(iter(objects_of(item).values())))


def rows_of(item: Item) -> dict[str, slice]:
    """Where each of a specimen's shapes lies in `item.points`. The specimen must have no images."""
    return consecutive({key: len(shape.points) for key, shape in shapes_of(item).items()})


def consecutive(counts: Mapping[str, int]) -> dict[str, slice]:
    """Slices of these lengths, one after the other."""
    ends = itertools.accumulate(counts.values())
    return {key: slice(end - counts[key], end) for key, end in zip(counts, ends, strict=True)}


def with_points(item: Item, points: ArrayLike) -> Item:
    """The specimen with the points of its shapes replaced, missing ones included."""
    points, shapes = np.asarray(points, float), shapes_of(item)
    moved = {k: dataclasses.replace(shapes[k], points=points[r]) for k, r in rows_of(item).items()}
    return with_objects(item, moved)


def pulled_back(points: Points, matrix: Matrix) -> Points:
    """The points that an affine matrix takes to the given ones."""
    return (points - matrix[:-1, -1]) @ np.linalg.inv(matrix[:-1, :-1]).T


def faced_outwards(moved: Shape, matrix: Matrix) -> Shape:
    """A shape that this affine matrix has moved, with its cells reversed if the matrix mirrors.

    A mirror would otherwise turn a surface inside out, or an outline in the plane clockwise.
    """
    cells, dim = moved.cells, moved.points.shape[1]
    if cells is None or cells.shape[1] != dim or np.linalg.slogdet(matrix).sign > 0:
        return moved
    return dataclasses.replace(moved, cells=cells[:, ::-1])


def present(item: Item) -> Bool[np.ndarray, " n"]:
    """Which points are not missing."""
    return ~np.isnan(item.points[:, 0])


def present_points(item: Item) -> Points:
    """The points that are not missing."""
    return item.points[present(item)]


def without_missing(item: Item) -> Shape:
    """The points that are not missing, with the cells that use only such points, numbered anew."""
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


@dataclasses.dataclass(frozen=True, eq=False)
class FlowPoints:
    """The one array of points that a flow moves for a specimen, and which rows are whose.

    A shape gives the array its points that are not missing. An image has too many voxels for that,
    so it gives a coarse grid of nodes, from which splines carry the deformation to its voxels.

    Attributes:
        specimen: Whose points they are.
        nodes: The nodes of each image, by the image's name.
    """

    specimen: Item
    nodes: Mapping[str, Points] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def points(self) -> Points:
        """The points of all the objects, in the specimen's order."""
        return np.concatenate(list(self._by_object.values()))

    @functools.cached_property
    def rows(self) -> dict[str, slice]:
        """Where each object lies in `points`."""
        return consecutive({key: len(points) for key, points in self._by_object.items()})

    def of_shapes(self, values: ArrayLike) -> dict[str, Float[np.ndarray, "... n k"]]:
        """Each shape's rows of an array like `points`, with NaN for the points that it lacks."""
        array, shapes = np.asarray(values), shapes_of(self.specimen).items()
        return {k: refill(array[..., self.rows[k], :], present(shape)) for k, shape in shapes}

    def moved_to(self, points: ArrayLike) -> Item:
        """The specimen with its shapes at these flow's points. Its images stay as they are."""
        shapes, ends = shapes_of(self.specimen), self.of_shapes(points)
        moved = {key: dataclasses.replace(shapes[key], points=ends[key]) for key in shapes}
        return with_objects(self.specimen, moved)

    @functools.cached_property
    def _by_object(self) -> dict[str, Points]:
        objects = objects_of(self.specimen).items()
        return {k: self.nodes[k] if k in self.nodes else present_points(o) for k, o in objects}


def require_complete(shape: Shape, name: str) -> None:
    """Refuse a shape with missing points."""
    if not present(shape).all():
        raise ValueError(
            f"{name}: point {np.argmin(present(shape)) + 1} of {len(shape.points)} is missing or "
            "NaN. Fill it in or remove it."
        )


def require_dimension(item: Item, dim: int, name: str, other: str) -> None:
    """Refuse an item unless it has the dimension `dim` of the thing called `other`."""
    if (found := dimension_in(item)) != dim:
        raise ValueError(
            f"{name} is {found}-D, but {other} is {dim}-D. Give {option('dim')} to keep or drop a "
            f"file's z that is all 0, or {option('columns')} to choose a table's coordinates."
        )
