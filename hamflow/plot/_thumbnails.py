"""A small picture of one fit, for a page of hundreds. Pillow draws it, in milliseconds."""

import io

import matplotlib
import numpy as np
import PIL.Image
import PIL.ImageDraw
from jaxtyping import Float
from matplotlib.colors import to_rgb

from .._data.grids import Points
from .._data.shapes import Image, Shape
from .._data.specimens import images_of, pulled_back, rows_of, shapes_of
from .._flows import radius
from .._imaging.moving import alignment_of
from .._registration.result import Registration
from ._axes import MOVED, SOURCE, TARGET, bounds_of
from ._planes import planes_through
from ._views import brightness_of, principal_views

_SIDE = 168  # pixels of each of the two panels
_FINER = 2  # Shapes are drawn this many times as large, and then reduced, to smooth their edges.
_REDDEST = 0.1  # of the source's radius: the residual at which the colours end, for every subject
_SURFACE = "0.85"

_Layer = tuple[Points, np.ndarray | None, Float[np.ndarray, "n 3"]]  # points, cells and colours


def thumbnail(result: Registration) -> bytes | None:
    """Two panels as a JPEG file, or None for a dimension that cannot be drawn.

    Surfaces show the target, and then the warped source coloured by its residual. All else is
    overlaid on the target, before and after the fit. Shapes are seen in the source's frame, so
    that all the targets are seen from one side.
    """
    if result.flow.points.shape[1] not in (2, 3):
        return None
    sheet = PIL.Image.new("RGB", (2 * _SIDE, _SIDE), "white")
    for k, panel in enumerate(
        _of_images(result) if images_of(result.source) else _of_shapes(result)
    ):
        sheet.paste(panel, (k * _SIDE + (_SIDE - panel.width) // 2, (_SIDE - panel.height) // 2))
    sheet.save(buffer := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return buffer.getvalue()


def _of_images(result: Registration) -> list[PIL.Image.Image]:
    """The target in magenta and the source in green, on one plane."""
    key = next(iter(images_of(result.source)))
    source, target, warped = (
        images_of(x)[key] for x in (result.source, result.target, result.warped)
    )
    plane = planes_through(target)[0]
    stride = max(max(plane.points.shape[:2]) // (_FINER * _SIDE), 1)
    plane = plane._replace(points=plane.points[::stride, ::stride])
    sides = np.abs(np.diff(np.reshape(plane.extent, (2, 2)))).ravel()
    width, height = np.ceil((_SIDE - 4) * sides / sides.max()).astype(int).tolist()

    def levels(image: Image, through: np.ndarray | None = None) -> np.ndarray:
        values = np.nan_to_num(plane.cut(image, through), nan=image.background)
        low, high = np.quantile(values, [0.005, 0.995])
        shares = ((values - low) / (high - low or 1)).clip(0, 1)
        return np.uint8(255 * shares[:: -1 if plane.rises else 1])  # type: ignore[return-value]

    fixed, before = levels(target), levels(source, np.linalg.inv(alignment_of(result.flow)))
    overlays = (np.dstack([fixed, moved, fixed]) for moved in (before, levels(warped)))
    return [PIL.Image.fromarray(each).resize((width, height)) for each in overlays]


def _of_shapes(result: Registration) -> list[PIL.Image.Image]:
    alignment, start = alignment_of(result.flow), result.source.points
    view, size = principal_views(start)[0], radius(np.asarray(result.flow.points)) or 1.0

    def layer(shape: Shape, colours: np.ndarray | str, *, is_aligned: bool = True) -> _Layer:
        points = pulled_back(shape.points, alignment) if is_aligned else shape.points
        rgb = to_rgb(colours) if isinstance(colours, str) else colours
        return points @ view.T, shape.cells, np.broadcast_to(rgb, (len(points), 3))

    before, after = list[_Layer](), list[_Layer]()
    assert result.residuals is not None
    for key, rows in rows_of(result.source).items():
        source, target, warped = (
            shapes_of(each)[key] for each in (result.source, result.target, result.warped)
        )
        if start.shape[1] == 3 and source.cells is not None and source.cells.shape[1] == 3:
            shares = np.nan_to_num(result.residuals[rows]) / (_REDDEST * size * result.scale)
            before.insert(0, layer(target, _SURFACE))
            after.insert(0, layer(warped, matplotlib.colormaps["YlOrRd"](shares)[:, :3]))
        else:
            before += [layer(target, TARGET), layer(source, SOURCE, is_aligned=False)]
            after += [layer(target, TARGET), layer(warped, MOVED)]
    low, high = bounds_of(*(points[:, :2] for points, _, _ in before + after), margin=0.04)
    return [_painted(each, (low + high) / 2, float(np.max(high - low))) for each in (before, after)]


def _painted(layers: list[_Layer], centre: np.ndarray, extent: float) -> PIL.Image.Image:
    """Surfaces are painted from far to near. Curves and points lie on top, in their order."""
    side = _FINER * _SIDE
    pen = PIL.ImageDraw.Draw(panel := PIL.Image.new("RGB", (side, side), "white"))
    triangles, marks = [], []
    for seen, cells, colours in layers:
        places = side * (0.5 + (seen[:, :2] - centre) * [1, -1] / extent)
        cells = np.arange(len(seen))[:, None] if cells is None else cells
        cells = cells[~np.isnan(places[cells]).any(axis=(1, 2))]
        corners, shades = places[cells].reshape(len(cells), -1), 255 * colours[cells].mean(axis=1)
        if cells.shape[1] == seen.shape[1] == 3:
            shades *= brightness_of(seen, cells).mean(axis=1, keepdims=True)
            triangles.append(np.c_[seen[cells, 2].mean(axis=1), shades, corners])
        else:
            marks.append(np.c_[shades, corners])
    if triangles:
        table = np.concatenate(triangles)
        for red, green, blue, *xy in table[np.argsort(table[:, 0]), 1:].astype(int).tolist():
            pen.polygon(xy, (red, green, blue))
    for order, table in enumerate(marks):
        # Each target comes before its source, and is larger, so that a perfect fit shows both.
        size = int(np.clip(30 / len(table) ** 0.5, 1, 4)) + 2 * (order % 2 == 0)
        for red, green, blue, x, y, *rest in table.astype(int).tolist():
            if rest:
                pen.line([x, y, *rest], (red, green, blue), size + 1)
            else:
                pen.ellipse([x - size, y - size, x + size, y + size], (red, green, blue))
    return panel.reduce(_FINER)
