"""The coordinate systems RAS and LPS, and help for formats that always store three coordinates.

Points are held in LPS, whose axes point left, posterior and superior. RAS has x and y reversed.
"""

import numpy as np
from jaxtyping import Float

from .._data.shapes import Shape, origin_of


def flip(points: Float[np.ndarray, "n d"], ras: bool) -> Float[np.ndarray, "n d"]:
    """Convert points from RAS to LPS or back if `ras` is set, or else return them unchanged."""
    return points * np.array([-1.0, -1.0, 1.0])[: points.shape[1]] + 0.0 if ras else points


def space_note(ras: bool) -> str:
    """What to tell the user of a file that declares its coordinate system."""
    return "coordinates are LPS" + (", converted from the file's RAS" if ras else "")


def is_ras(shape: Shape) -> bool:
    """Whether the file that `shape` came from was in RAS."""
    origin = origin_of(shape)
    return origin is not None and origin.ras


def stored_points(shape: Shape) -> Float[np.ndarray, "n 3"]:
    """The points as a file stores them: padded with zeros to `(N, 3)`, in the file's own system."""
    dim = shape.points.shape[1]
    if dim > 3:
        raise ValueError(f"This format holds up to 3 dimensions, not {dim}. Use .csv or .npy.")
    return flip(padded(shape.points), is_ras(shape))


def padded(points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n 3"]:
    """Add zero coordinates to make three. Missing points stay missing."""
    result = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    result[np.isnan(points[:, 0])] = np.nan
    return result


def is_flat(points: Float[np.ndarray, "n d"]) -> bool:
    """Whether the points are 3-D with z = 0 throughout."""
    return points.shape[1] == 3 and not np.nan_to_num(points[:, 2]).any()
