"""The Gaussian as a kernel with finitely many features, which hold inside a box."""

import math
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from ..._base import checks
from ..._base.saved import saved_as
from ..._base.types import Points, Scalar
from ..._data.shapes import PointsLike, as_points
from .._features import AbstractFeatureKernel
from .._interfaces import KernelSums
from .._stationary import warn_of_tolerance
from . import axis_features
from .axis_features import AxisFeatures
from .boxes import Bounded, ExtentRecorder
from .features import LowRankFeatures, LowRankSums

Box = Float[np.ndarray, "2 d"]
Corners = Sequence[ArrayLike | Sequence[float]] | np.ndarray | Array

MOST_FEATURES = 2**18  # 64 along each side of a cube
# Finding the features of an axis takes an SVD, whose time grows as their cube.
_MOST_ON_AN_AXIS = 400
_TOLERANCES = 1e-12, 0.1
_LEAST_IN_FLOAT32 = 1e-6  # The finest tolerance that float32 can meet.


def _rebuild(
    width: ArrayLike, bounds: Box, tol: float, _axes: list[AxisFeatures], _half: np.ndarray
) -> "LowRankGaussian":
    """Rebuild a saved kernel with its saved features, since saved weights hold only for those."""
    blank = LowRankGaussian(width, bounds=bounds, tol=tol)
    axes = tuple(AxisFeatures(*checks.real_arrays(**axis._asdict())) for axis in _axes)
    (half,) = checks.real_arrays(half=_half)
    return eqx.tree_at(lambda kernel: (kernel._axes, kernel._half), blank, (axes, half))


@final
@saved_as("LowRankGaussian", "width", "bounds", "tol", "_axes", "_half", rebuild=_rebuild)
class LowRankGaussian(AbstractFeatureKernel, Bounded):
    """The Gaussian to within `tol` inside a box, with sums that take O(N) time.

    It is for points in one to three dimensions. Its features are a tensor product φ₁(x₁) ⊗ … ⊗
    φ_d(x_d), so it is a kernel in its own right and its flow is exactly Hamiltonian. If a particle
    leaves the box, a `BoundsError` is raised that suggests a larger box. Points that only ride
    along with a shot may lie anywhere.

    Args:
        width: The width w in exp(−r²/2w²).
        bounds: The box, as `(lower, upper)`, each with one number for each dimension. It must
            hold the particles at all times; `around` finds one from the data.
        tol: The largest error of the kernel, from 1e-12 to 0.1.

    Raises:
        ValueError: If the box needs over 262,144 features, or over 400 along one side.

    Examples:
        >>> kernel = hf.kernels.LowRankGaussian(1.0, bounds=([-2], [2]))
        >>> print(kernel.apply([[1.0]], [[0.0]], [[1.0]]).round(3))  # exp(−1/2)
        [[0.607]]
    """

    width: Scalar
    bounds: Float[Array, "2 d"]
    tol: float = eqx.field(static=True)
    _axes: tuple[AxisFeatures, ...] = eqx.field(repr=False)
    _half: Array = eqx.field(repr=False)  # half the sides that the features cover, in widths
    _recorder: ExtentRecorder | None = eqx.field(default=None, repr=False, kw_only=True)

    def __init__(self, width: ArrayLike, *, bounds: Corners, tol: float = 1e-4) -> None:
        self.width, self.tol = checks.positive("width", width), checks.not_negative("tol", tol)
        box = _checked_box(bounds)
        counts = feature_counts(self.width, box, self.tol)
        if not is_affordable(counts):
            raise ValueError(
                f"This box needs about {' × '.join(map(str, counts))} features, and the limit is "
                f"{MOST_FEATURES:,}, with {_MOST_ON_AN_AXIS} along a side. Use a larger width or "
                "tol, a smaller box, or Gaussian, which is then likely to be faster."
            )
        sides = _sides(self.width, box)
        tables = [axis_features.for_interval(side, self.tol / len(sides)) for side in sides]
        self._axes = tuple(AxisFeatures(*map(checks.held, table)) for table in tables)  # type: ignore[arg-type]
        self.bounds, self._half = checks.held(box), checks.held(np.divide(sides, 2))
        self._recorder = None

    @classmethod
    def around(
        cls, *points: PointsLike, width: ArrayLike, margin: float = 1.0, tol: float = 1e-4
    ) -> "LowRankGaussian":
        """Make the kernel whose box holds these shapes or arrays of points.

        The box has `margin` widths of room on every side, into which the particles may move.
        `width` and `tol` are those of the class.
        """
        room = checks.not_negative("margin", margin) * _concrete(checks.positive("width", width))
        return cls(width, bounds=box_around(*points, room=room), tol=tol)

    @property
    def rank(self) -> int:
        """The number of features."""
        return math.prod(len(axis.basis) for axis in self._axes)

    def features(self, x: Array) -> Array:
        return self._feature_space().matrix(x[None])[0]

    def _sums(self) -> KernelSums:
        return LowRankSums(self._feature_space())

    def _feature_space(self) -> LowRankFeatures:
        return LowRankFeatures(self.width, self.bounds, self._axes, self._half, self._recorder)

    def _check(self, name: str, x: Points) -> None:
        checks.require_points(name, x, dim=len(self._axes), empty=True)
        warn_of_tolerance(self.tol, _LEAST_IN_FLOAT32 if x.dtype.itemsize < 8 else 0, x)

    def _length(self, q: Points) -> Scalar:
        return jnp.abs(self.width)

    def _spaces(self, x: Points) -> list[tuple[Points, Scalar | float]]:
        return [(x, self._length(x))]


