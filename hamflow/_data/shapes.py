"""Shapes and images: what files hold, flows move and losses compare.

A shape remembers its file in a private field. Other parts set that with `Origin.shape` and
`Origin.image`, and read it with `origin_of`, `suffix_of` and `notes_of`. The part of an image's
origin that describes its grid is read with `header_of`, and passed on with `on_grid`.
"""

import dataclasses
import functools
import itertools
import math
import zlib
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int, Real
from numpy.typing import ArrayLike

from .grids import Grid, Matrix, scaled
from .headers import Forms, GridHeader, Plane

if TYPE_CHECKING:  # reading files must not wait for JAX
    from jax import Array


@runtime_checkable
class HasPoints(Protocol):
    """A `Shape` or an `Image`, or another library's mesh."""

    @property
    def points(self) -> "Float[np.ndarray | Array, 'n d']": ...


PointsLike = HasPoints | ArrayLike
"""Points as an array or as nested lists, or anything that has them."""


def as_points(given: PointsLike) -> ArrayLike:
    """The points of a shape or an image. Anything else is taken to be points already."""
    return given.points if isinstance(given, HasPoints) else given


class Colours(NamedTuple):
    """The colours of a picture whose values are their brightness.

    Attributes:
        pixels: Red, green and blue, in the type of number that the file had.
        scale: The number in `pixels` for a value of 1.
        checksum: Of the values that they belong to, so that a changed image is not given them.
    """

    pixels: Real[np.ndarray, "3 ..."]
    scale: float
    checksum: int

    def stored(self, numbers: Float[np.ndarray, "*shape"]) -> Real[np.ndarray, "*shape"]:
        """The nearest numbers of the type of `pixels`."""
        if (kind := self.pixels.dtype).kind != "f":
            numbers = np.rint(numbers).clip(np.iinfo(kind).min, np.iinfo(kind).max)
        return numbers.astype(kind)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    """The file that a shape came from: what a writer needs to give the shape its format back.

    It also holds what the file says of itself, by which two files are checked against each other.
    A format that has more to remember subclasses it.

    Attributes:
        suffix: The file's, in lower case.
        notes: Facts about how it was read, for the user.
        has_space: Whether it states its coordinate system. The points are then LPS.
        ras: Whether its coordinates were RAS, and have been turned into LPS.
        unit: How many millimetres one of its units is, if it says. The points keep its numbers.
        point_names: The label of each point, or none if it has no labels.
        axes: The name of each coordinate, as in a table's header, or none.
        binary: Whether it was the binary kind of a format that can also be text.
        columns: The name of each column of its table that is no coordinate, with the value that
            the shape has there: none if its cells are empty, and the first two if they differ.
        file_unit: For an image, as in `GridHeader`.
        plane: Likewise.
        forms: Likewise.
        space: Likewise.
        segments: For a segmentation from Slicer, the keys and values that describe its segments.
        colours: For a picture in colour. Read them with `colours_of`.
    """

    suffix: str
    notes: tuple[str, ...] = ()
    has_space: bool = False
    ras: bool = False
    unit: float | None = None
    point_names: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    binary: bool = False
    columns: tuple[tuple[str, tuple[str, ...]], ...] = ()
    file_unit: float | None = None
    plane: Plane | None = None
    forms: Forms | None = None
    space: str = ""
    segments: tuple[tuple[str, str], ...] = ()
    colours: Colours | None = dataclasses.field(default=None, compare=False, repr=False)

    def shape(
        self,
        points: Float[np.ndarray, "n d"],
        cells: Int[np.ndarray, "m corners"] | None = None,
        name: str = "",
    ) -> "Shape":
        """A shape with this origin."""
        return Shape(points, cells, name, _origin=self)

    def image(
        self,
        values: Float[np.ndarray, "*grid"],
        name: str = "",
        affine: Float[np.ndarray, "d+1 d+1"] | None = None,
    ) -> "Image":
        """An image with this origin."""
        return Image(values, name, affine=affine, _origin=self)


