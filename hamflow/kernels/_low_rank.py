"""The Gaussian as a kernel with features, inside a box."""

import math
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._errors import BoundsError
from .._sums import tiling
from .._sums.tiling import matmul
from . import _axis_features, _expanded, _tensor_product
from ._axis_features import RAMP, AxisFeatures
from ._exp import decay
from ._features import AbstractFeatureKernel

MOST_FEATURES = 2**18
_MOST_ON_AN_AXIS = 400
_TOLERANCES = 1e-12, 0.1
_MARGIN = 0.5  # widths between particles and the walls that an error advises
_ENTRIES = 2**18  # of the largest array for a tile, which should stay in the cache


@final
class LowRankGaussian(AbstractFeatureKernel):
    """The Gaussian to within `tol` inside a box, at a cost of O(N), in one to three dimensions.

    Its features are φ₁(x₁) ⊗ … ⊗ φ_d(x_d), so its flow is still exactly Hamiltonian. A particle
    that leaves the box is a `BoundsError`. The points that a shot carries may lie anywhere.

    Args:
        width: w in exp(−r²/2w²).
        bounds: The box, as `(lower, upper)`, each with one number for each dimension. It must
            hold the particles at all times; `around` finds one from the data.
        tol: The largest error of the kernel, from 1e-12 to 0.1.

    Raises:
        ValueError: If the box needs over 262,144 features, or over 400 along one side.
    """

    width: Array
    bounds: Array
    tol: float = eqx.field(static=True)
    _axes: tuple[AxisFeatures, ...] = eqx.field(repr=False)
    _half: Array = eqx.field(repr=False)  # of the box that the features cover, in widths

    def __init__(self, width: ArrayLike, *, bounds: Any, tol: float = 1e-4) -> None:
        self.width, self.tol = _checks.positive("width", width), _checks.not_negative("tol", tol)
        box = _checked_box(bounds)
        counts = feature_counts(self.width, box, self.tol)
        if not is_affordable(counts):
            raise ValueError(
                f"This box needs about {' × '.join(map(str, counts))} features, and the limit is "
                f"{MOST_FEATURES:,}, with {_MOST_ON_AN_AXIS} along a side. Use a larger width or "
                "tol, a smaller box, or Gaussian, which is then likely to be faster."
            )
        sides = _sides(self.width, box)
        tables = [_axis_features.for_interval(side, self.tol / len(sides)) for side in sides]
        self._axes = tuple(AxisFeatures(*map(jnp.asarray, table)) for table in tables)  # type: ignore[arg-type]
        self.bounds, self._half = jnp.asarray(box), jnp.asarray(sides) / 2

    @classmethod
    def around(
        cls, *points: Any, width: ArrayLike, margin: float = 1.0, tol: float = 1e-4
    ) -> "LowRankGaussian":
        """The kernel whose box holds these shapes or points, with `margin` widths on every side."""
        room = _checks.not_negative("margin", margin) * _number(_checks.positive("width", width))
        return cls(width, bounds=box_around(*points, room=room), tol=tol)

    @property
    def rank(self) -> int:
        """The number of features."""
        return math.prod(len(axis.basis) for axis in self._axes)

    def features(self, x: Array) -> Array:
        return self._phi(x[None])[0]

    def _check(self, name: str, x: Array) -> None:
        _checks.require_points(name, x, dim=len(self._axes), empty=True)

    def _length(self, q: Array) -> Array:
        return jnp.abs(self.width)

    def _bells(self, x: Array, *, anywhere: bool = False) -> tuple[list[Array], Array]:
        """g at the nodes for each axis, (nodes, N), and the points in widths from the centre."""
        self._check("The array", x)
        low, high = self.bounds[:, :, None]
        u = (x.T - (low + high) / 2) / self.width
        if not anywhere:
            slack = 1 + 64 * jnp.finfo(x.dtype).eps * (1 + jnp.abs(low) / self.width)
            inside = (low <= x.T) & (high >= x.T) & (jnp.abs(u) <= self._half[:, None] * slack)
            u = u * jnp.where(inside, 1, jnp.nan).astype(x.dtype)  # so that gradients are NaN too
        gaps = [row[None] - axis.nodes[:, None] for row, axis in zip(u, self._axes, strict=True)]
        return [decay(gap * gap) for gap in gaps], u

    def _factors(self, x: Array) -> list[Array]:
        """φ_k for each axis: (features, N)."""
        return [
            matmul(axis.basis, g) for axis, g in zip(self._axes, self._bells(x)[0], strict=True)
        ]

    def _sources(self, y: Array) -> list[Array]:
        tables = (jnp.concatenate([axis.basis, axis.inner]) for axis in self._axes)
        return list(map(matmul, tables, self._bells(y)[0]))

    def _receivers(self, x: Array) -> list[Array]:
        """What pairs with `_sources` to give the kernel at any x. Well inside, it is φ_k and 0."""
        bells, u = self._bells(x, anywhere=True)
        s = jnp.clip((jnp.abs(u) - self._half[:, None]) / RAMP + 1, 0, 1)
        blend = s**3 * (10 + s * (6 * s - 15))
        return [
            jnp.concatenate([matmul(axis.basis, g), matmul(axis.outer, g) * share[None]])
            for axis, g, share in zip(self._axes, bells, blend, strict=True)
        ]

    def _rows(self, x: Array) -> int:
        sizes = [len(axis.basis) for axis in self._axes]
        largest = max(math.prod(sizes[1:]), 4 * max(sizes), 64)
        return max(_ENTRIES // largest, 256)

    def _phi(self, x: Array) -> Array:
        return _tensor_product.outer(self._factors(x)).T

    def _matrix(self, x: Array, y: Array) -> Array:
        pairs = zip(self._factors(x), self._factors(y), strict=True)
        return math.prod(matmul(a.T, b) for a, b in pairs)  # type: ignore[return-value]

    def _moments(self, q: Array, p: Array) -> Array:
        return _tensor_product.spread(self._factors(q), p)

    def _product(self, alpha: Array, x: Array) -> Array:
        return _tensor_product.interpolate(self._factors(x), alpha)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        return _expanded.gradient(self, q, p)

    def _velocity_and_force(self, alpha: Array, x: Array, a: Array) -> tuple[Array, Array]:
        return self._tiled(_tensor_product.velocity_and_force, 1, alpha, x, a)

    def _expansion(self, alpha: Array, x: Array, a: Array) -> tuple[Array, Array, Array]:
        return self._tiled(_tensor_product.expansion, 2, alpha, x, a)

    def _tiled(self, function: Any, order: int, alpha: Array, x: Array, a: Array) -> Any:
        def tile(fixed: Any, rows: Any) -> Any:
            return function(fixed[0]._derivatives(rows[0], order), fixed[1], rows[1])

        return tiling.map_shared(tile, (self, alpha), (x, a), self._rows(x))

    def _derivatives(self, x: Array, order: int) -> list[list[Array]]:
        """For each axis, φ_k and its derivatives up to the first or the second."""
        axes = []
        for axis, g, u in zip(self._axes, *self._bells(x), strict=True):
            gaps = u[None] - axis.nodes[:, None]
            bells = [g, g * gaps * (-2 / self.width), g * (4 * gaps**2 - 2) / self.width**2]
            axes.append([matmul(axis.basis, bell) for bell in bells[: order + 1]])
        return axes

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        rows = self._rows(x)
        alpha = tiling.sum_shared(
            lambda k, y, p: _tensor_product.spread(k._sources(y), p), self, y, p, rows
        )
        return tiling.map_shared(
            lambda f, x: _tensor_product.interpolate(f[0]._receivers(x), f[1]),
            (self, alpha),
            x,
            rows,
        )

    def _boxes(self) -> tuple[Any, ...]:
        return (self,)

    def _refuse_outside(self, name: str, x: Array) -> None:
        """Raise if the points are known to be outside. Traced ones give NaN instead."""
        if (known := _checks.untraced((self, x))) is not None:
            kernel, points = known
            low, high = kernel.bounds.astype(x.dtype)
            if np.any((points < low) | (points > high)):
                raise error_for((kernel,), points, f"{name} is outside")


def _number(value: Any) -> Any:
    number = _checks.concrete(value)
    if number is None:
        raise ValueError(
            "A LowRankGaussian's width and bounds set its number of features, so they cannot be "
            "traced. Make it outside jit and vmap, and pass it in."
        )
    return number


def _checked_box(bounds: Any) -> np.ndarray:
    try:
        corners = [np.atleast_1d(_number(corner)).astype(float) for corner in bounds]
        box = np.array(np.broadcast_arrays(*corners))
    except (TypeError, ValueError) as error:
        if "traced" in str(error):
            raise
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


def _sides(width: Any, box: np.ndarray) -> list[float]:
    """In widths, rounded up so that boxes of nearly one size share their features."""
    return np.maximum(np.ceil(8 * (box[1] - box[0]) / _number(width) - 1e-6) / 8, 0.5).tolist()


def feature_counts(width: Any, box: np.ndarray, tol: float) -> list[int]:
    """About how many features each side needs."""
    if not _TOLERANCES[0] <= tol <= _TOLERANCES[1]:
        raise ValueError(f"The kernel's tol must be from 1e-12 to 0.1, not {tol:g}.")
    return [_axis_features.estimate(side, tol / box.shape[1]) for side in _sides(width, box)]


def is_affordable(counts: list[int]) -> bool:
    return math.prod(counts) <= MOST_FEATURES and max(counts) <= _MOST_ON_AN_AXIS


def box_around(*points: Any, room: float) -> np.ndarray:
    """The box of some shapes or arrays, widened by `room`. Missing points are left out."""
    arrays = [np.asarray(_number(getattr(x, "points", x)), float) for x in points]
    if len({x.shape[1:] for x in arrays}) != 1 or arrays[0].ndim != 2:
        raise ValueError(
            "Give one or more shapes, or arrays of the shape (N, d), in one dimension."
        )
    x = np.concatenate(arrays)
    x = x[~np.isnan(x).all(axis=1)]
    if not (x.size and np.isfinite(x).all()):
        raise ValueError("A box needs at least one point, and only finite ones.")
    return np.array([x.min(axis=0) - room, x.max(axis=0) + room])


def clearance(kernel: LowRankGaussian, points: np.ndarray) -> float:
    """How far, in widths, the points are inside the box at the least."""
    low, high = np.asarray(kernel.bounds)
    return float(np.min(np.minimum(points - low, high - points), initial=np.inf) / kernel.width)


def error_for(
    boxes: tuple[LowRankGaussian, ...], points: np.ndarray, what: str, room: float = 0.0
) -> BoundsError:
    """The error whose bounds hold the old boxes, and the points with room to spare."""
    room = max(room, _MARGIN * min(float(kernel.width) for kernel in boxes))
    corners = [np.asarray(kernel.bounds) for kernel in boxes]
    box = box_around(box_around(points, room=room), *corners, room=0)
    grain = 10 ** np.floor(np.log10(room) - 1)
    lower, upper = np.floor(box[0] / grain) * grain, np.ceil(box[1] / grain) * grain
    lower, upper = ([float(f"{x:.12g}") + 0.0 for x in corner] for corner in (lower, upper))
    error = BoundsError(
        f"{what} the box of the LowRankGaussian, where its features are wrong. "
        f"Give it bounds=({lower}, {upper})."
    )
    error.bounds = np.array(lower), np.array(upper)
    return error