def _concrete(value: object) -> np.ndarray:
    number = checks.concrete(value)
    if number is None:
        raise ValueError(
            "A LowRankGaussian's width and bounds set its number of features, so they cannot be "
            "traced. Make it outside jit and vmap, and pass it in."
        )
    return number


def _checked_box(bounds: Corners) -> Box:
    known = jax.tree.map(_concrete, bounds)
    try:
        box = np.array(np.broadcast_arrays(*(np.atleast_1d(x).astype(float) for x in known)))
    except (TypeError, ValueError):
        box = np.zeros(0)
    if box.ndim != 2 or len(box) != 2 or not (np.isfinite(box).all() and np.all(box[0] <= box[1])):
        raise ValueError(
            "bounds must be (lower, upper), each with one finite number for each dimension, and "
            f"lower ≤ upper, not {bounds!r}."
        )
    if not 1 <= box.shape[1] <= 3:
        raise ValueError(
            f"LowRankGaussian is for one to three dimensions, not {box.shape[1]}: its features "
            "grow like a power of that. Use Gaussian or RandomFourier."
        )
    return box


def _sides(width: Scalar, box: Box) -> list[float]:
    """The box's sides in widths, rounded up to eighths so that similar boxes share features."""
    return np.maximum(np.ceil(8 * (box[1] - box[0]) / _concrete(width) - 1e-6) / 8, 0.5).tolist()


def feature_counts(width: Scalar, box: Box, tol: float) -> list[int]:
    """Estimate how many features each side of the box needs."""
    if not _TOLERANCES[0] <= tol <= _TOLERANCES[1]:
        raise ValueError(f"The kernel's tol must be from 1e-12 to 0.1, not {tol:g}.")
    return [axis_features.estimate(side, tol / box.shape[1]) for side in _sides(width, box)]


def is_affordable(counts: list[int]) -> bool:
    return math.prod(counts) <= MOST_FEATURES and max(counts) <= _MOST_ON_AN_AXIS


def box_around(*points: PointsLike, room: float) -> Box:
    """The bounding box of shapes or arrays, widened by `room`. Missing points are left out."""
    arrays = [np.asarray(_concrete(as_points(x)), float) for x in points]
    if len({x.shape[1:] for x in arrays}) != 1 or arrays[0].ndim != 2:
        raise ValueError(
            "Give one or more shapes, or arrays of the shape (N, d), in one dimension."
        )
    x = np.concatenate(arrays)
    x = x[~np.isnan(x).all(axis=1)]
    if not (x.size and np.isfinite(x).all()):
        raise ValueError("A box needs at least one point, and only finite ones.")
    return np.array([x.min(axis=0) - room, x.max(axis=0) + room])