def real_array(values: ArrayLike, what: str) -> Float[np.ndarray, "..."]:
    """Copy `values` to float64, refusing text, complex numbers and ragged lists.

    The masked entries of a NumPy masked array are missing, and become NaN. With two or more axes,
    the last one holds a point's coordinates, and a point with any of them masked is wholly missing.
    """
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {what} differ in length. Give a full array.") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, not {array.dtype}.")
    with np.errstate(invalid="ignore", over="ignore"):
        array = array.astype(np.float64, order="C")
    _blank_masked(values, array)
    return array


def _blank_masked(values: object, array: Float[np.ndarray, "..."]) -> None:
    """Put NaN in `array` wherever `values`, or any array in that list, is masked."""
    if isinstance(values, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(values)
        array[mask.any(axis=-1) if array.ndim > 1 else mask] = np.nan
    elif isinstance(values, list | tuple) and array.ndim > 1:
        for item, part in zip(values, array, strict=True):
            _blank_masked(item, part)
            if array.ndim == 2 and np.ma.is_masked(item):
                part[:] = np.nan


def first_bad_point(points: Float[np.ndarray, "n d"]) -> tuple[int, str] | None:
    """The first row that is neither finite nor wholly missing, and what is wrong with it."""
    bad = np.flatnonzero(~(np.isfinite(points).all(axis=1) | np.isnan(points).all(axis=1)))
    if not bad.size:
        return None
    infinite = np.isinf(points[bad[0]]).any()
    cause = "a coordinate is infinite" if infinite else "only some coordinates are missing"
    return int(bad[0]), f"{cause}. Give finite numbers, or NaN throughout for a missing point."


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """Landmarks, a curve or a surface.

    `dataclasses.replace(shape, points=new)` keeps the labels, column names and coordinate system
    of the file that the shape came from, and `write` puts them back.

    Attributes:
        points: `(N, d)` float64. A row of NaN is a missing landmark.
        cells: Indices into `points`: `(M, 2)` segments, `(M, 3)` triangles, or None.
        name: The specimen's name, or else the file's.

    Examples:
        >>> corner = hf.io.Shape([[0, 0], [1, 0], [1, 1]], cells=[[0, 1], [1, 2]], name="corner")
        >>> corner.points.shape, corner.cells.shape
        ((3, 2), (2, 2))
    """

    points: Float[np.ndarray, "n d"]
    cells: Int[np.ndarray, "m corners"] | None = None
    name: str = ""
    _origin: Origin | None = dataclasses.field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        points = real_array(self.points, "points")
        if points.ndim != 2 or not points.size:
            raise ValueError(f"points must have shape (N, d) with N, d ≥ 1, not {points.shape}.")
        if bad := first_bad_point(points):
            raise ValueError(f"In points[{bad[0]}], {bad[1]}")
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "name", str(self.name))
        if self.cells is not None:
            object.__setattr__(self, "cells", _checked_cells(self.cells, len(points)))


def _checked_cells(values: ArrayLike, count: int) -> Int[np.ndarray, "m corners"] | None:
    """`values` as segments or triangles among `count` points, or None if there are none."""
    cells = real_array(values, "cells")
    if not cells.size:
        return None
    if cells.ndim != 2 or cells.shape[1] not in (2, 3):
        raise ValueError(f"cells must have shape (M, 2) or (M, 3), not {cells.shape}.")
    if not are_indices(cells, count).all():
        raise ValueError(f"cells must hold indices of points: whole numbers from 0 to {count - 1}.")
    return cells.astype(np.int64)


def are_indices(values: Real[np.ndarray, "*shape"], count: int) -> Bool[np.ndarray, "*shape"]:
    """Which of `values` are whole numbers in [0, count)."""
    return (values >= 0) & (values < count) & (values == np.floor(values))


