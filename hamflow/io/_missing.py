"""Numbers such as 9999 that stand for a missing landmark, whether the user names them or not."""

import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from .._base.errors import some
from .._base.spelling import option
from .._data.shapes import Image, Origin, Shape, origin_of
from ._source import Source

_USUAL_CODE = re.compile(r"-1|-?99+(\.9+)?")
# Zeros are ordinary in a file with such a name.
_MOMENTA = re.compile("moment|velocit", re.IGNORECASE)
_FEWEST_POINTS = 3  # Fewer points say too little of a shape to show that a point does not belong.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaledOrigin(Origin):
    """The origin of points that are the file's numbers times `scale`."""

    scale: float = 1.0


def with_missing(item: Shape | Image, code: float | None) -> Shape | Image:
    """Replace by NaN each point that the file gave as `code` in every coordinate."""
    if code is None or not isinstance(item, Shape) or _is_mesh(item):
        return item
    coded = _is_coded(item, code)
    cells = None if item.cells is None else item.cells[~coded[item.cells].any(axis=1)]
    points = np.where(coded[:, None], np.nan, item.points)
    return dataclasses.replace(item, points=points, cells=cells)


def without_codes(source: Source, items: Sequence[Shape | Image]) -> list[Shape | Image]:
    """Replace by NaN each point such as (9999, 9999), which is unlikely to be a measurement.

    A warning names the shapes, and the option by which the user confirms or undoes this.
    """
    found: dict[float, list[str]] = {}
    cleaned: dict[Shape | Image, Shape | Image] = {}
    for shape in _to_check(source, items):
        numbers = shape.points / _factors(shape)
        level = numbers[(numbers == numbers[:, :1]).all(axis=1), 0]
        spellings = (f"{value:.12g}" for value in np.unique(level))  # without a scale's rounding
        for code in map(float, dict.fromkeys(filter(_USUAL_CODE.fullmatch, spellings))):
            if _is_likely_code(code, numbers, _is_coded(shape, code)):
                found.setdefault(code, []).append(repr(shape.name))
                cleaned[shape] = with_missing(cleaned.get(shape, shape), code)
    for code, names in found.items():
        plain = int(code) if code.is_integer() else code
        source.warn(
            f"{some(names, 20)}: a point with {plain} in every coordinate is read as missing, "
            f"since it looks like a mark for a missing landmark. {_remedy(plain)}"
        )
    return [cleaned.get(item, item) for item in items]


def warn_of_blanks(source: Source, items: Sequence[Shape | Image]) -> None:
    """Warn of specimens whose coordinates are all 0, which may never have been digitised."""
    blank = [
        repr(shape.name)
        for shape in _to_check(source, items)
        if (shape.points[:, 0] == 0).sum() >= _FEWEST_POINTS
        and not np.nan_to_num(shape.points).any()
    ]
    if blank and not _MOMENTA.search(source.name):
        source.warn(
            f"{some(blank, 20)}: every coordinate is 0, which is read as data, but it looks like a "
            f"specimen that was never digitised. {_remedy(0)}"
        )


def _remedy(code: float) -> str:
    return f"If it is one, give {option('missing', code)}; if not, {option('missing', math.nan)}."


def _to_check(source: Source, items: Sequence[Shape | Image]) -> list[Shape]:
    """The items that are sets of landmarks, or none if the user says that all numbers are data."""
    if source.options.missing is not None and math.isnan(source.options.missing):
        return []
    shapes = (item for item in items if isinstance(item, Shape))
    return [shape for shape in shapes if shape.points.shape[1] > 1 and not _is_mesh(shape)]


def _is_mesh(shape: Shape) -> bool:
    """Whether the points are only the corners of cells, and not labelled landmarks."""
    origin = origin_of(shape)
    return shape.cells is not None and not (origin and origin.point_names)


def _factors(shape: Shape) -> Float[np.ndarray, " d"]:
    """What the reader has multiplied each of the file's coordinates by."""
    origin = origin_of(shape)
    factors = np.full(
        shape.points.shape[1], origin.scale if isinstance(origin, ScaledOrigin) else 1.0
    )
    if origin and origin.ras:
        factors[:2] *= -1
    return factors


def _is_coded(shape: Shape, code: float) -> Bool[np.ndarray, " n"]:
    return np.all(shape.points == code * _factors(shape), axis=1)


def _is_likely_code(
    code: float, numbers: Float[np.ndarray, "n d"], coded: Bool[np.ndarray, " n"]
) -> bool:
    """Whether the `coded` points, which equal `code` in every coordinate, are out of place."""
    others = numbers[~coded & ~np.isnan(numbers[:, 0])]
    if not coded.any():
        return False
    if code == -1:  # TPS's mark, carried over to a table of pixels
        return len(others) >= _FEWEST_POINTS and others.min() > 0 and np.median(others) > 10
    if len(others) < 2:
        return abs(code) >= 999
    low, high = others.min(), others.max()
    is_far = max(low - code, code - high) > high - low
    # A grid's corner shares its numbers with other points, and a diagonal has more such points.
    is_regular = (others == code).any() or (others == others[:, :1]).all()
    return bool(is_far or (abs(code) >= 999 and not is_regular))
