"""What the readers share: checking a mesh, and making the shape that remembers it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from ..._data.shapes import Origin, Shape, are_indices, first_bad_point
from .._numbers import Fail
from .._source import RECOPY, Source
from .._space import flip, is_flat, padded, space_note
from .cursor import numbers
from .directions import has_directions
from .jacobians import Jacobians
from .marks import Marks, field_comments
from .mesh import Kind, Mesh
from .splitting import pieces, triangles_of

NO_CELLS = "every cell uses a point that is NaN. Repair the mesh and export it again."


class Carried(NamedTuple):
    """Where flows have taken a file's points, and the Jacobians of that map, in the file's axes."""

    points: Float[np.ndarray, "n 3"]
    jacobians: Jacobians


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MeshOrigin(Origin):
    """The origin of a shape from any mesh format.

    Attributes:
        mesh: All that the file held.
        cells: The shape's cells as they were read, to tell whether they have been replaced.
        carried: How flows have moved the shape since, if its data turn with it.
    """

    mesh: Mesh
    cells: Int[np.ndarray, "m corners"] | None
    carried: Carried | None = None

    @property
    def has_directions(self) -> bool:
        """Whether the file holds vectors, normals or tensors."""
        return has_directions(self.mesh)


def checked_indices(
    values: Real[np.ndarray, " indices"], count: int, fail: Fail, base: int = 0
) -> Int[np.ndarray, " indices"]:
    """`values` as integers, all of which must be indices of the `count` points."""
    bad = np.flatnonzero(~are_indices(values, count))
    if bad.size:
        point = f"{float(values[bad[0]]) + base:.15g}"
        raise fail(int(bad[0]), f"a cell uses point {point}, but there are {count}. {RECOPY}")
    return values.astype(np.int64)


def checked_points(points: Float[np.ndarray, "n d"], fail: Fail) -> Float[np.ndarray, "n d"]:
    """`points`, none of which may be infinite. One with NaN in any coordinate is missing."""
    points = np.where(np.isnan(points).any(axis=1, keepdims=True), np.nan, points)
    if bad := first_bad_point(points):
        raise fail(bad[0], f"in point {bad[0]}, {bad[1]}")
    return points


def points_from(source: Source, words: list[str], lines: list[int]) -> Float[np.ndarray, "n 3"]:
    """The `checked_points` of a text file that has three coordinates on each of these `lines`."""
    points = numbers(words, source.at_lines(lines, 3)).reshape(-1, 3)
    return checked_points(points, source.at_lines(lines))


def warn_of_nan(source: Source, vertices: int, cells: int) -> None:
    """Warn that cells are left out because they use vertices that were not measured."""
    source.warn(
        f"{vertices} of the vertices are NaN, so the {cells} cell(s) that use them are left out. "
        "To close the holes, repair the mesh and export it again."
    )


def assemble(
    source: Source,
    mesh: Mesh,
    origin: Callable[..., MeshOrigin] = MeshOrigin,
    *,
    binary: bool = False,
    flatten: bool = False,
) -> list[Shape]:
    """Make the one shape of a mesh file. With `flatten`, it is 2-D if z is 0 throughout.

    A format with its own subclass of `MeshOrigin` gives that as `origin`, with its own fields set
    by `functools.partial`.
    """
    if not len(mesh.points):
        raise source.error("there are no points. Export the mesh again, or correct the suffix.")
    cells, marks = _cells(source, mesh), _marks(source, mesh)
    ras = marks.space == "RAS"
    points, notes = flip(mesh.points, ras), [space_note(ras)] if marks.space else []
    if marks.unit:
        notes.append(f"one unit is {marks.unit:g} mm")
    if flatten and source.options.dim != 3 and is_flat(points):
        points = points[:, :2]
        notes.append("z is 0 throughout, so the shape is 2-D")
    made = origin(
        suffix=source.suffix,
        notes=tuple(notes),
        has_space=marks.space is not None,
        ras=ras,
        unit=marks.unit,
        binary=binary,
        mesh=mesh,
        cells=cells,
    )
    return [made.shape(points, cells, source.name)]


def _cells(source: Source, mesh: Mesh) -> Int[np.ndarray, "m corners"] | None:
    """The mesh's triangles, or else its segments, without those that use a missing point."""
    points = mesh.points if mesh.points.shape[1] == 3 else padded(mesh.points)
    segments = [pieces(block) for block in mesh.of_kind(Kind.LINES)]
    triangles = [triangles_of(source, points, block) for block in mesh.surface]
    segments, triangles = ([part for part in parts if len(part)] for parts in (segments, triangles))
    if segments and triangles:
        source.warn(
            "the surface is read as the shape's cells and the lines are not: they only move with "
            "it. To use them, save them to a file of their own."
        )
    if not (triangles or segments):
        return None
    cells, is_missing = np.concatenate(triangles or segments), np.isnan(points[:, 0])
    is_lost = is_missing[cells].any(axis=1)
    if is_lost.all():
        raise source.error(NO_CELLS)
    if is_lost.any():
        warn_of_nan(source, is_missing.sum(), is_lost.sum())
    return cells[~is_lost]


def _marks(source: Source, mesh: Mesh) -> Marks:
    comments = [*mesh.comments, *field_comments(mesh.field_data)]
    marks, text = Marks.among(comments), "\n".join(comments)
    if "SPACE=RAS" in text and "SPACE=LPS" in text:
        source.warn(
            f"the file is marked both SPACE=RAS and SPACE=LPS, and is taken to be {marks.space}. "
            "Delete the mark that is wrong."
        )
    return marks