@dataclasses.dataclass(frozen=True, eq=False)
class Image:
    """Grey values on a grid of pixels or voxels.

    Attributes:
        values: `(H, W)` or `(D, H, W)` float64. A PNG's run from 0 (black) to 1 (white).
        name: The file's name.
        affine: The `(d + 1, d + 1)` matrix from a voxel's indices to its centre in space, which is
            LPS for a scan. With None, as for PNG and .npy, the indices are the coordinates.

    Examples:
        >>> image = hf.io.Image([[0.0, 0.5, 1.0], [1.0, 0.5, 0.0]])
        >>> image.points[:4].tolist()
        [[0.0, 0.0], [0.0, 1.0], [0.0, 2.0], [1.0, 0.0]]
    """

    values: Float[np.ndarray, "*grid"]
    name: str = ""
    affine: Float[np.ndarray, "d+1 d+1"] | None = dataclasses.field(default=None, kw_only=True)
    _origin: Origin | None = dataclasses.field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        values = real_array(self.values, "values")
        if values.ndim not in (2, 3) or not values.size:
            raise ValueError(f"An image has shape (H, W) or (D, H, W), not {values.shape}.")
        if not np.isfinite(values).all():
            raise ValueError(
                "The image has NaN or infinite values, or masked ones. Replace them with numbers, "
                "such as its background: numpy.nan_to_num and a masked array's `filled` do that."
            )
        object.__setattr__(self, "values", values)
        if self.affine is not None:
            object.__setattr__(self, "affine", _checked_affine(self.affine, values.ndim))
        object.__setattr__(self, "name", str(self.name))

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "n d"]:
        """The pixels' centres: row i belongs to `values.ravel()[i]`."""
        return grid_of(self).points()

    @property
    def background(self) -> float:
        """The value that the image is taken to have outside its voxels, such as air in a CT scan.

        It is the median along the edges of the image: the four sides of a picture, or the twelve
        edges of a volume, whose faces often cut through the subject. It is one of the `values`.
        """
        dim, edges = self.values.ndim, []
        for axes in itertools.combinations(range(dim), dim - 1):
            ends = self.values
            for axis in axes:
                ends = ends.take([0, -1], axis)
            edges.append(ends.ravel())
        return float(np.quantile(np.concatenate(edges), 0.5, method="lower"))

    @property
    def colours(self) -> Real[np.ndarray, "*grid 3"] | None:
        """The red, green and blue of a picture that was read in colour, or else None.

        They are the file's own numbers, and `values` is their brightness. Warping and writing keep
        them. An image whose `values` have been changed has none.
        """
        return None if (found := colours_of(self)) is None else np.moveaxis(found.pixels, 0, -1)

    @property
    def cells(self) -> None:
        """An image has no cells."""
        return None


def _checked_affine(values: ArrayLike, dim: int) -> Float[np.ndarray, "d+1 d+1"]:
    matrix = real_array(values, "affine")
    if not (
        matrix.shape == (dim + 1, dim + 1)
        and np.isfinite(matrix).all()
        and np.array_equal(matrix[-1], np.eye(dim + 1)[-1])
        and np.linalg.matrix_rank(matrix[:-1, :-1]) == dim
    ):
        raise ValueError(
            f"The affine of a {dim}-D image must be an invertible ({dim + 1}, {dim + 1}) matrix "
            "with the last row (0, …, 0, 1). Check the spacing and the directions of its axes."
        )
    return matrix


def dimension_of(item: Shape | Image) -> int:
    """That of its space, without making an image's points."""
    return item.values.ndim if isinstance(item, Image) else item.points.shape[1]


def grid_of(image: Image) -> Grid:
    """Where the image's voxels lie."""
    affine = np.eye(image.values.ndim + 1) if image.affine is None else image.affine
    return Grid(image.values.shape, affine)


def origin_of(shape: Shape | Image) -> Origin | None:
    """The file that `shape` came from, or None if it was made in memory."""
    return shape._origin


def colours_of(image: Image) -> Colours | None:
    """The image's colours, if it has any that still belong to its values."""
    found = None if image._origin is None else image._origin.colours
    is_like = found is not None and found.pixels.shape[1:] == image.values.shape
    return found if found and is_like and found.checksum == zlib.crc32(image.values.data) else None


