"""Planes through an image, laid out as a reader expects whatever the order of its stored axes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from .._data.grids import transformed
from .._data.shapes import Image, grid_of, origin_of
from .._imaging.interpolation import linear
from ._axes import label_axes

Pixels = Float[np.ndarray, "rows columns"]

_MOST_PIXELS = 1024  # along each side of a plane, whatever the image's size
_ANATOMY = {"axial": (0, 1), "coronal": (0, 2), "sagittal": (1, 2)}
_ENDS = {"x": "right to left", "y": "front to back", "z": "foot to head"}


class ImagePlane(NamedTuple):
    """A grid of pixels that spans two coordinates of space, on which images are shown.

    Attributes:
        points: The centre of each pixel in space. Both coordinates rise with the pixel's indices.
        axes: The coordinate that runs across the page, and the one that runs up or down it.
        extent: The outer edges of the pixels: the lower and the upper along each of `axes`.
        rises: Whether the second coordinate runs up the page.
        labels: The names of the two coordinates.
        title: Where the plane lies in a volume, such as "axial, z = 12".
    """

    points: Float[np.ndarray, "rows columns d"]
    axes: tuple[int, int]
    extent: tuple[float, float, float, float]
    rises: bool
    labels: tuple[str, str]
    title: str

    def cut(self, image: Image, through: Float[np.ndarray, "d+1 d+1"] | None = None) -> Pixels:
        """Sample the image on this plane, with NaN outside the image.

        If the affine matrix `through` is given, it moves the plane's points first.
        """
        grid, points = grid_of(image), self.points.reshape(-1, self.points.shape[2])
        at = grid.indices_of(points if through is None else transformed(points, through))
        values = linear(image.values, at)
        return np.where(grid.holds(at), values, np.nan).reshape(self.points.shape[:2])

    def show(
        self, ax: Axes, pixels: Float[np.ndarray, "rows columns *rgb"], **style: object
    ) -> AxesImage:
        """Draw pixels that were cut on this plane. `style` is passed to `imshow`."""
        left, right, low, high = self.extent
        label_axes(ax, *self.labels)
        extent = (left, right, low, high) if self.rises else (left, right, high, low)
        origin = "lower" if self.rises else "upper"
        return ax.imshow(pixels, origin=origin, extent=extent, **style)  # type: ignore[arg-type]


def planes_through(image: Image) -> list[ImagePlane]:
    """The one plane of a 2-D image, or three planes through the middle of a volume's content.

    A scan is seen as in radiology: the patient's left is on the right, and the face looks left.
    """
    dim, origin = image.values.ndim, origin_of(image)
    centre = np.array(image.values.shape, float) // 2
    if dim == 3 and image.affine is not None:
        centre = _middle(image)
    if image.affine is None:
        if dim == 2:
            return [_plane(image, centre, (1, 0), ["row", "column"])]
        names = [f"axis {k}" for k in range(3)]
        return [_plane(image, centre, axes, names) for axes in [(2, 1), (2, 0), (1, 0)]]
    if dim == 2:
        return [_plane(image, centre, (0, 1), list((origin and origin.axes) or "xy"))]
    planes = [_plane(image, centre, axes, list("xyz")) for axes in _ANATOMY.values()]
    if origin is not None and not origin.has_space:
        return planes
    return [
        plane._replace(title=f"{name}, {plane.title}", labels=(_named(plane, 0), _named(plane, 1)))
        for name, plane in zip(_ANATOMY, planes, strict=True)
    ]


def _named(plane: ImagePlane, which: int) -> str:
    return f"{plane.labels[which]}, {_ENDS[plane.labels[which]]}"


def _middle(image: Image) -> Float[np.ndarray, " d"]:
    """The position of the voxel at the centre of a volume's content.

    Each voxel is weighted by its difference from the background, which is the median of the
    volume's six faces.
    """
    values = image.values
    faces = [np.take(values, [0, -1], axis).ravel() for axis in range(3)]
    weights = np.abs(values - np.median(np.concatenate(faces)))
    middle = []
    for axis, size in enumerate(values.shape):
        along = weights.sum(axis=tuple({0, 1, 2} - {axis}))
        middle.append(np.average(np.arange(size), weights=along) if along.any() else size // 2)
    return transformed(np.round(middle), grid_of(image).affine)


def _plane(
    image: Image, centre: Float[np.ndarray, " d"], axes: tuple[int, int], names: list[str]
) -> ImagePlane:
    """The plane through `centre` that spans the coordinates `axes`.

    If the image's grid lies along the axes of space, the plane's pixels are the image's own, unless
    they are more than a figure can show.
    """
    grid = grid_of(image)
    low, high = grid.corners().min(axis=0), grid.corners().max(axis=0)
    counts = np.round((high - low) * np.linalg.norm(np.linalg.inv(grid.affine)[:-1, :-1], axis=0))
    counts = np.clip(counts, 1, _MOST_PIXELS)
    ticks = [low[k] + (np.arange(counts[k]) + 0.5) * (high[k] - low[k]) / counts[k] for k in axes]
    points = np.tile(centre, (len(ticks[1]), len(ticks[0]), 1))
    points[..., axes[0]], points[..., axes[1]] = np.meshgrid(*ticks)
    across, down = axes
    title = "".join(f"{names[k]} = {centre[k] + 0:.4g}" for k in range(len(low)) if k not in axes)
    extent = low[across], high[across], low[down], high[down]
    return ImagePlane(points, axes, extent, names[down] == "z", (names[across], names[down]), title)