def with_colours(image: Image, pixels: Real[np.ndarray, "3 ..."], scale: float) -> Image:
    """An image from a file, with these `Colours`."""
    assert image._origin is not None
    colours = Colours(pixels, scale, zlib.crc32(image.values.data))
    return dataclasses.replace(image, _origin=dataclasses.replace(image._origin, colours=colours))


def header_of(image: Image) -> GridHeader:
    """What the image's file says of its grid. That is nothing for an image made in memory."""
    if image._origin is None:
        return GridHeader()
    names = (field.name for field in dataclasses.fields(GridHeader))
    return GridHeader(**{name: getattr(image._origin, name) for name in names})


def on_grid(
    image: Image, values: Float[np.ndarray, "*grid"], affine: Matrix | None, header: GridHeader
) -> Image:
    """The image with new `values`, on another grid, which `affine` and `header` describe.

    The name, the format, the type of number and any segments remain those of `image`. So does the
    unit if the header states none, since the two grids are then taken to share it.
    """
    origin = image._origin
    if origin is None and header != GridHeader():
        origin = Origin(suffix="")  # `suffix_of` chooses a format, as for any image from memory
    if origin is not None:
        header = dataclasses.replace(header, unit=header.unit or origin.unit)
        origin = dataclasses.replace(origin, **vars(header))
    return Image(values, image.name, affine=affine, _origin=origin)


def in_unit(image: Image, unit: float | None) -> Image:
    """The image with its lengths in a unit of so many millimetres, if both units are known.

    An image that needs no conversion is returned itself.
    """
    origin = image._origin
    if not (origin and origin.unit and unit) or math.isclose(origin.unit, unit):
        return image
    factor, plane = origin.unit / unit, origin.plane
    if plane is not None:
        step = tuple(factor * length for length in plane.step)
        plane = plane._replace(position=factor * plane.position, step=step)
    file_unit = origin.file_unit or origin.unit
    origin = dataclasses.replace(origin, unit=unit, file_unit=file_unit, plane=plane)
    return dataclasses.replace(image, affine=scaled(grid_of(image).affine, factor), _origin=origin)


def suffix_of(shape: Shape | Image) -> str:
    """The suffix of the format that `shape` came in, or else of one that holds all of it."""
    own = None if shape._origin is None else shape._origin.suffix
    if isinstance(shape, Shape):
        return own or (".csv" if shape.cells is None else ".vtk")
    if not has_place(shape):
        return own or ".npy"
    if own in (".png", ".npy", ".tif", ".tiff"):  # it may have been put on another image's grid
        # TIFF holds an origin as ImageJ does. ITK does not read that, and a scan needs it to.
        if not is_picture(grid_of(shape).affine, at_any_origin=not header_of(shape).has_space):
            return ".nii.gz"
        return own if own == ".tiff" else ".tif"
    return own or ".nii.gz"


def has_place(image: Image) -> bool:
    """Whether it has an affine, other than the indices that a PNG or .npy file began with."""
    if image.affine is None:
        return False
    is_indexed = image._origin is not None and image._origin.suffix in (".png", ".npy")
    return not (is_indexed and np.array_equal(image.affine, np.eye(len(image.affine))))


def is_picture(affine: Float[np.ndarray, "d+1 d+1"], *, at_any_origin: bool = False) -> bool:
    """Whether x runs along the last axis, y along the one before, and so on.

    Each must also start from 0, unless the picture may be `at_any_origin`.
    """
    steps = np.diagonal(affine[:-1, -2::-1])
    rest = affine[:-1] - np.c_[np.diag(steps)[:, ::-1], affine[:-1, -1] * at_any_origin]
    return bool(steps.min() > 0 and np.abs(rest).max() <= 1e-6 * steps.min())


def notes_of(shape: Shape | Image) -> tuple[str, ...]:
    """Facts about how `shape` was read, such as its coordinate system."""
    return () if shape._origin is None else shape._origin.notes
